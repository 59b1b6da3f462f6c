//! C's `pow`, as `exp(y ln |x|)`.
//!
//! The exponential magnifies the error of its argument by up to 2⁷ in single precision and 2¹⁰ in
//! double. So the first works in double precision, and the second in [pairs](Pair).

use std::f64::consts::{LN_2, LOG2_E};

use super::log::{decompose_any, with_special_cases};
use super::pair::Pair;
use super::real::{Real, RealExt};
use super::{Precision, exp, log};

const LN_2_PAIR: [f64; 2] = [LN_2, 2.3190468138462996e-17];
const TWO_THIRDS: [f64; 2] = [2.0 / 3.0, 3.700743415417188e-17];
const TWO_FIFTHS: [f64; 2] = [0.4, -2.2204460492503132e-17];

#[inline(always)]
pub(crate) fn pow_single<R: Real>(x: R, y: R) -> R {
    const { assert!(matches!(R::PRECISION, Precision::Single)) };
    let (x, y) = (x.to_double(), y.to_double());
    R::from_double(signed(x, y, exp(y * log(x.abs()))))
}

pub(crate) fn pow_double<R: Real>(x: R, y: R) -> R {
    const { assert!(matches!(R::PRECISION, Precision::Double) && R::FUSED) };
    let (logarithm, zero) = (log_of(x.abs()), R::constant(0.0));
    let rough = y * with_special_cases(x.abs(), logarithm.high);
    let beyond = R::select(rough.less(zero), zero, rough * R::constant(f64::INFINITY));
    let is_within = rough.abs().less(R::constant(750.0));
    signed(x, y, R::select(is_within, exp_of(logarithm * Pair::of(y)), beyond))
}

/// `ln x` for a positive, finite `x`, from Taylor's series for `2 atanh s`.
fn log_of<R: Real>(x: R) -> Pair<R> {
    let ((n, f), two) = (decompose_any(x), R::constant(2.0));
    let s = Pair::sum(two, f).dividing(f);
    let square = s * s;
    let term = |sum: R, k: u32| sum.mul_add(square.high, R::constant(2.0 / f64::from(2 * k + 1)));
    let tail = (3..14).rev().fold(R::constant(2.0 / 29.0), term);
    let leading = [TWO_FIFTHS, TWO_THIRDS, [2.0, 0.0]].map(Pair::constant);
    let series = leading.into_iter().fold(Pair::of(tail), |sum, term| sum * square + term);
    Pair::constant(LN_2_PAIR) * Pair::of(n) + s * series
}

/// `e^x` for `|x| < 750`, from Taylor's series.
fn exp_of<R: Real>(x: Pair<R>) -> R {
    // `2^n` may be out of range, so it is applied in two halves, each with its own bias.
    let rounder = R::constant(R::ROUNDER + 2.0 * R::BIAS);
    let rounded = x.high.mul_add(R::constant(LOG2_E), rounder);
    let r = x + Pair::constant(LN_2_PAIR) * Pair::of(rounder - rounded);
    let inverse_factorial = |k: u32| R::constant(1.0 / (1..=k).map(f64::from).product::<f64>());
    let term = |sum: R, k| sum.mul_add(r.high, inverse_factorial(k));
    let tail = (2..14).rev().fold(inverse_factorial(14), term);
    let Pair { high, low } = Pair::sum(R::constant(1.0), r.high);
    let mantissa = high + tail.mul_add(r.high * r.high, r.low.mul_add(high, low));
    let half = rounded.to_bits() >> 1;
    mantissa * R::from_exponent(half) * R::from_exponent(rounded.to_bits() - half)
}

/// `x^y` in double precision, from `exp(y ln |x|)`.
#[inline(always)]
fn signed<R: Real>(x: R, y: R, exponential: R) -> R {
    let (zero, one) = (R::constant(0.0), R::constant(1.0));

    // These give one even when the other argument is infinite or NaN.
    let trivial = y.equal(zero) | x.abs().equal(one);
    let magnitude = R::select(trivial, one, exponential);

    // From 2⁵² up the last bit counts ones. From 2⁵³ up all are even, and C counts infinity so too.
    let whole = (1_u64 << 52) as f64;
    let capped = y.abs().at_most(2.0 * whole);
    let offset = R::select(capped.less(R::constant(whole)), R::constant(whole), zero);
    let rounded = capped + offset;
    let is_integer = (rounded - offset).equal(capped);
    let odd = rounded.to_bits() << R::SIGN_BIT;

    let is_complex = x.less(zero) & R::constant(f64::NEG_INFINITY).less(x) & !is_integer;
    let result = R::select(is_integer, magnitude.flip_sign(odd & x.sign()), magnitude);
    R::select(is_complex, R::constant(f64::NAN), result)
}
