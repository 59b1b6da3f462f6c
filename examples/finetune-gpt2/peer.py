"""What `finetune-gpt2 --bench` measures, in PyTorch eager with `transformers`."""

import argparse
import resource
import statistics
import sys
import time

import torch
from transformers import GPT2LMHeadModel

WARM_UP_STEPS = 2
# A prime, which spreads the tokens over the vocabulary.
TOKEN_STRIDE = 7919


def positive(text: str) -> int:
    number = int(text)
    if number < 1:
        raise argparse.ArgumentTypeError(f"needs a number above 0, not {text}")
    return number


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="distilbert/distilgpt2", help="a folder or a hub name")
    parser.add_argument("--steps", type=positive, default=10, help="how many steps to time")
    parser.add_argument("--batch", type=positive, default=4, help="rows in a batch")
    parser.add_argument("--length", type=positive, default=128, help="tokens in a row")
    parser.add_argument("--rate", type=float, default=1e-4, help="the learning rate")
    parser.add_argument("--fused", action="store_true", help="use PyTorch's fused AdamW")
    return parser.parse_args()


def train_step(
    model: torch.nn.Module, optimiser: torch.optim.Optimizer, rows: torch.Tensor
) -> float:
    # The logits get no name, so that backward can free them.
    loss = torch.nn.functional.cross_entropy(
        model(input_ids=rows[:, :-1], use_cache=False).logits.flatten(0, 1), rows[:, 1:].flatten()
    )
    torch.autograd.backward(loss)
    optimiser.step()
    optimiser.zero_grad()
    return float(loss.item())


def peak_resident_mebibytes() -> int:
    units_per_mebibyte = 2**20 if sys.platform == "darwin" else 2**10
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // units_per_mebibyte


def main() -> None:
    arguments = parse_arguments()
    # The model comes in evaluation mode, which turns dropout off.
    model = GPT2LMHeadModel.from_pretrained(arguments.model, dtype=torch.float32)
    if arguments.length > model.config.n_positions:
        sys.exit(f"the model takes {model.config.n_positions} tokens, not {arguments.length}")
    optimiser = torch.optim.AdamW(
        model.parameters(), lr=arguments.rate, fused=arguments.fused or None
    )
    positions = torch.arange(arguments.batch * (arguments.length + 1))
    rows = (positions * TOKEN_STRIDE % model.config.vocab_size).view(arguments.batch, -1)

    times: list[float] = []
    for step in range(1, WARM_UP_STEPS + arguments.steps + 1):
        start = time.perf_counter()
        loss = train_step(model, optimiser, rows)
        times.append((time.perf_counter() - start) * 1e3)
        print(f"step {step:>3}  loss {loss:.4f}  {times[-1]:.0f} ms", flush=True)
    print(f"median step: {statistics.median(times[WARM_UP_STEPS:]):.0f} ms")
    print(f"peak resident memory: {peak_resident_mebibytes()} MiB")


if __name__ == "__main__":
    main()
