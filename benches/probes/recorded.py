"""A small case for every operation, with gradients wherever PyTorch has them."""

import math
from collections.abc import Callable, Iterator

import torch

from cases.op import DType, Op
from cases.program import Arg, Ref
from probes.builder import Builder, Probe

# 19 elements are two AVX2 vectors of f32, or one of AVX-512, and a remainder.
ROW = 19
# The tolerance grows with the largest finite answer, so none of these has a large one.
SPECIAL_VALUES = [math.nan, math.inf, -math.inf, 0.0, -0.0, 0.5, -0.5, 1.0, -1.0, 1.5, 2.5]

OF_ANY_FLOAT = [
    *[Op.NEG, Op.ABS, Op.SIGN, Op.EXP, Op.EXP2, Op.EXPM1, Op.SQUARE, Op.SIN, Op.COS, Op.TANH],
    *[Op.SIGMOID, Op.ERF, Op.FLOOR, Op.CEIL, Op.ROUND, Op.TRUNC, Op.RELU, Op.SILU, Op.CLONE],
    *[Op.TAN, Op.ATAN, Op.SINH, Op.COSH, Op.ASINH, Op.ERFC, Op.MISH, Op.HARDSWISH, Op.HARDSIGMOID],
    *[Op.RELU6, Op.LOGSIGMOID, Op.SELU, Op.LGAMMA, Op.DIGAMMA],
]
OF_POSITIVES = [Op.LOG, Op.LOG2, Op.LOG1P, Op.SQRT, Op.RSQRT, Op.RECIPROCAL, Op.LOG10]
OF_FRACTIONS = [Op.ASIN, Op.ACOS, Op.ATANH, Op.ERFINV]
PREDICATES = [Op.ISNAN, Op.ISINF, Op.ISFINITE, Op.LOGICAL_NOT]
ARITHMETIC = [Op.ADD, Op.SUB, Op.MUL, Op.DIV, Op.MAXIMUM, Op.MINIMUM, Op.REMAINDER]
OF_PAIRS = [Op.ATAN2, Op.FMOD, Op.LOGADDEXP, Op.XLOGY, Op.HYPOT, Op.COPYSIGN]
OF_INTEGERS = [
    *[Op.EQ, Op.NE, Op.LT, Op.LE, Op.GT, Op.GE, Op.LOGICAL_AND, Op.LOGICAL_OR, Op.LOGICAL_XOR],
    *[Op.BITWISE_AND, Op.BITWISE_OR, Op.BITWISE_XOR, Op.BITWISE_LEFT_SHIFT, Op.BITWISE_RIGHT_SHIFT],
]

