"""The engines that cranegrad is timed beside. `python -m peers` times one on one suite."""

from collections.abc import Callable, Sequence
from enum import StrEnum, auto
from typing import TypeAlias

from workloads.ops import Value

# Runs a workload once, waits for its device, and returns the outputs and the gradients.
TimedStep: TypeAlias = Callable[[], tuple[Sequence[Value], Sequence[Value]]]


class Peer(StrEnum):
    EAGER = auto()
    # `torch.compile`
    INDUCTOR = auto()
    JAX = auto()
    # ONNX Runtime
    ORT = auto()
    CANDLE = auto()
    # Another build of cranegrad's conformance runner.
    BASELINE = auto()
