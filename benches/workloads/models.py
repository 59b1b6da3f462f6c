"""Training steps of small models, whose time goes mostly into matmuls."""

from workloads.layers import (
    EPS,
    batch_norm,
    causal_attention,
    conv,
    dense_layers,
    dense_params,
    mean_cross_entropy,
)
from workloads.ops import Ops, Value
from workloads.workload import Sizer, Workload, data, indices, param, weight


def mlp(n: Sizer) -> Workload:
    batch, hidden = n(256), n(512)

    def forward(o: Ops, x: Value, targets: Value, *params: Value) -> list[Value]:
        return [mean_cross_entropy(o, dense_layers(o, x, params, o.silu), targets)]

    inputs = [data(batch, 784), indices(batch, below=10), *dense_params(784, hidden, hidden, 10)]
    return Workload(inputs, forward)


def gpt(n: Sizer) -> Workload:
    length, vocabulary = n(128), n(2048)
    batch, width, heads, layers = 8, 256, 4, 2

    def attention(o: Ops, qkv: Value) -> Value:
        def part(at: int) -> Value:
            columns = o.narrow(qkv, 2, at * width, width)
            return o.transpose(o.reshape(columns, [batch, length, heads, -1]), 1, 2)

        mixed = causal_attention(o, part(0), part(1), part(2))
        return o.reshape(o.transpose(mixed, 1, 2), [batch, length, width])

    def block(o: Ops, x: Value, *params: Value) -> Value:
        gain1, bias1, gain2, bias2, w_qkv, b_qkv, w_out, b_out, *dense = params
        qkv = o.linear(o.layer_norm(x, [width], gain1, bias1, EPS), w_qkv, b_qkv)
        x = o.add(x, o.linear(attention(o, qkv), w_out, b_out))
        normed = o.layer_norm(x, [width], gain2, bias2, EPS)
        return o.add(x, dense_layers(o, normed, dense, lambda h: o.gelu(h, "tanh")))

    def forward(
        o: Ops, tokens: Value, targets: Value, table: Value, positions: Value, *params: Value
    ) -> list[Value]:
        x = o.add(o.embedding(tokens, table, None), positions)
        for at in range(0, len(params), per_block):
            x = block(o, x, *params[at : at + per_block])
        logits = o.reshape(o.linear(x, table, None), [-1, vocabulary])
        return [mean_cross_entropy(o, logits, targets)]

    block_params = [
        *[param(width)] * 4,
        *dense_params(width, 3 * width),
        *dense_params(width, width),
        *dense_params(width, 4 * width, width),
    ]
    per_block = len(block_params)
    inputs = [
        indices(batch, length, below=vocabulary),
        indices(batch * length, below=vocabulary),
        weight(vocabulary, width),
        weight(length, width),
        *block_params * layers,
    ]
    return Workload(inputs, forward)


def lstm(n: Sizer) -> Workload:
    steps, batch, width = 24, n(32), n(128)

    def forward(
        o: Ops, xs: Value, h: Value, c: Value, w_x: Value, w_h: Value, bias: Value
    ) -> list[Value]:
        for step in range(steps):
            gates = o.add(o.linear(o.select(xs, 0, step), w_x, bias), o.linear(h, w_h, None))
            i, f, g, out = [o.narrow(gates, 1, at * width, width) for at in range(4)]
            c = o.add(o.mul(o.sigmoid(f), c), o.mul(o.sigmoid(i), o.tanh(g)))
            h = o.mul(o.sigmoid(out), o.tanh(c))
        return [h]

    state = [data(batch, width)] * 2
    weights = [weight(4 * width, width)] * 2
    return Workload([data(steps, batch, width), *state, *weights, param(4 * width)], forward)


def conv_block(n: Sizer) -> Workload:
    side = n(32)

    def forward(o: Ops, x: Value, *params: Value) -> list[Value]:
        y = x
        for filters, gain, bias in (params[:3], params[3:]):
            y = o.silu(batch_norm(o, conv(o, y, filters, padding=1), gain, bias))
        return [o.add(x, y)]

    layer = [weight(32, 32, 3, 3), param(32), param(32)]
    return Workload([param(16, 32, side, side), *layer * 2], forward)


WORKLOADS = [mlp, gpt, lstm, conv_block]
