//! Sums along dims, and the statistics made from them.
//!
//! A reduction removes `dims`, or with `keepdim` leaves each with size 1.

use cranegrad_ir::{DType, Op, ReduceOp, Shape, Size as Extent};

use super::dims::as_size;
use super::moments::{deviation, variance};
use crate::error::{Result, ensure};
use crate::tensor::Tensor;
use crate::tensor::trace::{apply, op};

impl Tensor {
    /// The sum along `dims`. Integers and bools sum as `i64`.
    ///
    /// No reduction takes an empty `dims`, unless the rank is 0: PyTorch reads that as all dims in
    /// some, and as none in others. See [`Tensor::sum_all`].
    #[track_caller]
    pub fn sum(&self, dims: &[i64], keepdim: bool) -> Result<Tensor> {
        op("sum", [self], || self.summable()?.reduce(ReduceOp::Sum, &self.axes(dims)?, keepdim))
    }

    /// The sum of all elements.
    #[track_caller]
    pub fn sum_all(&self) -> Result<Tensor> {
        self.sum(&self.all_dims(), false)
    }

    /// The running sums along `dim`. Integers and bools sum as `i64`.
    #[track_caller]
    pub fn cumsum(&self, dim: i64) -> Result<Tensor> {
        op("cumsum", [self], || match self.axes(&[dim])?[..] {
            [axis] => apply(Op::Cumsum(axis), &[&self.summable()?]),
            _ => self.summable(),
        })
    }

    /// The mean of floats along `dims`. The mean of no elements is NaN.
    #[track_caller]
    pub fn mean(&self, dims: &[i64], keepdim: bool) -> Result<Tensor> {
        op("mean", [self], || self.in_wide_float(|x| x.sum(dims, keepdim)?.div(x.count(dims)?)))
    }

    /// The mean of all elements.
    #[track_caller]
    pub fn mean_all(&self) -> Result<Tensor> {
        self.mean(&self.all_dims(), false)
    }

    /// The variance along `dims`: the squared deviations of `n` elements, over `n - correction`.
    /// It is computed in `f64`, and is exactly 0 for equal values.
    #[track_caller]
    pub fn var(&self, dims: &[i64], correction: f64, keepdim: bool) -> Result<Tensor> {
        op("var", [self], || {
            let axes = self.axes(dims)?;
            self.in_wide_float(|x| variance(x, dims, correction)?.reduced_shape(&axes, keepdim))
        })
    }

    /// The square root of [`var`](Tensor::var). Where it is 0, so is its gradient.
    #[track_caller]
    pub fn std(&self, dims: &[i64], correction: f64, keepdim: bool) -> Result<Tensor> {
        op("std", [self], || {
            let axes = self.axes(dims)?;
            self.in_wide_float(|x| deviation(x, dims, correction)?.reduced_shape(&axes, keepdim))
        })
    }

    /// Whether any element along `dims` is not zero. The result is `bool`, or `u8` for `u8`.
    #[track_caller]
    pub fn any(&self, dims: &[i64], keepdim: bool) -> Result<Tensor> {
        op("any", [self], || self.reduce_truth(ReduceOp::Max, dims, keepdim))
    }

    /// Whether no element along `dims` is zero. The result is `bool`, or `u8` for `u8`.
    #[track_caller]
    pub fn all(&self, dims: &[i64], keepdim: bool) -> Result<Tensor> {
        op("all", [self], || self.reduce_truth(ReduceOp::Min, dims, keepdim))
    }

    /// How many elements a reduction along `dims` combines, as a number.
    pub(super) fn count(&self, dims: &[i64]) -> Result<Tensor> {
        let count: Extent = self.axes(dims)?.iter().map(|&axis| &self.extents()[axis]).product();
        as_size(count).to_tensor()
    }

    pub(super) fn reduce(
        &self,
        reduction: ReduceOp,
        axes: &[usize],
        keepdim: bool,
    ) -> Result<Tensor> {
        ensure!(!axes.is_empty() || self.rank() == 0, Argument, "no dim is named to reduce");
        apply(Op::Reduce(reduction, axes.into()), &[self])?.reduced_shape(axes, keepdim)
    }

    /// Drops `axes`, which a reduction has left with size 1, unless `keepdim` keeps them.
    pub(super) fn reduced_shape(&self, axes: &[usize], keepdim: bool) -> Result<Tensor> {
        let kept = (0..self.rank()).filter(|axis| keepdim || !axes.contains(axis));
        self.reshape_to(&kept.map(|axis| self.extents()[axis].clone()).collect::<Shape>())
    }

    pub(super) fn summable(&self) -> Result<Tensor> {
        self.to(if self.dtype().is_float() { self.dtype() } else { DType::I64 })
    }

    fn reduce_truth(&self, reduction: ReduceOp, dims: &[i64], keepdim: bool) -> Result<Tensor> {
        let truth = self.to(DType::Bool)?.reduce(reduction, &self.axes(dims)?, keepdim)?;
        truth.to(if self.dtype() == DType::U8 { DType::U8 } else { DType::Bool })
    }
}
