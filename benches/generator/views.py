"""Moves that take views, move elements about, and write through views."""

from cases.op import Op
from cases.program import Arg, Ref
from generator.builder import Builder, Skip
from generator.elementwise import unary
from generator.indexing import index_add

VIEWS = [Op.NARROW, Op.SLICE, Op.SELECT, Op.TRANSPOSE, Op.PERMUTE, Op.UNSQUEEZE, Op.VIEW, Op.CHUNK]
REARRANGEMENTS = [
    *[Op.RESHAPE, Op.FLIP, Op.ROLL, Op.REPEAT, Op.EXPAND],
    *[Op.CAT, Op.STACK, Op.PAD, Op.TRIL, Op.TRIU],
]
WRITES = [Op.ADD_, Op.SUB_, Op.MUL_, Op.COPY_, Op.FILL_, Op.MASKED_FILL_, Op.RELU_, Op.INDEX_ADD_]


def view(b: Builder, x: Ref) -> Ref:
    """A view that can be written through."""
    r, dim = b.random, b.dim(x)
    size, rank = b[x].shape[dim], b[x].dim()
    start = r.randrange(size // 2 + 1)
    op = r.choice(VIEWS)
    if op is Op.CHUNK:
        return r.choice(b.op_with_results(op, x, r.choice([2, 3]), dim))
    if op is Op.VIEW:
        return b.op(op, x, r.sample([b.divisor(b[x].numel(), at_most=129), -1], 2))
    rest = size - start
    options: dict[Op, dict[str, Arg]] = {
        Op.NARROW: {
            "dim": dim,
            "start": start,
            "length": r.randint(max(1, rest // 2), max(1, rest)),
        },
        Op.SLICE: {
            "dim": dim,
            "start": r.choice([None, start]),
            "end": r.choice([None, -1 if size > 3 else None]),
            "step": r.choice([1, 2, 3]),
        },
        Op.SELECT: {"dim": dim, "index": r.randrange(-size, size)},
        Op.TRANSPOSE: {"dim0": dim, "dim1": b.dim(x)},
        Op.PERMUTE: {"dims": r.sample(range(rank), rank)},
        Op.UNSQUEEZE: {"dim": dim},
    }
    return b.op(op, x, **options[op])


def rearrange(b: Builder, x: Ref) -> Ref:
    r, dim = b.random, b.dim(x)
    shape, rank = list(b[x].shape), b[x].dim()
    op = r.choice(REARRANGEMENTS)
    match op:
        case Op.RESHAPE:
            if r.random() < 0.6:
                return b.op(op, x, r.sample(shape, rank))
            return b.with_rank(x, r.randint(1, 4))
        case Op.CAT:
            parts = [x]
            for _ in range(r.randint(1, 2)):
                parts.append(b.data(b.resized(x, dim, 0.5), b[x].dtype))
            related = unary(b, x)
            if r.random() < 0.4:
                parts.append(related)
            return b.op(op, r.sample(parts, len(parts)), dim)
        case Op.STACK:
            return b.op(op, [x, unary(b, x)], r.randint(0, rank))
        case Op.EXPAND:
            x = b.op(Op.UNSQUEEZE, x, dim)
            return b.op(op, x, [*shape[:dim], r.choice([2, 3]), *shape[dim:]])
    options: dict[Op, dict[str, Arg]] = {
        Op.FLIP: {"dims": r.sample(range(rank), r.randint(1, rank))},
        Op.ROLL: {"shifts": [r.randint(-shape[dim], shape[dim])], "dims": [dim]},
        Op.REPEAT: {"repeats": [2 if other == dim else 1 for other in range(rank)]},
        Op.PAD: {
            "pad": [r.randint(-1, 4) for _ in range(2 * r.randint(1, min(3, rank)))],
            "value": r.choice([0, 1]),
        },
    }
    triangle: dict[str, Arg] = {"diagonal": r.randint(-3, 3)}
    return b.op(op, x, **options.get(op, triangle))


def write(b: Builder, x: Ref) -> Ref:
    """Writes through a chain of views, and returns their base."""
    r = b.random
    # Of the inputs, only the first is written, and only if it has no gradient.
    is_writable_input = x == b.program.inputs[0].ref and not b[x].requires_grad
    base = x if is_writable_input or not b[x].is_leaf else b.op(Op.CLONE, x)
    if r.random() < 0.5:
        base = b.op(Op.ADD, x, 1)
    elif b.wants_grad and not b[base].requires_grad:
        raise Skip
    target = base
    for _ in range(r.randint(0, 3)):
        if b[target].dim():
            target = view(b, target)
    if 0 in b[target].stride():
        raise Skip

    match op := r.choice(WRITES):
        case Op.INDEX_ADD_:
            index_add(b, op, target)
        case Op.FILL_:
            b.op(op, target, 2)
        case Op.MASKED_FILL_:
            b.op(op, target, b.mask(target), 2)
        case Op.RELU_:
            b.op(op, target)
        case _:
            source = source_for(b, target)
            # PyTorch's backward of `mul_` by a tensor needs the values that it overwrote.
            b.op(op, target, 0.5 if op is Op.MUL_ and b[target].requires_grad else source)
    b.live.append(target)
    return base


def source_for(b: Builder, target: Ref) -> Ref:
    """A value to write that shares no memory with `target`, as PyTorch requires."""
    if b.random.random() < 0.3:
        source = b.op(Op.FLIP, target, [b.dim(target)])
    else:
        source = b.operand_for(target)
    if b[source].untyped_storage().data_ptr() == b[target].untyped_storage().data_ptr():
        return b.op(Op.CLONE, source)
    return source
