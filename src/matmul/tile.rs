//! The innermost kernel: a few rows by a few vectors of sums, held in registers.

use crate::Output;
use crate::simd::{Simd, vectorised};

/// The rows of a tile. With two or four vectors each, their sums take three quarters of the registers.
pub(crate) const ROWS: usize = 6;

/// Where rows of the left operand are.
#[derive(Clone, Copy)]
pub(crate) struct Left<'a, T> {
    pub start: *const T,
    pub steps: Steps<'a>,
}

#[derive(Clone, Copy)]
pub(crate) enum Steps<'a> {
    /// The elements from one row to the next, along K, and from tile to tile.
    Even([isize; 3]),
    /// The offset of each row, and of each position along K.
    Listed(&'a [isize], &'a [isize]),
}

impl<T> Left<'_, T> {
    /// The rows from tile number `tiles` on.
    pub fn after(self, tiles: usize) -> Self {
        match self.steps {
            Steps::Even([.., stride]) => {
                Left { start: self.start.wrapping_offset(tiles as isize * stride), ..self }
            }
            Steps::Listed(rows, depth) => {
                Left { steps: Steps::Listed(&rows[tiles * ROWS..], depth), ..self }
            }
        }
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Tile<'a, T> {
    pub left: Left<'a, T>,
    /// Whole vectors for each position along K.
    pub right: *const T,
    pub right_pitch: usize,
    pub depth: usize,
    pub out: Output<T>,
    /// From 1 to [`ROWS`].
    pub rows: usize,
    /// From 1 to what the tile's vectors hold.
    pub columns: usize,
}

/// # Safety
/// The instructions must exist, and all that `tile` describes must be there.
pub(crate) unsafe fn run<S: Simd>(tile: &Tile<S::Float>) {
    // SAFETY: the caller vouches for it, and the tile has as many rows.
    unsafe {
        match tile.rows {
            1 => with_rows::<S, 1>(tile),
            2 => with_rows::<S, 2>(tile),
            3 => with_rows::<S, 3>(tile),
            4 => with_rows::<S, 4>(tile),
            5 => with_rows::<S, 5>(tile),
            _ => with_rows::<S, ROWS>(tile),
        }
    }
}

unsafe fn with_rows<S: Simd, const R: usize>(tile: &Tile<S::Float>) {
    // SAFETY: `run`'s caller vouches for the tile, which has as many vectors.
    unsafe {
        match tile.columns.div_ceil(S::LANES) {
            4 if S::TILE_VECTORS == 4 => vectorised!(S, sum::<S, R, 4>(*tile)),
            3 if S::TILE_VECTORS == 4 => vectorised!(S, sum::<S, R, 3>(*tile)),
            2 => vectorised!(S, sum::<S, R, 2>(*tile)),
            _ => vectorised!(S, sum::<S, R, 1>(*tile)),
        }
    }
}

#[inline(always)]
#[allow(clippy::needless_range_loop, reason = "plain counted loops are what unrolls")]
unsafe fn sum<S: Simd, const R: usize, const V: usize>(tile: Tile<S::Float>) {
    let Tile { left: Left { start, steps }, right, right_pitch, out, .. } = tile;
    // SAFETY: `run`'s caller vouches for the tile. A row's last vector is cut to its columns.
    unsafe {
        for row in 0..R {
            for vector in 0..V {
                prefetch(out.at(row, vector * S::LANES).corner);
            }
        }
        let mut sums = [[S::zero(); V]; R];
        let mut rows = [start; R];
        match steps {
            Steps::Even([down, along, _]) => {
                for row in 0..R {
                    rows[row] = start.wrapping_offset(row as isize * down);
                }
                for k in 0..tile.depth {
                    add_step(&mut sums, &rows, k as isize * along, right.add(k * right_pitch));
                }
            }
            Steps::Listed(offsets, depth) => {
                for row in 0..R {
                    rows[row] = start.wrapping_offset(offsets[row]);
                }
                for (k, &offset) in depth.iter().enumerate() {
                    add_step(&mut sums, &rows, offset, right.add(k * right_pitch));
                }
            }
        }
        let last = tile.columns - (V - 1) * S::LANES;
        for row in 0..R {
            for vector in 0..V {
                let len = if vector + 1 < V { S::LANES } else { last };
                put(sums[row][vector], out.at(row, vector * S::LANES), len);
            }
        }
    }
}

#[inline(always)]
#[allow(clippy::needless_range_loop, reason = "plain counted loops are what unrolls")]
unsafe fn add_step<S: Simd, const R: usize, const V: usize>(
    sums: &mut [[S; V]; R],
    rows: &[*const S::Float; R],
    offset: isize,
    right: *const S::Float,
) {
    // SAFETY: the offset and the vectors are those of one of the tile's positions along K.
    unsafe {
        let mut columns = [S::zero(); V];
        for vector in 0..V {
            columns[vector] = S::load(right.add(vector * S::LANES));
        }
        for row in 0..R {
            let x = S::splat(rows[row].wrapping_offset(offset).read());
            for vector in 0..V {
                sums[row][vector] = x.mul_add(columns[vector], sums[row][vector]);
            }
        }
    }
}

/// Stores the first `len` lanes of `x` at the corner of `out`, or adds them to what is there.
///
/// # Safety
/// The instructions must exist, and so must those elements.
#[inline(always)]
pub(crate) unsafe fn put<S: Simd>(x: S, out: Output<S::Float>, len: usize) {
    let to = out.corner;
    // SAFETY: the caller vouches for both.
    unsafe {
        match (len == S::LANES, out.accumulates) {
            (true, false) => x.store(to),
            (true, true) => S::load(to).add(x).store(to),
            (false, false) => x.store_part(to, len),
            (false, true) => S::load_part(to, len).add(x).store_part(to, len),
        }
    }
}

#[inline(always)]
pub(crate) fn prefetch<T>(line: *const T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 processor has the instruction, and it never faults.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(line.cast());
    }
    let _ = line;
}
