//! Two values computed in step.
//!
//! A polynomial is one long chain of dependent instructions, and LLVM does not interleave the
//! iterations of so large a loop. Running a definition on pairs interleaves them at the source.

use std::ops::{Add, BitAnd, BitOr, BitXor, Div, Mul, Neg, Not, Shl, Shr, Sub};

use crate::lower::math::{Precision, Real};

/// Applies every operation to both halves. It serves for values, masks and bits alike.
#[derive(Clone, Copy)]
pub(super) struct Pair<T>(pub(super) T, pub(super) T);

macro_rules! operators {
    ($($operator:ident::$method:ident),* on two pairs) => {$(
        impl<T: $operator<Output = T>> $operator for Pair<T> {
            type Output = Self;

            #[inline(always)]
            fn $method(self, other: Self) -> Self {
                Self(self.0.$method(other.0), self.1.$method(other.1))
            }
        }
    )*};
    ($($operator:ident::$method:ident($($argument:ident: $type:ty)?)),* on one pair) => {$(
        impl<T: $operator<$($type,)? Output = T>> $operator$(<$type>)? for Pair<T> {
            type Output = Self;

            #[inline(always)]
            fn $method(self $(, $argument: $type)?) -> Self {
                Self(self.0.$method($($argument)?), self.1.$method($($argument)?))
            }
        }
    )*};
}

operators!(Add::add, Sub::sub, Mul::mul, Div::div on two pairs);
operators!(BitAnd::bitand, BitOr::bitor, BitXor::bitxor on two pairs);
operators!(Neg::neg(), Not::not(), Shl::shl(count: usize), Shr::shr(count: usize) on one pair);

impl<R: Real> Real for Pair<R> {
    const PRECISION: Precision = R::PRECISION;
    const FUSED: bool = R::FUSED;
    type Mask = Pair<R::Mask>;
    type Bits = Pair<R::Bits>;
    type Double = Pair<R::Double>;

    #[inline(always)]
    fn constant(value: f64) -> Self {
        Self(R::constant(value), R::constant(value))
    }

    #[inline(always)]
    fn mul_add(self, factor: Self, addend: Self) -> Self {
        Self(self.0.mul_add(factor.0, addend.0), self.1.mul_add(factor.1, addend.1))
    }

    #[inline(always)]
    fn abs(self) -> Self {
        Self(self.0.abs(), self.1.abs())
    }

    #[inline(always)]
    fn less(self, other: Self) -> Self::Mask {
        Pair(self.0.less(other.0), self.1.less(other.1))
    }

    #[inline(always)]
    fn equal(self, other: Self) -> Self::Mask {
        Pair(self.0.equal(other.0), self.1.equal(other.1))
    }

    #[inline(always)]
    fn select(mask: Self::Mask, if_true: Self, if_false: Self) -> Self {
        Self(R::select(mask.0, if_true.0, if_false.0), R::select(mask.1, if_true.1, if_false.1))
    }

    #[inline(always)]
    fn to_bits(self) -> Self::Bits {
        Pair(self.0.to_bits(), self.1.to_bits())
    }

    #[inline(always)]
    fn from_bits(bits: Self::Bits) -> Self {
        Self(R::from_bits(bits.0), R::from_bits(bits.1))
    }

    #[inline(always)]
    fn to_double(self) -> Self::Double {
        Pair(self.0.to_double(), self.1.to_double())
    }

    #[inline(always)]
    fn from_double(value: Self::Double) -> Self {
        Self(R::from_double(value.0), R::from_double(value.1))
    }
}
