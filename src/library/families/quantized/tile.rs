//! The innermost loop of the integer matmul: one tile of sums, from two packed panels.

#[cfg(target_arch = "aarch64")]
use std::{arch::aarch64::*, mem::transmute};
#[cfg(target_arch = "x86_64")]
use {cranegrad::custom::InstructionSet, std::arch::x86_64::*, std::mem::transmute};

/// The rows of a tile. With its columns, the sums take 12 of AVX2's 16 registers.
pub const ROWS: usize = 6;
pub const COLUMNS: usize = 16;

/// Two neighbours along K, less their zero point.
pub type Pair = [i16; 2];
pub type Tile<T> = [[T; COLUMNS]; ROWS];

/// The longest sum that is sure to fit an `i32`: no product exceeds 255², which is below 2^16.
pub const I32_DEPTH: usize = 1 << 15;

/// Adds the matmul of two panels to `sums`, which is exact: an `f64` holds integers up to 2^53.
pub fn accumulate(left: &[[Pair; ROWS]], right: &[[Pair; COLUMNS]], sums: &mut Tile<f64>) {
    for (left, right) in left.chunks(I32_DEPTH / 2).zip(right.chunks(I32_DEPTH / 2)) {
        let part = fastest(left, right);
        for (sum, &part) in sums.as_flattened_mut().iter_mut().zip(part.as_flattened()) {
            *sum += f64::from(part);
        }
    }
}

#[cfg(target_arch = "aarch64")]
fn fastest(left: &[[Pair; ROWS]], right: &[[Pair; COLUMNS]]) -> Tile<i32> {
    // SAFETY: every AArch64 processor has NEON.
    unsafe { neon(left, right) }
}

#[cfg(not(target_arch = "aarch64"))]
fn fastest(left: &[[Pair; ROWS]], right: &[[Pair; COLUMNS]]) -> Tile<i32> {
    #[cfg(target_arch = "x86_64")]
    if InstructionSet::current() >= InstructionSet::Avx512 && is_x86_feature_detected!("avx512vnni")
    {
        // SAFETY: this processor has AVX-512 VNNI.
        return unsafe { vnni(left, right) };
    } else if InstructionSet::current() >= InstructionSet::Avx2 {
        // SAFETY: this processor has AVX2.
        return unsafe { avx2(left, right) };
    }
    portable(left, right)
}

