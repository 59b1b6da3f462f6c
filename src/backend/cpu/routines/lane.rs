//! One lane of a vector: the [`Real`] on which the routines run the maths functions.

use std::num::Wrapping;
use std::ops::{Add, Div, Mul, Neg, Sub};

use crate::lower::math::{Precision, Real};

/// An `f32` or `f64`. `FUSED` says whether the instruction set has a fused multiply-add; where it
/// has none, asking for one would call a slow emulation.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub(super) struct Lane<T, const FUSED: bool>(pub(super) T);

/// A [`Real`] whose value is at hand.
pub(super) trait Concrete: Real<Mask = bool> {
    fn to_f64(self) -> f64;
}

impl<T: Into<f64>, const FUSED: bool> Concrete for Lane<T, FUSED>
where
    Self: Real<Mask = bool>,
{
    #[inline(always)]
    fn to_f64(self) -> f64 {
        self.0.into()
    }
}

macro_rules! forward_operators {
    ($($operator:ident::$method:ident),*) => {$(
        impl<T: $operator<Output = T>, const FUSED: bool> $operator for Lane<T, FUSED> {
            type Output = Self;

            #[inline(always)]
            fn $method(self, other: Self) -> Self {
                Self(self.0.$method(other.0))
            }
        }
    )*};
}

forward_operators!(Add::add, Sub::sub, Mul::mul, Div::div);

impl<T: Neg<Output = T>, const FUSED: bool> Neg for Lane<T, FUSED> {
    type Output = Self;

    #[inline(always)]
    fn neg(self) -> Self {
        Self(-self.0)
    }
}

macro_rules! impl_real {
    ($float:ty, $bits:ty, $precision:expr) => {
        impl<const FUSED: bool> Real for Lane<$float, FUSED> {
            const PRECISION: Precision = $precision;
            const FUSED: bool = FUSED;
            type Mask = bool;
            type Bits = Wrapping<$bits>;
            type Double = Lane<f64, FUSED>;

            #[inline(always)]
            fn constant(value: f64) -> Self {
                Self(value as $float)
            }

            #[inline(always)]
            fn mul_add(self, factor: Self, addend: Self) -> Self {
                if FUSED {
                    Self(self.0.mul_add(factor.0, addend.0))
                } else {
                    self * factor + addend
                }
            }

            #[inline(always)]
            fn abs(self) -> Self {
                Self(self.0.abs())
            }

            #[inline(always)]
            fn less(self, other: Self) -> bool {
                self.0 < other.0
            }

            #[inline(always)]
            fn equal(self, other: Self) -> bool {
                self.0 == other.0
            }

            #[inline(always)]
            fn select(mask: bool, if_true: Self, if_false: Self) -> Self {
                if mask { if_true } else { if_false }
            }

            #[inline(always)]
            fn to_bits(self) -> Self::Bits {
                Wrapping(self.0.to_bits())
            }

            #[inline(always)]
            fn from_bits(bits: Self::Bits) -> Self {
                Self(<$float>::from_bits(bits.0))
            }

            #[inline(always)]
            fn to_double(self) -> Self::Double {
                Lane(self.0.into())
            }

            #[inline(always)]
            fn from_double(value: Self::Double) -> Self {
                Self::constant(value.0)
            }
        }
    };
}

impl_real!(f32, u32, Precision::Single);
impl_real!(f64, u64, Precision::Double);
