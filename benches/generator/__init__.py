"""Random programs of several steps, at real sizes.

A seed and a scale fix a program. Any change to the number or order of random draws changes the
program of every seed, so the seeds in .ci/peers and docs/ then have to be chosen again.
"""

import math
from collections.abc import Callable

from cases.op import Op
from cases.program import Program, Ref
from cases.suite import Case, Unstable, record
from generator import elementwise, indexing, layers, reductions, views
from generator.builder import Builder, Skip

# Each way to extend a program from one of its values, with its relative frequency.
MOVES: dict[Callable[[Builder, Ref], Ref], int] = {
    elementwise.unary: 12,
    elementwise.binary: 16,
    elementwise.convert: 2,
    views.view: 12,
    views.rearrange: 12,
    views.write: 12,
    reductions.reduce: 15,
    layers.matmul: 9,
    indexing.look_up: 7,
    layers.norm_or_loss: 6,
    layers.convolve_or_pool: 4,
    layers.attend: 3,
    reductions.differentiate: 1,
}
ATTEMPTS = 60
# Moves do not check that they fit their operand: they leave it to PyTorch or Python to refuse.
MISFITS = (Skip, RuntimeError, IndexError, ValueError, TypeError, ZeroDivisionError)


def extend(b: Builder, x: Ref) -> Ref:
    [move] = b.random.choices(list(MOVES), list(MOVES.values()))
    y = move(b, x)
    if b[y].numel() == 0:
        raise Skip
    if b[y].is_floating_point() and b[y].numel() > 1:
        # Large values would make the answers of later steps depend on rounding.
        largest = b[y].detach().abs().max().item()
        if 30 < largest < math.inf:
            return b.op(Op.MUL, y, 4 / largest)
    return y


def generate(seed: int, scale: float) -> Program:
    b = Builder(seed, scale)
    r, program = b.random, b.program
    b.live.append(b.data(b.shape()))
    moves_left = r.randint(2, 12)
    for _ in range(ATTEMPTS):
        x = b.live[-1] if r.random() < 0.75 else r.choice(b.live)
        inputs, steps, live = len(program.inputs), len(program.steps), len(b.live)
        try:
            b.live.append(extend(b, x))
            moves_left -= 1
        except MISFITS:
            del program.inputs[inputs:], program.steps[steps:], b.live[live:]
        if moves_left == 0:
            break
    given = {given.ref for given in program.inputs}
    results = [ref for ref in b.live if ref not in given]
    others = r.sample(results, min(len(results), r.randint(0, 3)))
    program.outputs = sorted({*results[-1:], *others}, key=str)
    return program


def generate_case(seed: int, scale: float) -> tuple[Program, Case] | None:
    """`None` if PyTorch has no stable answer for the seed's program."""
    try:
        program = generate(seed, scale)
        return (program, record(str(seed), program)) if program.outputs else None
    except (Skip, Unstable, RuntimeError, IndexError, ValueError):
        return None
