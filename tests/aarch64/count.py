"""Counts the instructions of a large matmul under qemu, and fails if too few are multiply-adds.

Its argument is `src/kernels/examples/large_matmul.rs`, built for AArch64 in release. The whole
process is counted, from qemu's log of the blocks of code that it translates and enters.
"""

import re
import subprocess
import sys
import tempfile
from collections import Counter

LEAST_SHARE = 0.7
# The example's 512^3 products, four to a vector. Any more than that would be waste.
NEEDED = 512**3 // 4

INSTRUCTION = re.compile(r"0x([0-9a-f]+):\s+[0-9a-f]{8}\s+(.*)")
ENTRY = re.compile(r"Trace \d+: \w+ \[\w+/(\w+)/")
MULTIPLY_ADD = re.compile(r"fmla\s+v\d+\.4s")


def count(command: list[str]) -> tuple[int, int]:
    """The vector multiply-adds that a program executes, and all its instructions."""
    blocks: dict[int, list[str]] = {}
    entries: Counter[int] = Counter()
    with tempfile.NamedTemporaryFile("r") as log:
        qemu = ["qemu-aarch64", "-d", "in_asm,exec,nochain", "-D", log.name]
        subprocess.run(qemu + command, check=True)
        block: list[str] = []
        for line in log:
            if entry := ENTRY.match(line):
                entries[int(entry[1], 16)] += 1
            elif line.startswith("IN:"):
                block = []
            elif instruction := INSTRUCTION.match(line):
                if not block:
                    blocks[int(instruction[1], 16)] = block
                block.append(instruction[2])
    multiply_adds = total = 0
    for address, times in entries.items():
        multiply_adds += times * sum(bool(MULTIPLY_ADD.match(text)) for text in blocks[address])
        total += times * len(blocks[address])
    return multiply_adds, total


def main() -> None:
    for layout in ["nn", "nt", "tn", "tt"]:
        multiply_adds, total = count([sys.argv[1], layout])
        share = multiply_adds / total
        print(f"{layout}: {multiply_adds:,} of {total:,} instructions are fmla, or {share:.3f}")
        if multiply_adds != NEEDED:
            sys.exit(f"the matmul needs {NEEDED:,} vector multiply-adds")
        if share < LEAST_SHARE:
            sys.exit(f"that is less than {LEAST_SHARE}")


if __name__ == "__main__":
    main()
