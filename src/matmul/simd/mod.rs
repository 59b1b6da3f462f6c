//! The vectors that the kernels are written in.
//!
//! Every method is unsafe for the same reasons: the processor must have the instructions, and a
//! pointer must be valid for the lanes that are read or written. None needs alignment to a vector.

#[cfg(target_arch = "x86_64")]
pub(crate) mod x86;

use std::ops::Add;

/// The most lanes in a vector.
pub(crate) const MAX_LANES: usize = 16;

/// Evaluates `$body` in a function of its own that has the instructions of `$simd`.
macro_rules! vectorised {
    ($simd:ty, $body:expr) => {
        <$simd>::enabled(
            #[inline(always)]
            || $body,
        )
    };
}

/// Evaluates `$body` with `$reader` as the [`Reader`] of `$element`.
macro_rules! with_reader {
    ($simd:ty, $element:expr, |$reader:ident| $body:expr) => {
        match $element {
            $crate::Element::F16 if <$simd>::IS_F32 => {
                type $reader = $crate::simd::Half<false>;
                $body
            }
            $crate::Element::Bf16 if <$simd>::IS_F32 => {
                type $reader = $crate::simd::Half<true>;
                $body
            }
            _ => {
                type $reader = $crate::simd::Native;
                $body
            }
        }
    };
}

pub(crate) use {vectorised, with_reader};

pub(crate) trait Float: Copy + Default + From<f32> + Add<Output = Self> {
    /// Rounds once only where that takes one instruction.
    fn times_plus(self, factor: Self, addend: Self) -> Self;
}

macro_rules! float {
    ($($type:ty),*) => {$(
        impl Float for $type {
            #[inline(always)]
            fn times_plus(self, factor: Self, addend: Self) -> Self {
                match cfg!(any(target_arch = "aarch64", target_feature = "fma")) {
                    true => self.mul_add(factor, addend),
                    false => self * factor + addend,
                }
            }
        }
    )*};
}

float!(f32, f64);

pub(crate) trait Simd: Copy {
    type Float: Float;
    const LANES: usize = size_of::<Self>() / size_of::<Self::Float>();
    const IS_F32: bool = size_of::<Self::Float>() == 4;
    /// How many vectors of sums a row of a tile has room for in registers.
    const TILE_VECTORS: usize;

    /// Runs `body`, which must be `#[inline(always)]`, as a function with these instructions.
    unsafe fn enabled<R>(body: impl FnOnce() -> R) -> R;

    unsafe fn splat(x: Self::Float) -> Self;
    unsafe fn add(self, other: Self) -> Self;
    unsafe fn mul_add(self, factor: Self, addend: Self) -> Self;
    /// Swaps the upper `DISTANCE` of each `2 * DISTANCE` lanes with the lower ones of `other`.
    unsafe fn exchange<const DISTANCE: usize>(self, other: Self) -> [Self; 2];

    #[inline(always)]
    unsafe fn zero() -> Self {
        // SAFETY: see the module.
        unsafe { Self::splat(Self::Float::default()) }
    }

    #[inline(always)]
    unsafe fn load(from: *const Self::Float) -> Self {
        // SAFETY: see the module.
        unsafe { from.cast::<Self>().read_unaligned() }
    }

    #[inline(always)]
    unsafe fn store(self, to: *mut Self::Float) {
        // SAFETY: see the module.
        unsafe { to.cast::<Self>().write_unaligned(self) }
    }

    /// The first `len` lanes, and zeros.
    #[inline(always)]
    unsafe fn load_part(from: *const Self::Float, len: usize) -> Self {
        // SAFETY: see the module.
        unsafe { Self::load(padded(from, len).as_ptr()) }
    }

    #[inline(always)]
    unsafe fn store_part(self, to: *mut Self::Float, len: usize) {
        // SAFETY: see the module.
        unsafe { to.copy_from_nonoverlapping((&raw const self).cast(), len) }
    }

