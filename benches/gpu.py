"""Proves the CUDA back end on a real GPU, and times it beside PyTorch there.

It runs in stages, the most telling first. Each is stopped before 8 minutes, prints as it goes, and
leaves a log. Each runs whether or not an earlier one failed. Timing needs a PyTorch with CUDA.
"""

import argparse
import math
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum, auto
from pathlib import Path

from cases.runner import ROOT, Mode, cargo_build, failures_in
from results import Results

# Each program, and what makes cargo build it.
PROGRAMS = {
    "conformance": ["--bin", "conformance"],
    "cuda": ["--test", "cuda"],
    "train_gpt": ["--example", "train_gpt"],
}
KIT = "kit.tar.xz"
STAGE_SECONDS = 450
FUSION_SCALE = "3"
# compute-sanitizer slows each kernel many times.
SANITIZED_EVERY = 20


class Stage(StrEnum):
    CASES = auto()
    TESTS = auto()
    SANITIZER = auto()
    TRAINING = auto()
    FUSION = auto()
    NETWORK = auto()
    MODELS = auto()


def build(folder: Path, suites: list[Path]) -> None:
    """Packs the stripped programs and the cases into one file."""
    built = cargo_build(*(word for words in PROGRAMS.values() for word in words))
    with tempfile.TemporaryDirectory() as kit:
        for name in PROGRAMS:
            subprocess.run(["strip", "-o", Path(kit, name), built[name]], check=True)
        for number, suite in enumerate([ROOT / "tests/answers", *suites]):
            copy = Path(kit, "cases", str(number))
            if suite.is_dir():
                shutil.copytree(suite, copy)
            else:
                copy.mkdir(parents=True)
                for file in (suite, suite.with_suffix(".safetensors")):
                    shutil.copy(file, copy)
        shutil.make_archive(str(folder / "kit"), "xztar", kit)
    print(f"{folder / KIT} takes {(folder / KIT).stat().st_size / 2**20:.1f} MiB")


def copy_bandwidth() -> float:
    """The bytes read and written in a second, by a copy that no cache holds."""
    import torch

    source, target = (torch.zeros(1 << 30, dtype=torch.uint8, device="cuda") for _ in range(2))
    times = []
    for _ in range(20):
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        start.record()
        target.copy_(source)
        end.record()
        end.synchronize()
        times.append(float(start.elapsed_time(end)) / 1e3)
    return 2 * (1 << 30) / min(times)