# Operations of one tensor of 2 by 3 by 5, with the rest of their arguments.
WITH_OPTIONS: dict[Op, list[Arg]] = {
    Op.GELU: ["none"],
    Op.LEAKY_RELU: [0.1],
    Op.ELU: [0.7],
    Op.SOFTPLUS: [1.5, 2],
    Op.CLAMP: [-0.5, 0.75],
    Op.POW: [3],
    Op.SUM: [[0, 2], False],
    Op.MEAN: [[0, 2], False],
    Op.AMAX: [[0, 2], False],
    Op.AMIN: [[0, 2], False],
    Op.LOGSUMEXP: [[0, 2], False],
    Op.VAR: [[-1], 1, True],
    Op.STD: [[-1], 1, True],
    Op.PROD: [1, False],
    Op.ARGMAX: [1, False],
    Op.ARGMIN: [1, False],
    Op.CUMSUM: [1],
    Op.SOFTMAX: [1],
    Op.LOG_SOFTMAX: [1],
    Op.UNSQUEEZE: [1],
    Op.RESHAPE: [[5, -1]],
    Op.VIEW: [[6, 5]],
    Op.EXPAND: [[2, -1, 3, 5]],
    Op.PERMUTE: [[2, 0, 1]],
    Op.FLIP: [[0, 2]],
    Op.TRANSPOSE: [0, -1],
    Op.FLATTEN: [1, 2],
    Op.NARROW: [2, 1, 3],
    Op.SLICE: [2, -4, None, 2],
    Op.SELECT: [1, -1],
    Op.ROLL: [[1, -2], [1, 2]],
    Op.REPEAT: [[1, 2, 1]],
    Op.PAD: [[1, -1, 0, 2], 0.5],
    Op.TRIL: [1],
    Op.TRIU: [-1],
    Op.CUMPROD: [2],
    Op.LOGCUMSUMEXP: [2],
    Op.MEDIAN: [2, False],
    Op.VECTOR_NORM: [3, [0, 2], True],
    Op.NORMALIZE: [2, 1, 1e-12],
    Op.DIAGONAL: [1, 1, 2],
    Op.DIAG_EMBED: [-1, 2, 0],
    Op.UNFOLD: [2, 3, 2],
    Op.REPEAT_INTERLEAVE: [2, 1],
    Op.INSTANCE_NORM: [None, None, 1e-5],
    Op.MAX_POOL1D: [[2], [2], [1], [1], True],
    Op.AVG_POOL1D: [[3], [2], [1], True, False],
    Op.ADAPTIVE_AVG_POOL2D: [[2, 3]],
}
# Operations of such a tensor that have several results, with the number of those.
WITH_RESULTS: list[tuple[Op, int, list[Arg]]] = [
    (Op.MAX, 2, [2, False]),
    (Op.MIN, 2, [0, True]),
    (Op.SORT, 2, [2, True]),
    (Op.TOPK, 2, [2, 2, False]),
    (Op.CUMMAX, 2, [2]),
    (Op.UNBIND, 3, [1]),
    (Op.SPLIT, 2, [[1, 4], 2]),
    (Op.CHUNK, 3, [3, 2]),
]


def positive(p: Builder, *shape: int) -> Ref:
    return p.input(torch.rand(shape) * 3 + 0.2, grad=True)


def mask(p: Builder, *shape: int) -> Ref:
    return p.data(*shape, dtype=torch.bool)


def signed(p: Builder, *shape: int) -> Ref:
    return p.input(torch.randint(-50, 50, shape, dtype=torch.int32))


def elementwise(op: Op) -> Iterator[tuple[str, Probe]]:
    """On ordinary values with a gradient, and on special ones without."""
    if op in OF_POSITIVES:
        yield f"{op}+g", lambda p: p.op(op, positive(p, ROW))
    elif op in OF_FRACTIONS:
        yield f"{op}+g", lambda p: p.op(op, p.input(torch.rand(ROW) * 1.9 - 0.95, grad=True))
    elif op is Op.ACOSH:
        yield f"{op}+g", lambda p: p.op(op, p.input(torch.rand(ROW) * 3 + 1.1, grad=True))
    elif op in OF_ANY_FLOAT:
        yield f"{op}+g", lambda p: p.op(op, p.data(ROW))
    yield f"{op}_special", lambda p: p.op(op, p.input(torch.tensor(SPECIAL_VALUES)))


def with_options(op: Op, options: list[Arg], results: int = 1) -> Probe:
    return lambda p: p.op_with_results(results, op, p.data(2, 3, 5), *options)


def broadcast(op: Op) -> Probe:
    return lambda p: p.op(op, p.data(2, 1, 5), positive(p, 3, 5))


def of_integers(op: Op) -> Probe:
    return lambda p: p.op(op, p.indices(2, ROW, below=5), p.indices(ROW, below=5))


def conversion(source: torch.dtype, target: DType) -> Probe:
    return lambda p: p.op(Op.TO, p.data(ROW, dtype=source), target)


def written(op: Op, operands: Callable[[Builder], list[Arg]]) -> Probe:
    """Writes into three columns of a 4 by 5 result, and returns the whole of it."""

    def probe(p: Builder) -> Ref:
        base = p.op(Op.MUL, p.data(4, 5), 2)
        columns = p.op(Op.NARROW, base, 1, 1, 3)
        p.op(op, columns, *operands(p))
        return base

    return probe


