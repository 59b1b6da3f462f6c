"""Checks and times one Python peer on one workload's suite, as `conformance --bench` does."""

import argparse
import json
import statistics
import sys
import time
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file
from torch import Tensor

import workloads
from cases.pytorch import close
from peers import Peer, TimedStep, in_torch
from workloads.ops import Value
from workloads.workload import Workload, cotangent_key

WARM_UP_SECONDS = 0.3
MEASURED_SECONDS = 1.0
FEWEST_STEPS = 5


def step_of(
    peer: Peer, workload: Workload, inputs: list[Tensor], cotangents: list[Tensor]
) -> TimedStep:
    # An engine is imported only by the process that times it.
    if peer is Peer.JAX:
        from peers import in_jax

        return in_jax.step_of(workload, inputs, cotangents)
    if peer is Peer.ORT:
        from peers import in_onnxruntime

        return in_onnxruntime.step_of(workload, inputs)
    return in_torch.step_of(workload, inputs, cotangents, compiled=peer is Peer.INDUCTOR)


def time_ms(step: TimedStep) -> float:
    start = time.perf_counter()
    step()
    return (time.perf_counter() - start) * 1e3


def median_ms(step: TimedStep, seconds: float) -> float:
    times: list[float] = []
    end = time.perf_counter() + seconds
    while len(times) < FEWEST_STEPS or time.perf_counter() < end:
        times.append(time_ms(step))
    return statistics.median(times)


def to_torch(value: Value) -> Tensor:
    if isinstance(value, Tensor):
        return value.detach().cpu()
    return torch.from_numpy(np.array(value, np.float64))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    python_peers = [Peer.EAGER, Peer.INDUCTOR, Peer.JAX, Peer.ORT]
    parser.add_argument("peer", type=Peer, choices=python_peers)
    parser.add_argument("suite", type=Path, help="its stem is the workload's name")
    parser.add_argument("--scale", type=float, required=True)
    parser.add_argument("--vary", type=int, required=True)
    parser.add_argument("--device", required=True)
    args = parser.parse_args()

    torch.backends.cudnn.allow_tf32 = False
    workload = workloads.build(args.suite.stem, args.scale, args.vary)
    output_keys = [ref.name for ref in workload.trace().outputs]
    stored = load_file(args.suite.with_suffix(".safetensors"))

    def load(key: str) -> Tensor:
        # JAX moves its arrays to the device by itself.
        return stored[key].to("cpu" if args.peer is Peer.JAX else args.device, copy=True)

    inputs = [load(key).requires_grad_(key in workload.grad_keys) for key in workload.input_keys]
    cotangents = [load(cotangent_key(at)) for at in range(len(output_keys)) if workload.is_trained]
    step = step_of(args.peer, workload, inputs, cotangents)

    first_ms = time_ms(step)
    outputs, grads = step()
    keys = [*output_keys, *workload.grad_keys.values()]
    for key, value in zip(keys, [*outputs, *grads], strict=True):
        if not close(to_torch(value), stored[key], workload.tolerance):
            sys.exit(f"{key} differs from PyTorch eager's")
    median_ms(step, WARM_UP_SECONDS)
    print(json.dumps({"first_ms": first_ms, "median_ms": median_ms(step, MEASURED_SECONDS)}))


if __name__ == "__main__":
    main()
