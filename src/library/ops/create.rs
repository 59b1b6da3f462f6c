//! Tensors from nothing.

use cranegrad_ir::{DType, Op, Shape};

use crate::error::{Result, ensure};
use crate::tensor::Tensor;
use crate::tensor::trace::{Size, apply, op};

/// The expressions of a user's sizes.
pub(super) fn shape_of(sizes: impl IntoIterator<Item = impl Into<Size>>) -> Result<Shape> {
    sizes.into_iter().map(|size| size.into().expr()).collect()
}

impl Tensor {
    /// A tensor whose elements all equal `value`, a number or a tensor of rank 0.
    #[track_caller]
    pub fn full(
        shape: impl IntoIterator<Item = impl Into<Size>>,
        value: impl Into<Tensor>,
        dtype: DType,
    ) -> Result<Tensor> {
        let (shape, value) = (shape_of(shape), value.into());
        op("full", [&value], || value.repeated(&shape?, dtype))
    }

    /// A tensor of zeros.
    #[track_caller]
    pub fn zeros(shape: impl IntoIterator<Item = impl Into<Size>>, dtype: DType) -> Result<Tensor> {
        let shape = shape_of(shape);
        op("zeros", [], || Tensor::from(0).repeated(&shape?, dtype))
    }

    /// A tensor of ones.
    #[track_caller]
    pub fn ones(shape: impl IntoIterator<Item = impl Into<Size>>, dtype: DType) -> Result<Tensor> {
        let shape = shape_of(shape);
        op("ones", [], || Tensor::from(1).repeated(&shape?, dtype))
    }

    /// A tensor of this one's shape, dtype and device, whose elements all equal `value`.
    #[track_caller]
    pub fn full_like(&self, value: impl Into<Tensor>) -> Result<Tensor> {
        let value = value.into();
        op("full_like", [self, &value], || value.repeated(&self.ty().shape, self.dtype()))?
            .beside(self)
    }

    /// The `i64` vector `0, 1, .., len - 1`.
    #[track_caller]
    pub fn arange(len: impl Into<Size>) -> Result<Tensor> {
        let len = len.into();
        op("arange", [], || apply(Op::Iota(len.expr()?), &[]))
    }

    fn repeated(&self, shape: &[cranegrad_ir::Size], dtype: DType) -> Result<Tensor> {
        ensure!(self.rank() == 0, Shape, "the value must have rank 0");
        let repeated = self.fitted(dtype)?.broadcast_to(shape)?;
        if self.as_number().is_some() { Ok(repeated) } else { apply(Op::Copy, &[&repeated]) }
    }
}