    /// Reads `bf16` or `f16`.
    #[inline(always)]
    unsafe fn widen<const IS_BF16: bool>(from: *const u16) -> Self {
        let mut lanes = [Self::Float::default(); MAX_LANES];
        for (lane, wide) in lanes[..Self::LANES].iter_mut().enumerate() {
            // SAFETY: see the module.
            let bits = unsafe { from.add(lane).read() };
            *wide = match IS_BF16 {
                true => f32::from_bits(u32::from(bits) << 16).into(),
                false => half::f16::from_bits(bits).to_f32_const().into(),
            };
        }
        // SAFETY: see the module.
        unsafe { Self::load(lanes.as_ptr()) }
    }

    #[inline(always)]
    unsafe fn widen_part<const IS_BF16: bool>(from: *const u16, len: usize) -> Self {
        // SAFETY: see the module.
        unsafe { Self::widen::<IS_BF16>(padded(from, len).as_ptr()) }
    }

    /// The sum of the lanes.
    #[inline(always)]
    unsafe fn sum(self) -> Self::Float {
        let mut lanes = [Self::Float::default(); MAX_LANES];
        // SAFETY: see the module.
        unsafe { self.store(lanes.as_mut_ptr()) };
        for half in (0..Self::LANES.ilog2()).rev() {
            for lane in 0..1 << half {
                lanes[lane] = lanes[lane] + lanes[lane + (1 << half)];
            }
        }
        lanes[0]
    }

    /// Transposes the first `LANES` of `rows`.
    #[inline(always)]
    unsafe fn transpose(rows: &mut [Self; MAX_LANES]) {
        // SAFETY: see the module.
        unsafe {
            exchange_all::<Self, 8>(rows);
            exchange_all::<Self, 4>(rows);
            exchange_all::<Self, 2>(rows);
            exchange_all::<Self, 1>(rows);
        }
    }
}

#[inline(always)]
unsafe fn exchange_all<S: Simd, const DISTANCE: usize>(rows: &mut [S; MAX_LANES]) {
    for pair in 0..if DISTANCE < S::LANES { S::LANES / 2 } else { 0 } {
        let row = pair / DISTANCE * 2 * DISTANCE + pair % DISTANCE;
        // SAFETY: see the module.
        [rows[row], rows[row + DISTANCE]] =
            unsafe { rows[row].exchange::<DISTANCE>(rows[row + DISTANCE]) };
    }
}

#[inline(always)]
unsafe fn padded<T: Copy + Default>(from: *const T, len: usize) -> [T; MAX_LANES] {
    let mut lanes = [T::default(); MAX_LANES];
    // SAFETY: see the module.
    unsafe { lanes.as_mut_ptr().copy_from_nonoverlapping(from, len) };
    lanes
}

/// A way to read an operand's elements as vectors.
pub(crate) trait Reader {
    /// `len` lanes from the element at `offset`, and zeros.
    unsafe fn read<S: Simd>(base: *const u8, offset: isize, len: usize) -> S;
}

/// Elements of the result's own type.
pub(crate) struct Native;
/// `bf16` or `f16`.
pub(crate) struct Half<const IS_BF16: bool>;

impl Reader for Native {
    #[inline(always)]
    unsafe fn read<S: Simd>(base: *const u8, offset: isize, len: usize) -> S {
        let from = base.cast::<S::Float>().wrapping_offset(offset);
        // SAFETY: see the module.
        unsafe { if len == S::LANES { S::load(from) } else { S::load_part(from, len) } }
    }
}

impl<const IS_BF16: bool> Reader for Half<IS_BF16> {
    #[inline(always)]
    unsafe fn read<S: Simd>(base: *const u8, offset: isize, len: usize) -> S {
        let from = base.cast::<u16>().wrapping_offset(offset);
        // SAFETY: see the module.
        unsafe {
            if len == S::LANES {
                S::widen::<IS_BF16>(from)
            } else {
                S::widen_part::<IS_BF16>(from, len)
            }
        }
    }
}

/// An array, which compilers keep in one 128-bit register.
#[derive(Clone, Copy)]
#[repr(C, align(16))]
pub(crate) struct Portable<T, const LANES: usize>([T; LANES]);

impl<T: Float, const LANES: usize> Simd for Portable<T, LANES> {
    type Float = T;
    const TILE_VECTORS: usize = if cfg!(target_arch = "aarch64") { 4 } else { 2 };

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
