//! Reductions along dims.

use cranegrad_ir::{DType, Op, ReduceOp, Shape};
use smallvec::SmallVec;

use super::axis;
use crate::error::{Result, ensure};
use crate::tensor::Tensor;
use crate::trace::{apply, op};

impl Tensor {
    /// The sum along `dims`. Integers and bools sum as `i64`.
    pub fn sum(&self, dims: &[i64], keepdim: bool) -> Result<Tensor> {
        op("sum", [self], || {
            let dtype = if self.dtype().is_float() { self.dtype() } else { DType::I64 };
            self.to(dtype)?.reduce(ReduceOp::Sum, &self.axes(dims)?, keepdim)
        })
    }

    /// The sum of all elements.
    pub fn sum_all(&self) -> Result<Tensor> {
        self.sum(&self.all_dims(), false)
    }

    fn all_dims(&self) -> Vec<i64> {
        (0..self.rank() as i64).collect()
    }

    /// `dims` counted from the front, in order. A tensor of rank 0 has none to give.
    pub(super) fn axes(&self, dims: &[i64]) -> Result<SmallVec<[usize; 4]>> {
        let axes = dims.iter().map(|&dim| axis(dim, self.rank()));
        let mut axes = axes.collect::<Result<SmallVec<[usize; 4]>>>()?;
        axes.sort_unstable();
        ensure!(axes.is_sorted_by(|a, b| a < b), Argument, "{dims:?} names a dim twice");
        axes.truncate(self.rank());
        Ok(axes)
    }

    pub(super) fn reduce(
        &self,
        reduction: ReduceOp,
        axes: &[usize],
        keepdim: bool,
    ) -> Result<Tensor> {
        let reduced = apply(Op::Reduce(reduction, axes.into()), &[self])?;
        let kept = (0..self.rank()).filter(|dim| keepdim || !axes.contains(dim));
        reduced.reshape_to(&kept.map(|dim| reduced.ty().shape[dim].clone()).collect::<Shape>())
    }
}
