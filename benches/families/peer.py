"""The baselines in PyTorch. Each line of input asks for a round, whose median in ms is the answer."""

import statistics
import sys
import time
from collections.abc import Callable

import torch

Step = Callable[[], object]


def group(members: int, rows: int, width: int, picks: int) -> Step:
    tables = [torch.randn(rows, width, requires_grad=True) for _ in range(members)]
    indices = [torch.randint(rows, (picks,)) for _ in tables]
    grads = [torch.randn(picks, width) for _ in tables]

    def step() -> object:
        picked = [table.index_select(0, index) for table, index in zip(tables, indices)]
        return torch.autograd.grad(picked, tables, grads)

    return step


def bags(tables: int, rows: int, width: int, batch: int, bag: int) -> Step:
    layers = [torch.nn.EmbeddingBag(rows, width, mode="sum", sparse=True) for _ in range(tables)]
    sgd = torch.optim.SGD([layer.weight for layer in layers], lr=0.01)
    indices = [torch.randint(rows, (batch * bag,)) for _ in layers]
    offsets = torch.arange(batch) * bag
    grad = torch.randn(batch, tables * width)

    def step() -> None:
        sgd.zero_grad()
        pooled = [layer(index, offsets) for layer, index in zip(layers, indices)]
        torch.cat(pooled, 1).backward(grad)
        sgd.step()

    return step


def median_ms(step: Step, seconds: float) -> float:
    step()
    times: list[float] = []
    while len(times) < 3 or sum(times) < seconds:
        start = time.perf_counter()
        step()
        times.append(time.perf_counter() - start)
    return statistics.median(times) * 1e3


def main() -> None:
    name, seconds, *sizes = sys.argv[1:]
    baselines: dict[str, Callable[..., Step]] = {"group": group, "bags": bags}
    step = baselines[name](*map(int, sizes))
    for _ in sys.stdin:
        print(median_ms(step, float(seconds)), flush=True)


if __name__ == "__main__":
    main()
