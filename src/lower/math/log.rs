//! The natural logarithm.
//!
//! The argument is written as `2^n (1 + f)`, with `1 + f` between `√½` and `√2`. Then
//! `ln(1 + f) = 2 atanh s` for `s = f / (2 + f)`, an odd series that converges quickly.

use std::f64::consts::FRAC_1_SQRT_2;

use super::exp::LN_2_PARTS;
use super::real::{Real, RealExt, Table, by_precision};

/// `P` in `2 atanh s ≈ 2s + s³ P(s²)`, fitted for relative error on `s² ≤ 1.001 (3 - 2√2)²`.
const ATANH: Table = Table {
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

#[inline(always)]
pub(crate) fn log<R: Real>(x: R) -> R {
    let (n, f) = decompose_any(x);
    with_special_cases(x, (f - shortfall(f)).plus_multiple(n, &LN_2_PARTS))
}

/// Finds `(n, f)` for a positive, finite `x`.
#[inline(always)]
pub(super) fn decompose_any<R: Real>(x: R) -> (R, R) {
    // Scaling by `2^LIFT` makes any subnormal normal.
    const LIFT: u32 = 60;
    let smallest_normal = by_precision::<R, _>(f32::MIN_POSITIVE.into(), f64::MIN_POSITIVE);
    let subnormal = x.less(R::constant(smallest_normal));
    let (n, f) = decompose(R::select(subnormal, x * R::constant((1u64 << LIFT) as f64), x));
    (R::select(subnormal, n - R::constant(LIFT.into()), n), f)
}

/// `ln(1 + x)`.
#[inline(always)]
pub(crate) fn log1p<R: Real>(x: R) -> R {
    let one = R::constant(1.0);
    let sum = one + x;
    let (n, f) = decompose(sum);
    // What rounding took from the sum, times the slope of the logarithm there.
    let correction = (x - (sum - one)) / sum;
    let result = (f - (shortfall(f) - correction)).plus_multiple(n, &LN_2_PARTS);
    // A zero keeps its sign.
    R::select(sum.equal(one), x, with_special_cases(sum, result))
}

/// Finds `(n, f)` for a positive, normal `x`.
#[inline(always)]
fn decompose<R: Real>(x: R) -> (R, R) {
    let one = R::constant(1.0);
    // The offset carries into the exponent exactly when the significand reaches `√2`.
    let offset = one.to_bits() - R::constant(FRAC_1_SQRT_2).to_bits();
    let biased = (x.to_bits() + offset) >> R::FRACTION_BITS;
    let significand = R::from_bits(x.to_bits() - (biased << R::FRACTION_BITS) + one.to_bits());
    // Rounding in reverse, since AVX2 cannot convert 64-bit integers.
    let n = R::from_bits(R::constant(R::ROUNDER).to_bits() + biased);
    (n - R::constant(R::ROUNDER + R::BIAS), significand - one)
}

/// `f - ln(1 + f)`. It is small beside `f`, which is exact, so the division's error hardly counts.
#[inline(always)]
fn shortfall<R: Real>(f: R) -> R {
    let s = f / (f + R::constant(2.0));
    let square = s * s;
    s * (-square).mul_add(square.polynomial(&ATANH), f)
}

/// Keeps `result` where `x` is positive and finite, and gives `ln x` elsewhere.
#[inline(always)]
pub(super) fn with_special_cases<R: Real>(x: R, result: R) -> R {
    let zero = R::constant(0.0);
    let result = R::select(x.less(R::constant(f64::INFINITY)), result, x);
    let result = R::select(x.less(zero), R::constant(f64::NAN), result);
    R::select(x.equal(zero), R::constant(f64::NEG_INFINITY), result)
}