def second_derivative(p: Builder) -> Ref:
    x = p.data(3, 4)
    loss = p.reduce(Op.SUM, p.op(Op.TANH, p.matmul(x, p.data(4, 2))), 0, 1)
    return p.op(Op.GRAD, loss, [x])


def masked_attention(p: Builder, attention_mask: Ref) -> Ref:
    q, k, v = p.data(1, 2, 3, 4), p.data(1, 2, 5, 4), p.data(1, 2, 5, 3)
    return p.op(Op.SCALED_DOT_PRODUCT_ATTENTION, q, k, v, attention_mask, False, 0.3, False)


def running_batch_norm(training: bool) -> Probe:
    def probe(p: Builder) -> Ref:
        mean, variance = p.input(torch.randn(3)), p.input(torch.rand(3) + 0.5)
        x, gain, bias = p.data(4, 3, 2), p.data(3), p.data(3)
        return p.op(Op.BATCH_NORM, x, mean, variance, gain, bias, training, 0.1, 1e-5)

    return probe


def special_pairs(op: Op) -> Probe:
    values = torch.tensor(SPECIAL_VALUES)
    return lambda p: p.op(op, p.input(values.reshape(-1, 1).clone()), p.input(values))


def scattered(reduce: str, include_self: bool) -> Probe:
    return lambda p: p.op(
        Op.SCATTER_REDUCE,
        p.data(4, 3),
        0,
        p.indices(6, 3, below=3),
        p.data(6, 3),
        reduce,
        include_self,
    )


def padded(mode: str) -> Probe:
    return lambda p: p.op(Op.PAD_MODE, p.data(1, 4, 5), [2, -1, 0, 3], mode)


def resized(mode: str, align_corners: bool) -> Probe:
    return lambda p: p.op(Op.INTERPOLATE, p.data(1, 2, 3, 5), [7, 3], mode, align_corners)


def sampled(mode: str, padding: str) -> Probe:
    return lambda p: p.op(
        Op.GRID_SAMPLE, p.data(1, 2, 3, 4), p.data(1, 3, 5, 2), mode, padding, padding == "border"
    )


def norm_of_order(order: float) -> Probe:
    return lambda p: p.op(Op.VECTOR_NORM, p.data(3, 5), order, [1], False)


def of_matrices(op: Op, *options: Arg) -> Probe:
    return lambda p: p.op(op, p.positive_definite(2, 4), *options)


UNARY = [*OF_ANY_FLOAT, *OF_POSITIVES, *OF_FRACTIONS, Op.ACOSH, *PREDICATES]

