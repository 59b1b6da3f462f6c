"""The operations that workloads are written in, so that one definition runs on every engine."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from typing import Any, TypeAlias

from cases.op import DType, Op

# A tensor of whichever engine runs the workload.
Value: TypeAlias = Any
Ints: TypeAlias = Sequence[int]
Unary: TypeAlias = Callable[[Value], Value]
Binary: TypeAlias = Callable[[Value, Value | float], Value]


@dataclass(frozen=True)
class Ops:
    """Each field takes the parameters of the `Op` with its name.

    Where one has the type `None`, no workload uses it, so an engine need not support it.
    """

    neg: Unary
    sqrt: Unary
    rsqrt: Unary
    sin: Unary
    tanh: Unary
    sigmoid: Unary
    relu: Unary
    silu: Unary
    gelu: Callable[[Value, str], Value]
    to: Callable[[Value, DType], Value]
    add: Binary
    sub: Binary
    mul: Binary
    div: Binary
    sum: Callable[[Value, Ints, bool], Value]
    mean: Callable[[Value, Ints, bool], Value]
    softmax: Callable[[Value, int], Value]
    reshape: Callable[[Value, Ints], Value]
    transpose: Callable[[Value, int, int], Value]
    narrow: Callable[[Value, int, int, int], Value]
    select: Callable[[Value, int, int], Value]
    cat: Callable[[list[Value], int], Value]
    index_select: Callable[[Value, int, Value], Value]
    index_add: Callable[[Value, int, Value, Value], Value]
    embedding: Callable[[Value, Value, None], Value]
    linear: Callable[[Value, Value, Value | None], Value]
    layer_norm: Callable[[Value, Ints, Value, Value, float], Value]
    rms_norm: Callable[[Value, Ints, Value, float], Value]
    batch_norm: Callable[[Value, None, None, Value, Value, bool, float, float], Value]
    cross_entropy: Callable[[Value, Value, None, int, str, float], Value]
    scaled_dot_product_attention: Callable[
        [Value, Value, Value, Value | None, bool, None, bool], Value
    ]
    conv2d: Callable[[Value, Value, Value | None, Ints, Ints, Ints, int], Value]
    max_pool2d: Callable[[Value, Ints, Ints, Ints, Ints, bool], Value]

    @staticmethod
    def of(function_for: Callable[[Op], Callable[..., Value]]) -> "Ops":
        return Ops(**{field.name: function_for(Op[field.name.upper()]) for field in fields(Ops)})
