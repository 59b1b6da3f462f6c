"""Programs so small that the overhead of a call or of an operation decides their time."""

from workloads.layers import dense_layers, dense_params
from workloads.ops import Ops, Value
from workloads.workload import Sizer, Workload, data, param


def tiny_mlp(n: Sizer) -> Workload:
    batch, hidden = n(32), n(32)

    def forward(o: Ops, x: Value, target: Value, *params: Value) -> list[Value]:
        error = o.sub(dense_layers(o, x, params, o.tanh), target)
        return [o.mean(o.mul(error, error), [0, 1], False)]

    inputs = [data(batch, 16), data(batch, 1), *dense_params(16, hidden, hidden, 1)]
    return Workload(inputs, forward)


def oscillators(n: Sizer) -> Workload:
    def forward(o: Ops, x: Value, v: Value, stiffness: Value, damping: Value) -> list[Value]:
        for _ in range(40):
            force = o.add(o.mul(stiffness, o.sin(x)), o.mul(damping, v))
            v = o.sub(v, o.mul(force, 0.01))
            x = o.add(x, o.mul(v, 0.01))
        return [x]

    return Workload([param(n(256))] * 4, forward)


WORKLOADS = [tiny_mlp, oscillators]
