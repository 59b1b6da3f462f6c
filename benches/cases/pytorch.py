"""Runs a program's steps in PyTorch."""

from collections.abc import Callable, Iterable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from cases.op import DType, Op
from cases.program import Arg, Ref, Step

DTYPES = {
    DType.BOOL: torch.bool,
    DType.U8: torch.uint8,
    DType.I8: torch.int8,
    DType.I16: torch.int16,
    DType.I32: torch.int32,
    DType.I64: torch.int64,
    DType.F16: torch.float16,
    DType.BF16: torch.bfloat16,
    DType.F32: torch.float32,
    DType.F64: torch.float64,
}


def batch_norm(x: Tensor, mean: Tensor, var: Tensor, weight: Tensor | None, *rest: Any) -> Tensor:
    # PyTorch 2.13's backward misreads a weight that is not contiguous.
    return F.batch_norm(x, mean, var, None if weight is None else weight.contiguous(), *rest)


# The ops that are not a function of `torch` with the same name and parameters.
ADAPTED: dict[Op, Callable[..., Any]] = {
    Op.SILU: F.silu,
    Op.CONTIGUOUS: Tensor.contiguous,
    Op.GELU: lambda x, approximate: F.gelu(x, approximate=approximate),
    Op.LEAKY_RELU: F.leaky_relu,
    Op.ELU: F.elu,
    Op.SOFTPLUS: F.softplus,
    Op.TO: lambda x, dtype: x.to(DTYPES[dtype]),
    Op.ADD_: Tensor.add_,
    Op.SUB_: Tensor.sub_,
    Op.MUL_: Tensor.mul_,
    Op.DIV_: Tensor.div_,
    Op.COPY_: Tensor.copy_,
    Op.MASKED_FILL_: Tensor.masked_fill_,
    Op.INDEX_ADD_: Tensor.index_add_,
    Op.VAR: lambda x, dims, correction, keep: x.var(dims, correction=correction, keepdim=keep),
    Op.STD: lambda x, dims, correction, keep: x.std(dims, correction=correction, keepdim=keep),
    Op.SORT: lambda x, dim, descending: x.sort(dim=dim, descending=descending, stable=True),
    Op.VIEW: Tensor.view,
    Op.EXPAND: Tensor.expand,
    Op.SLICE: torch.ops.aten.slice,
    Op.REPEAT: Tensor.repeat,
    Op.PAD: lambda x, pad, value: F.pad(x, pad, value=value),
    Op.EMBEDDING: F.embedding,
    Op.EMBEDDING_BAG: lambda x, table, offsets, mode, weights: F.embedding_bag(
        x, table, offsets, mode=mode, per_sample_weights=weights
    ),
    Op.LINEAR: F.linear,
    Op.LAYER_NORM: F.layer_norm,
    Op.RMS_NORM: F.rms_norm,
    Op.GROUP_NORM: F.group_norm,
    Op.BATCH_NORM: batch_norm,
    Op.CROSS_ENTROPY: lambda x, target, weight, ignored, reduction, smoothing: F.cross_entropy(
        x, target, weight, ignore_index=ignored, reduction=reduction, label_smoothing=smoothing
    ),
    Op.MSE_LOSS: lambda x, target, reduction: F.mse_loss(x, target, reduction=reduction),
    Op.BINARY_CROSS_ENTROPY_WITH_LOGITS: lambda x, target, weight, pos_weight, reduction: (
        F.binary_cross_entropy_with_logits(
            x, target, weight, pos_weight=pos_weight, reduction=reduction
        )
    ),
    Op.SCALED_DOT_PRODUCT_ATTENTION: lambda q, k, v, mask, causal, scale, gqa: (
        F.scaled_dot_product_attention(q, k, v, mask, is_causal=causal, scale=scale, enable_gqa=gqa)
    ),
    Op.MAX_POOL2D: F.max_pool2d,
    Op.AVG_POOL2D: F.avg_pool2d,
    Op.MISH: F.mish,
    Op.HARDSWISH: F.hardswish,
    Op.HARDSIGMOID: F.hardsigmoid,
    Op.RELU6: F.relu6,
    Op.LOGSIGMOID: F.logsigmoid,
    Op.GLU: F.glu,
    Op.NORMALIZE: F.normalize,
    Op.ONE_HOT: F.one_hot,
    Op.ADAPTIVE_AVG_POOL2D: F.adaptive_avg_pool2d,
    Op.MAX_POOL1D: F.max_pool1d,
    Op.AVG_POOL1D: F.avg_pool1d,
    Op.GRID_SAMPLE: F.grid_sample,
    Op.HUBER_LOSS: F.huber_loss,
    Op.VECTOR_NORM: torch.linalg.vector_norm,
    Op.SOLVE: torch.linalg.solve,
    Op.INV: torch.linalg.inv,
    Op.SLOGDET: torch.linalg.slogdet,
    Op.MEDIAN: lambda x, dim, keepdim: x.median(dim, keepdim).values,
    Op.SEARCHSORTED: lambda ordered, x, right: torch.searchsorted(ordered, x, right=right),
    Op.PAD_MODE: F.pad,
    Op.UNFOLD: Tensor.unfold,
    Op.SCATTER_REDUCE: lambda x, dim, index, src, reduce, own: x.scatter_reduce(
        dim, index, src, reduce, include_self=own
    ),
    Op.INDEX: lambda x, indices: x[tuple(indices)],
    Op.UNIQUE: lambda x: x.unique(return_inverse=True, return_counts=True),
    Op.CHOLESKY: lambda x, upper: torch.linalg.cholesky(x, upper=upper),
    Op.SOLVE_TRIANGULAR: lambda a, b, upper, left, unit: torch.linalg.solve_triangular(
        a, b, upper=upper, left=left, unitriangular=unit
    ),
    Op.INTERPOLATE: lambda x, size, mode, align: F.interpolate(
        x, size, mode=mode, align_corners=align or None
    ),
    Op.INSTANCE_NORM: lambda x, weight, bias, eps: F.instance_norm(
        x, weight=weight, bias=bias, eps=eps
    ),
    Op.NLL_LOSS: lambda x, target, weight, ignored, reduction: F.nll_loss(
        x, target, weight, ignore_index=ignored, reduction=reduction
    ),
    Op.L1_LOSS: lambda x, target, reduction: F.l1_loss(x, target, reduction=reduction),
    Op.KL_DIV: lambda x, target, reduction, is_log: F.kl_div(
        x, target, reduction=reduction, log_target=is_log
    ),
    Op.GRAD: lambda output, inputs: torch.autograd.grad(
        output, inputs, create_graph=True, materialize_grads=True
    ),
}
FUNCTIONS = {op: ADAPTED.get(op) or getattr(torch, str(op)) for op in Op}


