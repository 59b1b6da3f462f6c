"""A program under construction, and the random inputs that it can be given."""

import math
from collections.abc import Sequence
from random import Random

import torch
from torch import Tensor

from cases.op import Op
from cases.program import Arg, Program, Ref, bind
from cases.pytorch import apply, strided_copy

INTEGERS = [torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8]
# Sizes at and beside the widths of vectors, tiles and blocks.
EDGES = [
    *[1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 31, 32, 33, 63, 64, 65, 95, 96, 97, 127, 128, 129],
    *[255, 256, 257, 383, 384, 385, 511, 512, 513, 1023, 1025, 2047, 2049, 4095, 4096, 4097],
    *[6145, 8193],
]


class Skip(Exception):
    """A move does not fit the values at hand."""


class Builder:
    """Runs each step as it is added, so that shapes and magnitudes are known."""

    def __init__(self, seed: int, scale: float) -> None:
        r = self.random = Random(seed)
        self.generator = torch.Generator().manual_seed(seed)
        self.program = Program(f"seed {seed}")
        self.values: dict[Ref, Tensor] = {}
        # The values that later moves may start from, and that may become outputs.
        self.live: list[Ref] = []

        [exponents] = r.choices([(0, 2.5), (2.5, 4.5), (4.5, 5.7), (5.7, 6.6)], [15, 35, 44, 6])
        self.typical_elements = max(1, int(10 ** r.uniform(*exponents) * scale))
        self.most_elements = 4 * self.typical_elements + 70_000
        # `None` makes it a program of integers.
        floats = [torch.float32, torch.float64, torch.bfloat16, torch.float16, None]
        [self.float_dtype] = r.choices(floats, [55, 22, 5, 5, 13])
        self.has_special_values = r.random() < 0.06
        is_differentiable = self.float_dtype is not None and not self.has_special_values
        self.wants_grad = is_differentiable and r.random() < 0.8

    def __getitem__(self, ref: Ref) -> Tensor:
        return self.values[ref]

    # Steps

    def op(self, op: Op, /, *args: Arg, **named: Arg) -> Ref:
        """Adds a step, and returns its first result."""
        return self.op_with_results(op, *args, **named)[0]

    def op_with_results(self, op: Op, /, *args: Arg, **named: Arg) -> list[Ref]:
        results = apply(op, bind(op, args, named).values(), self.values)
        if any(result.numel() > self.most_elements for result in results):
            raise Skip
        refs = self.program.op_with_results(len(results), op, *args, **named)
        self.values.update(zip(refs, results))
        return refs

    def with_rank(self, x: Ref, rank: int) -> Ref:
        while self[x].dim() < rank:
            last = self[x].shape[-1] if self[x].dim() else 1
            factor = self.divisor(last, at_most=64)
            x = self.op(Op.RESHAPE, x, [*self[x].shape[:-1], factor, last // factor])
        if self[x].dim() > rank:
            x = self.op(Op.FLATTEN, x, start_dim=0, end_dim=self[x].dim() - rank)
        return x

    # Sizes

    def dim(self, x: Ref) -> int:
        return self.random.randrange(self[x].dim())

    def divisor(self, number: int, at_most: int) -> int:
        return self.random.choice([n for n in range(1, at_most + 1) if number % n == 0])

    def size(self, about: float) -> int:
        near = [size for size in EDGES if about / 2 <= size <= about * 1.5]
        if near and self.random.random() < 0.5:
            return self.random.choice(near)
        return max(1, int(about * self.random.uniform(0.6, 1.2)))

    def shape(self) -> list[int]:
        [rank] = self.random.choices([1, 2, 3, 4, 5], [2, 8, 6, 4, 1])
        shares = [self.random.random() ** 2 + 0.01 for _ in range(rank)]
        return [self.size(self.typical_elements ** (share / sum(shares))) for share in shares]

    def resized(self, x: Ref, dim: int, factor: float = 1) -> list[int]:
        """The shape of `x`, with another size along `dim`."""
        shape = list(self[x].shape)
        shape[dim] = self.size(shape[dim] * factor)
        return shape

    def broadcastable(self, x: Ref) -> list[int]:
        """A shape that broadcasts to that of `x`."""
        if self.random.random() < 0.4:
            return list(self[x].shape)
        shape = [size if self.random.random() < 0.6 else 1 for size in self[x].shape]
        return shape[self.random.randrange(len(shape) + 1) // 2 :]

    # Inputs

    def laid_out(self, tensor: Tensor) -> Tensor:
        """The tensor's values, perhaps permuted in memory, with gaps or at an offset."""
        r, rank = self.random, tensor.dim()
        if rank == 0 or tensor.numel() == 0 or r.random() < 0.6:
            return tensor
        order = r.sample(range(rank), rank) if r.random() < 0.6 else list(range(rank))
        strides = [0] * rank
        span = r.choice([1, 1, 1, 2])
        for dim in reversed(order):
            strides[dim] = span
            span = span * tensor.shape[dim] + r.choice([0, 0, 0, 1, 3])
        offset = r.choice([0, 0, 1, 5])
        storage = torch.zeros(offset + span, dtype=tensor.dtype)
        return storage.as_strided(tensor.shape, strides, offset).copy_(tensor)

    def input(self, tensor: Tensor, grad: bool = False) -> Ref:
        tensor = self.laid_out(tensor)
        ref = self.program.input(tensor, grad)
        # Steps may write into the copy, and the program keeps the first values.
        copy = strided_copy(tensor, tensor.dtype) if tensor.numel() else tensor
        self.values[ref] = copy.requires_grad_(grad)
        return ref

    def data(
        self,
        shape: Sequence[int],
        dtype: torch.dtype | None = None,
        spread: float = 1.0,
        grad: bool = True,
    ) -> Ref:
        r = self.random
        dtype = dtype or self.float_dtype or r.choice(INTEGERS)
        if math.prod(shape) > self.most_elements:
            raise Skip
        if dtype == torch.bool:
            density = r.choice([0.02, 0.5, 0.9])
            return self.input(torch.rand(shape, generator=self.generator) < density)
        if not dtype.is_floating_point:
            limits = torch.iinfo(dtype)
            low, high = (limits.min, limits.max) if r.random() < 0.3 else (max(limits.min, -20), 20)
            tensor = torch.randint(low, high, shape, generator=self.generator, dtype=dtype)
            return self.input(tensor)
        tensor = torch.randn(shape, generator=self.generator) * spread
        if self.has_special_values and tensor.numel():
            for value in r.sample([math.nan, math.inf, -math.inf, -0.0], 2):
                tensor.view(-1)[r.choice([-1, 0, r.randrange(tensor.numel())])] = value
        return self.input(tensor.to(dtype), grad and self.wants_grad and r.random() < 0.8)

    def indices(self, shape: Sequence[int], below: int, dtype: torch.dtype = torch.int64) -> Ref:
        # With only three values, most of the indices collide.
        high = below if self.random.random() < 0.7 else min(below, 3)
        return self.input(torch.randint(0, high, shape, generator=self.generator, dtype=dtype))

    def mask(self, x: Ref) -> Ref:
        return self.data(self.broadcastable(x), torch.bool)

    def operand_for(self, x: Ref) -> Ref:
        """A value that broadcasts to `x`: an earlier one, or a new input."""

        def fits(y: Ref) -> bool:
            sizes = zip(reversed(self[y].shape), reversed(self[x].shape))
            return self[y].dim() <= self[x].dim() and all(a in (1, b) for a, b in sizes)

        r = self.random
        earlier = [y for y in self.live if y != x and fits(y)]
        if earlier and r.random() < 0.65:
            return r.choice(earlier)
        others = [torch.int32, torch.bool, torch.float32]
        dtype = self[x].dtype if r.random() < 0.9 else r.choice(others)
        return self.data(self.broadcastable(x), dtype)
