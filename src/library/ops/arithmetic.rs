//! Elementwise arithmetic and conversion.

use cranegrad_ir::{BinaryOp, DType, Op};

use super::ensure::check;
use super::promote::{elementwise, float_result_dtype, result_dtype, same_dtype};
use crate::error::{Result, ensure};
use crate::tensor::trace::{apply, named, op};
use crate::tensor::{Marks, Tensor};

impl Tensor {
    /// This tensor's values in another dtype, or this very tensor if it has that dtype. Floats round to
    /// nearest, or towards zero into integers.
    #[track_caller]
    pub fn to(&self, dtype: DType) -> Result<Tensor> {
        if self.dtype() == dtype && !self.marks().weak {
            return named("to", [self], || Ok(self.clone().with_marks(Marks::default())));
        }
        op("to", [self], || match self.as_number() {
            Some(value) => Ok(Tensor::number(value, dtype)),
            None if self.dtype() == dtype => Ok(self.clone().with_marks(Marks::default())),
            None => apply(Op::Convert(dtype), &[self]),
        })
    }

    /// A view of this tensor through which no gradient flows back.
    #[track_caller]
    pub fn detach(&self) -> Result<Tensor> {
        named("detach", [self], || match self.as_number() {
            Some(_) => Ok(self.clone()),
            None => Ok(apply(Op::Detach, &[self])?
                .with_marks(Marks { weak: self.marks().weak, ..Marks::default() })),
        })
    }

    /// `self + other`. Of bools, whether either is true.
    #[track_caller]
    pub fn add(&self, other: impl Into<Tensor>) -> Result<Tensor> {
        self.arithmetic("add", &other.into(), BinaryOp::Add, BinaryOp::Or)
    }

    /// `self - other`.
    #[track_caller]
    pub fn sub(&self, other: impl Into<Tensor>) -> Result<Tensor> {
        let operands = [self, &other.into()];
        op("sub", operands, || {
            let has_bool = operands.iter().any(|x| x.dtype() == DType::Bool);
            ensure!(!has_bool, DType, "bools cannot be subtracted");
            elementwise(Op::Binary(BinaryOp::Sub), &operands, result_dtype(&operands)?)
        })
    }

    /// `self * other`. Of bools, whether both are true.
    #[track_caller]
    pub fn mul(&self, other: impl Into<Tensor>) -> Result<Tensor> {
        self.arithmetic("mul", &other.into(), BinaryOp::Mul, BinaryOp::And)
    }

    /// `self / other`. Integers are divided as floats.
    #[track_caller]
    pub fn div(&self, other: impl Into<Tensor>) -> Result<Tensor> {
        let operands = [self, &other.into()];
        op("div", operands, || {
            elementwise(Op::Binary(BinaryOp::Div), &operands, float_result_dtype(&operands)?)
        })
    }

    /// What is left after dividing by `other` and rounding down, so that it has the sign of `other`.
    /// To divide an integer by zero is an error.
    #[track_caller]
    pub fn remainder(&self, other: impl Into<Tensor>) -> Result<Tensor> {
        let operands = [self, &other.into()];
        op("remainder", operands, || {
            let (dtype, x, divisor) = division_operands(operands)?;
            let rest = elementwise(Op::Binary(BinaryOp::Rem), &[&x, &divisor], x.dtype())?;
            rest.has_other_sign(&divisor)?.choose(rest.add(&divisor)?, &rest)?.to(dtype)
        })
    }

    /// What is left after dividing by `other` and rounding towards zero, so that it has the sign of `self`.
    /// To divide an integer by zero is an error.
    #[track_caller]
    pub fn fmod(&self, other: impl Into<Tensor>) -> Result<Tensor> {
        let operands = [self, &other.into()];
        op("fmod", operands, || {
            let (dtype, x, divisor) = division_operands(operands)?;
            elementwise(Op::Binary(BinaryOp::Rem), &[&x, &divisor], x.dtype())?.to(dtype)
        })
    }

    /// The magnitude of `self` with the sign of `other`, where `-0.0` is negative and a NaN positive.
    #[track_caller]
    pub fn copysign(&self, other: impl Into<Tensor>) -> Result<Tensor> {
        let operands = [self, &other.into()];
        op("copysign", operands, || {
            let dtype = float_result_dtype(&operands)?;
            let sign = operands[1].to(dtype.widened())?;
            let signed = self.to(dtype)?.abs()?.signed_as(&sign)?;
            signed.flat_in(&sign.to(dtype)?)
        })
    }

