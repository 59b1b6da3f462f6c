"""Proves the CUDA back end on a real GPU, and times it beside PyTorch there.

It runs the conformance cases, the back end's tests and train_gpt, and then the benchmark driver.
That needs a PyTorch with CUDA. Each stage runs whether or not an earlier one failed.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from cases.runner import ROOT, Crashed, Mode, Runner, cargo_build
from results import Results

# Each program, and what makes cargo build it.
PROGRAMS = {
    "conformance": ["--bin", "conformance"],
    "cuda": ["--test", "cuda"],
    "train_gpt": ["--example", "train_gpt"],
}
FUSION_SCALE = "3"


def build(folder: Path) -> None:
    built = cargo_build(*(word for words in PROGRAMS.values() for word in words))
    folder.mkdir(parents=True, exist_ok=True)
    for name in PROGRAMS:
        shutil.copy(built[name], folder / name)


def conforms(conformance: Path, suites: list[Path]) -> bool:
    try:
        failures = Runner(conformance, "cuda").failures(suites, Mode.JIT, timeout=None)
    except Crashed as crash:
        print(f"the conformance runner stopped: {crash}")
        return False
    for case, message in failures.items():
        print(f"FAIL {case}: {message}")
    disputed = (ROOT / "tests/conformance/disputed.txt").read_text().splitlines()
    return set(failures) <= set(disputed)


def succeeds(*command: object) -> bool:
    environment = os.environ | {"CRANEGRAD_DEVICE": "cuda"}
    done = subprocess.run(list(map(str, command)), cwd=ROOT, env=environment, check=False)
    return done.returncode == 0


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


def compare(conformance: Path, folder: Path) -> bool:
    """Prints the driver's tables, and how near each fused workload comes to a plain copy."""
    driver = [sys.executable, ROOT / "benches/compare.py"]
    timing = [*driver, "--runner", conformance, "--device", "cuda"]
    timing += ["--peers", "eager,inductor", "--modes", "jit"]
    fusion, others = folder / "fusion.json", folder / "others.json"
    outcomes = [
        succeeds(*timing, "--only", "fusion", "--scale", FUSION_SCALE, "--json", fusion),
        succeeds(*timing, "--only", "model,small", "--json", others),
    ]
    if not fusion.exists():
        return False
    peak = copy_bandwidth()
    print(f"a copy on the device moves {peak / 1e9:.0f} GB/s")
    for row in Results.load(fusion).rows:
        # A suite holds exactly what a step reads and what it writes.
        write = ["--only", row.name, "--scale", FUSION_SCALE, "--write", folder]
        if (ours := row.timings[Mode.JIT]) and succeeds(*driver, *write):
            suite = folder / f"{row.name}.safetensors"
            rate = suite.stat().st_size / ours.median_ms * 1e3
            print(f"{row.name:24}{rate / 1e9:6.0f} GB/s{rate / peak:6.0%} of that")
            suite.unlink()
    return all(outcomes)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suites", nargs="*", type=Path, help="more cases, beside tests/answers")
    parser.add_argument(
        "--programs",
        type=Path,
        default=ROOT / "target/gpu",
        help="where the programs are built to; with no cargo, they must be there already",
    )
    args = parser.parse_args()
    programs, suites = args.programs.resolve(), [ROOT / "tests/answers", *args.suites]
    if shutil.which("cargo"):
        build(programs)
    with tempfile.TemporaryDirectory() as folder:
        outcomes = {
            "conformance": conforms(programs / "conformance", suites),
            "tests": succeeds(programs / "cuda"),
            "train_gpt": succeeds(programs / "train_gpt", "--device", "cuda"),
            "benchmarks": compare(programs / "conformance", Path(folder)),
        }
    for stage, has_passed in outcomes.items():
        print(f"{stage}: {'passed' if has_passed else 'FAILED'}")
    return 0 if all(outcomes.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
