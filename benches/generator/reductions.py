"""Moves that reduce, scan or sort, and the move that takes a gradient."""

from cases.op import Op
from cases.program import Ref
from generator.builder import Builder, Skip

FLOAT_REDUCTIONS = [
    *[Op.SUM, Op.MEAN, Op.AMAX, Op.AMIN, Op.LOGSUMEXP, Op.VAR, Op.STD, Op.MAX, Op.MIN],
    *[Op.CUMSUM, Op.SOFTMAX, Op.LOG_SOFTMAX, Op.SORT, Op.TOPK, Op.PROD, Op.ARGMAX],
]
INTEGER_REDUCTIONS = [
    *[Op.SUM, Op.AMAX, Op.AMIN, Op.ANY, Op.ALL, Op.MAX, Op.MIN],
    *[Op.CUMSUM, Op.SORT, Op.ARGMAX, Op.ARGMIN, Op.PROD],
]
# PyTorch's higher derivatives of these are not to be relied on.
NOT_DIFFERENTIATED_AGAIN = {Op.LAYER_NORM, Op.BATCH_NORM, Op.GROUP_NORM, Op.GRAD}


def reduce(b: Builder, x: Ref) -> Ref:
    r, rank, is_float = b.random, b[x].dim(), b[x].is_floating_point()
    keepdim = r.random() < 0.7
    op = r.choice(FLOAT_REDUCTIONS if is_float else INTEGER_REDUCTIONS)
    dim = b.dim(x)
    dims = sorted(r.sample(range(rank), r.choice([1, 1, r.randint(1, rank)])))
    size = b[x].shape[dim]
    match op:
        case Op.CUMSUM | Op.SOFTMAX | Op.LOG_SOFTMAX:
            return b.op(op, x, dim)
        case Op.SORT:
            values, positions = b.op_with_results(op, x, dim, descending=r.random() < 0.5)
            # Rounding can reorder floats that are nearly equal.
            if not is_float:
                b.live.append(positions)
            return values
        case Op.TOPK:
            # PyTorch's choice among ties is unspecified, so there is no gradient to compare.
            x = b.op(Op.DETACH, x)
            return b.op(op, x, r.randint(1, min(50, size)), dim, largest=r.random() < 0.5)
        case Op.PROD if is_float:
            # Factors near 1 neither overflow nor vanish.
            x = b.op(Op.ADD, b.op(Op.MUL, b.op(Op.SIN, x), 1 / size), 1)
            y = b.op(op, x, dim, keepdim)
        case Op.MAX | Op.MIN | Op.PROD | Op.ARGMAX | Op.ARGMIN:
            y = b.op(op, x, dim, keepdim)
        case Op.VAR | Op.STD:
            y = b.op(op, x, dims, correction=0 if op is Op.VAR else 1, keepdim=keepdim)
        case _:
            y = b.op(op, x, dims, keepdim)
    if keepdim and r.random() < 0.7:
        b.live.append(y)
        return b.op(r.choice([Op.SUB, Op.MUL]), x, y)
    return y


def differentiate(b: Builder, x: Ref) -> Ref:
    """A gradient as a value, which makes the case's own gradients second derivatives."""
    total = b.op(Op.SUM, b.op(Op.SIN, x), list(range(b[x].dim())), keepdim=False)
    if any(step.op in NOT_DIFFERENTIATED_AGAIN or step.op.is_in_place for step in b.program.steps):
        raise Skip
    leaves = [given.ref for given in b.program.inputs if given.grad]
    return b.op(Op.GRAD, total, [b.random.choice(leaves)])