def resolve(arg: Arg, values: dict[Ref, Tensor]) -> object:
    if isinstance(arg, Ref):
        return values[arg]
    if isinstance(arg, list | tuple):
        return [resolve(item, values) for item in arg]
    return arg


def apply(op: Op, args: Iterable[Arg], values: dict[Ref, Tensor]) -> list[Tensor]:
    result = FUNCTIONS[op](*[resolve(arg, values) for arg in args])
    return [result] if isinstance(result, Tensor) else list(result)


def run(steps: list[Step], inputs: dict[Ref, Tensor]) -> dict[Ref, Tensor]:
    """The inputs, and the results of every step."""
    values = dict(inputs)
    for step in steps:
        values.update(zip(step.results, apply(step.op, step.args.values(), values), strict=True))
    return values


def is_plain(tensor: Tensor) -> bool:
    """Whether a file can hold the tensor with no strides or offset."""
    return bool(tensor.numel() == 0 or (tensor.is_contiguous() and tensor.storage_offset() == 0))


def storage_of(tensor: Tensor) -> Tensor:
    """A flat copy of the memory, up to the tensor's last element."""
    reach = sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride()))
    return tensor.as_strided([tensor.storage_offset() + reach + 1], [1], 0).clone()


def strided_copy(tensor: Tensor, dtype: torch.dtype) -> Tensor:
    """A copy with the same strides and offset."""
    storage = storage_of(tensor).to(dtype)
    return storage.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())


def close(got: Tensor, want: Tensor, tolerance: float) -> bool:
    """The comparison of floats that the conformance runner makes."""
    got, want = got.double(), want.double()
    finite = want[want.isfinite()]
    largest = max(1.0, finite.abs().max().item()) if finite.numel() else 1.0
    absolute = 0.1 * tolerance * largest
    return got.shape == want.shape and bool(
        torch.allclose(got, want, rtol=tolerance, atol=absolute, equal_nan=True)
    )
