"""Times single operations beside PyTorch eager, in dtypes, layouts and shapes that workloads miss.

A name that ends in +g includes backward. The ratio is PyTorch's time over ours, and `memory` is our
peak over the bytes of the inputs, outputs and gradients.
"""

import argparse
import json
import os
import re
import statistics
import sys
import tempfile
import time
from dataclasses import asdict, dataclass
from pathlib import Path

import torch
from torch import Tensor

from cases.program import Program
from cases.pytorch import run
from cases.runner import TUNED_ALLOCATOR, Mode, Runner
from cases.suite import record, write_suite
from probes.builder import build
from probes.timed import PROBES

MEASURED_SECONDS = 0.4
FEWEST_STEPS = 5


@dataclass(frozen=True)
class Measurement:
    eager_ms: float
    ours_ms: float
    ratio: float
    peak_mb: float
    memory: float

    def __str__(self) -> str:
        times = f"{self.eager_ms:10.3f}{self.ours_ms:10.3f}"
        return f"{times}{self.ratio:8.2f}{self.peak_mb:9.0f}{self.memory:8.1f}"


def time_eager_ms(program: Program) -> float:
    inputs = {
        given.ref: given.tensor.detach().requires_grad_(given.grad) for given in program.inputs
    }
    leaves = [tensor for tensor in inputs.values() if tensor.requires_grad]
    cotangents: list[Tensor] = []
    times: list[float] = []
    # The first step warms up, and is not counted.
    while len(times[1:]) < FEWEST_STEPS or sum(times[1:]) < MEASURED_SECONDS:
        start = time.perf_counter()
        values = run(program.steps, inputs)
        if leaves:
            outputs = [values[ref] for ref in program.outputs]
            cotangents = cotangents or [torch.randn(y.shape).to(y.dtype) for y in outputs]
            torch.autograd.grad(outputs, leaves, cotangents)
        times.append(time.perf_counter() - start)
    return statistics.median(times[1:]) * 1e3


def measure(name: str, runner: Runner) -> Measurement | None:
    program = build(name, PROBES[name])
    case = record(name, program, in_f64=False)
    with tempfile.TemporaryDirectory() as folder:
        suite = write_suite(Path(folder), name, [case])
        eager_ms = time_eager_ms(program)
        ours = runner.time(suite, Mode.JIT)
    if ours is None or ours.peak_mb is None:
        return None
    memory = ours.peak_mb * 1e6 / case.nbytes
    return Measurement(eager_ms, ours.median_ms, eager_ms / ours.median_ms, ours.peak_mb, memory)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--only", type=re.compile, default="", metavar="REGEX")
    add("--write", type=Path, metavar="DIR", help="only write the suites there, for profiling")
    add("--json", type=Path, metavar="FILE")
    Runner.add_option(parser)
    args = parser.parse_args()
    names = list(filter(args.only.search, PROBES))
    if not names:
        parser.error("--only matches no probe")
    if args.write:
        for name in names:
            write_suite(args.write, name, [record(name, build(name, PROBES[name]), in_f64=False)])
        return 0
    # PyTorch is timed in this process, and glibc reads its settings only when a process starts.
    if not TUNED_ALLOCATOR.items() <= os.environ.items():
        os.execve(sys.executable, sys.orig_argv, os.environ | TUNED_ALLOCATOR)

    runner = Runner.at_or_built(args.runner)
    print(f"{'':32}{'eager ms':>10}{'ours':>10}{'ratio':>8}{'peak MB':>9}{'memory':>8}")
    measured = {}
    for name in names:
        measurement = measure(name, runner)
        print(f"{name:32}{measurement or 'failed'}", flush=True)
        if measurement:
            measured[name] = measurement
    if args.json:
        table = {name: asdict(measurement) for name, measurement in measured.items()}
        args.json.write_text(json.dumps(table, indent=1) + "\n")
    if len(measured) < len(names):
        print(f"{len(names) - len(measured)} of {len(names)} probes failed")
        return 1
    ratios = [measurement.ratio for measurement in measured.values()]
    print(
        f"{len(ratios)} probes: geometric mean {statistics.geometric_mean(ratios):.2f}, "
        f"{sum(ratio < 0.8 for ratio in ratios)} under 0.8, "
        f"{sum(ratio < 0.5 for ratio in ratios)} under 0.5, worst {min(ratios):.3f}"
    )
    return 0


if __name__ == "__main__":
    sys.exit(main())
