"""Parts of the architectures that people train and serve, at their real widths.

Training uses smooth activations, so that its gradients can be compared.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import pairwise

from workloads.layers import EPS, batch_norm, causal_attention, conv, mean_cross_entropy
from workloads.ops import Ops, Unary, Value
from workloads.workload import Input, Sizer, Workload, data, indices, param, weight

Params = Iterator[Value]


def frozen(inputs: list[Input]) -> list[Input]:
    return [replace(given, grad=False, is_frozen=given.grad) for given in inputs]


def take(params: Params, count: int) -> list[Value]:
    return [next(params) for _ in range(count)]


def split_heads(o: Ops, x: Value, batch: int, heads: int, size: int = 64) -> Value:
    return o.transpose(o.reshape(x, [batch, -1, heads, size]), 1, 2)


def join_heads(o: Ops, x: Value, batch: int, width: int) -> Value:
    return o.reshape(o.transpose(x, 1, 2), [batch, -1, width])


# SmolLM2-135M's block: 9 heads of 64, which share 3 for keys and values.
LLAMA_WIDTH = 576
LLAMA_BLOCK = [
    *[param(LLAMA_WIDTH, spread=0.5)] * 2,
    *[weight(rows, LLAMA_WIDTH) for rows in (LLAMA_WIDTH, 192, 192, LLAMA_WIDTH, 1536, 1536)],
    weight(LLAMA_WIDTH, 1536),
]


def llama_block(
    o: Ops,
    x: Value,
    params: Params,
    batch: int,
    cos: Value,
    sin: Value,
    adapters: Params | None = None,
    cache: Params | None = None,
) -> Value:
    gain1, gain2, w_q, w_k, w_v, w_out, w_gate, w_up, w_down = take(params, len(LLAMA_BLOCK))

    def rotated(h: Value) -> Value:
        turned = o.cat([o.neg(o.narrow(h, 3, 32, 32)), o.narrow(h, 3, 0, 32)], 3)
        return o.add(o.mul(h, cos), o.mul(turned, sin))

    def adapted(h: Value, w: Value) -> Value:
        y = o.linear(h, w, None)
        if adapters is None:
            return y
        down, up = take(adapters, 2)
        return o.add(y, o.linear(o.linear(h, down, None), up, None))

    h = o.rms_norm(x, [LLAMA_WIDTH], gain1, EPS)
    q = rotated(split_heads(o, adapted(h, w_q), batch, 9))
    k = rotated(split_heads(o, o.linear(h, w_k, None), batch, 3))
    v = split_heads(o, adapted(h, w_v), batch, 3)
    if cache is not None:
        k = o.cat([next(cache), k], 2)
        v = o.cat([next(cache), v], 2)
    mixed = o.scaled_dot_product_attention(q, k, v, None, cache is None, None, True)
    x = o.add(x, o.linear(join_heads(o, mixed, batch, LLAMA_WIDTH), w_out, None))
    h = o.rms_norm(x, [LLAMA_WIDTH], gain2, EPS)
    h = o.mul(o.silu(o.linear(h, w_gate, None)), o.linear(h, w_up, None))
    return o.add(x, o.linear(h, w_down, None))


def llama(n: Sizer, lora_rank: int) -> Workload:
    batch, length, vocabulary, layers = 2, n(256), n(8192), 2

    def forward(
        o: Ops, tokens: Value, targets: Value, cos: Value, sin: Value, table: Value, *rest: Value
    ) -> list[Value]:
        params = iter(rest)
        adapters = iter(rest[len(LLAMA_BLOCK) * layers :]) if lora_rank else None
        x = o.embedding(tokens, table, None)
        for _ in range(layers):
            x = llama_block(o, x, params, batch, cos, sin, adapters)
        logits = o.reshape(o.linear(x, table, None), [-1, vocabulary])
        return [mean_cross_entropy(o, logits, targets)]

    weights = [weight(vocabulary, LLAMA_WIDTH), *LLAMA_BLOCK * layers]
    if lora_rank:
        down = weight(lora_rank, LLAMA_WIDTH)
        adapters = [down, weight(LLAMA_WIDTH, lora_rank), down, weight(192, lora_rank)]
        weights = frozen(weights) + adapters * layers
    text = [indices(batch, length, below=vocabulary), indices(batch * length, below=vocabulary)]
    rotation = [data(length, 64, spread=0.7)] * 2
    return Workload(text + rotation + weights, forward)


def llama_train(n: Sizer) -> Workload:
    return llama(n, lora_rank=0)


def llama_lora(n: Sizer) -> Workload:
    return llama(n, lora_rank=8)


def llama_decode(n: Sizer) -> Workload:
    """One token, with a cache of keys and values."""
    past, vocabulary, layers = n(512), n(32768), 8

    def forward(
        o: Ops, token: Value, cos: Value, sin: Value, table: Value, *rest: Value
    ) -> list[Value]:
        params, cache = iter(rest), iter(rest[len(LLAMA_BLOCK) * layers :])
        x = o.embedding(token, table, None)
        for _ in range(layers):
            x = llama_block(o, x, params, 1, cos, sin, cache=cache)
        return [o.linear(x, table, None)]

    rotation = [data(1, 64, spread=0.7)] * 2
    weights = frozen([weight(vocabulary, LLAMA_WIDTH), *LLAMA_BLOCK * layers])
    cache = [data(1, 3, past, 64)] * 2 * layers
    return Workload([indices(1, 1, below=vocabulary), *rotation, *weights, *cache], forward)


def bert_infer(n: Sizer) -> Workload:
    """all-MiniLM-L6-v2's encoder, with a mask on the keys."""
    batch, length, width, heads, layers = 4, n(96), 384, 12, 6

    def block(o: Ops, x: Value, mask: Value, params: Params) -> Value:
        def dense(h: Value) -> Value:
            return o.linear(h, next(params), next(params))

        q, k, v = [split_heads(o, dense(x), batch, heads, width // heads) for _ in range(3)]
        mixed = o.scaled_dot_product_attention(q, k, v, mask, False, None, False)
        mixed = dense(join_heads(o, mixed, batch, width))
        w_up, b_up, w_down, b_down, gain1, bias1, gain2, bias2 = take(params, 8)
        x = o.layer_norm(o.add(x, mixed), [width], gain1, bias1, EPS)
        h = o.linear(o.gelu(o.linear(x, w_up, b_up), "none"), w_down, b_down)
        return o.layer_norm(o.add(x, h), [width], gain2, bias2, EPS)

    def forward(o: Ops, x: Value, mask: Value, *rest: Value) -> list[Value]:
        params = iter(rest)
        for _ in range(layers):
            x = block(o, x, mask, params)
        return [o.mean(x, [1], False)]

    block_params = []
    for rows, columns in [(width, width)] * 4 + [(4 * width, width), (width, 4 * width)]:
        block_params += [weight(rows, columns), param(rows, spread=0.1)]
    block_params += [param(width, spread=0.5)] * 4
    weights = frozen(block_params * layers)
    return Workload([data(batch, length, width), data(batch, 1, 1, length), *weights], forward)


def long_attention(n: Sizer) -> Workload:
    def forward(o: Ops, q: Value, k: Value, v: Value) -> list[Value]:
        return [causal_attention(o, q, k, v)]

    return Workload([param(1, 4, n(2048), 64)] * 3, forward)


def normed_filters(outputs: int, *shape: int) -> list[Input]:
    return [weight(outputs, *shape), param(outputs), param(outputs, spread=0.1)]


def biased_filters(outputs: int, *shape: int) -> list[Input]:
    return [weight(outputs, *shape), param(outputs, spread=0.1)]


def normed_conv(
    o: Ops, x: Value, params: Params, stride: int = 1, padding: int = 0, groups: int = 1
) -> Value:
    filters, gain, bias = take(params, 3)
    return batch_norm(o, conv(o, x, filters, None, stride, padding, groups), gain, bias)


def resnet_params(widths: list[int], filters: Callable[..., list[Input]]) -> list[Input]:
    params = filters(64, 3, 7, 7)
    for before, width in pairwise([64, *widths]):
        params += filters(width, before, 3, 3) + filters(width, width, 3, 3)
        if width != before:
            params += filters(width, before, 1, 1)
    return params


def resnet(
    o: Ops,
    x: Value,
    widths: list[int],
    layer: Callable[[Value, int, int], Value],
    activation: Unary,
) -> Value:
    """ResNet-18's stem, and a block for each width. `layer` takes a stride and a padding."""
    x = o.max_pool2d(activation(layer(x, 2, 3)), [3, 3], [2, 2], [1, 1], [1, 1], False)
    for before, width in pairwise([64, *widths]):
        y = layer(activation(layer(x, width // before, 1)), 1, 1)
        x = activation(o.add(y, layer(x, 2, 0) if width != before else x))
    return o.mean(x, [2, 3], False)


def resnet_train(n: Sizer) -> Workload:
    side, widths = n(128), [64, 128, 256]

    def forward(o: Ops, x: Value, *rest: Value) -> list[Value]:
        params = iter(rest)

        def layer(h: Value, stride: int, padding: int) -> Value:
            return normed_conv(o, h, params, stride, padding)

        return [resnet(o, x, widths, layer, o.silu)]

    return Workload([data(8, 3, side, side), *resnet_params(widths, normed_filters)], forward)


def resnet_infer(n: Sizer) -> Workload:
    """One image, with the norms folded into the filters."""
    side, widths = n(224), [64, 128, 256, 512]

    def forward(o: Ops, x: Value, *rest: Value) -> list[Value]:
        params = iter(rest)

        def layer(h: Value, stride: int, padding: int) -> Value:
            return conv(o, h, next(params), next(params), stride, padding)

        return [resnet(o, x, widths, layer, o.relu)]

    weights = frozen(resnet_params(widths, biased_filters))
    return Workload([data(1, 3, side, side), *weights], forward)


def mobilenet_train(n: Sizer) -> Workload:
    """Two inverted residual blocks, with depthwise filters."""
    side = n(56)

    def forward(o: Ops, x: Value, *rest: Value) -> list[Value]:
        params, outputs = iter(rest), []
        for stride in (1, 2):
            y = o.silu(normed_conv(o, x, params))
            y = o.silu(normed_conv(o, y, params, stride, padding=1, groups=144))
            y = normed_conv(o, y, params)
            x = o.add(x, y) if stride == 1 else y
            outputs.append(x)
        return outputs

    block = [
        *normed_filters(144, 24, 1, 1),
        *normed_filters(144, 1, 3, 3),
        *normed_filters(24, 144, 1, 1),
    ]
    return Workload([param(8, 24, side, side), *block * 2], forward)


def graph_train(n: Sizer) -> Workload:
    """Two rounds of message passing."""
    nodes, edges = n(20_000), n(200_000)

    def forward(
        o: Ops, x: Value, sources: Value, targets: Value, strengths: Value, *weights: Value
    ) -> list[Value]:
        for w in weights:
            h = o.linear(x, w, None)
            messages = o.mul(o.index_select(h, 0, sources), strengths)
            x = o.tanh(o.index_add(h, 0, targets, messages))
        return [x]

    graph = [*[indices(edges, below=nodes)] * 2, param(edges, 1, spread=0.3)]
    return Workload([param(nodes, 64), *graph, *[weight(64, 64)] * 2], forward)


WORKLOADS = [
    llama_train,
    llama_lora,
    llama_decode,
    bert_infer,
    long_attention,
    resnet_train,
    resnet_infer,
    mobilenet_train,
    graph_train,
]
