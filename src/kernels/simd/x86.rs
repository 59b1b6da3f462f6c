//! AVX2 and AVX-512.

#![allow(unsafe_op_in_unsafe_fn, reason = "each body is intrinsics, under the trait's contract")]

use std::arch::x86_64::*;
use std::mem::transmute;
use std::ops::Range;

use super::Simd;

/// Declares a vector type from its intrinsics for arithmetic, and its other methods.
macro_rules! simd {
    (
        $name:ident($vector:ty): $float:ty, $features:literal, $tile_vectors:literal,
        $splat:ident, $mul_add:ident, $($binary:ident = $intrinsic:ident),*; $($method:item)*
    ) => {
        #[derive(Clone, Copy)]
        #[repr(transparent)]
        pub(crate) struct $name($vector);

        impl Simd for $name {
            type Float = $float;
            const TILE_VECTORS: usize = $tile_vectors;

            #[target_feature(enable = $features)]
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

            #[inline(always)]
            unsafe fn mul_add(self, factor: Self, addend: Self) -> Self {
                Self($mul_add(self.0, factor.0, addend.0))
            }

            $(#[inline(always)] $method)*
        }
    };
}

simd! {
    Avx512Single(__m512): f32, "avx512f,avx512dq,avx512vl,avx512bw", 4,
    _mm512_set1_ps, _mm512_fmadd_ps,
    add = _mm512_add_ps, sub = _mm512_sub_ps, mul = _mm512_mul_ps,
    div = _mm512_div_ps, max = _mm512_max_ps;

    unsafe fn if_less(self, other: Self, yes: Self, no: Self) -> Self {
        Self(_mm512_mask_blend_ps(_mm512_cmp_ps_mask::<_CMP_LT_OQ>(self.0, other.0), no.0, yes.0))
    }

    unsafe fn low_bits_as_exponent(self) -> Self {
        Self(_mm512_castsi512_ps(_mm512_slli_epi32::<23>(_mm512_castps_si512(self.0))))
    }

    unsafe fn exchange<const DISTANCE: usize>(self, other: Self) -> [Self; 2] {
        exchange_words(self.0, other.0, const { exchanged(DISTANCE) }).map(Self)
    }

    unsafe fn load_part(from: *const f32, len: usize) -> Self {
        Self(_mm512_maskz_loadu_ps(first_bits(len), from))
    }

    unsafe fn store_part(self, to: *mut f32, len: usize) {
        _mm512_mask_storeu_ps(to, first_bits(len), self.0);
    }

    unsafe fn load_lanes(from: *const f32, lanes: Range<usize>) -> Self {
        Self(_mm512_maskz_loadu_ps(first_bits(lanes.end) & !first_bits(lanes.start), from))
    }

    unsafe fn alternate_lanes(self, other: Self) -> Self {
        let sources = _mm512_setr_epi32(0, 2, 4, 6, 8, 10, 12, 14, 17, 19, 21, 23, 25, 27, 29, 31);
        Self(_mm512_permutex2var_ps(self.0, sources, other.0))
    }

    unsafe fn widen<const IS_BF16: bool>(from: *const u16) -> Self {
        widen_16::<IS_BF16>(_mm256_loadu_si256(from.cast()))
    }

    unsafe fn widen_part<const IS_BF16: bool>(from: *const u16, len: usize) -> Self {
        widen_16::<IS_BF16>(_mm256_maskz_loadu_epi16(first_bits(len), from.cast()))
    }

    unsafe fn levels(from: *const i8) -> Self {
        Self(_mm512_cvtepi32_ps(_mm512_cvtepi8_epi32(_mm_loadu_si128(from.cast()))))
    }

    unsafe fn nibbles(from: *const i8) -> [Self; 2] {
        let bytes = _mm512_cvtepi8_epi32(_mm_loadu_si128(from.cast()));
        let low = _mm512_srai_epi32::<28>(_mm512_slli_epi32::<28>(bytes));
        [Self(_mm512_cvtepi32_ps(low)), Self(_mm512_cvtepi32_ps(_mm512_srai_epi32::<4>(bytes)))]
    }

    unsafe fn mul_add_pairs(self, factor: Self, addend: Self) -> Self {
        Self(dot_pairs(addend.0, self.0, factor.0))
    }

    unsafe fn sum(self) -> f32 {
        _mm512_reduce_add_ps(self.0)
    }
}

simd! {
    Avx512Double(__m512d): f64, "avx512f,avx512dq,avx512vl,avx512bw", 4,
    _mm512_set1_pd, _mm512_fmadd_pd,
    add = _mm512_add_pd, sub = _mm512_sub_pd, mul = _mm512_mul_pd,
    div = _mm512_div_pd, max = _mm512_max_pd;

    unsafe fn if_less(self, other: Self, yes: Self, no: Self) -> Self {
        Self(_mm512_mask_blend_pd(_mm512_cmp_pd_mask::<_CMP_LT_OQ>(self.0, other.0), no.0, yes.0))
    }

    unsafe fn low_bits_as_exponent(self) -> Self {
        Self(_mm512_castsi512_pd(_mm512_slli_epi64::<52>(_mm512_castpd_si512(self.0))))
    }

    unsafe fn exchange<const DISTANCE: usize>(self, other: Self) -> [Self; 2] {
        let [a, b] = [_mm512_castpd_ps(self.0), _mm512_castpd_ps(other.0)];
        let [a, b] = exchange_words(a, b, const { exchanged(2 * DISTANCE) });
        [Self(_mm512_castps_pd(a)), Self(_mm512_castps_pd(b))]
    }

    unsafe fn load_part(from: *const f64, len: usize) -> Self {
        Self(_mm512_maskz_loadu_pd(first_bits(len) as u8, from))
    }

    unsafe fn store_part(self, to: *mut f64, len: usize) {
        _mm512_mask_storeu_pd(to, first_bits(len) as u8, self.0);
    }
}

simd! {
    Avx2Single(__m256): f32, "avx2,fma,f16c", 2, _mm256_set1_ps, _mm256_fmadd_ps,
    add = _mm256_add_ps, sub = _mm256_sub_ps, mul = _mm256_mul_ps,
    div = _mm256_div_ps, max = _mm256_max_ps;

    unsafe fn if_less(self, other: Self, yes: Self, no: Self) -> Self {
        Self(_mm256_blendv_ps(no.0, yes.0, _mm256_cmp_ps::<_CMP_LT_OQ>(self.0, other.0)))
    }

    unsafe fn low_bits_as_exponent(self) -> Self {
        Self(_mm256_castsi256_ps(_mm256_slli_epi32::<23>(_mm256_castps_si256(self.0))))
    }

    unsafe fn exchange<const DISTANCE: usize>(self, other: Self) -> [Self; 2] {
        let (a, b) = (self.0, other.0);
        match DISTANCE {
            1 => [
                Self(_mm256_blend_ps::<0xaa>(a, _mm256_moveldup_ps(b))),
                Self(_mm256_blend_ps::<0xaa>(_mm256_movehdup_ps(a), b)),
            ],
            2 => [Self(_mm256_shuffle_ps::<0x44>(a, b)), Self(_mm256_shuffle_ps::<0xee>(a, b))],
            _ => [Self(_mm256_permute2f128_ps::<0x20>(a, b)), Self(_mm256_permute2f128_ps::<0x31>(a, b))],
        }
    }

    unsafe fn load_part(from: *const f32, len: usize) -> Self {
        Self(_mm256_maskload_ps(from, first_words(len)))
    }

    unsafe fn store_part(self, to: *mut f32, len: usize) {
        _mm256_maskstore_ps(to, first_words(len), self.0);
    }

    unsafe fn load_lanes(from: *const f32, lanes: Range<usize>) -> Self {
        let mask = _mm256_andnot_si256(first_words(lanes.start), first_words(lanes.end));
        Self(_mm256_maskload_ps(from, mask))
    }

    unsafe fn alternate_lanes(self, other: Self) -> Self {
        let mixed = _mm256_castps_pd(_mm256_shuffle_ps::<0xd8>(self.0, other.0));
        Self(_mm256_castpd_ps(_mm256_permute4x64_pd::<0xd8>(mixed)))
    }

    unsafe fn levels(from: *const i8) -> Self {
        Self(_mm256_cvtepi32_ps(_mm256_cvtepi8_epi32(_mm_loadl_epi64(from.cast()))))
    }

    unsafe fn nibbles(from: *const i8) -> [Self; 2] {
        let bytes = _mm256_cvtepi8_epi32(_mm_loadl_epi64(from.cast()));
        let low = _mm256_srai_epi32::<28>(_mm256_slli_epi32::<28>(bytes));
        [Self(_mm256_cvtepi32_ps(low)), Self(_mm256_cvtepi32_ps(_mm256_srai_epi32::<4>(bytes)))]
    }

    unsafe fn sum(self) -> f32 {
        let four = _mm_add_ps(_mm256_castps256_ps128(self.0), _mm256_extractf128_ps::<1>(self.0));
        let two = _mm_add_ps(four, _mm_movehl_ps(four, four));
        _mm_cvtss_f32(_mm_add_ss(two, _mm_movehdup_ps(two)))
    }

    unsafe fn widen<const IS_BF16: bool>(from: *const u16) -> Self {
        let bits = _mm_loadu_si128(from.cast());
        match IS_BF16 {
            true => Self(_mm256_castsi256_ps(_mm256_slli_epi32::<16>(_mm256_cvtepu16_epi32(bits)))),
            false => Self(_mm256_cvtph_ps(bits)),
        }
    }
}

simd! {
    Avx2Double(__m256d): f64, "avx2,fma,f16c", 2, _mm256_set1_pd, _mm256_fmadd_pd,
    add = _mm256_add_pd, sub = _mm256_sub_pd, mul = _mm256_mul_pd,
    div = _mm256_div_pd, max = _mm256_max_pd;

    unsafe fn if_less(self, other: Self, yes: Self, no: Self) -> Self {
        Self(_mm256_blendv_pd(no.0, yes.0, _mm256_cmp_pd::<_CMP_LT_OQ>(self.0, other.0)))
    }

    unsafe fn low_bits_as_exponent(self) -> Self {
        Self(_mm256_castsi256_pd(_mm256_slli_epi64::<52>(_mm256_castpd_si256(self.0))))
    }

    unsafe fn exchange<const DISTANCE: usize>(self, other: Self) -> [Self; 2] {
        let (a, b) = (self.0, other.0);
        match DISTANCE {
            1 => [Self(_mm256_unpacklo_pd(a, b)), Self(_mm256_unpackhi_pd(a, b))],
            _ => [Self(_mm256_permute2f128_pd::<0x20>(a, b)), Self(_mm256_permute2f128_pd::<0x31>(a, b))],
        }
    }

    unsafe fn load_part(from: *const f64, len: usize) -> Self {
        Self(_mm256_maskload_pd(from, first_words(2 * len)))
    }

    unsafe fn store_part(self, to: *mut f64, len: usize) {
        _mm256_maskstore_pd(to, first_words(2 * len), self.0);
    }
}

#[inline(always)]
fn first_bits(len: usize) -> u16 {
    ((1_u32 << len) - 1) as u16
}

#[inline(always)]
unsafe fn first_words(len: usize) -> __m256i {
    _mm256_cmpgt_epi32(_mm256_set1_epi32(len as i32), _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7))
}

