"""Moves that apply a matmul, a norm, a loss, a convolution, a pooling or attention."""

import math
from collections.abc import Sequence
from enum import Enum, auto

import torch

from cases.op import Op
from cases.program import Ref
from generator.builder import Builder, Skip
from generator.elementwise import unary

NORMS_AND_LOSSES = [
    *[Op.LAYER_NORM, Op.RMS_NORM, Op.GROUP_NORM, Op.BATCH_NORM],
    *[Op.CROSS_ENTROPY, Op.MSE_LOSS],
]


class Matmul(Enum):
    RIGHT = auto()
    LEFT = auto()
    LINEAR = auto()
    BATCHED = auto()
    GRAM = auto()
    VECTOR = auto()
    EINSUM = auto()


class Attention(Enum):
    UNMASKED = auto()
    CAUSAL = auto()
    BOOL_MASK = auto()
    FLOAT_MASK = auto()
    FROM_PRIMITIVES = auto()


ATTENTIONS = [
    *[Attention.UNMASKED, Attention.CAUSAL, Attention.CAUSAL],
    *[Attention.BOOL_MASK, Attention.FLOAT_MASK, Attention.FROM_PRIMITIVES],
]


def optional_bias(b: Builder, size: int, dtype: torch.dtype) -> Ref | None:
    return b.data([size], dtype) if b.random.choice([False, True]) else None


def matmul(b: Builder, x: Ref) -> Ref:
    r, dtype = b.random, b[x].dtype
    kind = r.choice(list(Matmul))
    if b[x].dim() < 2:
        x = b.with_rank(x, 2)
    *batch, m, k = b[x].shape
    elements = b[x].numel()
    n = b.size(r.choice([1, 3, 20, 100, 400]))
    if elements * n > 3e8 or elements // k * n > b.most_elements:
        n = r.randint(1, 4)

    def weight(*shape: int) -> Ref:
        return b.data(shape, dtype, spread=k**-0.5)

    match kind:
        case Matmul.LEFT:
            return b.op(Op.MATMUL, b.data([min(n, 2 * m + 8), m], dtype, spread=m**-0.5), x)
        case Matmul.LINEAR:
            return b.op(Op.LINEAR, x, weight(n, k), optional_bias(b, n, dtype))
        case Matmul.RIGHT | Matmul.VECTOR | Matmul.BATCHED:
            batch = [size if r.random() < 0.7 else 1 for size in batch]
            shapes = {Matmul.RIGHT: [k, n], Matmul.VECTOR: [k], Matmul.BATCHED: [*batch, k, n]}
            return b.op(Op.MATMUL, x, weight(*shapes[kind]))
        case Matmul.GRAM:
            if elements * min(m, k) > 3e8:
                raise Skip
            y = b.op(Op.TRANSPOSE, unary(b, x), -1, -2)
            return b.op(Op.MATMUL, x, y) if m <= k else b.op(Op.MATMUL, y, x)
        case Matmul.EINSUM:
            equation = r.choice(["...mk,mk->...", "...mk,mk->...k", "...mk,mk->km..."])
            return b.op(Op.EINSUM, equation, [x, weight(m, k)])


def norm_or_loss(b: Builder, x: Ref) -> Ref:
    r, dtype, shape = b.random, b[x].dtype, list(b[x].shape)
    op = r.choice(NORMS_AND_LOSSES)

    def affine(shape: Sequence[int]) -> Ref | None:
        return b.data(shape, dtype) if r.random() < 0.7 else None

    if op in (Op.LAYER_NORM, Op.RMS_NORM):
        tail = shape[-r.choice([1, 1, 2]) :]
        if op is Op.RMS_NORM:
            return b.op(op, x, tail, weight=affine(tail), eps=1e-3)
        return b.op(op, x, tail, weight=affine(tail), bias=affine(tail), eps=1e-3)
    reduction = r.choice(["none", "mean", "sum"])
    if op is Op.MSE_LOSS:
        return b.op(op, x, b.data(shape, dtype), reduction)
    channels = shape[1]
    if op is Op.CROSS_ENTROPY:
        return b.op(
            op,
            x,
            target=b.indices(shape[:1] + shape[2:], channels),
            weight=None,
            ignore_index=r.choice([-100, 1]),
            reduction=reduction,
            label_smoothing=r.choice([0.0, 0.1]),
        )
    if op is Op.GROUP_NORM:
        groups = b.divisor(channels, at_most=32)
        return b.op(op, x, groups, b.data([channels], dtype), b.data([channels], dtype), eps=1e-3)
    return b.op(
        op,
        x,
        running_mean=b.data([channels], dtype, grad=False),
        running_var=b.input(torch.rand(channels, generator=b.generator).add(0.5).to(dtype)),
        weight=affine([channels]),
        bias=affine([channels]),
        training=r.random() < 0.7,
        momentum=0.1,
        eps=1e-3,
    )


