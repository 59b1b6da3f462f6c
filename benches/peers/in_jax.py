"""A workload in JAX, with forward and backward in one `jax.jit`."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import torch
from torch import Tensor

from cases.op import DType
from peers import TimedStep
from workloads.ops import Ints, Ops, Value
from workloads.workload import Workload

DTYPES = {DType.F32: jnp.float32, DType.BF16: jnp.bfloat16}


def standardised(x: Value, axes: int | tuple[int, ...], eps: float) -> Value:
    return (x - x.mean(axes, keepdims=True)) * jax.lax.rsqrt(x.var(axes, keepdims=True) + eps)


def rms_norm(x: Value, _shape: Ints, gain: Value, eps: float) -> Value:
    wide = x.astype(jnp.float32)
    scale = jax.lax.rsqrt((wide * wide).mean(-1, keepdims=True) + eps)
    return (wide * scale * gain).astype(x.dtype)


def cross_entropy(logits: Value, targets: Value, *_defaults: object) -> Value:
    total = jax.nn.logsumexp(logits, -1)
    return (total - jnp.take_along_axis(logits, targets[:, None], -1)[:, 0]).mean()


def attention(
    q: Value, k: Value, v: Value, mask: Value | None, causal: bool, _scale: None, gqa: bool
) -> Value:
    if gqa:
        k, v = (jnp.repeat(x, q.shape[-3] // x.shape[-3], -3) for x in (k, v))
    scores = q @ k.swapaxes(-1, -2) * q.shape[-1] ** -0.5
    if causal:
        scores = jnp.where(jnp.tri(q.shape[-2], dtype=bool), scores, -jnp.inf)
    return jax.nn.softmax(scores if mask is None else scores + mask) @ v


def conv2d(
    x: Value, w: Value, bias: Value | None, stride: Ints, padding: Ints, dilation: Ints, groups: int
) -> Value:
    margins = [(margin, margin) for margin in padding]
    y = jax.lax.conv_general_dilated(
        x, w, stride, margins, rhs_dilation=dilation, feature_group_count=groups
    )
    return y if bias is None else y + bias.reshape(-1, 1, 1)


def max_pool2d(x: Value, window: Ints, stride: Ints, padding: Ints, *_defaults: object) -> Value:
    margins = [(margin, margin) for margin in (0, 0, *padding)]
    return jax.lax.reduce_window(
        x, -jnp.inf, jax.lax.max, (1, 1, *window), (1, 1, *stride), margins
    )


OPS = Ops(
    neg=jnp.negative,
    sqrt=jnp.sqrt,
    rsqrt=jax.lax.rsqrt,
    sin=jnp.sin,
    tanh=jnp.tanh,
    sigmoid=jax.nn.sigmoid,
    relu=jax.nn.relu,
    silu=jax.nn.silu,
    gelu=lambda x, approximate: jax.nn.gelu(x, approximate == "tanh"),
    to=lambda x, dtype: x.astype(DTYPES[dtype]),
    add=jnp.add,
    sub=jnp.subtract,
    mul=jnp.multiply,
    div=jnp.divide,
    sum=lambda x, dims, keepdim: x.sum(tuple(dims), keepdims=keepdim),
    mean=lambda x, dims, keepdim: x.mean(tuple(dims), keepdims=keepdim),
    softmax=jax.nn.softmax,
    reshape=jnp.reshape,
    transpose=jnp.swapaxes,
    narrow=lambda x, dim, start, length: jax.lax.slice_in_dim(x, start, start + length, axis=dim),
    select=lambda x, dim, index: jax.lax.index_in_dim(x, index, dim, keepdims=False),
    cat=jnp.concatenate,
    index_select=lambda x, dim, index: jnp.take(x, index, dim),
    index_add=lambda x, dim, index, source: x.at[(slice(None),) * dim + (index,)].add(source),
    embedding=lambda index, table, _: table[index],
    linear=lambda x, w, bias: x @ w.T if bias is None else x @ w.T + bias,
    layer_norm=lambda x, _shape, gain, bias, eps: standardised(x, -1, eps) * gain + bias,
    rms_norm=rms_norm,
    batch_norm=lambda x, _mean, _var, gain, bias, _training, _momentum, eps: (
        standardised(x, (0, 2, 3), eps) * gain[:, None, None] + bias[:, None, None]
    ),
    cross_entropy=cross_entropy,
    scaled_dot_product_attention=attention,
    conv2d=conv2d,
    max_pool2d=max_pool2d,
)


def from_torch(tensor: Tensor) -> Value:
    if tensor.dtype == torch.bfloat16:
        # NumPy has no bf16.
        return jnp.asarray(tensor.detach().float().numpy(), jnp.bfloat16)
    return jnp.asarray(tensor.detach().numpy())


def step_of(workload: Workload, inputs: list[Tensor], cotangents: list[Tensor]) -> TimedStep:
    def run(args: list[Value], seeds: list[Value]) -> tuple[Sequence[Value], Sequence[Value]]:
        def forward(params: dict[int, Value]) -> list[Value]:
            return workload.forward(OPS, *(params.get(at, arg) for at, arg in enumerate(args)))

        if not workload.is_trained:
            return forward({}), ()
        params = {at: arg for at, arg in enumerate(args) if workload.inputs[at].grad}
        outputs, pullback = jax.vjp(forward, params)
        [grads] = pullback(seeds)
        return outputs, list(grads.values())

    compiled = jax.jit(run)
    args, seeds = list(map(from_torch, inputs)), list(map(from_torch, cotangents))
    return lambda: jax.block_until_ready(compiled(args, seeds))
