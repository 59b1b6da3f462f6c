//! Powers, and logarithms other than the natural one of a tensor.

use std::f64::consts::LOG10_E;

use cranegrad_ir::{BinaryOp, DType, Op, Scalar, UnaryOp};

use super::formula::Formula;
use super::promote::{elementwise, result_dtype};
use crate::error::{Result, ensure};
use crate::tensor::Tensor;
use crate::tensor::trace::{apply, op};

/// The largest constant exponent that a float is multiplied out for. Rounding errors grow with it.
const MAX_MULTIPLIED_OUT: f64 = 8.0;

impl Tensor {
    /// `self * self`.
    #[track_caller]
    pub fn square(&self) -> Result<Tensor> {
        op("square", [self], || self.pow(2))
    }

    /// `self` to the power `exponent`.
    ///
    /// Between integers, a negative exponent truncates towards zero if it is a tensor, and is
    /// refused if it is a number, as is a number that the dtype cannot hold.
    #[track_caller]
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
    #[track_caller]
    pub fn exp2(&self) -> Result<Tensor> {
        op("exp2", [self], || self.floated()?.in_wide_float(|x| Tensor::from(2).pow(x)))
    }

    /// The logarithm to base 2. That of a power of two is exact.
    #[track_caller]
    pub fn log2(&self) -> Result<Tensor> {
        // Widened, since a narrow float would round the constant in the derivative.
        let log2 = |x: &Tensor| apply(Op::Unary(UnaryOp::Log2), &[x]);
        op("log2", [self], || self.floated()?.in_wide_float(log2))
    }

    /// The logarithm to base 10. That of a power of ten is exact.
    #[track_caller]
    pub fn log10(&self) -> Result<Tensor> {
        let value = |[x]: [&Tensor; 1]| {
            let log = x.to(DType::F64)?.log()?.mul(LOG10_E)?;
            if !x.is_double() {
                return log.to(x.dtype());
            }
            let whole = log.round()?;
            Tensor::from(10)
                .pow(&whole)?
                .eq(x)?
                .logical_and(x.ge(f64::MIN_POSITIVE)?)?
                .choose(whole, log)
        };
        Formula { name: "log10", value, slopes: [|[x], _| Tensor::from(LOG10_E).div(x)] }
            .apply([self])
    }

    /// `log(exp(self) + exp(other))`, without overflow. Equal infinities split the gradient evenly.
    #[track_caller]
    pub fn logaddexp(&self, other: impl Into<Tensor>) -> Result<Tensor> {
        fn lead(a: &Tensor, b: &Tensor) -> Result<Tensor> {
            a.eq(b)?.logical_and(a.isinf()?)?.choose(0, a.sub(b)?)
        }
        let value =
            |[a, b]: [&Tensor; 2]| lead(a, b)?.abs()?.neg()?.exp()?.log1p()?.add(a.maximum(b)?);
        Formula {
            name: "logaddexp",
            value,
            slopes: [|[a, b], _| lead(a, b)?.sigmoid(), |[a, b], _| lead(b, a)?.sigmoid()],
        }
        .apply([self, &other.into()])
    }

    /// `self * log(other)`, but 0 where `self` is 0 and `other` is not NaN.
    #[track_caller]
    pub fn xlogy(&self, other: impl Into<Tensor>) -> Result<Tensor> {
        let value =
            |[x, y]: [&Tensor; 2]| x.eq(0)?.logical_and(y.eq(y)?)?.choose(0, x.mul(y.log()?)?);
        let by_x =
            |[x, y]: [&Tensor; 2], _: &Tensor| x.eq(0)?.logical_and(y.le(0)?)?.choose(1, y)?.log();
        Formula { name: "xlogy", value, slopes: [by_x, |[x, y], _| x.div(y)] }
            .apply([self, &other.into()])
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
