//! The vectors that the kernels are written in.
//!
//! Every method is unsafe for the same reasons: the processor must have the instructions, and a
//! pointer must be valid for the lanes that are read or written. None needs alignment to a vector.

mod exp;
#[cfg(target_arch = "aarch64")]
pub(crate) mod neon;
#[cfg(not(target_arch = "aarch64"))]
pub(crate) mod portable;
pub(crate) mod read;
#[cfg(target_arch = "x86_64")]
pub(crate) mod x86;

use std::ops::{Add, Div, Mul, Range, Sub};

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
                type $reader = $crate::simd::read::Half<false>;
                $body
            }
            $crate::Element::Bf16 if <$simd>::IS_F32 => {
                type $reader = $crate::simd::read::Half<true>;
                $body
            }
            _ => {
                type $reader = $crate::simd::Native;
                $body
            }
        }
    };
}

/// Evaluates `$body` with `$simd` as the vector of `$vectors` whose lanes hold `$element`, once widened.
macro_rules! with_simd {
    ($vectors:expr, $element:expr, |$simd:ident| $body:expr) => {
        match ($vectors, $element.bytes() == 8) {
            #[cfg(target_arch = "x86_64")]
            ($crate::Vectors::Avx512, false) => {
                type $simd = $crate::simd::x86::Avx512Single;
                $body
            }
            #[cfg(target_arch = "x86_64")]
            ($crate::Vectors::Avx512, true) => {
                type $simd = $crate::simd::x86::Avx512Double;
                $body
            }
            #[cfg(target_arch = "x86_64")]
            ($crate::Vectors::Avx2, false) => {
                type $simd = $crate::simd::x86::Avx2Single;
                $body
            }
            #[cfg(target_arch = "x86_64")]
            ($crate::Vectors::Avx2, true) => {
                type $simd = $crate::simd::x86::Avx2Double;
                $body
            }
            (_, false) => {
                type $simd = $crate::simd::baseline::Single;
                $body
            }
            (_, true) => {
                type $simd = $crate::simd::baseline::Double;
                $body
            }
        }
    };
}

#[cfg(target_arch = "aarch64")]
pub(crate) use neon as baseline;
#[cfg(not(target_arch = "aarch64"))]
pub(crate) use portable as baseline;
pub(crate) use read::{Native, Reader, Visibility};
pub(crate) use {vectorised, with_reader, with_simd};

pub(crate) trait Float:
    Copy
    + Default
    + PartialOrd
    + Send
    + Sync
    + From<f32>
    + Into<f64>
    + Add<Output = Self>
    + Sub<Output = Self>
    + Mul<Output = Self>
    + Div<Output = Self>
    + 'static
{
    const ZERO: Self;
    const NEG_INFINITY: Self;

    fn nearest(x: f64) -> Self;
    fn is_finite(self) -> bool;
}

macro_rules! float {
    ($($type:ty),*) => {$(
        impl Float for $type {
            const ZERO: Self = 0.0;
            const NEG_INFINITY: Self = <$type>::NEG_INFINITY;

            #[inline(always)]
            fn nearest(x: f64) -> Self {
                x as $type
            }

            #[inline(always)]
            fn is_finite(self) -> bool {
                self.is_finite()
            }
        }
    )*};
}

float!(f32, f64);

