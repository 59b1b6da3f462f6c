//! Sine and cosine, for arguments of moderate size.
//!
//! Subtracting a multiple of `π`, or for the cosine an odd multiple of `π / 2`, leaves an angle
//! within a quarter turn of zero, so that one polynomial serves both. The caller must compute
//! arguments beyond [`trig_limit`] in some other way.

use std::f64::consts::{FRAC_1_PI, PI};

use super::real::{Constants, Real};
use crate::lower::loops::Class;

/// `π` in parts of full precision, whose products are exact inside a fused multiply-add.
const PI_PARTS: Constants = Constants {
    single: &[PI, -8.742278e-8, -3.430249e-15],
    double: &[PI, 1.2246467991473532e-16, -2.9947698097183397e-33],
};

/// `π` in parts of 11 or 32 bits, bar the last, whose products are exact even when rounded.
const SHORT_PI_PARTS: Constants = Constants {
    single: &[3.140625, 9.675026e-4, 1.5099067e-7, 5.126566e-12, 1.2246469e-16],
    double: &[
        3.1415926534682512,
        1.2154201012607932e-10,
        4.044532497422333e-21,
        1.69568553207378e-31,
    ],
};

/// `P` in `sin r ≈ r + r³ P(r²)`, fitted for relative error on `|r| ≤ 1.58` (single) or `1.571`
/// (double). The margin over `π / 2` allows for a multiple that was rounded the wrong way.
const SINE: Constants = Constants {
    single: &[-0.1666666, 0.0083330665, -0.00019809442, 2.6051464e-6],
    double: &[
        -0.16666666666666666,
        0.008333333333333207,
        -0.00019841269841212476,
        2.755731921156839e-6,
        -2.5052106904256457e-8,
        1.6058940990200585e-10,
        -7.643018949743224e-13,
        2.721413891197669e-15,
    ],
};

/// The largest magnitude for which [`sin`] and [`cos`] hold.
pub(crate) fn trig_limit(class: Class, has_fma: bool) -> f64 {
    let log2 = match (class, has_fma) {
        (Class::F32, true) => 16,
        (Class::F32, false) => 13,
        (_, true) => 30,
        (_, false) => 21,
    };
    (1 << log2) as f64
}

/// `sin(nπ + r) = (-1)^n sin r`.
pub(super) fn sin(x: Real) -> Real {
    let rounder = x.constant(x.rounder());
    let rounded = x.abs().mul_add(x.constant(FRAC_1_PI), rounder);
    let odd = rounded.parity();
    sine_of_remainder(x.abs(), rounded - rounder).flip_sign(odd ^ x.sign())
}

/// `cos((n - ½)π + r) = (-1)^n sin r`.
pub(super) fn cos(x: Real) -> Real {
    let [rounder, half] = [x.rounder(), 0.5].map(|value| x.constant(value));
    let rounded = x.abs().mul_add(x.constant(FRAC_1_PI), half) + rounder;
    let odd = rounded.parity();
    sine_of_remainder(x.abs(), rounded - rounder - half).flip_sign(odd)
}

/// `sin(x - half_turns π)`.
fn sine_of_remainder<'a>(x: Real<'a>, half_turns: Real<'a>) -> Real<'a> {
    let r = x.minus_multiple(half_turns, if x.has_fma() { &PI_PARTS } else { &SHORT_PI_PARTS });
    let square = r * r;
    // Rounding can overshoot a peak, which would make `sqrt(1 - sin²)` NaN.
    (square.polynomial(&SINE) * square).mul_add(r, r).at_most(1.0).at_least(-1.0)
}
