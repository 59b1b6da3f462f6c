//! NEON, which every AArch64 processor has.
//!
//! It has no masks, so part of a vector is moved in pieces. A call of `memcpy` in their place would
//! push a tile's sums out of their registers.

#![allow(unsafe_op_in_unsafe_fn, reason = "each body is intrinsics, under the trait's contract")]

use std::arch::aarch64::*;
use std::arch::asm;

use super::Simd;

/// Declares a vector type from its intrinsics, and its other methods.
macro_rules! simd {
    (
        $name:ident($vector:ty): $float:ty, $splat:ident, $fma:ident, $is_less:ident, $select:ident,
        $sum:ident, $($binary:ident = $intrinsic:ident),*; $($method:item)*
    ) => {
        #[derive(Clone, Copy)]
        #[repr(transparent)]
        pub(crate) struct $name($vector);

        impl Simd for $name {
            type Float = $float;
            const TILE_VECTORS: usize = 4;
            const MULTIPLIES_BY_LANE: bool = true;

            #[inline(never)]
            unsafe fn enabled<R>(body: impl FnOnce() -> R) -> R {
                body()
            }

            #[inline(always)]
            unsafe fn splat(x: $float) -> Self {
                Self($splat(x))
            }

            $(
                #[inline(always)]
                unsafe fn $binary(self, other: Self) -> Self {
                    Self($intrinsic(self.0, other.0))
                }
            )*

            /// Neither `fmax` nor `fmaxnm` gives `other` for a NaN on either side.
            #[inline(always)]
            unsafe fn max(self, other: Self) -> Self {
                other.if_less(self, self, other)
            }

            #[inline(always)]
            unsafe fn if_less(self, other: Self, yes: Self, no: Self) -> Self {
                Self($select($is_less(self.0, other.0), yes.0, no.0))
            }

            #[inline(always)]
            unsafe fn mul_add(self, factor: Self, addend: Self) -> Self {
                Self($fma(addend.0, self.0, factor.0))
            }

            #[inline(always)]
            unsafe fn sum(self) -> $float {
                $sum(self.0)
            }

            $(#[inline(always)] $method)*
        }
    };
}

simd! {
    Single(float32x4_t): f32, vdupq_n_f32, vfmaq_f32, vcltq_f32, vbslq_f32, vaddvq_f32,
    add = vaddq_f32, sub = vsubq_f32, mul = vmulq_f32, div = vdivq_f32;

    unsafe fn low_bits_as_exponent(self) -> Self {
        Self(vreinterpretq_f32_u32(vshlq_n_u32::<23>(vreinterpretq_u32_f32(self.0))))
    }

    unsafe fn exchange<const DISTANCE: usize>(self, other: Self) -> [Self; 2] {
        let (a, b) = (self.0, other.0);
        match DISTANCE {
            1 => [Self(vtrn1q_f32(a, b)), Self(vtrn2q_f32(a, b))],
            _ => [
                Self(vcombine_f32(vget_low_f32(a), vget_low_f32(b))),
                Self(vcombine_f32(vget_high_f32(a), vget_high_f32(b))),
            ],
        }
    }

    unsafe fn load_part(from: *const f32, len: usize) -> Self {
        let zeros = vdup_n_f32(0.0);
        Self(match len {
            0 => vcombine_f32(zeros, zeros),
            1 => vcombine_f32(vld1_lane_f32::<0>(from, zeros), zeros),
            2 => vcombine_f32(vld1_f32(from), zeros),
            3 => vcombine_f32(vld1_f32(from), vld1_lane_f32::<0>(from.add(2), zeros)),
            _ => vld1q_f32(from),
        })
    }

    unsafe fn store_part(self, to: *mut f32, len: usize) {
        match len {
            0 => {}
            1 => vst1q_lane_f32::<0>(to, self.0),
            2 => vst1_f32(to, vget_low_f32(self.0)),
            3 => {
                vst1_f32(to, vget_low_f32(self.0));
                vst1q_lane_f32::<2>(to.add(2), self.0);
            }
            _ => self.store(to),
        }
    }

    unsafe fn alternate_lanes(self, other: Self) -> Self {
        let (even, odd) = (vuzp1q_f32(self.0, self.0), vuzp2q_f32(other.0, other.0));
        Self(vcombine_f32(vget_low_f32(even), vget_low_f32(odd)))
    }

    unsafe fn widen<const IS_BF16: bool>(from: *const u16) -> Self {
        widen_4::<IS_BF16>(vld1_u16(from))
    }

    unsafe fn widen_part<const IS_BF16: bool>(from: *const u16, len: usize) -> Self {
        let mut bits = 0;
        for lane in 0..Self::LANES {
            if lane < len {
                bits |= u64::from(from.add(lane).read()) << (16 * lane);
            }
        }
        widen_4::<IS_BF16>(vcreate_u16(bits))
    }

    unsafe fn levels(from: *const i8) -> Self {
        Self(vcvtq_f32_s32(four_bytes(from)))
    }

    unsafe fn nibbles(from: *const i8) -> [Self; 2] {
        let bytes = four_bytes(from);
        let low = vshrq_n_s32::<28>(vshlq_n_s32::<28>(bytes));
        [Self(vcvtq_f32_s32(low)), Self(vcvtq_f32_s32(vshrq_n_s32::<4>(bytes)))]
    }
}

simd! {
    Double(float64x2_t): f64, vdupq_n_f64, vfmaq_f64, vcltq_f64, vbslq_f64, vaddvq_f64,
    add = vaddq_f64, sub = vsubq_f64, mul = vmulq_f64, div = vdivq_f64;

    unsafe fn low_bits_as_exponent(self) -> Self {
        Self(vreinterpretq_f64_u64(vshlq_n_u64::<52>(vreinterpretq_u64_f64(self.0))))
    }

    unsafe fn exchange<const DISTANCE: usize>(self, other: Self) -> [Self; 2] {
        [Self(vtrn1q_f64(self.0, other.0)), Self(vtrn2q_f64(self.0, other.0))]
    }

    unsafe fn load_part(from: *const f64, len: usize) -> Self {
        match len {
            0 => Self::zero(),
            1 => Self(vcombine_f64(vld1_f64(from), vdup_n_f64(0.0))),
            _ => Self::load(from),
        }
    }

    unsafe fn store_part(self, to: *mut f64, len: usize) {
        match len {
            0 => {}
            1 => vst1q_lane_f64::<0>(to, self.0),
            _ => self.store(to),
        }
    }

    unsafe fn alternate_lanes(self, other: Self) -> Self {
        Self(vcombine_f64(vget_low_f64(self.0), vget_high_f64(other.0)))
    }
}

/// Reads four signed bytes, each into a lane.
#[inline(always)]
unsafe fn four_bytes(from: *const i8) -> int32x4_t {
    let bytes = vcreate_s8(from.cast::<u32>().read_unaligned().into());
    vmovl_s16(vget_low_s16(vmovl_s8(bytes)))
}

#[inline(always)]
unsafe fn widen_4<const IS_BF16: bool>(bits: uint16x4_t) -> Single {
    if IS_BF16 {
        return Single(vreinterpretq_f32_u32(vshll_n_u16::<16>(bits)));
    }
    let wide;
    asm!(
        "fcvtl {:v}.4s, {:v}.4h",
        lateout(vreg) wide,
        in(vreg) bits,
        options(pure, nomem, nostack),
    );
    Single(wide)
}
