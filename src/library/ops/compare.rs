//! Elementwise tests, which give bools.

use cranegrad_ir::{BinaryOp, CompareOp, DType, Op, UnaryOp};

use super::promote::{binary_ops, elementwise};
use crate::error::Result;
use crate::tensor::Tensor;
use crate::tensor::trace::op;

binary_ops! {
    /// `self == other`.
    eq = Op::Compare(CompareOp::Eq);
    /// `self != other`. It is the only comparison that is true of a NaN.
    ne = Op::Compare(CompareOp::Ne);
    /// `self < other`.
    lt = Op::Compare(CompareOp::Lt);
    /// `self <= other`.
    le = Op::Compare(CompareOp::Le);
}

impl Tensor {
    /// `self > other`.
    #[track_caller]
    pub fn gt(&self, other: impl Into<Tensor>) -> Result<Tensor> {
        let other = other.into();
        op("gt", [self, &other], || other.lt(self))
    }

    /// `self >= other`.
    #[track_caller]
    pub fn ge(&self, other: impl Into<Tensor>) -> Result<Tensor> {
        let other = other.into();
        op("ge", [self, &other], || other.le(self))
    }

    /// Whether each element is NaN.
    #[track_caller]
    pub fn isnan(&self) -> Result<Tensor> {
        op("isnan", [self], || self.ne(self))
    }

    /// Whether each element is infinite, of either sign.
    #[track_caller]
    pub fn isinf(&self) -> Result<Tensor> {
        // Compared in a wide dtype: a format with no infinity would round that to its largest number.
        op("isinf", [self], || self.floated()?.widened()?.abs()?.eq(f64::INFINITY))
    }

    /// Whether each element is neither infinite nor NaN.
    #[track_caller]
    pub fn isfinite(&self) -> Result<Tensor> {
        op("isfinite", [self], || self.floated()?.widened()?.abs()?.lt(f64::INFINITY))
    }

    /// Whether each element is zero.
    #[track_caller]
    pub fn logical_not(&self) -> Result<Tensor> {
        op("logical_not", [self], || elementwise(Op::Unary(UnaryOp::Not), &[self], DType::Bool))
    }

    /// Whether neither `self` nor `other` is zero.
    #[track_caller]
    pub fn logical_and(&self, other: impl Into<Tensor>) -> Result<Tensor> {
        self.logical("logical_and", BinaryOp::And, &other.into())
    }

    /// Whether `self` or `other` is not zero.
    #[track_caller]
    pub fn logical_or(&self, other: impl Into<Tensor>) -> Result<Tensor> {
        self.logical("logical_or", BinaryOp::Or, &other.into())
    }

    /// Whether just one of `self` and `other` is not zero.
    #[track_caller]
    pub fn logical_xor(&self, other: impl Into<Tensor>) -> Result<Tensor> {
        self.logical("logical_xor", BinaryOp::Xor, &other.into())
    }

    #[track_caller]
    fn logical(&self, name: &str, function: BinaryOp, other: &Tensor) -> Result<Tensor> {
        op(name, [self, other], || elementwise(Op::Binary(function), &[self, other], DType::Bool))
    }
}
