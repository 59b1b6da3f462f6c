"""Cases for the conformance runner: small programs, with PyTorch's answers.

tests/answers/README.md gives the format. Only `pytorch` and `suite` need PyTorch.
"""
