//! The steps that bring many elements together: joins, reductions, products and indexing.

use smallvec::SmallVec;

use super::generator::Generator;
use super::inputs::Domain;
use crate::{DType, Op, ReduceOp, ScatterOp, Size, Type, Value};

/// The most multiplications in a matrix product, as a multiple of the element budget.
const MAX_PRODUCT_WORK: i64 = 16;

impl Generator<'_> {
    /// Joins `x` with other values, or its own two parts in either order.
    pub fn concat(&mut self, x: Value) -> Option<Value> {
        let (ty, dim) = (self.ty(x), self.dim(x)?);
        let size = &ty.shape[dim];
        let mut pieces = Vec::new();
        if self.choices.one_in(3) {
            let cut = self.cut(size);
            for (start, len) in [(cut.clone(), size - &cut), (0.into(), cut)] {
                pieces.push(self.push(Op::Slice { dim, start, len, step: 1 }, &[x])?);
            }
        } else {
            pieces.push(x);
            for _ in 0..self.choices.pick(&[1, 1, 2, 2, 3, 4]) {
                let len = self.same_or_new_size(&ty, dim);
                pieces.push(self.operand(&ty.with_size(dim, len))?);
            }
        }
        self.choices.shuffle(&mut pieces);
        self.push(Op::Concat(dim), &pieces)
    }

    /// A size that can stand in `dim` of `ty` within the budget.
    fn same_or_new_size(&mut self, ty: &Type, dim: usize) -> Size {
        match self.choices.one_in(2) {
            true => ty.shape[dim].clone(),
            false => self.extent(self.room(&ty.with_size(dim, 1))).into(),
        }
    }

    pub fn reduce(&mut self, x: Value) -> Option<Value> {
        let (ty, dims) = (self.ty(x), self.reduced_dims(x)?);
        let may_be_empty = dims.iter().any(|&dim| Self::may_be_zero(&ty.shape[dim]));
        // The extreme of no elements is infinite.
        let is_sum = (may_be_empty && self.is_smooth()) || self.choices.one_in(3);
        let reduction = if is_sum { ReduceOp::Sum } else { self.choices.pick(ReduceOp::ALL) };
        self.push(Op::Reduce(reduction, dims), &[x])
    }

    /// One or more dims of `x`, in increasing order.
    pub fn reduced_dims(&mut self, x: Value) -> Option<SmallVec<[usize; 4]>> {
        let (rank, certain) = (self.ty(x).rank(), self.dim(x)?);
        Some((0..rank).filter(|&dim| dim == certain || self.choices.one_in(3)).collect())
    }

    /// The pattern of softmax and the norms.
    pub fn reduce_and_broadcast_back(&mut self, x: Value) -> Option<Value> {
        let mut reduced = self.reduce(x)?;
        if self.choices.one_in(2) {
            reduced = self.unary(reduced)?;
        }
        self.pool.push(reduced);
        let repeated = self.expanded(reduced, &self.ty(x))?;
        self.combine(x, repeated)
    }

    pub fn matmul(&mut self, x: Value) -> Option<Value> {
        let ty = self.ty(x);
        let (row, column) = (ty.rank().checked_sub(2)?, ty.rank() - 1);
        let swap = Op::Permute((0..row).chain([column, row]).collect());
        let inner = ty.with_size(row, &ty.shape[column]);
        let room = [&ty, &inner].map(|side| self.room(&side.with_size(column, 1)));
        let width = self.extent(room[0].min(room[1]).min(MAX_PRODUCT_WORK * self.room(&ty)));
        let other = if self.choices.one_in(2) {
            self.operand(&inner.with_size(column, width))?
        } else {
            let weights = self.operand(&ty.with_size(row, width))?;
            self.push(swap, &[weights])?
        };
        self.push(Op::Matmul, &[x, other])
    }

    pub fn gather(&mut self, x: Value) -> Option<Value> {
        let dim = self.dim(x)?;
        let index = self.index(&self.ty(x), dim)?;
        self.push(Op::Gather(dim), &[x, index])
    }

    pub fn scatter(&mut self, x: Value) -> Option<Value> {
        let (ty, dim) = (self.ty(x), self.dim(x)?);
        let index = self.index(&ty, dim)?;
        let other = self.operand(&self.ty(index).with_dtype(ty.dtype))?;
        let is_update = self.ty(other) == ty && self.choices.one_in(2);
        let operands = if is_update { [other, index, x] } else { [x, index, other] };
        let op = match self.choices.below(6) {
            4 => Op::Scatter(ScatterOp::Set, dim),
            // Which of two zeros is the larger depends on the order of the updates.
            5 if !ty.dtype.is_float() => Op::Scatter(ScatterOp::Max, dim),
            _ => Op::ScatterAdd(dim),
        };
        self.push(op, &operands)
    }

    /// Positions in `dim` of a value of type `target`: computed, shared by all rows, or varying.
    fn index(&mut self, target: &Type, dim: usize) -> Option<Value> {
        let size = &target.shape[dim];
        let mut len =
            if self.choices.one_in(4) { 1.into() } else { self.same_or_new_size(target, dim) };
        if Self::may_be_zero(size) {
            // An empty dim has no position to name.
            len = len.at_most(size);
        }
        let ty = target.with_size(dim, &len).with_dtype(DType::I64);
        let domain = Domain::Index { size: size.clone(), is_stray: self.are_indices_stray };
        let vector = match self.choices.below(5) {
            0 if len == *size => {
                let positions = self.push(Op::Iota(len), &[])?;
                if self.choices.one_in(2) {
                    positions
                } else {
                    self.push(Op::Flip(0), &[positions])?
                }
            }
            0..=2 => self.param(Type::new(DType::I64, [len]), domain),
            _ => return Some(self.param(ty, domain)),
        };
        if dim + 1 < ty.rank()
            && self.ty(vector).shape[0] == ty.shape[ty.rank() - 1]
            && self.choices.one_in(3)
        {
            return self.expanded(vector, &ty).filter(|_| !Self::may_be_zero(size));
        }
        let laid = self.laid_along(vector, dim, ty.rank())?;
        self.expanded(laid, &ty)
    }
}
