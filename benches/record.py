"""Records PyTorch's answers in tests/answers/, so that tests can compare with them without it."""

import argparse
import itertools
import sys
import warnings
from pathlib import Path

import torch

from cases.op import Op
from cases.runner import ROOT
from cases.suite import Case, record, write_suite
from generator import generate_case
from probes.builder import build
from probes.recorded import PROBES

PROGRAMS = 60
# These keep the committed files small.
PROGRAM_SCALE = 0.002
MOST_PROGRAM_BYTES = 4000


def random_programs() -> list[Case]:
    generated = (generate_case(seed, PROGRAM_SCALE) for seed in itertools.count())
    cases = (case for _, case in filter(None, generated) if case.nbytes <= MOST_PROGRAM_BYTES)
    return list(itertools.islice(cases, PROGRAMS))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, nargs="?", default=ROOT / "tests/answers")
    folder = parser.parse_args().folder
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)

    programs = [build(name, probe) for name, probe in PROBES.items()]
    if missing := set(Op) - {step.op for program in programs for step in program.steps}:
        sys.exit(f"probes/recorded.py has no case for {', '.join(sorted(map(str, missing)))}")
    write_suite(folder, "ops", [record(program.note, program) for program in programs])
    write_suite(folder, "programs", random_programs())
    print(f"{len(programs)} cases for {len(Op)} operations, and {PROGRAMS} random programs")


if __name__ == "__main__":
    main()
