//! The arithmetic that the maths functions are written in.

use std::ops::{Add, BitAnd, BitOr, BitXor, Div, Mul, Neg, Not, Shl, Shr, Sub};

use super::Precision;

/// An IEEE floating-point value, concrete or symbolic, whose operations round to nearest.
///
/// The definitions rely on each rounding, so an implementation must not regroup or contract them.
pub(crate) trait Real:
    Copy
    + Add<Output = Self>
    + Sub<Output = Self>
    + Mul<Output = Self>
    + Div<Output = Self>
    + Neg<Output = Self>
{
    const PRECISION: Precision;

    /// Whether [`Real::mul_add`] rounds once. If not, it rounds the product too.
    const FUSED: bool;

    /// The outcome of a comparison.
    type Mask: Copy
        + BitAnd<Output = Self::Mask>
        + BitOr<Output = Self::Mask>
        + Not<Output = Self::Mask>;

    /// An unsigned integer as wide as the value, with wrapping arithmetic.
    type Bits: Copy
        + Add<Output = Self::Bits>
        + Sub<Output = Self::Bits>
        + BitAnd<Output = Self::Bits>
        + BitXor<Output = Self::Bits>
        + Shl<usize, Output = Self::Bits>
        + Shr<usize, Output = Self::Bits>;

    /// The same kind of value in double precision, which may be `Self`.
    type Double: Real;

    /// The nearest value to `value`.
    fn constant(value: f64) -> Self;

    /// `self * factor + addend`.
    fn mul_add(self, factor: Self, addend: Self) -> Self;

    fn abs(self) -> Self;

    /// False if either side is NaN.
    fn less(self, other: Self) -> Self::Mask;

    /// False if either side is NaN.
    fn equal(self, other: Self) -> Self::Mask;

    fn select(mask: Self::Mask, if_true: Self, if_false: Self) -> Self;

    fn to_bits(self) -> Self::Bits;

    fn from_bits(bits: Self::Bits) -> Self;

    fn to_double(self) -> Self::Double;

    fn from_double(value: Self::Double) -> Self;
}

/// The idioms that the definitions share, built from the operations of [`Real`].
pub(super) trait RealExt: Real {
    const FRACTION_BITS: usize = by_precision::<Self, _>(23, 52);
    const SIGN_BIT: usize = by_precision::<Self, _>(31, 63);
    const BIAS: f64 = by_precision::<Self, _>(127.0, 1023.0);

    /// Adding this to a small value rounds it to an integer, left in the low bits of the sum.
    const ROUNDER: f64 = (3u64 << (Self::FRACTION_BITS - 1)) as f64;

    /// The lesser of the two, keeping a NaN.
    #[inline(always)]
    fn at_most(self, limit: f64) -> Self {
        let limit = Self::constant(limit);
        Self::select(limit.less(self), limit, self)
    }

    /// The greater of the two, keeping a NaN.
    #[inline(always)]
    fn at_least(self, limit: f64) -> Self {
        let limit = Self::constant(limit);
        Self::select(self.less(limit), limit, self)
    }

    /// The sign bit, in place.
    #[inline(always)]
    fn sign(self) -> Self::Bits {
        self.to_bits() & Self::constant(-0.0).to_bits()
    }

    /// Negates the value if `sign`, which has no other bit, has the sign bit.
    #[inline(always)]
    fn flip_sign(self, sign: Self::Bits) -> Self {
        Self::from_bits(self.to_bits() ^ sign)
    }

    /// The power of two whose biased exponent is in the low bits of `biased`. Zero gives zero.
    #[inline(always)]
    fn from_exponent(biased: Self::Bits) -> Self {
        Self::from_bits(biased << Self::FRACTION_BITS)
    }

    /// Evaluates a polynomial, given lowest coefficient first, by Horner's rule.
    #[inline(always)]
    fn polynomial(self, table: &Table) -> Self {
        let coefficients = table.get::<Self>();
        let degree = coefficients.len() - 1;
        let mut sum = Self::constant(coefficients[degree]);
        for power in (0..degree).rev() {
            sum = sum.mul_add(self, Self::constant(coefficients[power]));
        }
        sum
    }

    /// Subtracts `n` times a constant that is split into parts, largest first (Cody and Waite).
    #[inline(always)]
    fn minus_multiple(self, n: Self, parts: &Table) -> Self {
        let mut rest = self;
        for &part in parts.get::<Self>() {
            rest = n.mul_add(Self::constant(-part), rest);
        }
        rest
    }

    /// Adds `n` times such a constant, smallest part first.
    #[inline(always)]
    fn plus_multiple(self, n: Self, parts: &Table) -> Self {
        let mut sum = self;
        for &part in parts.get::<Self>().iter().rev() {
            sum = n.mul_add(Self::constant(part), sum);
        }
        sum
    }
}

impl<R: Real> RealExt for R {}

/// A list of constants for each precision.
pub(super) struct Table {
    pub(super) single: &'static [f64],
    pub(super) double: &'static [f64],
}

impl Table {
    #[inline(always)]
    fn get<R: Real>(&self) -> &'static [f64] {
        by_precision::<R, _>(self.single, self.double)
    }
}

/// Whichever argument is meant for the precision of `R`.
#[inline(always)]
pub(super) const fn by_precision<R: Real, T: Copy>(single: T, double: T) -> T {
    match R::PRECISION {
        Precision::Single => single,
        Precision::Double => double,
    }
}
