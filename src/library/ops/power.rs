//! Powers, and logarithms to base 2.

use cranegrad_ir::{BinaryOp, DType, Op, Scalar, UnaryOp};

use super::promote::{elementwise, result_dtype};
use crate::error::{Result, ensure};
use crate::tensor::Tensor;
use crate::tensor::trace::{apply, op};

/// The largest constant exponent that a float is multiplied out for. Rounding errors grow with it.
const MAX_MULTIPLIED_OUT: f64 = 8.0;

impl Tensor {
    /// `self * self`.
    pub fn square(&self) -> Result<Tensor> {
        op("square", [self], || self.pow(2))
    }

    /// `self` to the power `exponent`.
    ///
    /// Between integers, a negative exponent truncates towards zero if it is a tensor, and is
    /// refused if it is a number, as is a number that the dtype cannot hold.
    pub fn pow(&self, exponent: impl Into<Tensor>) -> Result<Tensor> {
        let exponent = exponent.into();
        op("pow", [self, &exponent], || {
            let dtype = result_dtype(&[self, &exponent])?;
            if !dtype.is_float() && (exponent.marks().weak || exponent.as_number().is_some()) {
                exponent
                    .ensure_within(0.0..=f64::INFINITY, "an integer has no negative power {}")?;
                exponent.ensure_fits(dtype)?;
            }
            let general = || elementwise(Op::Binary(BinaryOp::Pow), &[self, &exponent], dtype);
            // `to` would turn a number into a tensor, which promotes differently.
            let base = || if self.dtype() == dtype { Ok(self.clone()) } else { self.to(dtype) };
            match (exponent.as_number(), dtype.is_float()) {
                (Some(n), true) if !is_algebraic(n.to_f64()) => general(),
                (Some(n), true) if dtype.narrow_format().is_some() => {
                    base()?.in_wide_float(|x| x.algebraic_power(n.to_f64()))
                }
                (Some(n), true) => base()?.algebraic_power(n.to_f64()),
                (None, true) => general(),
                (Some(n), false) => base()?.multiplied_out(n.to_i64().unsigned_abs()),
                (None, false) => self.to(dtype)?.integer_power(&exponent.to(dtype)?),
            }
        })
    }

    /// 2 to the power of each element. It is exact for a whole exponent.
    pub fn exp2(&self) -> Result<Tensor> {
        op("exp2", [self], || self.floated()?.in_wide_float(|x| Tensor::from(2).pow(x)))
    }

    /// The logarithm to base 2. That of a power of two is exact.
    pub fn log2(&self) -> Result<Tensor> {
        // Widened, since a narrow float would round the constant in the derivative.
        let log2 = |x: &Tensor| apply(Op::Unary(UnaryOp::Log2), &[x]);
        op("log2", [self], || self.floated()?.in_wide_float(log2))
    }

    fn algebraic_power(&self, n: f64) -> Result<Tensor> {
        match n {
            0.5 => self.sqrt(),
            -0.5 => self.rsqrt(),
            // Inverting first keeps the gradient at 0 infinite, where it would be `0 * inf`.
            ..0.0 => self.reciprocal()?.multiplied_out(-n as u64),
            _ => self.multiplied_out(n as u64),
        }
    }

    fn multiplied_out(&self, n: u64) -> Result<Tensor> {
        match n {
            0 => self.full_like(1)?.flat_in(self),
            1 => Ok(self.clone()),
            _ if n.is_multiple_of(2) => self.mul(self)?.multiplied_out(n / 2),
            _ => self.multiplied_out(n - 1)?.mul(self),
        }
    }

    /// Squares and multiplies, once for each bit that the exponent may have.
    fn integer_power(&self, exponent: &Tensor) -> Result<Tensor> {
        let dtype = self.dtype();
        ensure!(dtype != DType::Bool, DType, "a bool has no power of a bool");
        let (mut power, mut square) = (Tensor::number(Scalar::Int(1), dtype), self.clone());
        for bit in 0..8 * dtype.bytes() {
            let mask = Tensor::from(1_i64 << bit);
            let is_set =
                elementwise(Op::Binary(BinaryOp::And), &[exponent, &mask], dtype)?.ne(0)?;
            power = is_set.choose(power.mul(&square)?, &power)?;
            square = square.mul(&square)?;
        }
        let is_fraction = exponent.lt(0)?.logical_and(self.abs()?.ne(1)?)?;
        is_fraction.choose(0, power)
    }
}

/// Whether `x^n` is a few products, or a square root.
fn is_algebraic(n: f64) -> bool {
    n.abs() == 0.5 || (n.fract() == 0.0 && n.abs() <= MAX_MULTIPLIED_OUT)
}
