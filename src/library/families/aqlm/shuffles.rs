//! Look-ups by AVX-512's byte shuffles, 64 outputs at a time.
//!
//! A shuffle picks from 128 bytes. So a table is kept as four planes, one for each byte of its
//! numbers, and a look-up takes two shuffles of each plane. That is still quicker than loading.

use std::arch::x86_64::*;
use std::array::from_fn;
use std::mem::transmute;

use super::look_up::{Batch, ENTRIES, Table};
use super::packing::BATCH;

const OUTPUTS: usize = 64;

/// One byte of each of a table's numbers.
type Plane = [__m512i; 4];

/// Adds to `sums` the numbers that `codes` pick from `tables`, in the order of the scalar code.
#[target_feature(enable = "avx512vbmi,avx512bw")]
pub(super) fn add_look_ups(
    sums: &mut [[f32; OUTPUTS]],
    tables: &[Table; BATCH],
    codes: &[[Batch; OUTPUTS]],
) {
    if sums.is_empty() {
        return;
    }
    let mut planes = [[[_mm512_setzero_si512(); 4]; 4]; BATCH];
    for (planes, table) in planes.iter_mut().zip(tables) {
        for (byte, plane) in planes.iter_mut().enumerate() {
            let bytes = from_fn(|entry| (table.0[entry].to_bits() >> (8 * byte)) as u8);
            // SAFETY: the two types have one size, and any bits are valid in both.
            *plane = unsafe { transmute::<[u8; ENTRIES], Plane>(bytes) };
        }
    }
    // Within each 16 outputs, the shuffles leave a 4 by 4 transpose. This is its own inverse.
    let transpose = _mm512_setr_epi32(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15);
    for (sums, codes) in sums.iter_mut().zip(codes) {
        // SAFETY: the sums fill four vectors, for which any bits are valid.
        let old: [__m512; 4] = unsafe { transmute(*sums) };
        // SAFETY: the codes fill a vector for each table.
        let codes: [__m512i; BATCH] = unsafe { transmute(*codes) };
        let mut even = old.map(|x| _mm512_permutexvar_ps(transpose, x));
        let mut odd = [_mm512_setzero_ps(); 4];
        let codes = interleaved(interleaved(interleaved(interleaved(codes))));
        for (planes, codes) in planes.as_chunks::<2>().0.iter().zip(codes.as_chunks::<2>().0) {
            let terms = [look_up(&planes[0], codes[0]), look_up(&planes[1], codes[1])];
            for quarter in 0..4 {
                even[quarter] = _mm512_add_ps(even[quarter], terms[0][quarter]);
                odd[quarter] = _mm512_add_ps(odd[quarter], terms[1][quarter]);
            }
        }
        let new = from_fn(|quarter| {
            _mm512_permutexvar_ps(transpose, _mm512_add_ps(even[quarter], odd[quarter]))
        });
        // SAFETY: the types have one size, and any bits are valid in both.
        *sums = unsafe { transmute::<[__m512; 4], [f32; OUTPUTS]>(new) };
    }
}

/// One of the four rounds that transpose 16 by 16 bytes, in each 128-bit lane. After them, each
/// vector has the codes for one table.
#[inline]
#[target_feature(enable = "avx512bw")]
fn interleaved(rows: [__m512i; BATCH]) -> [__m512i; BATCH] {
    let mut next = rows;
    for row in 0..BATCH / 2 {
        next[2 * row] = _mm512_unpacklo_epi8(rows[row], rows[row + BATCH / 2]);
        next[2 * row + 1] = _mm512_unpackhi_epi8(rows[row], rows[row + BATCH / 2]);
    }
    next
}

#[inline]
#[target_feature(enable = "avx512vbmi,avx512bw")]
fn look_up(planes: &[Plane; 4], codes: __m512i) -> [__m512; 4] {
    let is_high = _mm512_movepi8_mask(codes);
    let pick = |&[a, b, c, d]: &Plane| {
        let low = _mm512_permutex2var_epi8(a, codes, b);
        let high = _mm512_permutex2var_epi8(c, codes, d);
        _mm512_mask_blend_epi8(is_high, low, high)
    };
    let bytes = [pick(&planes[0]), pick(&planes[1]), pick(&planes[2]), pick(&planes[3])];
    let low = [_mm512_unpacklo_epi8(bytes[0], bytes[1]), _mm512_unpackhi_epi8(bytes[0], bytes[1])];
    let high = [_mm512_unpacklo_epi8(bytes[2], bytes[3]), _mm512_unpackhi_epi8(bytes[2], bytes[3])];
    [
        _mm512_castsi512_ps(_mm512_unpacklo_epi16(low[0], high[0])),
        _mm512_castsi512_ps(_mm512_unpackhi_epi16(low[0], high[0])),
        _mm512_castsi512_ps(_mm512_unpacklo_epi16(low[1], high[1])),
        _mm512_castsi512_ps(_mm512_unpackhi_epi16(low[1], high[1])),
    ]
}
