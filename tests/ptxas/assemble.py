"""Has NVIDIA's assembler compile each module below some folders, for the target that it names."""

import argparse
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path


def complaint(ptxas: str, module: Path, may_spill: bool) -> str | None:
    target = re.search(r"^\s*\.target (\w+)", module.read_text(), re.MULTILINE)
    if target is None:
        return "it names no target"
    command = [ptxas, "--gpu-name", target[1], "--warning-as-error", "-o", os.devnull, str(module)]
    if not may_spill:
        command += ["--warn-on-spills", "--warn-on-local-memory-usage"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    return (done.stderr.strip() or "it failed") if done.returncode else None


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--ptxas", default="ptxas")
    parser.add_argument("--every", type=int, default=1, help="take only each Nth module")
    parser.add_argument("--no-spills", action="store_true", help="a spill is a failure too")
    args = parser.parse_args()

    modules = sorted(path for folder in args.folders for path in folder.rglob("*.ptx"))
    modules = modules[:: args.every]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        found = pool.map(lambda module: complaint(args.ptxas, module, not args.no_spills), modules)
        failures = [f"FAIL {module}: {text}" for module, text in zip(modules, found) if text]
    print(*failures, f"{len(modules) - len(failures)} assembled, {len(failures)} failed", sep="\n")
    return 1 if failures or not modules else 0


if __name__ == "__main__":
    sys.exit(main())
