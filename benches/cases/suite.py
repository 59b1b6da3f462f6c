"""Records PyTorch's answers for a program as a case, and writes cases as a suite."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from pathlib import Path

import torch
from safetensors.torch import save_file
from torch import Tensor

from cases.op import DType, Op
from cases.program import FORMAT_VERSION, Input, Program, Ref, Step
from cases.pytorch import DTYPES, close, is_plain, run, storage_of, strided_copy

TOLERANCES = {torch.float64: 1e-8, torch.float32: 3e-4, torch.float16: 2e-2, torch.bfloat16: 1e-1}
NARROW_FLOATS = {torch.float32, torch.float16, torch.bfloat16}


class Unstable(Exception):
    """PyTorch's own answer depends on the precision."""


class Role(Enum):
    OUTPUT = auto()
    GRAD = auto()
    # An input, once the program and its backward pass have run.
    AFTER = auto()


Answers = dict[tuple[Role, Ref], Tensor]
Cotangents = dict[Ref, Tensor]


@dataclass(frozen=True)
class Case:
    fields: dict[str, object]
    tensors: dict[str, Tensor]

    @property
    def nbytes(self) -> int:
        return sum(tensor.nbytes for tensor in self.tensors.values())


def evaluate(program: Program, cotangents: Cotangents | None) -> tuple[Answers, Cotangents]:
    """Runs forward and backward on copies of the inputs. Draws cotangents if none are given."""
    inputs = {}
    for given in program.inputs:
        if is_plain(given.tensor):
            copy = given.tensor.clone().contiguous()
        else:
            copy = strided_copy(given.tensor, given.tensor.dtype).detach()
        inputs[given.ref] = copy.requires_grad_(given.grad)
    values = run(program.steps, inputs)
    answers = {(Role.OUTPUT, ref): values[ref] for ref in program.outputs}

    if cotangents is None:
        generator = torch.Generator().manual_seed(len(program.steps))
        cotangents = {
            ref: torch.randn(values[ref].shape, generator=generator).to(values[ref].dtype)
            for ref in program.outputs
            if values[ref].requires_grad
        }
    if cotangents:
        leaves = [given.ref for given in program.inputs if given.grad]
        grads = torch.autograd.grad(
            [values[ref] for ref in cotangents],
            [inputs[ref] for ref in leaves],
            [cotangent.to(values[ref].dtype) for ref, cotangent in cotangents.items()],
            materialize_grads=True,
        )
        answers |= {(Role.GRAD, ref): grad for ref, grad in zip(leaves, grads)}
    answers |= {(Role.AFTER, ref): tensor for ref, tensor in inputs.items()}
    return {key: tensor.detach() for key, tensor in answers.items()}, cotangents


def widened(program: Program) -> Program:
    """The program with inputs in f64, and with conversions to f64 in place of those to f32."""

    def wide_input(given: Input) -> Input:
        if given.tensor.dtype not in NARROW_FLOATS:
            return given
        if is_plain(given.tensor):
            return replace(given, tensor=given.tensor.double())
        return replace(given, tensor=strided_copy(given.tensor, torch.float64))

    def wide_step(step: Step) -> Step:
        if step.op is Op.TO and step.args["dtype"] is DType.F32:
            return replace(step, args=step.args | {"dtype": DType.F64})
        return step

    inputs = [wide_input(given) for given in program.inputs]
    return replace(program, inputs=inputs, steps=[wide_step(step) for step in program.steps])


def agree(got: Tensor, want: Tensor, tolerance: float) -> bool:
    return bool(torch.equal(got, want) or (got.is_floating_point() and close(got, want, tolerance)))


def record(case_id: str, program: Program, in_f64: bool = True) -> Case:
    """With `in_f64`, the answers are computed in f64 and rounded once.

    It is then `Unstable` if PyTorch's run in the real dtypes misses a quarter of the tolerance.
    """
    native, cotangents = evaluate(program, None)
    dtypes = {tensor.dtype for tensor in native.values()}
    conversions = [step.args["dtype"] for step in program.steps if step.op is Op.TO]
    dtypes |= {dtype for name, dtype in DTYPES.items() if name in conversions}
    tolerance = max(TOLERANCES.get(dtype, 0.0) for dtype in dtypes)

    wanted = native
    if in_f64 and dtypes & NARROW_FLOATS:
        wide, _ = evaluate(widened(program), cotangents)
        wanted = {key: wide[key].to(tensor.dtype) for key, tensor in native.items()}
        for (role, ref), tensor in native.items():
            if not agree(tensor, wanted[role, ref], tolerance / 4):
                raise Unstable(f"{case_id}: the {role.name.lower()} of {ref} depends on precision")

    tensors = {}

    def store(name: str, tensor: Tensor) -> str:
        key = f"{case_id}/{name}"
        tensors[key] = tensor.detach().clone(memory_format=torch.contiguous_format)
        return key

    def input_fields(given: Input) -> dict[str, object]:
        name, tensor = given.ref.name, given.tensor
        if is_plain(tensor):
            return {"name": name, "tensor": store(name, tensor), "grad": given.grad}
        view = {
            "shape": tensor.shape,
            "strides": tensor.stride(),
            "offset": tensor.storage_offset(),
        }
        key = store(name, storage_of(tensor))
        return {"name": name, "tensor": key, "grad": given.grad, "view": view}

    def output_fields(ref: Ref) -> dict[str, str]:
        fields = {"name": ref.name, "tensor": store(f"out_{ref}", wanted[Role.OUTPUT, ref])}
        if ref in cotangents:
            fields["cotangent"] = store(f"cot_{ref}", cotangents[ref])
        return fields

    differentiated = [ref for role, ref in wanted if role is Role.GRAD]
    written = [
        given.ref
        for given in program.inputs
        if not agree(native[Role.AFTER, given.ref], given.tensor, 0.0)
    ]
    fields: dict[str, object] = {
        "version": FORMAT_VERSION,
        "id": case_id,
        "note": program.note,
        "inputs": [input_fields(given) for given in program.inputs],
        "steps": [step.to_json() for step in program.steps],
        "outputs": [output_fields(ref) for ref in program.outputs],
        "grads": {ref.name: store(f"grad_{ref}", wanted[Role.GRAD, ref]) for ref in differentiated},
        "after": {ref.name: store(f"after_{ref}", wanted[Role.AFTER, ref]) for ref in written},
        "tol": tolerance,
    }
    return Case(fields, tensors)


def write_suite(folder: Path, name: str, cases: Sequence[Case]) -> Path:
    """Returns the path of the `.jsonl` file."""
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"{name}.jsonl"
    path.write_text("".join(json.dumps(case.fields, allow_nan=False) + "\n" for case in cases))
    tensors = {key: tensor for case in cases for key, tensor in case.tensors.items()}
    save_file(tensors, path.with_suffix(".safetensors"))
    return path
