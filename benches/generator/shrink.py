"""Makes a failing program smaller."""

import time
from collections.abc import Callable, Iterator
from dataclasses import replace

import torch

from cases.program import Input, Program, Step, refs_in
from cases.pytorch import is_plain, run


def pruned(program: Program) -> Program:
    """Drops the steps and inputs that neither an output nor a write needs."""
    needed = set(program.outputs)
    steps: list[Step] = []
    for step in reversed(program.steps):
        if step.op.is_in_place or needed.intersection(step.results):
            steps.insert(0, step)
            needed |= refs_in(step.args.values())
    inputs = [given for given in program.inputs if given.ref in needed]
    return replace(program, inputs=inputs, steps=steps)


def plainer(given: Input) -> Iterator[Input]:
    if given.grad:
        yield replace(given, grad=False)
    if not is_plain(given.tensor):
        yield replace(given, tensor=given.tensor.clone(memory_format=torch.contiguous_format))


def smaller(program: Program) -> Iterator[Program]:
    """Programs with fewer outputs or steps, or with one plainer input."""
    inputs, steps, outputs = program.inputs, program.steps, program.outputs
    if len(outputs) > 1:
        for dropped in outputs:
            yield pruned(replace(program, outputs=[ref for ref in outputs if ref != dropped]))

    copies = {given.ref: given.tensor.clone().requires_grad_(given.grad) for given in inputs}
    values = run(steps, copies)
    for at, step in enumerate(steps):
        if at + 1 < len(steps):
            yield pruned(replace(program, steps=steps[: at + 1], outputs=step.results[:1]))
        if set(step.results).isdisjoint(outputs):
            # The step's results become inputs.
            results = [
                Input(ref, values[ref].detach().clone(), values[ref].requires_grad)
                for ref in step.results
            ]
            others = steps[:at] + steps[at + 1 :]
            yield pruned(replace(program, inputs=inputs + results, steps=others))

    for at, given in enumerate(inputs):
        for plain in plainer(given):
            yield replace(program, inputs=[*inputs[:at], plain, *inputs[at + 1 :]])


def shrink(program: Program, fails: Callable[[Program], bool], seconds: float) -> Program:
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        candidates = sorted(smaller(program), key=lambda candidate: len(candidate.steps))
        found = next(filter(fails, candidates), None)
        if found is None:
            break
        program = found
    return program
