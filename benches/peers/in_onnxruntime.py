"""A served workload in ONNX Runtime, exported from PyTorch with its weights as constants."""

import io
from dataclasses import replace

import onnxruntime
import torch
from torch import Tensor

from peers import TimedStep, in_torch
from workloads.ops import Ints
from workloads.workload import Workload


def attention(
    q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, causal: bool, scale: None, gqa: bool
) -> Tensor:
    folded = q.reshape(*k.shape[:2], -1, q.shape[-1]) if gqa else q
    mixed = in_torch.OPS.scaled_dot_product_attention(folded, k, v, mask, causal, scale, False)
    return mixed.reshape(q.shape)


def rms_norm(x: Tensor, _shape: Ints, gain: Tensor, eps: float) -> Tensor:
    return x / (x.pow(2).mean(-1, keepdim=True) + eps).sqrt() * gain


# PyTorch's exporter lacks grouped-query attention and `rms_norm`.
OPS = replace(in_torch.OPS, scaled_dot_product_attention=attention, rms_norm=rms_norm)


def step_of(workload: Workload, inputs: list[Tensor]) -> TimedStep:
    tensors = dict(zip(workload.input_keys, inputs))
    fed = [key for key, given in zip(tensors, workload.inputs) if not given.is_frozen]

    # The linter's environment has no PyTorch, so it takes the base class for `Any`.
    class Model(torch.nn.Module):  # type: ignore[misc, unused-ignore]
        def forward(self, *data: Tensor) -> tuple[Tensor, ...]:
            args = tensors | dict(zip(fed, data))
            return tuple(workload.forward(OPS, *args.values()))

    file = io.BytesIO()
    example = tuple(tensors[key] for key in fed)
    torch.onnx.export(Model(), example, file, input_names=fed, opset_version=18, dynamo=False)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    session = onnxruntime.InferenceSession(file.getvalue(), options)
    feed = {key: tensors[key].numpy() for key in fed}
    return lambda: (session.run(None, feed), ())
