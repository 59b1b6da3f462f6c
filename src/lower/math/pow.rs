//! C's `pow`, as `exp(y ln |x|)`.
//!
//! The exponential magnifies the error of its argument by up to 2⁷ in single precision and 2¹⁰ in
//! double. So `f32` is computed in `f64`, and `f64` in [`DoubleDouble`]s.

use std::f64::consts::{LN_2, LOG2_E};

use super::double_double::DoubleDouble;
use super::exp::exp;
use super::log::{decompose_any, log, with_special_cases};
use super::real::Real;
use crate::lower::loops::Class;

const LN_2_PAIR: [f64; 2] = [LN_2, 2.3190468138462996e-17];
const TWO_THIRDS: [f64; 2] = [2.0 / 3.0, 3.700743415417188e-17];
const TWO_FIFTHS: [f64; 2] = [0.4, -2.2204460492503132e-17];

pub(super) fn pow_single<'a>(x: Real<'a>, y: Real<'a>) -> Real<'a> {
    let [x, y] = [x, y].map(|own| own.convert(Class::F64));
    signed(x, y, exp(y * log(x.abs()))).convert(Class::F32)
}

pub(super) fn pow_double<'a>(x: Real<'a>, y: Real<'a>) -> Real<'a> {
    assert!(x.has_fma(), "double-double arithmetic needs a fused multiply-add");
    let logarithm = log_of(x.abs());
    let zero = x.constant(0.0);
    let rough = y * with_special_cases(x.abs(), logarithm.high);
    let beyond = rough.less(zero).select(zero, rough * x.constant(f64::INFINITY));
    let is_within = rough.abs().less(x.constant(750.0));
    signed(x, y, is_within.select(exp_of(logarithm * DoubleDouble::of(y)), beyond))
}

/// `ln x` for a positive, finite `x`, from Taylor's series for `2 atanh s`.
fn log_of<'a>(x: Real<'a>) -> DoubleDouble<'a> {
    let (n, f) = decompose_any(x);
    let s = DoubleDouble::sum(x.constant(2.0), f).dividing(f);
    let square = s * s;
    let coefficient = |k: u32| x.constant(2.0 / f64::from(2 * k + 1));
    let tail =
        (3..14).rev().fold(coefficient(14), |sum, k| sum.mul_add(square.high, coefficient(k)));
    let leading =
        [TWO_FIFTHS, TWO_THIRDS, [2.0, 0.0]].map(|parts| DoubleDouble::constant(x, parts));
    let series = leading.into_iter().fold(DoubleDouble::of(tail), |sum, term| sum * square + term);
    DoubleDouble::constant(x, LN_2_PAIR) * DoubleDouble::of(n) + s * series
}

/// `e^power` for `|power| < 750`, from Taylor's series.
fn exp_of(power: DoubleDouble) -> Real {
    let x = power.high;
    // `2^n` may be out of range, so it is applied in two halves, each with its own bias.
    let rounder = x.constant(x.rounder() + 2.0 * x.bias());
    let rounded = x.mul_add(x.constant(LOG2_E), rounder);
    let r = power + DoubleDouble::constant(x, LN_2_PAIR) * DoubleDouble::of(rounder - rounded);
    let coefficient = |k: u32| x.constant(1.0 / (1..=k).map(f64::from).product::<f64>());
    let tail = (2..14).rev().fold(coefficient(14), |sum, k| sum.mul_add(r.high, coefficient(k)));
    let DoubleDouble { high, low } = DoubleDouble::sum(x.constant(1.0), r.high);
    let mantissa = high + tail.mul_add(r.high * r.high, r.low.mul_add(high, low));
    let half = rounded.bits() >> 1;
    mantissa * half.power_of_two() * (rounded.bits() - half).power_of_two()
}

/// `x^y` in double precision, from `exp(y ln |x|)`.
fn signed<'a>(x: Real<'a>, y: Real<'a>, exponential: Real<'a>) -> Real<'a> {
    let [zero, one] = [0.0, 1.0].map(|value| x.constant(value));

    // These give one even when the other argument is infinite or NaN.
    let trivial = y.equal(zero) | x.abs().equal(one);
    let magnitude = trivial.select(one, exponential);

    // From 2⁵² up the last bit counts ones. From 2⁵³ up all are even, and C counts infinity so too.
    let whole = (1_u64 << 52) as f64;
    let capped = y.abs().at_most(2.0 * whole);
    let offset = capped.less(x.constant(whole)).select(x.constant(whole), zero);
    let rounded = capped + offset;
    let is_integer = (rounded - offset).equal(capped);
    let odd = rounded.parity();

    let is_complex = x.less(zero) & x.constant(f64::NEG_INFINITY).less(x) & !is_integer;
    let result = is_integer.select(magnitude.flip_sign(odd & x.sign()), magnitude);
    is_complex.select(x.constant(f64::NAN), result)
}
