//! Arithmetic on `f32` and `f64`, rounded to nearest.

use crate::lanes::{self, Lanes, Mask};

#[derive(Clone, Copy)]
pub(crate) enum FloatOp {
    Add,
    Sub,
    Mul,
    Div,
    Fma,
    Reciprocal,
    Sqrt,
    Neg,
    Abs,
    Min {
        keep_nan: bool,
    },
    Max {
        keep_nan: bool,
    },
    /// The sign of the first operand on the second: the reverse of C's order.
    CopySign,
}

/// A float that is computed with as an `f64`. That has over twice the digits of an `f32`, so
/// rounding a sum, product, quotient or root again gives what rounding once would.
pub(super) trait Float {
    const SIGN: u64;
    fn widen(bits: u64) -> f64;
    fn narrow(value: f64) -> u64;
    /// Rounds once, to this type's precision.
    fn fma(a: f64, b: f64, c: f64) -> f64;
}

impl Float for f32 {
    const SIGN: u64 = 1 << 31;

    fn widen(bits: u64) -> f64 {
        f32::from_bits(bits as u32).into()
    }

    fn narrow(value: f64) -> u64 {
        if value.is_nan() { Self::SIGN - 1 } else { (value as f32).to_bits().into() }
    }

    fn fma(a: f64, b: f64, c: f64) -> f64 {
        (a as f32).mul_add(b as f32, c as f32).into()
    }
}

impl Float for f64 {
    const SIGN: u64 = 1 << 63;

    fn widen(bits: u64) -> f64 {
        f64::from_bits(bits)
    }

    fn narrow(value: f64) -> u64 {
        if value.is_nan() { Self::SIGN - 1 } else { value.to_bits() }
    }

    fn fma(a: f64, b: f64, c: f64) -> f64 {
        a.mul_add(b, c)
    }
}

impl FloatOp {
    pub(super) fn apply<F: Float>(self, active: Mask, operands: [&Lanes; 4]) -> Lanes {
        let [x, y, z, _] = operands;
        macro_rules! each {
            (|$a:pat_param, $b:pat_param, $c:pat_param| $value:expr) => {
                lanes::map(active, |i| {
                    let ($a, $b, $c) = (F::widen(x[i]), F::widen(y[i]), F::widen(z[i]));
                    F::narrow($value)
                })
            };
        }
        match self {
            Self::Add => each!(|a, b, _| a + b),
            Self::Sub => each!(|a, b, _| a - b),
            Self::Mul => each!(|a, b, _| a * b),
            Self::Div => each!(|a, b, _| a / b),
            Self::Fma => each!(|a, b, c| F::fma(a, b, c)),
            Self::Reciprocal => each!(|a, _, _| 1.0 / a),
            Self::Sqrt => each!(|a, _, _| a.sqrt()),
            Self::Neg => each!(|a, _, _| -a),
            Self::Abs => each!(|a, _, _| a.abs()),
            Self::Min { keep_nan } => each!(|a, b, _| least(a, b, keep_nan)),
            Self::Max { keep_nan } => each!(|a, b, _| -least(-a, -b, keep_nan)),
            Self::CopySign => lanes::map(active, |i| x[i] & F::SIGN | y[i] & !F::SIGN),
        }
    }
}

/// Unlike `f64::min`, this puts -0 below +0.
fn least(a: f64, b: f64, keep_nan: bool) -> f64 {
    match (a.is_nan(), b.is_nan()) {
        (false, false) => std::cmp::min_by(a, b, f64::total_cmp),
        _ if keep_nan => f64::NAN,
        (true, _) => b,
        (_, true) => a,
    }
}
