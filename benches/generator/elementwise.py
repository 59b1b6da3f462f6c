"""Moves that apply an elementwise operation."""

import torch

from cases.op import DType, Op
from cases.program import Arg, Ref
from generator.builder import Builder

INTEGER_UNARY = [Op.NEG, Op.ABS, Op.SIGN, Op.SQUARE, Op.LOGICAL_NOT, Op.RELU]
FLOAT_UNARY = [
    *[Op.NEG, Op.ABS, Op.SQUARE, Op.SIN, Op.COS, Op.TANH, Op.SIGMOID, Op.ERF, Op.RELU, Op.SILU],
    *[Op.CLONE, Op.CONTIGUOUS, Op.DETACH, Op.GELU, Op.LEAKY_RELU, Op.ELU, Op.SOFTPLUS, Op.CLAMP],
    *[Op.EXP, Op.LOG, Op.SQRT, Op.RSQRT, Op.LOG1P, Op.EXPM1, Op.POW, Op.FLOOR],
]
INTEGER_BINARY = [
    *[Op.ADD, Op.SUB, Op.MUL, Op.MAXIMUM, Op.MINIMUM, Op.WHERE],
    *[Op.BITWISE_AND, Op.BITWISE_OR, Op.BITWISE_XOR, Op.LT, Op.EQ, Op.FLOOR_DIVIDE, Op.REMAINDER],
    *[Op.BITWISE_RIGHT_SHIFT, Op.BITWISE_LEFT_SHIFT],
]
FLOAT_BINARY = [
    *[Op.ADD, Op.ADD, Op.SUB, Op.MUL, Op.MUL, Op.DIV],
    *[Op.MAXIMUM, Op.MINIMUM, Op.WHERE, Op.MASKED_FILL, Op.LERP],
]


def unary(b: Builder, x: Ref) -> Ref:
    r = b.random
    if not b[x].is_floating_point():
        return b.op(r.choice(INTEGER_UNARY), x)
    op = r.choice(FLOAT_UNARY)
    # The operand is first brought into the range where the function is tame.
    if op in (Op.EXP, Op.EXPM1):
        x = b.op(Op.SIN, x)
    if op in (Op.LOG, Op.SQRT, Op.RSQRT, Op.LOG1P, Op.POW):
        x = b.op(Op.ADD, b.op(Op.SQUARE, x), 0.5)
    options: dict[Op, dict[str, Arg]] = {
        Op.GELU: {"approximate": r.choice(["none", "tanh"])},
        Op.LEAKY_RELU: {"negative_slope": 0.1},
        Op.ELU: {"alpha": 0.7},
        Op.SOFTPLUS: {"beta": 1.5, "threshold": 20},
        Op.CLAMP: {"min": -0.625, "max": 0.875},
        Op.POW: {"other": r.choice([2, 3, 0.5, -1, 0.3])},
    }
    return b.op(op, x, **options.get(op, {}))


def binary(b: Builder, x: Ref) -> Ref:
    r = b.random
    y = b.operand_for(x)
    op = r.choice(FLOAT_BINARY if b[x].is_floating_point() else INTEGER_BINARY)
    match op:
        case Op.FLOOR_DIVIDE | Op.REMAINDER:
            return b.op(op, x, r.choice([3, 64] if b[x].dtype == torch.uint8 else [3, 7, -5, 64]))
        case Op.BITWISE_LEFT_SHIFT | Op.BITWISE_RIGHT_SHIFT:
            return b.op(op, x, r.randrange(7))
        case Op.WHERE:
            return b.op(op, b.mask(x), x, y)
        case Op.MASKED_FILL:
            return b.op(op, x, b.mask(x), r.choice([0, -2.0]))
        case Op.LERP:
            return b.op(op, x, y, weight=0.25)
        case Op.DIV:
            y = b.op(Op.ADD, b.op(Op.SQUARE, y), 1.0)
    return b.op(op, *r.sample([x, y], 2))


def convert(b: Builder, x: Ref) -> Ref:
    if not b[x].is_floating_point():
        dtypes = [DType.I64, DType.I32, DType.I16, DType.I8, DType.U8, DType.BOOL, DType.F64]
    elif b.float_dtype == torch.float64:
        dtypes = [DType.F64]
    else:
        dtypes = [DType.F32, DType.F64]
    return b.op(Op.TO, x, b.random.choice(dtypes))