#[inline(always)]
unsafe fn widen_16<const IS_BF16: bool>(bits: __m256i) -> Avx512Single {
    Avx512Single(match IS_BF16 {
        true => _mm512_castsi512_ps(_mm512_slli_epi32::<16>(_mm512_cvtepu16_epi32(bits))),
        false => _mm512_cvtph_ps(bits),
    })
}

/// The intrinsic could not be inlined into a function that has only the other extensions.
#[inline]
#[target_feature(enable = "avx512f")]
unsafe fn dot_pairs(mut sums: __m512, a: __m512, b: __m512) -> __m512 {
    std::arch::asm!(
        "vdpbf16ps {}, {}, {}",
        inout(zmm_reg) sums,
        in(zmm_reg) a,
        in(zmm_reg) b,
        options(pure, nomem, nostack, preserves_flags),
    );
    sums
}

/// The indices, among the 32 words of two vectors, that make up each result of an exchange.
const fn exchanged(distance: usize) -> [[u32; 16]; 2] {
    let (mut sources, mut lane) = ([[0; 16]; 2], 0);
    while lane < 16 {
        let lower = if lane & distance == 0 { lane } else { 16 + lane - distance };
        (sources[0][lane], sources[1][lane]) = (lower as u32, (lower + distance) as u32);
        lane += 1;
    }
    sources
}

#[inline(always)]
unsafe fn exchange_words(a: __m512, b: __m512, sources: [[u32; 16]; 2]) -> [__m512; 2] {
    let [first, second] = transmute::<[[u32; 16]; 2], [__m512i; 2]>(sources);
    [_mm512_permutex2var_ps(a, first, b), _mm512_permutex2var_ps(a, second, b)]
}
