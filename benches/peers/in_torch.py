"""A workload in PyTorch, which also gives the answers that every engine is checked against."""

from collections.abc import Sequence

import torch
from torch import Tensor

from cases.pytorch import DTYPES, FUNCTIONS
from cases.suite import Case
from peers import TimedStep
from workloads.ops import Ops
from workloads.workload import Input, Workload, cotangent_key

OPS = Ops.of(FUNCTIONS.__getitem__)


def step_of(
    workload: Workload, inputs: list[Tensor], cotangents: list[Tensor], compiled: bool = False
) -> TimedStep:
    workload_forward = workload.forward

    def eager(*inputs: Tensor) -> list[Tensor]:
        return workload_forward(OPS, *inputs)

    forward = torch.compile(eager, fullgraph=True) if compiled else eager
    params = [tensor for tensor in inputs if tensor.requires_grad]
    is_on_gpu = inputs[0].is_cuda

    def step() -> tuple[Sequence[Tensor], Sequence[Tensor]]:
        outputs = forward(*inputs)
        grads = torch.autograd.grad(outputs, params, cotangents) if params else ()
        if is_on_gpu:
            torch.cuda.synchronize()
        return outputs, grads

    return step


def draw(given: Input) -> Tensor:
    if given.below:
        return torch.randint(given.below, given.shape)
    tensor = torch.randn(given.shape) * given.spread
    return tensor.to(DTYPES[given.dtype]).requires_grad_(given.grad)


def record_workload(name: str, workload: Workload) -> Case:
    torch.manual_seed(0)
    inputs = [draw(given) for given in workload.inputs]
    cotangents = []
    if workload.is_trained:
        # A mean loss has tiny gradients. A large cotangent lifts them above the absolute tolerance.
        cotangents = [
            torch.randn_like(output) if output.dim() else torch.full_like(output, 4096.0)
            for output in workload.forward(OPS, *inputs)
        ]
    outputs, grads = step_of(workload, inputs, cotangents)()

    tensors = dict(zip(workload.input_keys, inputs))
    tensors |= {ref.name: output for ref, output in zip(workload.trace().outputs, outputs)}
    tensors |= {cotangent_key(at): cotangent for at, cotangent in enumerate(cotangents)}
    tensors |= dict(zip(workload.grad_keys.values(), grads))
    copies = {key: tensor.detach().contiguous().clone() for key, tensor in tensors.items()}
    return Case(workload.case_fields(name), copies)
