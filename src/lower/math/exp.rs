//! The exponential, and the functions that are made from it.
//!
//! Each writes its argument as `n ln 2 + r`, with `n` an integer and `|r| ≤ ln 2 / 2`, takes
//! `e^r` from a polynomial, and builds `2^n` from bits.

use std::f64::consts::{LN_2, LOG2_E};

use super::real::{Constants, Real, RealBits};

/// `ln 2`. The first part has 15 or 40 bits, so that its product with `n` is exact.
pub(super) const LN_2_PARTS: Constants = Constants {
    single: &[22713.0 / 32768.0, 1.4286068e-6],
    double: &[0.6931471805601177, -1.7239444525614835e-13],
};

/// `P` in `e^r - 1 ≈ r + r² P(r)`, fitted for relative error on `|r| ≤ 1.001 ln 2 / 2`.
const EXPM1: Constants = Constants {
    single: &[0.49999997, 0.16666546, 0.041667435, 0.008366273, 0.0013870707],
    double: &[
        0.5000000000000006,
        0.1666666666666664,
        0.041666666666575716,
        0.008333333333364655,
        0.0013888888931630338,
        0.00019841269761980654,
        2.4801505287846193e-5,
        2.7557375756351334e-6,
        2.762602479639016e-7,
        2.5062352806215868e-8,
    ],
};

/// `P` in `2^r ≈ 1 + r ln 2 + r² P(r)`, from Taylor's series.
const EXP2: Constants = Constants { single: EXP2_TERMS.split_at(7).0, double: &EXP2_TERMS };
const EXP2_TERMS: [f64; 12] = {
    let (mut terms, mut n) = ([LN_2 * LN_2 / 2.0; 12], 1);
    while n < terms.len() {
        terms[n] = terms[n - 1] * LN_2 / (n + 2) as f64;
        n += 1;
    }
    terms
};

/// An argument written as `n ln 2 + r`.
struct Reduced<'a> {
    r: Real<'a>,
    /// Holds `n + offset` in its low bits.
    exponent: RealBits<'a>,
}

impl<'a> Reduced<'a> {
    fn new(x: Real<'a>, offset: f64) -> Self {
        let rounder = x.constant(x.rounder() + offset);
        let rounded = x.mul_add(x.constant(LOG2_E), rounder);
        Self { r: x.minus_multiple(rounded - rounder, &LN_2_PARTS), exponent: rounded.bits() }
    }

    /// Makes `n + offset` zero where `e^x` rounds to zero. The scale factor is then zero too, so
    /// masked logits cause no underflow, which is slow on many processors.
    fn flushing(x: Real<'a>, offset: f64) -> Self {
        let vanishes = x.less(x.constant(x.by_precision(-104.0, -746.0)));
        Self::new(vanishes.select(x.constant(-offset * LN_2), x), offset)
    }

    fn exp_r(&self) -> Real<'a> {
        let one = self.r.constant(1.0);
        self.r.polynomial(&EXPM1).mul_add(self.r, one).mul_add(self.r, one)
    }

    fn expm1_r(&self) -> Real<'a> {
        self.r.polynomial(&EXPM1).mul_add(self.r * self.r, self.r)
    }
}

/// Limits `x` to a value whose exponential has only just overflowed.
fn cap_overflow(x: Real) -> Real {
    x.at_most(x.by_precision(89.0, 710.0))
}

pub(super) fn exp(x: Real) -> Real {
    // `2^n` may be out of range, so it is applied in two halves, each with its own bias.
    let reduced = Reduced::flushing(cap_overflow(x), 2.0 * x.bias());
    let half = reduced.exponent >> 1;
    reduced.exp_r() * half.power_of_two() * (reduced.exponent - half).power_of_two()
}

/// `2^x`, which is exact for a whole `x`.
pub(super) fn exp2(x: Real) -> Real {
    let x = x.at_most(x.by_precision(129.0, 1025.0));
    let vanishes = x.less(x.constant(x.by_precision(-151.0, -1076.0)));
    let (x, offset) = (vanishes.select(x.constant(-2.0 * x.bias()), x), 2.0 * x.bias());
    let rounder = x.constant(x.rounder() + offset);
    let rounded = x + rounder;
    let r = x - (rounded - rounder);

    // The first term is most of the result, so its leading part is an exact product.
    let splitter = x.constant(x.rounder() / x.by_precision(1 << 9, 1 << 13) as f64);
    let (r_high, ln_2_parts) =
        ((r + splitter) - splitter, x.by_precision(LN_2_PARTS.single, LN_2_PARTS.double));
    let [ln_2_high, ln_2_low] = [0, 1].map(|part| x.constant(ln_2_parts[part]));
    let rest = (r - r_high).mul_add(ln_2_high, r * r.polynomial(&EXP2).mul_add(r, ln_2_low));
    let power = r_high.mul_add(ln_2_high, rest) + x.constant(1.0);

    let half = rounded.bits() >> 1;
    power * half.power_of_two() * (rounded.bits() - half).power_of_two()
}

/// `e^x - 1`.
pub(super) fn expm1(x: Real) -> Real {
    // Works with half the result, because `2^n` overflows slightly before the result does.
    let reduced = Reduced::new(cap_overflow(x).at_least(-40.0), x.bias() - 1.0);
    let scale = reduced.exponent.power_of_two();
    let half = scale.mul_add(reduced.expm1_r(), scale - x.constant(0.5));
    // Halving loses the last bit of a subnormal, and the sum loses the sign of a zero.
    x.abs().less(x.constant(1e-17)).select(x, half + half)
}

/// Computed as `t / (t + 2)` with `t = e^2|x| - 1`, which does not cancel near zero.
pub(super) fn tanh(x: Real) -> Real {
    // By 20, `t + 2` rounds to `t` and the quotient is exactly one.
    let magnitude = x.abs().at_most(20.0);
    let reduced = Reduced::new(magnitude + magnitude, x.bias());
    let scale = reduced.exponent.power_of_two();
    let t = scale.mul_add(reduced.expm1_r(), scale - x.constant(1.0));
    (t / (t + x.constant(2.0))).flip_sign(x.sign())
}

/// Computed as `1 / (1 + t)`, or `t / (1 + t)` below zero, where `t = e^-|x|` cannot overflow.
pub(super) fn sigmoid(x: Real) -> Real {
    // Both sides of the quotient are scaled by `2^LIFT`, so that only the result can be subnormal.
    const LIFT: u32 = 60;
    let one = x.constant((1u64 << LIFT) as f64);
    let reduced = Reduced::flushing(-x.abs(), x.bias() + f64::from(LIFT));
    let t = reduced.exp_r() * reduced.exponent.power_of_two();
    x.less(x.constant(0.0)).select(t, one) / (one + t)
}
