"""A program as data: inputs, steps that name their operands, and outputs."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, TypeAlias

from cases.op import Op

if TYPE_CHECKING:
    from torch import Tensor

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Ref:
    """A tensor, by name."""

    name: str

    def __str__(self) -> str:
        return self.name


Arg: TypeAlias = Ref | float | str | None | Sequence["Arg"]


def encode(arg: Arg) -> object:
    if isinstance(arg, Ref):
        return {"ref": arg.name}
    if isinstance(arg, list | tuple):
        return [encode(item) for item in arg]
    return arg


def refs_in(args: Iterable[Arg]) -> set[Ref]:
    refs = set()
    for arg in args:
        if isinstance(arg, Ref):
            refs.add(arg)
        elif isinstance(arg, list | tuple):
            refs |= refs_in(arg)
    return refs


def show(arg: Arg) -> str:
    if isinstance(arg, list | tuple):
        return "[" + ", ".join(map(show, arg)) + "]"
    return str(arg)


def bind(op: Op, args: Sequence[Arg], named: dict[str, Arg]) -> dict[str, Arg]:
    """Every argument by name, in the order of the parameters."""
    given = dict(zip(op.parameters, args)) | named
    is_complete = given.keys() == set(op.parameters) and len(given) == len(args) + len(named)
    assert is_complete, f"{op} takes {op.parameters}"
    return {name: given[name] for name in op.parameters}


@dataclass(frozen=True)
class Step:
    op: Op
    args: dict[str, Arg]
    results: list[Ref]

    def __str__(self) -> str:
        args = ", ".join(f"{name}={show(arg)}" for name, arg in self.args.items())
        return f"{', '.join(map(str, self.results))} = {self.op}({args})"

    def to_json(self) -> dict[str, object]:
        args = {name: encode(arg) for name, arg in self.args.items()}
        return {"op": str(self.op), "args": args, "out": [ref.name for ref in self.results]}


@dataclass(frozen=True)
class Input:
    ref: Ref
    tensor: Tensor
    grad: bool


@dataclass
class Program:
    note: str
    inputs: list[Input] = field(default_factory=list)
    steps: list[Step] = field(default_factory=list)
    outputs: list[Ref] = field(default_factory=list)
    results_named: int = 0

    def input(self, tensor: Tensor, grad: bool = False) -> Ref:
        """Keeps the tensor's strides and offset, so a transposed or sliced input stays one."""
        ref = Ref(f"x{len(self.inputs)}")
        self.inputs.append(Input(ref, tensor.detach(), grad))
        return ref

    def op(self, op: Op, /, *args: Arg, **named: Arg) -> Ref:
        """Adds a step that has one result."""
        return self.op_with_results(1, op, *args, **named)[0]

    def op_with_results(self, count: int, op: Op, /, *args: Arg, **named: Arg) -> list[Ref]:
        results = [Ref(f"v{self.results_named + n}") for n in range(count)]
        self.results_named += count
        self.steps.append(Step(op, bind(op, args, named), results))
        return results