    /// This tensor, with `nan` for each NaN, and `posinf` and `neginf` for the infinities. Those are by
    /// default the dtype's largest and smallest number.
    #[track_caller]
    pub fn nan_to_num(&self, nan: f64, posinf: Option<f64>, neginf: Option<f64>) -> Result<Tensor> {
        op("nan_to_num", [self], || {
            if !self.dtype().is_float() {
                return Ok(self.clone());
            }
            let largest = self.dtype().limits().largest;
            self.in_wide_float(|x| {
                let bounded = x.eq(f64::NEG_INFINITY)?.choose(neginf.unwrap_or(-largest), x)?;
                x.isnan()?
                    .choose(nan, x.eq(f64::INFINITY)?.choose(posinf.unwrap_or(largest), bounded)?)
            })
        })
    }

    /// `self / other`, rounded down. To divide an integer by zero is an error. Its gradient is zero.
    #[track_caller]
    pub fn floor_divide(&self, other: impl Into<Tensor>) -> Result<Tensor> {
        let operands = [self, &other.into()];
        op("floor_divide", operands, || {
            let (dtype, x, divisor) = division_operands(operands)?;
            let attached = [x.clone(), divisor.clone()];
            let (x, divisor) = (x.detach()?, divisor.detach()?);
            let apply = |function| elementwise(Op::Binary(function), &[&x, &divisor], x.dtype());
            let rest = apply(BinaryOp::Rem)?;
            let excess = rest.has_other_sign(&divisor)?.to(x.dtype())?;
            if !dtype.is_float() {
                return apply(BinaryOp::Quot)?.sub(excess);
            }
            // Without its remainder, `x` is a whole multiple, whatever the division rounds to.
            let plain = x.div(&divisor)?;
            let whole = x.sub(rest)?.div(&divisor)?.sub(excess)?.round()?;
            let signed = whole.eq(0)?.choose(plain.mul(0)?, whole)?;
            let quotient = divisor.eq(0)?.choose(plain, signed)?;
            quotient.flat_in(&attached[0])?.flat_in(&attached[1])?.to(dtype)
        })
    }

    /// `self + weight * (end - self)`, of floats, which is exactly `end` where `weight` is 1.
    /// `end` has this tensor's dtype, and so has `weight` unless it is a number or has rank 0.
    #[track_caller]
    pub fn lerp(&self, end: &Tensor, weight: impl Into<Tensor>) -> Result<Tensor> {
        let weight = weight.into();
        op("lerp", [self, end, &weight], || {
            same_dtype(self, end)?;
            if weight.rank() > 0 {
                same_dtype(self, &weight)?;
            }
            self.in_wide_float(|start| {
                let (end, weight) = (end.widened()?, weight.to(start.dtype())?);
                // Stepping from the nearer end makes both ends exact.
                let is_near_start = weight.abs()?.lt(0.5)?;
                let step = is_near_start.choose(&weight, weight.sub(1)?)?.mul(end.sub(start)?)?;
                is_near_start.choose(start, &end)?.add(step)
            })
        })
    }

    /// Whether this remainder is not zero, and its sign differs from that of `divisor`.
    fn has_other_sign(&self, divisor: &Tensor) -> Result<Tensor> {
        self.ne(0)?.logical_and(self.lt(0)?.ne(divisor.lt(0)?)?)
    }

    #[track_caller]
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

/// The dtype of a division's result, and its dividend and divisor, widened and checked.
fn division_operands(operands: [&Tensor; 2]) -> Result<(DType, Tensor, Tensor)> {
    let dtype = result_dtype(&operands)?;
    let (x, divisor) = (operands[0].to(dtype)?.widened()?, operands[1].to(dtype)?.widened()?);
    check_divisor(&x, &divisor)?;
    Ok((dtype, x, divisor))
}

/// Refuses to divide an integer by zero. With no elements, nothing is divided.
fn check_divisor(x: &Tensor, divisor: &Tensor) -> Result<()> {
    const FAULT: &str = "an integer is divided by zero";
    if !divisor.dtype().is_int() || divisor.as_number().is_some_and(|number| number.to_i64() != 0) {
        return Ok(());
    }
    let count = x.numel();
    if divisor.as_number().is_some() {
        ensure!(count == 0, Argument, "{FAULT}");
        return Ok(());
    }
    check(FAULT, None, || {
        let has_no_zero = divisor.ne(0)?.all(&divisor.all_dims(), false)?;
        has_no_zero.logical_or(count.to_tensor()?.eq(0)?)
    })
}
