//! Elementwise arithmetic and conversion.

use cranegrad_ir::{BinaryOp, DType, Op};

use super::promote::{elementwise, float_result_dtype, result_dtype};
use crate::error::{Result, ensure};
use crate::tensor::{Marks, Tensor};
use crate::trace::{apply, op};

impl Tensor {
    /// The same values in another dtype. Floats round to nearest, or towards zero into integers.
    pub fn to(&self, dtype: DType) -> Result<Tensor> {
        op("to", [self], || match self.as_number() {
            Some(value) => Ok(Tensor::number(value, dtype)),
            None if self.dtype() == dtype => Ok(self.clone().with_marks(Marks::default())),
            None => apply(Op::Convert(dtype), &[self]),
        })
    }

    /// The same values, with no gradient flowing back through them.
    pub fn detach(&self) -> Result<Tensor> {
        op("detach", [self], || elementwise(Op::Detach, &[self], self.dtype()))
    }

    /// `self + other`. Of bools, whether either is true.
    pub fn add(&self, other: impl Into<Tensor>) -> Result<Tensor> {
        self.arithmetic("add", &other.into(), BinaryOp::Add, BinaryOp::Or)
    }

    /// `self - other`.
    pub fn sub(&self, other: impl Into<Tensor>) -> Result<Tensor> {
        let operands = [self, &other.into()];
        op("sub", operands, || {
            let has_bool = operands.iter().any(|x| x.dtype() == DType::Bool);
            ensure!(!has_bool, DType, "bools cannot be subtracted");
            elementwise(Op::Binary(BinaryOp::Sub), &operands, result_dtype(&operands)?)
        })
    }

    /// `self * other`. Of bools, whether both are true.
    pub fn mul(&self, other: impl Into<Tensor>) -> Result<Tensor> {
        self.arithmetic("mul", &other.into(), BinaryOp::Mul, BinaryOp::And)
    }

    /// `self / other`. Integers are divided as floats.
    pub fn div(&self, other: impl Into<Tensor>) -> Result<Tensor> {
        let operands = [self, &other.into()];
        op("div", operands, || {
            elementwise(Op::Binary(BinaryOp::Div), &operands, float_result_dtype(&operands)?)
        })
    }

    fn arithmetic(
        &self,
        name: &str,
        other: &Tensor,
        on_numbers: BinaryOp,
        on_bools: BinaryOp,
    ) -> Result<Tensor> {
        op(name, [self, other], || {
            let dtype = result_dtype(&[self, other])?;
            let function = if dtype == DType::Bool { on_bools } else { on_numbers };
            elementwise(Op::Binary(function), &[self, other], dtype)
        })
    }
}
