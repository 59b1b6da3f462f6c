//! Steps of a tile for vectors that [multiply by a lane](Simd::MULTIPLIES_BY_LANE). One load then brings
//! several elements of the left operand, where a broadcast brings one. Each sum keeps its order.
//! Such vectors have two lanes or four.

#![allow(clippy::needless_range_loop, reason = "plain counted loops are what unrolls")]

use super::UNROLLED;
use crate::simd::Simd;

/// Adds one round of positions along K, from `first` on.
///
/// # Safety
/// The positions must be the tile's, in a dense panel. Unless `along` is 1, the rows must be side by side.
#[inline(always)]
pub(super) unsafe fn add_round<S: Simd, const R: usize, const V: usize>(
    sums: &mut [[S; V]; R],
    rows: &[*const S::Float; R],
    along: isize,
    lines: *const S::Float,
    first: usize,
) {
    // SAFETY: the caller vouches for the round, which is whole vectors long.
    unsafe {
        if along == 1 {
            for piece in 0..UNROLLED / S::LANES {
                add_rows(sums, rows, lines, first + piece * S::LANES);
            }
        } else {
            for k in 0..UNROLLED {
                let k = first + k;
                add_column(sums, rows[0].offset(k as isize * along), lines.add(k * S::TILE_WIDTH));
            }
        }
    }
}

/// Adds as many positions along K as a vector has lanes, from one vector of each row. Beside the sums,
/// those leave two registers, so the right operand's vectors are taken one at a time.
#[inline(always)]
unsafe fn add_rows<S: Simd, const R: usize, const V: usize>(
    sums: &mut [[S; V]; R],
    rows: &[*const S::Float; R],
    lines: *const S::Float,
    first: usize,
) {
    // SAFETY: `add_round`'s caller vouches for these positions.
    unsafe {
        let mut left = [S::zero(); R];
        for row in 0..R {
            left[row] = S::load(rows[row].add(first));
        }
        // The compiler would not unroll a loop this long, and a lane must be a constant.
        let line = |lane: usize| lines.add((first + lane) * S::TILE_WIDTH);
        add_lane::<S, R, V, 0>(sums, &left, line(0));
        add_lane::<S, R, V, 1>(sums, &left, line(1));
        if S::LANES == 4 {
            add_lane::<S, R, V, 2>(sums, &left, line(2));
            add_lane::<S, R, V, 3>(sums, &left, line(3));
        }
    }
}

#[inline(always)]
unsafe fn add_lane<S: Simd, const R: usize, const V: usize, const LANE: usize>(
    sums: &mut [[S; V]; R],
    left: &[S; R],
    line: *const S::Float,
) {
    // SAFETY: `add_rows` gives a lane that exists, and its line of the panel.
    unsafe {
        for vector in 0..V {
            let right = S::load(line.add(vector * S::LANES));
            for row in 0..R {
                sums[row][vector] = left[row].splat_lane(LANE).mul_add(right, sums[row][vector]);
            }
        }
    }
}

/// Adds one position along K, whose elements of the left operand are side by side.
///
/// # Safety
/// `column` must have `R` elements, and `line` must have `V` vectors.
#[inline(always)]
pub(super) unsafe fn add_column<S: Simd, const R: usize, const V: usize>(
    sums: &mut [[S; V]; R],
    column: *const S::Float,
    line: *const S::Float,
) {
    // SAFETY: both are read exactly.
    unsafe {
        let mut left = [S::zero(); R];
        for piece in 0..R.div_ceil(S::LANES) {
            let row = piece * S::LANES;
            left[piece] = S::load_first(column.add(row), S::LANES.min(R - row));
        }
        for vector in 0..V {
            let right = S::load(line.add(vector * S::LANES));
            for row in 0..R {
                let x = left[row / S::LANES].splat_lane(row % S::LANES);
                sums[row][vector] = x.mul_add(right, sums[row][vector]);
            }
        }
    }
}
