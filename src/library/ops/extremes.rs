//! The largest and smallest elements along dims, and where they are.
//!
//! A NaN is the extreme in both directions. An empty dim has no extreme, and is refused.

use cranegrad_ir::{DType, ReduceOp};

use super::dims::within;
use crate::error::{Result, ensure};
use crate::tensor::Tensor;
use crate::tensor::trace::op;

impl Tensor {
    /// The largest element along `dims`, or NaN if any is. Ties split the gradient evenly.
    #[track_caller]
    pub fn amax(&self, dims: &[i64], keepdim: bool) -> Result<Tensor> {
        op("amax", [self], || self.extreme(ReduceOp::Max, dims, keepdim))
    }

    /// The smallest element along `dims`, or NaN if any is. Ties split the gradient evenly.
    #[track_caller]
    pub fn amin(&self, dims: &[i64], keepdim: bool) -> Result<Tensor> {
        op("amin", [self], || self.extreme(ReduceOp::Min, dims, keepdim))
    }

    /// The `i64` index of the first largest element, or of the first NaN, along `dim`.
    #[track_caller]
    pub fn argmax(&self, dim: i64, keepdim: bool) -> Result<Tensor> {
        op("argmax", [self], || self.ordered()?.first_extreme(ReduceOp::Max, dim, keepdim))
    }

    /// The `i64` index of the first smallest element, or of the first NaN, along `dim`.
    #[track_caller]
    pub fn argmin(&self, dim: i64, keepdim: bool) -> Result<Tensor> {
        op("argmin", [self], || self.ordered()?.first_extreme(ReduceOp::Min, dim, keepdim))
    }

    /// The elements that [`argmax`](Tensor::argmax) picks, which get the gradient, and its indices.
    #[track_caller]
    pub fn max(&self, dim: i64, keepdim: bool) -> Result<(Tensor, Tensor)> {
        op("max", [self], || self.extreme_with_index(ReduceOp::Max, dim, keepdim))
    }

    /// The elements that [`argmin`](Tensor::argmin) picks, which get the gradient, and its indices.
    #[track_caller]
    pub fn min(&self, dim: i64, keepdim: bool) -> Result<(Tensor, Tensor)> {
        op("min", [self], || self.extreme_with_index(ReduceOp::Min, dim, keepdim))
    }

    /// This tensor, for an operation that compares numbers and refuses bools.
    pub(super) fn ordered(&self) -> Result<&Tensor> {
        ensure!(self.dtype() != DType::Bool, DType, "bools are not supported");
        Ok(self)
    }

    fn extreme(&self, which: ReduceOp, dims: &[i64], keepdim: bool) -> Result<Tensor> {
        let axes = self.axes(dims)?;
        for &axis in &axes {
            ensure!(within(1, &self.extents()[axis])?, Shape, "dim {axis} is empty");
        }
        self.reduce(which, &axes, keepdim)
    }

    fn first_extreme(&self, which: ReduceOp, dim: i64, keepdim: bool) -> Result<Tensor> {
        let [axis] = self.axes(&[dim])?[..] else { return self.to(DType::I64)?.full_like(0) };
        let x = self.detach()?;
        let is_extreme = x.eq(x.extreme(which, &[dim], true)?)?.logical_or(x.isnan()?)?;
        is_extreme.choose(x.coordinates(axis)?, i64::MAX)?.reduce(ReduceOp::Min, &[axis], keepdim)
    }

    fn extreme_with_index(
        &self,
        which: ReduceOp,
        dim: i64,
        keepdim: bool,
    ) -> Result<(Tensor, Tensor)> {
        let (axes, index) = (self.axes(&[dim])?, self.first_extreme(which, dim, true)?);
        let values = self.gather(dim, &index)?;
        Ok((values.reduced_shape(&axes, keepdim)?, index.reduced_shape(&axes, keepdim)?))
    }
}