PROBES: dict[str, Probe] = {
    **dict(pair for op in UNARY for pair in elementwise(op)),
    **{f"{op}+g": broadcast(op) for op in ARITHMETIC + OF_PAIRS},
    **{f"{op}_special": special_pairs(op) for op in OF_PAIRS},
    **{str(op): of_integers(op) for op in OF_INTEGERS},
    **{f"{op}+g": with_options(op, options) for op, options in WITH_OPTIONS.items()},
    **{f"{op}+g": with_options(op, options, count) for op, count, options in WITH_RESULTS},
    **{f"i32_to_{dtype}": conversion(torch.int32, dtype) for dtype in DType},
    **{f"f64_to_{to}+g": conversion(torch.float64, to) for to in (DType.F16, DType.BF16, DType.I8)},
    "gelu_tanh+g": with_options(Op.GELU, ["tanh"]),
    "detach+g": lambda p: p.op(Op.MUL, p.data(5), p.op(Op.DETACH, p.data(5))),
    "contiguous+g": lambda p: p.op(Op.CONTIGUOUS, p.data(3, 5, order=[1, 0])),
    "squeeze+g": lambda p: p.op(Op.SQUEEZE, p.data(3, 1, 5, step=2), 1),
    "pow_by_tensor+g": lambda p: p.op(Op.POW, positive(p, ROW), p.data(ROW)),
    "floor_divide": lambda p: p.op(Op.FLOOR_DIVIDE, p.data(ROW), 0.3),
    "i32_floor_divide": lambda p: p.op(Op.FLOOR_DIVIDE, signed(p, ROW), -7),
    "i32_remainder": lambda p: p.op(Op.REMAINDER, signed(p, ROW), -7),
    "where+g": lambda p: p.op(Op.WHERE, mask(p, 3, 5), p.data(5), p.data(3, 1)),
    "masked_fill+g": lambda p: p.op(Op.MASKED_FILL, p.data(3, 5), mask(p, 5), -2.0),
    "lerp+g": lambda p: p.op(Op.LERP, p.data(3, 5), p.data(5), p.data(3, 1)),
    "any": lambda p: p.reduce(Op.ANY, mask(p, ROW, 2), 1),
    "all": lambda p: p.reduce(Op.ALL, mask(p, ROW, 2), 1),
    "cat+g": lambda p: p.op(Op.CAT, [p.data(2, 3), p.data(2, 1), p.data(2, 4)], dim=1),
    "stack+g": lambda p: p.op(Op.STACK, [p.data(2, 3), p.data(2, 3)], dim=-1),
    # In place
    **{f"{op}+g": written(op, lambda p: [p.data(3)]) for op in (Op.ADD_, Op.SUB_, Op.COPY_)},
    **{f"{op}+g": written(op, lambda p: [1.5]) for op in (Op.MUL_, Op.DIV_, Op.FILL_)},
    "relu_+g": written(Op.RELU_, lambda p: []),
    "clamp_+g": written(Op.CLAMP_, lambda p: [None, 0.5]),
    "masked_fill_+g": written(Op.MASKED_FILL_, lambda p: [mask(p, 4, 3), 7]),
    "index_add_+g": written(Op.INDEX_ADD_, lambda p: [0, p.indices(6, below=4), p.data(6, 3)]),
    "add_into_input": lambda p: p.op(Op.ADD_, p.data(3, 5, step=2), p.data(5)),
    # Indexing
    "index_select+g": lambda p: p.op(Op.INDEX_SELECT, p.data(3, 5), 1, p.indices(7, below=5)),
    "gather+g": lambda p: p.op(Op.GATHER, p.data(3, 5), 1, p.indices(3, 7, below=5)),
    "scatter_add+g": lambda p: p.op(
        Op.SCATTER_ADD, p.data(3, 5), 0, p.indices(4, 5, below=3), p.data(4, 5)
    ),
    "index_add+g": lambda p: p.op(
        Op.INDEX_ADD, p.data(3, 5), 1, p.indices(7, below=5), p.data(3, 7)
    ),
    "embedding+g": lambda p: p.op(Op.EMBEDDING, p.indices(2, 5, below=4), p.data(4, 3), 1),
    "embedding_bag_sum+g": lambda p: p.bags("sum", rows=7, width=3, size=3),
    "embedding_bag_mean+g": lambda p: p.bags("mean", rows=7, width=3, size=3),
    "embedding_bag_max+g": lambda p: p.bags("max", rows=7, width=3, size=3),
    # Matmuls, layers and losses
    "matmul+g": lambda p: p.matmul(p.data(7, 9), p.data(9, ROW)),
    "matmul_batched+g": lambda p: p.matmul(p.data(2, 1, 3, 4), p.data(3, 4, 2, order=[0, 2, 1])),
    "matmul_vector+g": lambda p: p.matmul(p.data(3, ROW), p.data(ROW)),
    "i64_matmul": lambda p: p.matmul(p.indices(3, 4, below=99), p.indices(4, 2, below=99)),
    "outer+g": lambda p: p.op(Op.OUTER, p.data(3), p.data(5)),
    "linear+g": lambda p: p.op(Op.LINEAR, p.data(2, 3, 5), p.data(4, 5), p.data(4)),
    "einsum+g": lambda p: p.op(
        Op.EINSUM, "bi,oij,bj->bo", [p.data(2, 3), p.data(2, 3, 4), p.data(2, 4)]
    ),
    "layer_norm+g": lambda p: p.op(
        Op.LAYER_NORM, p.data(3, ROW), [ROW], p.data(ROW), p.data(ROW), 1e-5
    ),
    "rms_norm+g": lambda p: p.op(Op.RMS_NORM, p.data(3, ROW), [ROW], p.data(ROW), 1e-5),
    "group_norm+g": lambda p: p.op(Op.GROUP_NORM, p.data(2, 4, 3), 2, p.data(4), p.data(4), 1e-5),
    "batch_norm_training+g": running_batch_norm(training=True),
    "batch_norm_inference+g": running_batch_norm(training=False),
    "cross_entropy+g": lambda p: p.cross_entropy(p.data(4, 7), p.indices(4, below=7)),
    "cross_entropy_weighted+g": lambda p: p.op(
        Op.CROSS_ENTROPY,
        p.data(6, 3),
        p.indices(6, below=3),
        p.input(torch.rand(3)),
        1,
        "mean",
        0.1,
    ),
    "mse_loss+g": lambda p: p.op(Op.MSE_LOSS, p.data(3, 5), p.data(3, 5), "mean"),
    "binary_cross_entropy_with_logits+g": lambda p: p.op(
        Op.BINARY_CROSS_ENTROPY_WITH_LOGITS,
        p.data(3, 5),
        target=p.input(torch.rand(3, 5)),
        weight=p.input(torch.rand(3, 1)),
        pos_weight=p.input(torch.rand(5)),
        reduction="sum",
    ),
    "attention_causal+g": lambda p: p.attention([1, 2, 5, 4], [1, 2, 5, 4], causal=True),
    "attention_gqa+g": lambda p: p.attention([1, 4, 2, 4], [1, 2, 5, 4], gqa=True),
    "attention_bool_mask+g": lambda p: masked_attention(p, mask(p, 3, 5)),
    "attention_float_mask+g": lambda p: masked_attention(p, p.data(1, 1, 1, 5)),
    "conv1d+g": lambda p: p.conv(p.data(2, 2, 9), p.data(3, 2, 3), padding=2, dilation=2, rank=1),
    "conv2d+g": lambda p: p.conv(p.data(2, 2, 5, 6), p.data(3, 2, 3, 3), stride=2, padding=1),
    "conv2d_grouped+g": lambda p: p.op(
        Op.CONV2D, p.data(1, 4, 4, 5), p.data(6, 2, 2, 3), p.data(6), [1, 2], [0, 1], [2, 1], 2
    ),
    "max_pool2d+g": lambda p: p.max_pool(p.data(1, 2, 5, 6), 3, 2, 1),
    "avg_pool2d+g": lambda p: p.avg_pool(p.data(1, 2, 5, 6), 3, 2, 1),
    "grad+g": second_derivative,
    "bitwise_not": lambda p: p.op(Op.BITWISE_NOT, signed(p, ROW)),
    "nan_to_num": lambda p: p.op(
        Op.NAN_TO_NUM, p.input(torch.tensor(SPECIAL_VALUES)), 7.0, 9.0, -9.0
    ),
    "glu+g": lambda p: p.op(Op.GLU, p.data(3, 6), 1),
    "prelu+g": lambda p: p.op(Op.PRELU, p.data(2, 3, 5), p.data(3)),
    "cosine_similarity+g": lambda p: p.op(Op.COSINE_SIMILARITY, p.data(3, 5), p.data(5), 1, 1e-8),
    **{f"vector_norm_{order}+g": norm_of_order(order) for order in (-2, 0.5, 1, 2)},
    "searchsorted": lambda p: p.op(
        Op.SEARCHSORTED, p.input(torch.arange(8) // 2), p.indices(ROW, below=6), True
    ),
    **{f"pad_{mode}+g": padded(mode) for mode in ("reflect", "replicate", "circular")},
    "pixel_shuffle+g": lambda p: p.op(Op.PIXEL_SHUFFLE, p.data(1, 8, 2, 3), 2),
    "scatter+g": lambda p: p.op(
        Op.SCATTER, p.data(2, 5), 1, p.input(torch.tensor([[4, 0], [1, 2]])), p.data(2, 2)
    ),
    **{
        f"scatter_{reduce}_{own}+g": scattered(reduce, own)
        for reduce in ("sum", "mean", "amax", "amin")
        for own in (False, True)
    },
    "index+g": lambda p: p.op(
        Op.INDEX, p.data(3, 4, 2), [p.indices(2, 1, below=3), p.indices(5, below=4)]
    ),
    "index_put+g": lambda p: p.op(Op.INDEX_PUT, p.data(4, 3), [mask(p, 4)], p.data(3), False),
    "take_along_dim+g": lambda p: p.op(
        Op.TAKE_ALONG_DIM, p.data(3, 5), p.indices(1, 4, below=5), 1
    ),
    "one_hot": lambda p: p.op(Op.ONE_HOT, p.indices(2, 3, below=4), 5),
    "nonzero": lambda p: p.op(Op.NONZERO, mask(p, 2, 3, 4)),
    "unique": lambda p: p.op_with_results(3, Op.UNIQUE, p.indices(3, 5, below=9)),
    "masked_select+g": lambda p: p.op(Op.MASKED_SELECT, p.data(3, 5), mask(p, 5)),
    "bincount": lambda p: p.op(Op.BINCOUNT, p.indices(ROW, below=6), None, 2),
    "repeat_by_tensor+g": lambda p: p.op(
        Op.REPEAT_INTERLEAVE, p.data(2, 6), p.indices(6, below=3), 1
    ),
    "cholesky+g": of_matrices(Op.CHOLESKY, False),
    "inv+g": of_matrices(Op.INV),
    "slogdet+g": lambda p: p.op_with_results(2, Op.SLOGDET, p.data(3, 3, 3)),
    "solve+g": lambda p: p.op(
        Op.SOLVE, p.data(4, 4, dtype=torch.float64), p.data(2, 4, 3, dtype=torch.float64)
    ),
    "solve_triangular+g": lambda p: p.op(
        Op.SOLVE_TRIANGULAR, p.positive_definite(2, 4), p.data(3, 4), True, False, False
    ),
    "conv3d+g": lambda p: p.op(
        Op.CONV3D,
        p.data(2, 4, 4, 3, 4),
        p.data(2, 2, 2, 2, 3),
        p.data(2),
        [2, 1, 1],
        [1, 0, 1],
        [2, 1, 1],
        2,
    ),
    "conv_transpose1d+g": lambda p: p.op(
        Op.CONV_TRANSPOSE1D, p.data(1, 2, 4), p.data(2, 3, 2), None, [1], [1], [2], 1, [3]
    ),
    "conv_transpose2d+g": lambda p: p.conv_transpose(
        p.data(2, 2, 3, 2), p.data(2, 3, 3, 3), stride=2, padding=1
    ),
    **{
        f"interpolate_{mode}+g": resized(mode, False) for mode in ("nearest", "bilinear", "bicubic")
    },
    "interpolate_aligned+g": resized("bilinear", True),
    **{
        f"grid_sample_{padding}+g": sampled("bilinear", padding)
        for padding in ("zeros", "border", "reflection")
    },
    "grid_sample_nearest+g": sampled("nearest", "zeros"),
    "nll_loss+g": lambda p: p.op(
        Op.NLL_LOSS, p.data(5, 3), p.indices(5, below=3), p.input(torch.rand(3)), 1, "mean"
    ),
    "l1_loss+g": lambda p: p.op(Op.L1_LOSS, p.data(3, 5), p.data(3, 5), "sum"),
    "huber_loss+g": lambda p: p.op(Op.HUBER_LOSS, p.data(3, 5), p.data(3, 5), "none", 0.7),
    "kl_div+g": lambda p: p.op(Op.KL_DIV, p.data(3, 5), positive(p, 3, 5), "batchmean", False),
}
