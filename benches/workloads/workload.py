"""What a workload is made of: inputs, and a forward pass over them."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TypeAlias

from cases.op import DType
from cases.program import FORMAT_VERSION, Program, Ref
from workloads.ops import Ops, Value

# Gives the size to use for a nominal one.
Sizer: TypeAlias = Callable[[int], int]


@dataclass(frozen=True)
class Input:
    shape: tuple[int, ...]
    grad: bool = False
    # The standard deviation of floats.
    spread: float = 1.0
    dtype: DType = DType.F32
    # The exclusive bound of indices.
    below: int = 0
    # A weight that is not trained, which ONNX Runtime gets as a constant.
    is_frozen: bool = False


def data(*shape: int, spread: float = 1.0) -> Input:
    return Input(shape, spread=spread)


def indices(*shape: int, below: int) -> Input:
    return Input(shape, dtype=DType.I64, below=below)


def param(*shape: int, spread: float = 1.0, dtype: DType = DType.F32) -> Input:
    return Input(shape, grad=True, spread=spread, dtype=dtype)


def weight(*shape: int) -> Input:
    """A parameter that is scaled by its fan-in."""
    return param(*shape, spread=math.prod(shape[1:]) ** -0.5)


@dataclass(frozen=True)
class Workload:
    """A step computes the outputs, and the gradient of each input that has one."""

    inputs: list[Input]
    # Takes `Ops`, and then a value for each input.
    forward: Callable[..., list[Value]]

    @property
    def is_trained(self) -> bool:
        return any(given.grad for given in self.inputs)

    @property
    def is_served(self) -> bool:
        return not self.is_trained and any(given.is_frozen for given in self.inputs)

    @property
    def tolerance(self) -> float:
        return 3e-2 if any(given.dtype is DType.BF16 for given in self.inputs) else 1e-3

    @property
    def input_keys(self) -> list[str]:
        return [f"x{position}" for position in range(len(self.inputs))]

    @property
    def grad_keys(self) -> dict[str, str]:
        """The key of each gradient's tensor, by that of its input."""
        return {
            key: f"grad_{key}" for key, given in zip(self.input_keys, self.inputs) if given.grad
        }

    def trace(self) -> Program:
        program = Program("benchmark")
        ops = Ops.of(lambda op: partial(program.op, op))
        program.outputs = self.forward(ops, *map(Ref, self.input_keys))
        return program

    def case_fields(self, name: str) -> dict[str, object]:
        program = self.trace()
        outputs = [{"name": ref.name, "tensor": ref.name} for ref in program.outputs]
        if self.is_trained:
            for position, output in enumerate(outputs):
                output["cotangent"] = cotangent_key(position)
        return {
            "version": FORMAT_VERSION,
            "id": name,
            "note": program.note,
            "inputs": [
                {"name": key, "tensor": key, "grad": given.grad}
                for key, given in zip(self.input_keys, self.inputs)
            ],
            "steps": [step.to_json() for step in program.steps],
            "outputs": outputs,
            "grads": self.grad_keys,
            "after": {},
            "tol": self.tolerance,
        }


def cotangent_key(position: int) -> str:
    return f"cot{position}"
