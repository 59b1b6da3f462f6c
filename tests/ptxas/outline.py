"""Writes each benchmark workload as a suite that can be inspected: its steps, and inputs of zeros.

Unlike the benchmark driver, this computes nothing, so it needs no PyTorch.
"""

import argparse
import importlib
import json
import math
import sys
from pathlib import Path
from typing import Any
from unittest.mock import MagicMock

BYTES = {"bf16": 2, "f32": 4, "i64": 8}


def write_zeros(path: Path, inputs: dict[str, Any]) -> None:
    header, end = {}, 0
    for name, spec in inputs.items():
        start, end = end, end + math.prod(spec.shape) * BYTES[spec.dtype]
        header[name] = {"dtype": spec.dtype.upper(), "shape": spec.shape}
        header[name]["data_offsets"] = [start, end]
    text = json.dumps(header).encode()
    with path.open("wb") as file:
        file.write(len(text).to_bytes(8, "little") + text)
        file.truncate(file.tell() + end)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bench", help="the folder with workloads.py and peers.py")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--scale", type=float, default=1, help="multiplies the sizes")
    args = parser.parse_args()

    # The recorder reads only the names of each operation's parameters.
    sys.modules.update(dict.fromkeys(["torch", "torch.nn", "torch.nn.functional"], MagicMock()))
    sys.path.insert(0, args.bench)
    sys.dont_write_bytecode = True
    peers, workloads = map(importlib.import_module, ["peers", "workloads"])

    args.folder.mkdir(parents=True, exist_ok=True)
    for name, (_, build) in workloads.WORKLOADS.items():
        specs, program = build(lambda size: round(size * args.scale))
        inputs, recorder = {f"x{i}": spec for i, spec in enumerate(specs)}, peers.Recorder()
        results = [result["ref"] for result in program(recorder, *({"ref": x} for x in inputs))]
        seed = {"cotangent": "absent"} if any(spec.grad for spec in specs) else {}
        case = {
            "id": name,
            "steps": recorder.steps,
            "inputs": [{"name": x, "tensor": x, "grad": spec.grad} for x, spec in inputs.items()],
            "outputs": [{"name": result, "tensor": "absent"} | seed for result in results],
        }
        (args.folder / f"{name}.jsonl").write_text(json.dumps(case) + "\n")
        write_zeros(args.folder / f"{name}.safetensors", inputs)


if __name__ == "__main__":
    main()
