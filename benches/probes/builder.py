"""The shorthand that probes are written in."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

import torch

from cases.op import Op
from cases.program import Program, Ref

Probe: TypeAlias = Callable[["Builder"], Ref | list[Ref]]


def build(name: str, probe: Probe) -> Program:
    """If the name ends in `+g`, every input of floats gets a gradient."""
    torch.manual_seed(0)
    p = Builder(name)
    results = probe(p)
    p.outputs = results if isinstance(results, list) else [results]
    return p


class Builder(Program):
    def data(
        self,
        *shape: int,
        dtype: torch.dtype = torch.float32,
        order: Sequence[int] | None = None,
        step: int = 1,
    ) -> Ref:
        """`order` lists the dims from the outermost in memory, and `step` spaces out the last."""
        stored = [shape[dim] for dim in order] if order else [*shape[:-1], shape[-1] * step]
        if dtype.is_floating_point:
            tensor = torch.randn(stored).to(dtype)
        else:
            tensor = torch.randint(0, 2 if dtype == torch.bool else 100, stored).to(dtype)
        if order:
            tensor = tensor.permute([order.index(dim) for dim in range(len(shape))])
        else:
            tensor = tensor[..., ::step]
        return self.input(tensor, grad=self.note.endswith("+g") and dtype.is_floating_point)

    def indices(self, *shape: int, below: int) -> Ref:
        return self.input(torch.randint(0, below, shape))

    def reduce(self, op: Op, x: Ref, *dims: int) -> Ref:
        return self.op(op, x, dims, keepdim=False)

    def matmul(self, left: Ref, right: Ref) -> Ref:
        return self.op(Op.MATMUL, left, right)

    def sort(self, x: Ref) -> list[Ref]:
        return self.op_with_results(2, Op.SORT, x, dim=-1, descending=False)

    def topk(self, x: Ref, k: int) -> Ref:
        return self.op_with_results(2, Op.TOPK, x, k, dim=-1, largest=True)[0]

    def conv(
        self,
        x: Ref,
        filters: Ref,
        stride: int = 1,
        padding: int = 0,
        groups: int = 1,
        dilation: int = 1,
        rank: int = 2,
    ) -> Ref:
        op = Op.CONV1D if rank == 1 else Op.CONV2D
        return self.op(
            op, x, filters, None, [stride] * rank, [padding] * rank, [dilation] * rank, groups
        )

    def conv_transpose(
        self, x: Ref, filters: Ref, stride: int, padding: int = 0, rank: int = 2
    ) -> Ref:
        op = Op.CONV_TRANSPOSE1D if rank == 1 else Op.CONV_TRANSPOSE2D
        return self.op(
            op, x, filters, None, [stride] * rank, [padding] * rank, [0] * rank, 1, [1] * rank
        )

    def positive_definite(self, count: int, size: int) -> Ref:
        root = torch.randn(count, size, size)
        return self.input(root @ root.mT / size + torch.eye(size), grad=self.note.endswith("+g"))

    def max_pool(self, x: Ref, window: int, stride: int, padding: int = 0) -> Ref:
        sizes = [[window] * 2, [stride] * 2, [padding] * 2]
        return self.op(Op.MAX_POOL2D, x, *sizes, dilation=[1, 1], ceil_mode=False)

    def avg_pool(self, x: Ref, window: int, stride: int, padding: int = 0) -> Ref:
        sizes = [[window] * 2, [stride] * 2, [padding] * 2]
        return self.op(Op.AVG_POOL2D, x, *sizes, ceil_mode=False, count_include_pad=True)

    def attention(
        self, query: Sequence[int], key: Sequence[int], causal: bool = False, gqa: bool = False
    ) -> Ref:
        """Takes shapes. The values have that of the keys."""
        q, k, v = self.data(*query), self.data(*key), self.data(*key)
        return self.op(Op.SCALED_DOT_PRODUCT_ATTENTION, q, k, v, None, causal, None, gqa)

    def cross_entropy(self, logits: Ref, targets: Ref) -> Ref:
        return self.op(Op.CROSS_ENTROPY, logits, targets, None, -100, "mean", 0.0)

    def batch_norm(self, x: Ref, channels: int) -> Ref:
        gain, bias = self.data(channels), self.data(channels)
        return self.op(Op.BATCH_NORM, x, None, None, gain, bias, True, momentum=0.1, eps=1e-5)

    def bags(self, mode: str, rows: int = 20_000, width: int = 64, size: int = 20) -> Ref:
        picks, table = self.indices(rows, below=rows), self.data(rows, width)
        offsets = self.input(torch.arange(0, rows, size))
        return self.op(Op.EMBEDDING_BAG, picks, table, offsets, mode, per_sample_weights=None)
