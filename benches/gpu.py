"""Proves the CUDA back end on a real GPU, and times it beside PyTorch there.

It runs the conformance cases, the back end's tests and train_gpt, and then the benchmark driver.
That needs a PyTorch with CUDA. Each stage runs whether or not an earlier one failed.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
# Each program, and what makes cargo build it.
PROGRAMS = {
    "conformance": ["--bin", "conformance"],
    "cuda": ["--test", "cuda"],
    "train_gpt": ["--example", "train_gpt"],
}
FUSION_SCALE = "3"


def build(folder: Path) -> None:
    targets = [word for words in PROGRAMS.values() for word in words]
    command = ["cargo", "build", "--release", "--locked", *targets]
    command.append("--message-format=json-render-diagnostics")
    lines = subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, check=True).stdout
    folder.mkdir(parents=True, exist_ok=True)
    for message in map(json.loads, lines.splitlines()):
        if message.get("executable") and message["target"]["name"] in PROGRAMS:
            shutil.copy(message["executable"], folder / message["target"]["name"])


def conforms(conformance: Path, cases: Path) -> bool:
    command = [str(conformance), "--mode", "cuda", str(cases)]
    lines = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=False).stdout
    print(lines, end="")
    disputed = (ROOT / "tests/conformance/disputed.txt").read_text().splitlines()
    failed = [line[5:].split(":")[0] for line in lines.splitlines() if line.startswith("FAIL ")]
    return lines.endswith(" failed\n") and set(failed) <= set(disputed)


def succeeds(*command: object) -> bool:
    environment = os.environ | {"CRANEGRAD_DEVICE": "cuda", "PYTHONDONTWRITEBYTECODE": "1"}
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


def compare(conformance: Path, driver: Path, folder: Path) -> bool:
    """Prints the driver's tables, and how near each fused workload comes to a plain copy."""
    ours = ["--ours", f"{conformance} --mode cuda --bench", "--device", "cuda"]
    timing = [sys.executable, driver, *ours, "--peers", "eager,inductor"]
    fusion, others = folder / "fusion.json", folder / "others.json"
    if not (
        succeeds(*timing, "--only", "fusion", "--scale", FUSION_SCALE, "--json", fusion)
        and succeeds(*timing, "--only", "model,small", "--json", others)
    ):
        return False
    tables, peak = [json.loads(path.read_text()) for path in (fusion, others)], copy_bandwidth()
    print(f"a copy on the device moves {peak / 1e9:.0f} GB/s")
    for name, row in tables[0].items():
        # A suite holds exactly what a step reads and what it writes.
        write = ["--only", name, "--scale", FUSION_SCALE, "--write", folder]
        if "ours" in row and succeeds(sys.executable, driver, *write):
            suite = folder / f"{name}.safetensors"
            rate = suite.stat().st_size / row["ours"]["median_ms"] * 1e3
            print(f"{name:24}{rate / 1e9:6.0f} GB/s{rate / peak:6.0%} of that")
            suite.unlink()
    return all("ours" in row for table in tables for row in table.values())


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shared", type=Path, help="the folder that holds cases/ and bench/")
    parser.add_argument(
        "--programs",
        type=Path,
        default=ROOT / "target/gpu",
        help="where the programs are built to; with no cargo, they must be there already",
    )
    programs, shared = (
        vars(parser.parse_args())[name].resolve() for name in ("programs", "shared")
    )
    if shutil.which("cargo"):
        build(programs)
    with tempfile.TemporaryDirectory() as folder:
        outcomes = {
            "conformance": conforms(programs / "conformance", shared / "cases"),
            "tests": succeeds(programs / "cuda"),
            "train_gpt": succeeds(programs / "train_gpt", "--device", "cuda"),
            "benchmarks": compare(
                programs / "conformance", shared / "bench/compare.py", Path(folder)
            ),
        }
    for stage, has_passed in outcomes.items():
        print(f"{stage}: {'passed' if has_passed else 'FAILED'}")
    return 0 if all(outcomes.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
