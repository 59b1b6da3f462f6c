"""Layers that workloads of several groups use."""

from collections.abc import Sequence
from itertools import pairwise

from workloads.ops import Ops, Unary, Value
from workloads.workload import Input, param, weight

EPS = 1e-5


def dense_params(*widths: int) -> list[Input]:
    params = []
    for before, after in pairwise(widths):
        params += [weight(after, before), param(after, spread=0.1)]
    return params


def dense_layers(o: Ops, x: Value, params: Sequence[Value], activation: Unary) -> Value:
    """The activation comes between the layers, and not after the last."""
    for at in range(0, len(params), 2):
        x = o.linear(activation(x) if at else x, params[at], params[at + 1])
    return x


def mean_cross_entropy(o: Ops, logits: Value, targets: Value) -> Value:
    return o.cross_entropy(logits, targets, None, -100, "mean", 0.0)


def batch_norm(o: Ops, x: Value, gain: Value, bias: Value) -> Value:
    """In training mode, with no running statistics."""
    return o.batch_norm(x, None, None, gain, bias, True, 0.1, EPS)


def conv(
    o: Ops,
    x: Value,
    filters: Value,
    bias: Value | None = None,
    stride: int = 1,
    padding: int = 0,
    groups: int = 1,
) -> Value:
    return o.conv2d(x, filters, bias, [stride] * 2, [padding] * 2, [1, 1], groups)


def causal_attention(o: Ops, q: Value, k: Value, v: Value) -> Value:
    return o.scaled_dot_product_attention(q, k, v, None, True, None, False)
