//! Double-double numbers: twice the digits of an `f64`, as unevaluated sums. They need a fused multiply-add.

use std::ops::{Add, Mul};

use super::real::Real;

/// `high + low`, where `low` is no more than a few units in the last place of `high`.
#[derive(Clone, Copy)]
pub(super) struct DoubleDouble<'a> {
    pub high: Real<'a>,
    pub low: Real<'a>,
}

impl<'a> DoubleDouble<'a> {
    pub fn of(high: Real<'a>) -> Self {
        DoubleDouble { high, low: high.constant(0.0) }
    }

    /// A constant in the formula of `x`.
    pub fn constant(x: Real<'a>, [high, low]: [f64; 2]) -> Self {
        DoubleDouble { high: x.constant(high), low: x.constant(low) }
    }

    /// `a + b`, exactly (Knuth).
    pub fn sum(a: Real<'a>, b: Real<'a>) -> Self {
        let high = a + b;
        let share = high - a;
        DoubleDouble { high, low: (a - (high - share)) + (b - share) }
    }

    /// `dividend / self`.
    pub fn dividing(self, dividend: Real<'a>) -> Self {
        let high = dividend / self.high;
        let remainder = (-high).mul_add(self.low, (-high).mul_add(self.high, dividend));
        DoubleDouble { high, low: remainder / self.high }
    }
}

impl Add for DoubleDouble<'_> {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        let DoubleDouble { high, low } = DoubleDouble::sum(self.high, other.high);
        DoubleDouble::sum(high, low + (self.low + other.low))
    }
}

impl Mul for DoubleDouble<'_> {
    type Output = Self;

    fn mul(self, other: Self) -> Self {
        let high = self.high * other.high;
        let lost = self.high.mul_add(other.high, -high);
        DoubleDouble { high, low: self.high.mul_add(other.low, self.low.mul_add(other.high, lost)) }
    }
}
