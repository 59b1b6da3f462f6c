"""Moves that gather or scatter by a tensor of indices."""

import torch

from cases.op import Op
from cases.program import Ref
from generator.builder import Builder

LOOKUPS = [Op.INDEX_SELECT, Op.GATHER, Op.SCATTER_ADD, Op.INDEX_ADD, Op.EMBEDDING, Op.EMBEDDING_BAG]


def index_add(b: Builder, op: Op, x: Ref) -> Ref:
    """`op` is `index_add`, in place or not."""
    dim = b.dim(x)
    shape = b.resized(x, dim)
    return b.op(op, x, dim, b.indices([shape[dim]], b[x].shape[dim]), b.data(shape, b[x].dtype))


def look_up(b: Builder, x: Ref) -> Ref:
    r, dim = b.random, b.dim(x)
    op = r.choice(LOOKUPS)
    size, picked = b[x].shape[dim], b.resized(x, dim)
    match op:
        case Op.INDEX_SELECT:
            dtype = r.choice([torch.int64, torch.int32])
            return b.op(op, x, dim, b.indices([picked[dim]], size, dtype))
        case Op.GATHER:
            return b.op(op, x, dim, b.indices(picked, size))
        case Op.SCATTER_ADD:
            return b.op(op, x, dim, b.indices(picked, size), b.data(picked, b[x].dtype))
        case Op.INDEX_ADD:
            return index_add(b, op, x)

    table = b.with_rank(x, 2)
    rows = b[table].shape[0]
    count = b.size(rows)
    if op is Op.EMBEDDING:
        return b.op(op, b.indices([count], rows), table, padding_idx=r.choice([None, 0]))
    starts = [0, *sorted(r.randint(0, count) for _ in range(min(300, count // 3)))]
    indices, offsets = b.indices([count], rows), b.input(torch.tensor(starts))
    return b.op(op, indices, table, offsets, r.choice(["sum", "mean"]), per_sample_weights=None)