/// One row at a time, with a sum for each half of a pair: compilers vectorise that shape.
#[cfg(any(test, not(target_arch = "aarch64")))]
fn portable(left: &[[Pair; ROWS]], right: &[[Pair; COLUMNS]]) -> Tile<i32> {
    std::array::from_fn(|row| {
        let mut sums = [[0; 2]; COLUMNS];
        for (left, right) in left.iter().zip(right) {
            let repeated = [left[row]; COLUMNS];
            let operands = repeated.as_flattened().iter().zip(right.as_flattened());
            for (sum, (&a, &b)) in sums.as_flattened_mut().iter_mut().zip(operands) {
                *sum += i32::from(a) * i32::from(b);
            }
        }
        sums.map(|[even, odd]| even + odd)
    })
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx2")]
fn avx2(left: &[[Pair; ROWS]], right: &[[Pair; COLUMNS]]) -> Tile<i32> {
    let mut sums = [[_mm256_setzero_si256(); 2]; ROWS];
    for (left, right) in left.iter().zip(right) {
        // SAFETY: a pair has the size of an `i32`, for which any bits are valid.
        let left: [i32; ROWS] = unsafe { transmute(*left) };
        // SAFETY: the pairs fill 512 bits, and any bits are a valid vector.
        let right: [__m256i; 2] = unsafe { transmute(*right) };
        for (sums, pair) in sums.iter_mut().zip(left) {
            for (sum, pairs) in sums.iter_mut().zip(right) {
                *sum = _mm256_add_epi32(*sum, _mm256_madd_epi16(_mm256_set1_epi32(pair), pairs));
            }
        }
    }
    // SAFETY: the vectors have the size of a tile, and any bits are a valid tile.
    unsafe { transmute(sums) }
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx512vnni")]
fn vnni(left: &[[Pair; ROWS]], right: &[[Pair; COLUMNS]]) -> Tile<i32> {
    let step = |sums: &mut [__m512i; ROWS], left: &[Pair; ROWS], right: &[Pair; COLUMNS]| {
        // SAFETY: a pair has the size of an `i32`, for which any bits are valid.
        let left: [i32; ROWS] = unsafe { transmute(*left) };
        // SAFETY: the pairs fill 512 bits, and any bits are a valid vector.
        let right: __m512i = unsafe { transmute(*right) };
        for (sum, pair) in sums.iter_mut().zip(left) {
            *sum = _mm512_dpwssd_epi32(*sum, right, _mm512_set1_epi32(pair));
        }
    };
    // Two sets of sums hide the latency of the instruction.
    let [mut even, mut odd] = [[_mm512_setzero_si512(); ROWS]; 2];
    let (lefts, last_left) = left.as_chunks::<2>();
    let (rights, last_right) = right.as_chunks::<2>();
    for (left, right) in lefts.iter().zip(rights) {
        step(&mut even, &left[0], &right[0]);
        step(&mut odd, &left[1], &right[1]);
    }
    if let ([left], [right]) = (last_left, last_right) {
        step(&mut even, left, right);
    }
    for (sum, other) in even.iter_mut().zip(odd) {
        *sum = _mm512_add_epi32(*sum, other);
    }
    // SAFETY: the vectors have the size of a tile, and any bits are a valid tile.
    unsafe { transmute(even) }
}

#[cfg(target_arch = "aarch64")]
#[target_feature(enable = "neon")]
fn neon(left: &[[Pair; ROWS]], right: &[[Pair; COLUMNS]]) -> Tile<i32> {
    let mut sums = [[vdupq_n_s32(0); COLUMNS / 4]; ROWS];
    for (left, right) in left.iter().zip(right) {
        for (vector, pairs) in right.as_chunks::<4>().0.iter().enumerate() {
            // SAFETY: it reads four pairs.
            let int16x4x2_t(even, odd) = unsafe { vld2_s16(pairs.as_ptr().cast()) };
            for (sums, pair) in sums.iter_mut().zip(left) {
                sums[vector] = vmlal_n_s16(vmlal_n_s16(sums[vector], even, pair[0]), odd, pair[1]);
            }
        }
    }
    // SAFETY: the vectors have the size of a tile, and any bits are a valid tile.
    unsafe { transmute(sums) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_version_gives_the_sums_of_products() {
        let pair = |n: usize| [n * n, 7 * n + 3].map(|x| (x % 511) as i16 - 255);
        let left: Vec<[Pair; ROWS]> =
            (0..37).map(|k| std::array::from_fn(|row| pair(31 * k + row))).collect();
        let right: Vec<[Pair; COLUMNS]> =
            (0..37).map(|k| std::array::from_fn(|column| pair(17 * k + column))).collect();
        let dot = |row: usize, column: usize| {
            let lines = (left.iter().flat_map(|l| l[row]), right.iter().flat_map(|r| r[column]));
            lines.0.zip(lines.1).map(|(a, b)| i32::from(a) * i32::from(b)).sum()
        };
        let want: Tile<i32> = std::array::from_fn(|row| std::array::from_fn(|n| dot(row, n)));
        assert_eq!([portable(&left, &right), fastest(&left, &right)], [want; 2]);
        #[cfg(target_arch = "x86_64")]
        if is_x86_feature_detected!("avx2") {
            // SAFETY: this processor has AVX2.
            assert_eq!(unsafe { avx2(&left, &right) }, want);
        }
    }
}
