//! Vectors for any processor, as arrays.

use super::{Float, Simd};

pub(crate) type Single = Portable<f32, 4>;
pub(crate) type Double = Portable<f64, 2>;

pub(crate) trait Lane: Float {
    /// Rounds once only where that takes one instruction.
    fn times_plus(self, factor: Self, addend: Self) -> Self;
    /// One lane of [`Simd::low_bits_as_exponent`].
    fn low_bits_as_exponent(self) -> Self;
}

macro_rules! lane {
    ($($type:ty),*) => {$(
        impl Lane for $type {
            #[inline(always)]
            fn times_plus(self, factor: Self, addend: Self) -> Self {
                match cfg!(target_feature = "fma") {
                    true => self.mul_add(factor, addend),
                    false => self * factor + addend,
                }
            }

            #[inline(always)]
            fn low_bits_as_exponent(self) -> Self {
                <$type>::from_bits(self.to_bits() << (<$type>::MANTISSA_DIGITS - 1))
            }
        }
    )*};
}

lane!(f32, f64);

/// An array, which compilers keep in one 128-bit register.
#[derive(Clone, Copy)]
#[repr(C, align(16))]
pub(crate) struct Portable<T, const LANES: usize>([T; LANES]);

impl<T: Lane, const LANES: usize> Simd for Portable<T, LANES> {
    type Float = T;
    const TILE_VECTORS: usize = 2;

    #[inline(never)]
    unsafe fn enabled<R>(body: impl FnOnce() -> R) -> R {
        body()
    }

    #[inline(always)]
    unsafe fn splat(x: T) -> Self {
        Self([x; LANES])
    }

    #[inline(always)]
    unsafe fn add(self, other: Self) -> Self {
        Self(std::array::from_fn(|lane| self.0[lane] + other.0[lane]))
    }

    #[inline(always)]
    unsafe fn sub(self, other: Self) -> Self {
        Self(std::array::from_fn(|lane| self.0[lane] - other.0[lane]))
    }

    #[inline(always)]
    unsafe fn mul(self, other: Self) -> Self {
        Self(std::array::from_fn(|lane| self.0[lane] * other.0[lane]))
    }

    #[inline(always)]
    unsafe fn div(self, other: Self) -> Self {
        Self(std::array::from_fn(|lane| self.0[lane] / other.0[lane]))
    }

    #[inline(always)]
    unsafe fn max(self, other: Self) -> Self {
        // SAFETY: it needs no instructions.
        unsafe { other.if_less(self, self, other) }
    }

    #[inline(always)]
    unsafe fn if_less(self, other: Self, yes: Self, no: Self) -> Self {
        let chosen =
            |lane: usize| if self.0[lane] < other.0[lane] { yes.0[lane] } else { no.0[lane] };
        Self(std::array::from_fn(chosen))
    }

    #[inline(always)]
    unsafe fn low_bits_as_exponent(self) -> Self {
        Self(self.0.map(T::low_bits_as_exponent))
    }

    #[inline(always)]
    unsafe fn mul_add(self, factor: Self, addend: Self) -> Self {
        Self(std::array::from_fn(|lane| self.0[lane].times_plus(factor.0[lane], addend.0[lane])))
    }

    #[inline(always)]
    unsafe fn exchange<const DISTANCE: usize>(mut self, mut other: Self) -> [Self; 2] {
        for lane in (0..LANES).filter(|lane| lane & DISTANCE != 0) {
            std::mem::swap(&mut self.0[lane], &mut other.0[lane - DISTANCE]);
        }
        [self, other]
    }
}
