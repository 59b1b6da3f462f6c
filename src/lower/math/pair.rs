//! Numbers with twice a format's digits, as unevaluated sums. They need a fused multiply-add.

use std::ops::{Add, Mul};

use super::real::Real;

/// `high + low`, where `low` is no more than a few units in the last place of `high`.
#[derive(Clone, Copy)]
pub(super) struct Pair<R> {
    pub high: R,
    pub low: R,
}

impl<R: Real> Pair<R> {
    pub fn of(high: R) -> Self {
        Pair { high, low: R::constant(0.0) }
    }

    pub fn constant([high, low]: [f64; 2]) -> Self {
        Pair { high: R::constant(high), low: R::constant(low) }
    }

    /// `a + b`, exactly (Knuth).
    pub fn sum(a: R, b: R) -> Self {
        let high = a + b;
        let share = high - a;
        Pair { high, low: (a - (high - share)) + (b - share) }
    }

    /// `dividend / self`.
    pub fn dividing(self, dividend: R) -> Self {
        let high = dividend / self.high;
        let remainder = (-high).mul_add(self.low, (-high).mul_add(self.high, dividend));
        Pair { high, low: remainder / self.high }
    }
}

impl<R: Real> Add for Pair<R> {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        let Pair { high, low } = Pair::sum(self.high, other.high);
        Pair::sum(high, low + (self.low + other.low))
    }
}

impl<R: Real> Mul for Pair<R> {
    type Output = Self;

    fn mul(self, other: Self) -> Self {
        let high = self.high * other.high;
        let lost = self.high.mul_add(other.high, -high);
        Pair { high, low: self.high.mul_add(other.low, self.low.mul_add(other.high, lost)) }
    }
}
