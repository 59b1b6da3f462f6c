//! Logarithms.
//!
//! The argument is written as `2^n (1 + f)`, with `1 + f` between `√½` and `√2`. Then
//! `ln(1 + f) = 2 atanh s` for `s = f / (2 + f)`, an odd series that converges quickly.

use std::f64::consts::{FRAC_1_SQRT_2, LOG2_E};

use super::exp::LN_2_PARTS;
use super::real::{Constants, Real};
use crate::lower::loops::Class;

/// `P` in `2 atanh s ≈ 2s + s³ P(s²)`, fitted for relative error on `s² ≤ 1.001 (3 - 2√2)²`.
const ATANH: Constants = Constants {
    single: &[0.66666776, 0.39977568, 0.2987146],
    double: &[
        0.6666666666666735,
        0.3999999999940933,
        0.2857142874369465,
        0.2222219842786453,
        0.1818357242591677,
        0.1531383002323042,
        0.14798283507616947,
    ],
};

pub(super) fn log(x: Real) -> Real {
    let (n, f) = decompose_any(x);
    with_special_cases(x, (f - shortfall(f)).plus_multiple(n, &LN_2_PARTS))
}

pub(super) fn log2(x: Real) -> Real {
    let (n, f) = decompose_any(x);
    let shortfall = shortfall(f);
    let result = match x.by_precision(Class::F32, Class::F64) {
        // The last steps are wide, so that they round once.
        Class::F32 => {
            let [n, f, shortfall] = [n, f, shortfall].map(|own| own.convert(Class::F64));
            (f - shortfall).mul_add(f.constant(LOG2_E), n).convert(Class::F32)
        }
        _ => (f - shortfall).mul_add(f.constant(LOG2_E), n),
    };
    with_special_cases(x, result)
}

/// Finds `(n, f)` for a positive, finite `x`.
pub(super) fn decompose_any(x: Real) -> (Real, Real) {
    // Scaling by `2^LIFT` makes any subnormal normal.
    const LIFT: u32 = 60;
    let smallest_normal = x.by_precision(f32::MIN_POSITIVE.into(), f64::MIN_POSITIVE);
    let subnormal = x.less(x.constant(smallest_normal));
    let (n, f) = decompose(subnormal.select(x * x.constant((1u64 << LIFT) as f64), x));
    (subnormal.select(n - x.constant(LIFT.into()), n), f)
}

/// `ln(1 + x)`.
pub(super) fn log1p(x: Real) -> Real {
    let one = x.constant(1.0);
    let sum = one + x;
    let (n, f) = decompose(sum);
    // What rounding took from the sum, times the slope of the logarithm there.
    let correction = (x - (sum - one)) / sum;
    let result = (f - (shortfall(f) - correction)).plus_multiple(n, &LN_2_PARTS);
    // A zero keeps its sign.
    sum.equal(one).select(x, with_special_cases(sum, result))
}

/// Finds `(n, f)` for a positive, normal `x`.
fn decompose(x: Real) -> (Real, Real) {
    let one = x.constant(1.0);
    // The offset carries into the exponent exactly when the significand reaches `√2`.
    let offset = one.bits() - x.constant(FRAC_1_SQRT_2).bits();
    let biased = (x.bits() + offset) >> x.fraction_bits();
    let significand = (x.bits() - (biased << x.fraction_bits()) + one.bits()).real();
    // Rounding in reverse, since AVX2 cannot convert 64-bit integers.
    let n = (x.constant(x.rounder()).bits() + biased).real();
    (n - x.constant(x.rounder() + x.bias()), significand - one)
}

/// `f - ln(1 + f)`. It is small beside `f`, which is exact, so the division's error hardly counts.
fn shortfall(f: Real) -> Real {
    let s = f / (f + f.constant(2.0));
    let square = s * s;
    s * (-square).mul_add(square.polynomial(&ATANH), f)
}

/// Keeps `result` where `x` is positive and finite, and gives `ln x` elsewhere.
pub(super) fn with_special_cases<'a>(x: Real<'a>, result: Real<'a>) -> Real<'a> {
    let zero = x.constant(0.0);
    let result = x.less(x.constant(f64::INFINITY)).select(result, x);
    let result = x.less(zero).select(x.constant(f64::NAN), result);
    x.equal(zero).select(x.constant(f64::NEG_INFINITY), result)
}
