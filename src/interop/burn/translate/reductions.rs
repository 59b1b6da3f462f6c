//! Reductions, running results and sorts. In burn, a reduced dim stays, and a whole reduction has the shape `[1]`.

use burn_ir::{NumericOperationIr, ReduceDimOpIr, ReduceOpIr};

use super::elementwise::divide;
use super::{Results, Values, no_counterpart, signed};
use crate::{Result, Tensor};

/// A reduction of one dim.
type Reduce = fn(&Tensor, i64) -> Result<Tensor>;

impl Values {
    pub(super) fn whole(&self, op: &ReduceOpIr, reduce: Reduce) -> Result<Tensor> {
        reduce(&self.get(&op.input)?.flatten(0, -1)?, 0)
    }

    pub(super) fn along(&self, op: &ReduceDimOpIr, reduce: Reduce) -> Result<Tensor> {
        reduce(self.get(&op.input)?, op.axis as i64)
    }

    pub(super) fn reduction(&self, operation: &NumericOperationIr) -> Result<Results> {
        use NumericOperationIr as Op;
        let sum: Reduce = |x, dim| x.sum(&[dim], true);
        let prod: Reduce = |x, dim| x.prod(dim, true);
        let max: Reduce = |x, dim| x.amax(&[dim], true);
        let min: Reduce = |x, dim| x.amin(&[dim], true);
        let max_abs: Reduce = |x, dim| x.abs()?.amax(&[dim], true);
        let top = |op: &ReduceDimOpIr| {
            self.get(&op.input)?.topk(op.out.shape[op.axis], op.axis as i64, true)
        };
        Ok(match operation {
            Op::Sum(op) => self.whole(op, sum)?.into(),
            Op::SumDim(op) => self.along(op, sum)?.into(),
            Op::SumDims(op) if op.axes.is_empty() => self.get(&op.input)?.clone().into(),
            Op::SumDims(op) => self.get(&op.input)?.sum(&signed(&op.axes), true)?.into(),
            Op::Mean(op) => self.whole(op, mean)?.into(),
            Op::MeanDim(op) => self.along(op, mean)?.into(),
            Op::Prod(op) => self.whole(op, prod)?.into(),
            Op::ProdDim(op) => self.along(op, prod)?.into(),
            Op::Max(op) => self.whole(op, max)?.into(),
            Op::MaxDim(op) => self.along(op, max)?.into(),
            Op::Min(op) => self.whole(op, min)?.into(),
            Op::MinDim(op) => self.along(op, min)?.into(),
            Op::MaxAbs(op) => self.whole(op, max_abs)?.into(),
            Op::MaxAbsDim(op) => self.along(op, max_abs)?.into(),
            Op::ArgMax(op) => self.along(op, |x, dim| x.argmax(dim, true))?.into(),
            Op::ArgMin(op) => self.along(op, |x, dim| x.argmin(dim, true))?.into(),
            Op::MaxDimWithIndices(op) => self.get(&op.tensor)?.max(op.dim as i64, true)?.into(),
            Op::MinDimWithIndices(op) => self.get(&op.tensor)?.min(op.dim as i64, true)?.into(),
            Op::CumSum(op) => self.get(&op.input)?.cumsum(op.axis as i64)?.into(),
            Op::CumProd(op) => self.get(&op.input)?.cumprod(op.axis as i64)?.into(),
            Op::CumMax(op) => self.get(&op.input)?.cummax(op.axis as i64)?.0.into(),
            Op::CumMin(op) => {
                mirrored(&mirrored(self.get(&op.input)?)?.cummax(op.axis as i64)?.0)?.into()
            }
            Op::Sort(op) => self.get(&op.input)?.sort(op.dim as i64, op.descending)?.0.into(),
            Op::ArgSort(op) => self.get(&op.input)?.argsort(op.dim as i64, op.descending)?.into(),
            Op::SortWithIndices(op) => {
                self.get(&op.input)?.sort(op.dim as i64, op.descending)?.into()
            }
            Op::TopK(op) => top(op)?.0.into(),
            Op::ArgTopK(op) => top(op)?.1.into(),
            Op::TopKWithIndices(op) => {
                self.get(&op.tensor)?.topk(op.k, op.dim as i64, true)?.into()
            }
            _ => return Err(no_counterpart()),
        })
    }
}

fn mean(x: &Tensor, dim: i64) -> Result<Tensor> {
    if x.dtype().is_float() {
        return x.mean(&[dim], true);
    }
    divide(&x.sum(&[dim], true)?, x.size(dim)?.get().into())
}

/// `x`, with the order of all values reversed. The least integer has no negative.
fn mirrored(x: &Tensor) -> Result<Tensor> {
    if x.dtype().is_float() { x.neg() } else { x.bitwise_not() }
}