@dataclass(frozen=True)
class StageRun:
    kit: Path
    log: Path
    deadline: float
    is_rehearsal: bool

    def say(self, line: str) -> None:
        print(line, end="", flush=True)
        with self.log.open("a") as log:
            log.write(line)

    def succeeds(self, *command: object, until: str | None = None) -> bool:
        """Reads the output up to the first line that matches `until`, and then closes it."""
        left = max(1, round(self.deadline - time.monotonic()))
        with subprocess.Popen(
            ["timeout", "--verbose", "--kill-after=10", str(left), *map(str, command)],
            cwd=ROOT,
            env=os.environ | {"CRANEGRAD_DEVICE": "cuda"},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        ) as process:
            for line in process.stdout or []:
                self.say(line)
                if until and re.match(until, line):
                    break
        return process.returncode == 0

    def conforms(self, *wrapper: str, every: int = 1) -> bool:
        runner = [self.kit / "conformance", "--mode", "cuda", "--every", every, self.kit / "cases"]
        self.succeeds(*wrapper, *runner)
        failures = failures_in(self.log.read_text())
        disputed = (ROOT / "tests/conformance/disputed.txt").read_text().splitlines()
        return failures is not None and set(failures) <= set(disputed)

    def is_sanitary(self) -> bool:
        conforms = self.conforms("compute-sanitizer", every=SANITIZED_EVERY)
        return conforms and "ERROR SUMMARY: 0 errors" in self.log.read_text()

    def trains(self) -> bool:
        """A rehearsal stops reading after one step, and train_gpt then ends after the next."""
        command = [self.kit / "train_gpt", "--device", "cuda"]
        if self.is_rehearsal:
            return self.succeeds(*command, "--steps", 3, until=r"step +1/")
        return self.succeeds(*command)

    def driver(self, workloads: str, *options: object) -> bool:
        only = ["--only", "tiny_mlp" if self.is_rehearsal else workloads]
        return self.succeeds(sys.executable, ROOT / "benches/compare.py", *only, *options)

    def compare(self, workloads: str, *options: object) -> bool:
        ours = ["--runner", self.kit / "conformance", "--device", "cuda", "--modes", "jit"]
        peers = ["--peers", "" if self.is_rehearsal else "eager,inductor", "--rounds", 1]
        results = ["--json", self.log.with_suffix(".json")]
        return self.driver(workloads, *ours, *peers, *results, *options)

    def compare_fusion(self) -> bool:
        """Also says how near each workload that was timed comes to a plain copy."""
        has_passed = self.compare("fusion", "--scale", FUSION_SCALE)
        if not (results := self.log.with_suffix(".json")).exists():
            return False
        peak = math.nan if self.is_rehearsal else copy_bandwidth()
        self.say(f"a copy on the device moves {peak / 1e9:.0f} GB/s\n")
        write = ["--scale", FUSION_SCALE, "--write", self.kit]
        for row in Results.load(results).rows:
            # A suite holds exactly what a step reads and what it writes.
            if (ours := row.timings[Mode.JIT]) and self.driver(row.name, *write):
                suite = self.kit / f"{row.name}.safetensors"
                rate = suite.stat().st_size / ours.median_ms * 1e3
                self.say(f"{row.name:24}{rate / 1e9:6.0f} GB/s{rate / peak:6.0%} of that\n")
                suite.unlink()
        return has_passed


STAGES: dict[Stage, Callable[[StageRun], bool]] = {
    Stage.CASES: StageRun.conforms,
    Stage.TESTS: lambda run: run.succeeds(run.kit / "cuda"),
    Stage.SANITIZER: StageRun.is_sanitary,
    Stage.TRAINING: StageRun.trains,
    Stage.FUSION: StageRun.compare_fusion,
    Stage.NETWORK: lambda run: run.compare("network"),
    Stage.MODELS: lambda run: run.compare("model,small"),
}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("suites", nargs="*", type=Path, help="more cases to build in, beside tests/answers")
    add(
        "--programs",
        type=Path,
        default=ROOT / "target/gpu",
        help=f"where {KIT} is built to; with no cargo, it must be there already",
    )
    add("--out", type=Path, default=ROOT / "target/gpu-results", help="where logs and results go")
    add(
        "--stages",
        type=lambda text: list(map(Stage, text.split(","))),
        default=",".join(Stage),
        help="by default %(default)s",
    )
    add("--build-only", action="store_true", help=f"only build {KIT}, which needs no GPU")
    add("--rehearse", action="store_true", help="take tiny workloads and no peers, for a simulator")
    return parser.parse_args()


def main() -> int:
    args = parse_arguments()
    if args.build_only or shutil.which("cargo"):
        build(args.programs.resolve(), args.suites)
    elif args.suites:
        sys.exit(f"with no cargo, the cases are those that {KIT} was built with")
    if args.build_only:
        return 0

    args.out.mkdir(parents=True, exist_ok=True)
    outcomes = []
    with tempfile.TemporaryDirectory() as kit:
        shutil.unpack_archive(args.programs / KIT, kit, filter="data")
        for stage in args.stages:
            log = (args.out / f"{stage}.log").resolve()
            log.write_text("")
            log.with_suffix(".json").unlink(missing_ok=True)
            run = StageRun(Path(kit), log, time.monotonic() + STAGE_SECONDS, args.rehearse)
            outcomes.append(STAGES[stage](run))
            run.say(f"{stage}: {'passed' if outcomes[-1] else 'FAILED'}\n")
    return 0 if all(outcomes) else 1


if __name__ == "__main__":
    sys.exit(main())
