//! Reading an operand's elements as the floats that a kernel computes in.

use super::{Float, MAX_LANES, Simd};

/// The methods are unsafe as those of [`Simd`] are. An `offset` counts elements.
pub(crate) trait Reader {
    unsafe fn one<S: Simd>(base: *const u8, offset: isize) -> S::Float;

    /// `len` lanes, and zeros.
    #[inline(always)]
    unsafe fn read<S: Simd>(base: *const u8, offset: isize, len: usize) -> S {
        let mut lanes = [S::Float::ZERO; MAX_LANES];
        // SAFETY: see the trait.
        unsafe {
            for (at, lane) in (offset..).zip(&mut lanes[..len]) {
                *lane = Self::one::<S>(base, at);
            }
            S::load(lanes.as_ptr())
        }
    }
}

/// Elements of the result's own type.
pub(crate) struct Native;
/// `bf16` or `f16`.
pub(crate) struct Half<const IS_BF16: bool>;
/// A mask of bools, as what it adds to scores: 0 for true, and `-inf` for false.
pub(crate) struct Visibility;

impl Reader for Native {
    #[inline(always)]
    unsafe fn one<S: Simd>(base: *const u8, offset: isize) -> S::Float {
        // SAFETY: see the trait.
        unsafe { base.cast::<S::Float>().offset(offset).read() }
    }

    #[inline(always)]
    unsafe fn read<S: Simd>(base: *const u8, offset: isize, len: usize) -> S {
        // SAFETY: see the trait.
        unsafe { S::load_first(base.cast::<S::Float>().wrapping_offset(offset), len) }
    }
}

impl<const IS_BF16: bool> Reader for Half<IS_BF16> {
    #[inline(always)]
    unsafe fn one<S: Simd>(base: *const u8, offset: isize) -> S::Float {
        // SAFETY: see the trait.
        let bits = unsafe { base.cast::<u16>().offset(offset).read() };
        match IS_BF16 {
            true => f32::from_bits(u32::from(bits) << 16).into(),
            false => half::f16::from_bits(bits).to_f32_const().into(),
        }
    }

    #[inline(always)]
    unsafe fn read<S: Simd>(base: *const u8, offset: isize, len: usize) -> S {
        let from = base.cast::<u16>().wrapping_offset(offset);
        // SAFETY: see the trait.
        unsafe {
            if len == S::LANES {
                S::widen::<IS_BF16>(from)
            } else {
                S::widen_part::<IS_BF16>(from, len)
            }
        }
    }
}

impl Reader for Visibility {
    #[inline(always)]
    unsafe fn one<S: Simd>(base: *const u8, offset: isize) -> S::Float {
        // SAFETY: see the trait.
        if unsafe { base.offset(offset).read() } == 0 {
            S::Float::NEG_INFINITY
        } else {
            S::Float::ZERO
        }
    }
}
