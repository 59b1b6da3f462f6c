"""Tests cranegrad against PyTorch on random programs of several steps, at real sizes.

Answers come from a run in f64. A program is dropped if PyTorch's own run in the real dtypes misses
a quarter of the tolerance. A mismatch in a handful of elements is usually a kink (relu, floor, a
tie) that rounding moved, so shrink it before believing it.
"""

import argparse
import math
import sys
import tempfile
import time
import warnings
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import torch

from cases.program import Program
from cases.runner import ROOT, Crashed, Mode, Runner
from cases.suite import Case, Unstable, record, write_suite
from generator import generate_case
from generator.shrink import shrink

BATCH_CASES = 100
BATCH_BYTES = 200_000_000


@dataclass
class Tester:
    runner: Runner
    modes: list[Mode]
    scratch: Path
    timeout: float
    # Where shrunk programs go, or `None` to shrink none.
    shrunk: Path | None
    shrink_seconds: float
    counts: Counter[str] = field(default_factory=Counter)

    def mismatches(self, suite: Path, mode: Mode) -> dict[str, str]:
        failures = self.runner.failures([suite], mode, self.timeout)
        # A result's strides need not be PyTorch's, so a `view` of one may be refused.
        return {seed: text for seed, text in failures.items() if "allow no view" not in text}

    def test(self, batch: dict[str, tuple[Program, Case]]) -> None:
        suite = write_suite(self.scratch, "batch", [case for _, case in batch.values()])
        first_failed_mode: dict[str, Mode] = {}
        for mode in self.modes:
            try:
                mismatches = self.mismatches(suite, mode)
            except Crashed as crash:
                print(f"CRASH {mode}, among the seeds {','.join(batch)}: {crash}", flush=True)
                self.counts["crashes"] += 1
                continue
            for seed, message in mismatches.items():
                print(f"MISMATCH {mode} seed {seed}: {message[:300]}", flush=True)
                first_failed_mode.setdefault(seed, mode)
        self.counts.update(run=len(batch), mismatched=len(first_failed_mode))
        if self.shrunk:
            for seed, mode in first_failed_mode.items():
                self.shrink(seed, batch[seed][0], mode, self.shrunk)

    def shrink(self, seed: str, program: Program, mode: Mode, folder: Path) -> None:
        def fails(candidate: Program) -> bool:
            try:
                suite = write_suite(self.scratch, "candidate", [record(seed, candidate)])
                return bool(self.mismatches(suite, mode))
            except Crashed:
                return True
            except (Unstable, RuntimeError, ValueError, KeyError):
                return False

        program = shrink(program, fails, self.shrink_seconds)
        suite = write_suite(folder, f"shrunk-{seed}", [record(seed, program)])
        print(f"seed {seed} in {mode}, shrunk to {suite}:")
        for given in program.inputs:
            tensor = given.tensor
            layout = f"{tensor.dtype}{list(tensor.shape)} strides {tensor.stride()}"
            print(f"    {given.ref}: {layout} grad={given.grad}")
        for step in program.steps:
            print(f"    {step}")
        print("    outputs", *program.outputs, flush=True)

    def test_seeds(self, seeds: Sequence[int], scale: float, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        batch: dict[str, tuple[Program, Case]] = {}
        for seed in seeds:
            if time.monotonic() > deadline:
                print(f"out of time before seed {seed}")
                break
            generated = generate_case(seed, scale)
            if generated is None:
                self.counts["dropped"] += 1
                continue
            program, case = batch[str(seed)] = generated
            largest = max(tensor.numel() for tensor in case.tensors.values())
            self.counts["steps"] += len(program.steps)
            self.counts["over 1e5 elements"] += largest > 1e5
            self.counts["over 1e6 elements"] += largest > 1e6
            batch_bytes = sum(held.nbytes for _, held in batch.values())
            if len(batch) == BATCH_CASES or batch_bytes > BATCH_BYTES:
                self.test(batch)
                batch.clear()
        if batch:
            self.test(batch)


def seeds(text: str) -> Sequence[int]:
    if ":" in text:
        first, end = text.split(":")
        return range(int(first), int(end))
    return [int(seed) for seed in text.split(",")]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--seeds", type=seeds, default="0:100", help="FIRST:END, or a list with commas")
    add("--scale", type=float, default=1.0, help="multiplies the number of elements")
    add("--modes", type=Mode.parse_list, default="jit,tape,split", help=f"any of {','.join(Mode)}")
    add("--device", default="cpu", help="cpu, cuda or ptx-sim")
    add("--seconds", type=float, default=math.inf, help="start no program after so long")
    add("--timeout", type=float, default=200, help="seconds for one batch in one mode")
    add("--shrink", action="store_true", help="shrink each mismatch into a suite in --out")
    add("--shrink-seconds", type=float, default=20)
    add("--out", type=Path, default=ROOT / "target/differential")
    Runner.add_option(parser)
    args = parser.parse_args()

    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    runner = Runner.at_or_built(args.runner, args.device)
    shrunk = args.out if args.shrink else None
    with tempfile.TemporaryDirectory() as scratch:
        tester = Tester(
            runner, args.modes, Path(scratch), args.timeout, shrunk, args.shrink_seconds
        )
        tester.test_seeds(args.seeds, args.scale, args.seconds)
    counts = tester.counts
    print(", ".join(f"{name}: {count}" for name, count in counts.items()))
    return 1 if counts["mismatched"] or counts["crashes"] or not counts["run"] else 0


if __name__ == "__main__":
    sys.exit(main())