def convolve_or_pool(b: Builder, x: Ref) -> Ref:
    r = b.random
    rank = r.choice([1, 2, 2])
    if b[x].dim() != rank + 2 or b[x].shape[1] > 300:
        batch, channels = r.choice([1, 2, 3, 8]), r.choice([1, 3, 4, 8, 17, 32, 64])
        side = (b.typical_elements / batch / channels) ** (1 / rank) + 3
        x = b.data([batch, channels, *(b.size(side) for _ in range(rank))])
    channels, dtype = b[x].shape[1], b[x].dtype

    def per_dim(*choices: int) -> list[int]:
        return [r.choice(choices) for _ in range(rank)]

    window = per_dim(1, 2, 3, 3, 3, 5, 7)
    if rank == 2 and r.random() < 0.35:
        stride = per_dim(1, 2, 2, 3)
        padding = [r.randint(0, size // 2) for size in window]
        ceil_mode = r.random() < 0.3
        if r.random() < 0.5:
            return b.op(Op.MAX_POOL2D, x, window, stride, padding, per_dim(1, 1, 2), ceil_mode)
        counts_padding = r.random() < 0.5
        return b.op(Op.AVG_POOL2D, x, window, stride, padding, ceil_mode, counts_padding)

    groups = r.choice([1, 1, channels, b.divisor(channels, at_most=8)])
    filters = groups * r.choice([1, 2] if groups > 4 else [1, 3, 8, 19, 32])
    shape = [filters, channels // groups, *window]
    if math.prod(shape) * b[x].numel() // channels > 4e8:
        raise Skip
    return b.op(
        Op.CONV1D if rank == 1 else Op.CONV2D,
        x,
        weight=b.data(shape, dtype, spread=math.prod(shape[1:]) ** -0.5),
        bias=optional_bias(b, filters, dtype),
        stride=per_dim(1, 1, 1, 2, 3),
        padding=per_dim(0, 1, 1, 3),
        dilation=per_dim(1, 1, 1, 2),
        groups=groups,
    )


def attend(b: Builder, x: Ref) -> Ref:
    r = b.random
    if b[x].dim() != 4 or b[x].shape[3] > 600 or b[x].shape[2] > 1100:
        heads, width = r.choice([1, 2, 4, 6]), r.choice([1, 8, 17, 32, 64, 80])
        length = min(700, b.typical_elements / heads / width + 1)
        x = b.data([r.choice([1, 2, 3]), heads, b.size(length), width])
    batch, heads, queries, width = b[x].shape
    dtype = b[x].dtype
    keys = r.choice([queries, b.size(r.choice([5, 100, 500]))])
    key_heads = r.choice([count for count in (heads, heads, 1, 2) if heads % count == 0])
    if batch * heads * queries * keys > 6e6:
        raise Skip
    key = b.data([batch, key_heads, keys, width], dtype)
    value = b.data([batch, key_heads, keys, r.choice([width, 5])], dtype)
    mask_shape = r.choice([[queries, keys], [batch, 1, 1, keys], [1, heads, queries, keys]])

    kind = r.choice(ATTENTIONS)
    if kind is Attention.FROM_PRIMITIVES:
        scores = b.op(Op.MATMUL, x, b.op(Op.TRANSPOSE, key, -1, -2))
        weights = b.op(Op.SOFTMAX, b.op(Op.MUL, scores, width**-0.5), dim=-1)
        return b.op(Op.MATMUL, weights, value)
    # PyTorch's own kernels disagree with each other on values that are not finite.
    if not all(b[operand].isfinite().all() for operand in (x, key, value)):
        raise Skip
    mask_dtypes = {Attention.BOOL_MASK: torch.bool, Attention.FLOAT_MASK: dtype}
    return b.op(
        Op.SCALED_DOT_PRODUCT_ATTENTION,
        x,
        key,
        value,
        attn_mask=b.data(mask_shape, mask_dtypes[kind]) if kind in mask_dtypes else None,
        is_causal=kind is Attention.CAUSAL,
        scale=r.choice([None, 0.1]),
        enable_gqa=key_heads != heads,
    )
