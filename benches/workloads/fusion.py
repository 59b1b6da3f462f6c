"""Chains of elementwise operations and reductions, which are mostly bound by memory."""

from cases.op import DType
from workloads.layers import EPS, mean_cross_entropy
from workloads.ops import Ops, Value
from workloads.workload import Sizer, Workload, data, indices, param


def bias_gelu(n: Sizer) -> Workload:
    rows, columns = n(2048), n(3072)

    def forward(o: Ops, x: Value, bias: Value) -> list[Value]:
        return [o.gelu(o.add(x, bias), "tanh")]

    return Workload([param(rows, columns), param(columns)], forward)


def swiglu(n: Sizer) -> Workload:
    def forward(o: Ops, gate: Value, up: Value) -> list[Value]:
        return [o.mul(o.silu(gate), up)]

    return Workload([param(n(2048), n(2816))] * 2, forward)


def residual_layer_norm(n: Sizer) -> Workload:
    rows, columns = n(4096), n(1024)

    def forward(o: Ops, x: Value, residual: Value, gain: Value, bias: Value) -> list[Value]:
        return [o.layer_norm(o.add(x, residual), [columns], gain, bias, EPS)]

    return Workload([param(rows, columns)] * 2 + [param(columns)] * 2, forward)


def rms_norm_bf16(n: Sizer) -> Workload:
    rows, columns = n(4096), n(1024)

    def forward(o: Ops, x: Value, gain: Value) -> list[Value]:
        x = o.to(x, DType.F32)
        scale = o.rsqrt(o.add(o.mean(o.mul(x, x), [-1], True), 1e-6))
        return [o.to(o.mul(o.mul(x, scale), o.to(gain, DType.F32)), DType.BF16)]

    inputs = [param(rows, columns, dtype=DType.BF16), param(columns, dtype=DType.BF16)]
    return Workload(inputs, forward)


def masked_softmax(n: Sizer) -> Workload:
    length = n(256)

    def forward(o: Ops, scores: Value, mask: Value) -> list[Value]:
        return [o.softmax(o.add(o.mul(scores, 0.125), mask), -1)]

    return Workload([param(8, 12, length, length), data(8, 1, 1, length)], forward)


def cross_entropy(n: Sizer) -> Workload:
    rows, classes = n(512), n(16384)

    def forward(o: Ops, logits: Value, targets: Value) -> list[Value]:
        return [mean_cross_entropy(o, logits, targets)]

    return Workload([param(rows, classes), indices(rows, below=classes)], forward)


def adamw(n: Sizer) -> Workload:
    # The second moment is given as its root, so that random inputs are valid.
    def forward(o: Ops, p: Value, g: Value, m: Value, root_v: Value, rate: Value) -> list[Value]:
        m = o.add(o.mul(m, 0.9), o.mul(g, 0.1))
        v = o.add(o.mul(o.mul(root_v, root_v), 0.999), o.mul(o.mul(g, g), 0.001))
        root_v = o.sqrt(v)
        update = o.add(o.div(m, o.add(root_v, 1e-8)), o.mul(p, 0.01))
        return [o.sub(p, o.mul(update, rate)), m, root_v]

    return Workload([data(n(4_000_000))] * 4 + [data(spread=1e-3)], forward)


def embedding_pool(n: Sizer) -> Workload:
    rows = n(50_000)

    def forward(o: Ops, bags: Value, table: Value) -> list[Value]:
        return [o.sum(o.embedding(bags, table, None), [1], False)]

    return Workload([indices(n(2048), 32, below=rows), param(rows, 64)], forward)


WORKLOADS = [
    bias_gelu,
    swiglu,
    residual_layer_norm,
    rms_norm_bf16,
    masked_softmax,
    cross_entropy,
    adamw,
    embedding_pool,
]