pub(crate) trait Simd: Copy + Send + Sync + 'static {
    type Float: Float;
    const LANES: usize = size_of::<Self>() / size_of::<Self::Float>();
    const IS_F32: bool = size_of::<Self::Float>() == 4;
    /// How many vectors of sums a row of a tile has room for in registers.
    const TILE_VECTORS: usize;
    const TILE_WIDTH: usize = Self::TILE_VECTORS * Self::LANES;
    /// Whether a multiply-add can take one lane of a register for a factor, so that [`Simd::splat_lane`] is free.
    const MULTIPLIES_BY_LANE: bool = false;

    /// Runs `body`, which must be `#[inline(always)]`, as a function with these instructions.
    unsafe fn enabled<R>(body: impl FnOnce() -> R) -> R;

    unsafe fn splat(x: Self::Float) -> Self;
    unsafe fn add(self, other: Self) -> Self;
    unsafe fn sub(self, other: Self) -> Self;
    unsafe fn mul(self, other: Self) -> Self;
    unsafe fn div(self, other: Self) -> Self;
    /// This where it is greater than `other`, and otherwise `other`.
    unsafe fn max(self, other: Self) -> Self;
    /// `yes` where this is less than `other`, and otherwise `no`.
    unsafe fn if_less(self, other: Self, yes: Self, no: Self) -> Self;
    /// In each lane, the number whose exponent field is the low bits of this one.
    unsafe fn low_bits_as_exponent(self) -> Self;
    unsafe fn mul_add(self, factor: Self, addend: Self) -> Self;
    /// Swaps the upper `DISTANCE` of each `2 * DISTANCE` lanes with the lower ones of `other`.
    unsafe fn exchange<const DISTANCE: usize>(self, other: Self) -> [Self; 2];

    #[inline(always)]
    unsafe fn zero() -> Self {
        // SAFETY: see the module.
        unsafe { Self::splat(Self::Float::default()) }
    }

    #[inline(always)]
    unsafe fn splat_lane(self, lane: usize) -> Self {
        // SAFETY: see the module. The lane must be one of the vector's.
        unsafe { Self::splat((&raw const self).cast::<Self::Float>().add(lane).read()) }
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

    /// These `lanes`, and zeros. The others are not read, and may lie outside the allocation.
    #[inline(always)]
    unsafe fn load_lanes(from: *const Self::Float, lanes: Range<usize>) -> Self {
        let mut own = [Self::Float::ZERO; MAX_LANES];
        // SAFETY: see the module.
        unsafe {
            if lanes.len() == Self::LANES {
                return Self::load(from);
            }
            for lane in (0..Self::LANES).filter(|lane| lanes.contains(lane)) {
                own[lane] = from.wrapping_add(lane).read();
            }
            Self::load(own.as_ptr())
        }
    }

    #[inline(always)]
    unsafe fn store_part(self, to: *mut Self::Float, len: usize) {
        // SAFETY: see the module.
        unsafe { to.copy_from_nonoverlapping((&raw const self).cast(), len) }
    }

    /// [`Simd::load_part`], for a `len` that is often all lanes.
    #[inline(always)]
    unsafe fn load_first(from: *const Self::Float, len: usize) -> Self {
        // SAFETY: see the module.
        unsafe { if len == Self::LANES { Self::load(from) } else { Self::load_part(from, len) } }
    }

    /// [`Simd::store_part`], for a `len` that is often all lanes.
    #[inline(always)]
    unsafe fn store_first(self, to: *mut Self::Float, len: usize) {
        // SAFETY: see the module.
        unsafe { if len == Self::LANES { self.store(to) } else { self.store_part(to, len) } }
    }

    #[inline(always)]
    unsafe fn constant(x: f64) -> Self {
        // SAFETY: see the module.
        unsafe { Self::splat(Self::Float::nearest(x)) }
    }

    /// `e^x` of lanes that are not positive. It is 0 where it would be subnormal.
    #[inline(always)]
    unsafe fn exp(self) -> Self {
        // SAFETY: see the module.
        unsafe { exp::exp(self) }
    }

    /// Reads `bf16` or `f16`.
    #[inline(always)]
    unsafe fn widen<const IS_BF16: bool>(from: *const u16) -> Self {
        let mut lanes = [Self::Float::default(); MAX_LANES];
        for (lane, wide) in lanes[..Self::LANES].iter_mut().enumerate() {
            // SAFETY: see the module.
            *wide = unsafe { read::Half::<IS_BF16>::one::<Self>(from.cast(), lane as isize) };
        }
        // SAFETY: see the module.
        unsafe { Self::load(lanes.as_ptr()) }
    }

    #[inline(always)]
    unsafe fn widen_part<const IS_BF16: bool>(from: *const u16, len: usize) -> Self {
        // SAFETY: see the module.
        unsafe { Self::widen::<IS_BF16>(padded(from, len).as_ptr()) }
    }

    /// The even lanes of this vector, and then the odd ones of `other`.
    #[inline(always)]
    unsafe fn alternate_lanes(self, other: Self) -> Self {
        let mut lanes = [Self::Float::default(); 2 * MAX_LANES];
        // SAFETY: see the module.
        unsafe {
            other.store(lanes.as_mut_ptr().add(Self::LANES - 1));
            self.store(lanes.as_mut_ptr());
            (0..Self::LANES).for_each(|lane| lanes[lane] = lanes[2 * lane]);
            Self::load(lanes.as_ptr())
        }
    }

    /// Takes each lane of this and of `factor` for two `bf16`s, and adds the product of the high ones to
    /// `addend`, and then that of the low ones. It may take a subnormal for 0.
    #[inline(always)]
    unsafe fn mul_add_pairs(self, factor: Self, addend: Self) -> Self {
        // SAFETY: see the module. It is only used where lanes have 32 bits.
        unsafe {
            let halves = |pairs: Self, half: fn(u32) -> u32| {
                let mut words = [0; 2 * MAX_LANES];
                pairs.store(words.as_mut_ptr().cast());
                Self::load(words.map(half).as_ptr().cast())
            };
            let [high, low]: [fn(u32) -> u32; 2] = [|word| word >> 16 << 16, |word| word << 16];
            let sum = halves(self, high).mul_add(halves(factor, high), addend);
            halves(self, low).mul_add(halves(factor, low), sum)
        }
    }

    /// Reads signed bytes.
    #[inline(always)]
    unsafe fn levels(from: *const i8) -> Self {
        // SAFETY: see the module.
        unsafe { Self::of_bytes(from, |byte| byte) }
    }

    /// Reads bytes that each hold two signed numbers: the low halves, and the high ones.
    #[inline(always)]
    unsafe fn nibbles(from: *const i8) -> [Self; 2] {
        // SAFETY: see the module.
        unsafe {
            [Self::of_bytes(from, |byte| byte << 4 >> 4), Self::of_bytes(from, |byte| byte >> 4)]
        }
    }

    #[inline(always)]
    unsafe fn of_bytes(from: *const i8, level: impl Fn(i8) -> i8) -> Self {
        let mut lanes = [Self::Float::default(); MAX_LANES];
        // SAFETY: see the module.
        unsafe {
            for (lane, wide) in lanes[..Self::LANES].iter_mut().enumerate() {
                *wide = f32::from(level(from.add(lane).read())).into();
            }
            Self::load(lanes.as_ptr())
        }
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

/// Whether no element is an infinity or a NaN. With no early exit, the compiler uses vectors.
#[inline(always)]
pub(crate) fn are_finite<T: Float>(elements: &[T]) -> bool {
    elements.iter().fold(true, |all, x| all & x.is_finite())
}

#[inline(always)]
pub(crate) fn prefetch<T>(line: *const T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 processor has the instruction, and it never faults.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(line.cast());
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: every AArch64 processor has the instruction, and it never faults.
    unsafe {
        std::arch::asm!("prfm pldl1keep, [{}]", in(reg) line.addr(), options(nomem, nostack, preserves_flags));
    }
    let _ = line;
}

/// [`prefetch`], which leaves the first-level cache alone.
#[inline(always)]
pub(crate) fn prefetch_outer<T>(line: *const T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 processor has the instruction, and it never faults.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T1 }>(line.cast());
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: every AArch64 processor has the instruction, and it never faults.
    unsafe {
        std::arch::asm!("prfm pldl2keep, [{}]", in(reg) line.addr(), options(nomem, nostack, preserves_flags));
    }
    let _ = line;
}
