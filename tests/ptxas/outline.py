"""Writes each benchmark workload as a suite that can be inspected: its steps, and inputs of zeros.

Unlike benches/compare.py, this computes nothing, so it needs no PyTorch. `benches` must be on
`PYTHONPATH`.
"""

import argparse
import json
import math
from pathlib import Path

import workloads
from cases.op import DType
from workloads import GROUP_OF
from workloads.workload import Workload

BYTES = {DType.BF16: 2, DType.F32: 4, DType.I64: 8}


def write_zeros(path: Path, workload: Workload) -> None:
    """Writes the inputs as a safetensors file whose data is a hole, and so takes no disk."""
    header, end = {}, 0
    for key, given in zip(workload.input_keys, workload.inputs):
        start, end = end, end + math.prod(given.shape) * BYTES[given.dtype]
        header[key] = {
            "dtype": given.dtype.name,
            "shape": given.shape,
            "data_offsets": [start, end],
        }
    text = json.dumps(header).encode()
    with path.open("wb") as file:
        file.write(len(text).to_bytes(8, "little") + text)
        file.truncate(file.tell() + end)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--scale", type=float, default=1, help="multiplies the sizes")
    args = parser.parse_args()

    args.folder.mkdir(parents=True, exist_ok=True)
    for name in GROUP_OF:
        workload = workloads.build(name, args.scale)
        case = json.dumps(workload.case_fields(name))
        (args.folder / f"{name}.jsonl").write_text(case + "\n")
        write_zeros(args.folder / f"{name}.safetensors", workload)


if __name__ == "__main__":
    main()
