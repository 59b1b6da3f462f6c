//! Matmuls with so few rows that reading the right operand is all the work. It is read once, in
//! place, in long runs.

use super::general::{self, Job, put};
use super::{Block, Operand};
use crate::Output;
use crate::pack::{Panels, pack};
use crate::scratch::split;
use crate::simd::{MAX_LANES, Reader, Simd, vectorised, with_reader};

pub(crate) const ROWS: usize = 3;
/// The most sums of a row that are accumulated at once.
pub(crate) const COLUMNS: usize = 2048;
/// The most elements of a left row that are packed at once.
const DEPTH: usize = 16 * general::DEPTH;
/// How many runs of the right operand are read side by side.
const STREAMS: usize = 4;

pub(crate) fn suits(left: &Operand, right: &Operand) -> bool {
    let strides = right.kept.stride().zip(right.summed.stride());
    left.kept.len() <= ROWS && strides.is_some_and(|(across, along)| across == 1 || along == 1)
}

/// The scratch holds the packed rows, and then their sums.
pub(crate) fn scratch_len(rows: usize, depth: usize) -> usize {
    rows * (pitch(depth) + COLUMNS)
}

fn pitch(depth: usize) -> usize {
    depth.min(DEPTH).next_multiple_of(MAX_LANES) + 2 * MAX_LANES
}

/// The left operand's packed rows, and the part of the right one that they meet.
#[derive(Clone, Copy)]
struct Pass<T> {
    left: *const T,
    pitch: usize,
    right: *const u8,
    /// The offset of its first element, and the stride that is not 1.
    first: isize,
    stride: isize,
    /// The rows, the columns and the depth.
    sizes: [usize; 3],
    out: Output<T>,
}

/// # Safety
/// The contract of [`Matmul::run`](crate::Matmul::run) must hold, for a matmul that [`suits`].
pub(crate) unsafe fn run<S: Simd>(job: &Job<S>, block: &Block, out: Output<S::Float>) {
    let ([rows, columns], right) = (&block.kept, &job.matmul.operands[1]);
    let [across, along] = [&right.kept, &right.summed].map(|axis| axis.stride().expect("it suits"));
    let pitch = pitch(right.summed.len());
    let by_dots = along == 1 && (across != 1 || right.kept.len() == 1);
    // A sum that goes down the columns has one accumulator, so it covers less of K.
    for depth in split(&block.depth, if by_dots { DEPTH } else { general::DEPTH }, MAX_LANES) {
        let accumulates = out.accumulates || depth.start > block.depth.start;
        // SAFETY: the scratch has room for the rows, a spare vector after each, and the sums. Each
        // pass is part of the block.
        unsafe {
            let left = job.matmul.operands[0].by_kept(job.bases[0]);
            pack::<S>(
                left,
                [rows.clone(), depth.clone()],
                &Panels::rows(job.left_scratch, rows.len(), pitch),
            );
            for own in split(columns, COLUMNS, MAX_LANES) {
                let pass = Pass {
                    left: job.left_scratch,
                    pitch,
                    right: job.bases[1],
                    first: own.start as isize * across + depth.start as isize * along,
                    stride: if by_dots { across } else { along },
                    sizes: [rows.len(), own.len(), depth.len()],
                    out: Output { accumulates, ..out.at(0, own.start - columns.start) },
                };
                let sums = job.left_scratch.add(rows.len() * pitch);
                with_reader!(S, right.element, |E| match by_dots {
                    true => vectorised!(S, dots::<S, E>(pass)),
                    false => vectorised!(S, scaled_lines::<S, E>(pass, sums)),
                });
            }
        }
    }
}

/// For a right operand whose columns are dense.
#[inline(always)]
#[allow(clippy::needless_range_loop, reason = "plain counted loops are what unrolls")]
unsafe fn dots<S: Simd, E: Reader>(pass: Pass<S::Float>) {
    let Pass { sizes: [rows, columns, depth], out, .. } = pass;
    // Each stream has consecutive columns, so that it runs on through memory.
    let apart = columns.div_ceil(STREAMS);
    for column in 0..apart {
        // Streams past the last column read that column again.
        let starts: [isize; STREAMS] = std::array::from_fn(|own| {
            pass.first + (column + own * apart).min(columns - 1) as isize * pass.stride
        });
        for row in 0..rows {
            // SAFETY: the right operand is read exactly, and a packed row ends in zeros.
            unsafe {
                let left = pass.left.add(row * pass.pitch);
                let (mut sums, mut done) = ([S::zero(); STREAMS], 0);
                while done < depth {
                    let (x, len) = (S::load(left.add(done)), S::LANES.min(depth - done));
                    for own in 0..STREAMS {
                        let y = E::read(pass.right, starts[own] + done as isize, len);
                        sums[own] = x.mul_add(y, sums[own]);
                    }
                    done += S::LANES;
                }
                for own in (0..STREAMS).filter(|own| column + own * apart < columns) {
                    let (to, sum) = (out.at(row, column + own * apart).corner, sums[own].sum());
                    to.write(if out.accumulates { to.read() + sum } else { sum });
                }
            }
        }
    }
}

/// For a right operand whose rows are dense: each is scaled and added to `sums`.
#[inline(always)]
unsafe fn scaled_lines<S: Simd, E: Reader>(pass: Pass<S::Float>, sums: *mut S::Float) {
    let Pass { sizes: [rows, columns, depth], out, .. } = pass;
    let (whole, pitch) = (depth - depth % STREAMS, columns.next_multiple_of(S::LANES));
    // SAFETY: the sums have room for whole vectors, and the rest is read and written exactly.
    unsafe {
        sums.write_bytes(0, rows * pitch);
        for k in (0..whole).step_by(STREAMS) {
            add_lines::<S, E, STREAMS>(pass, k, sums);
        }
        for k in whole..depth {
            add_lines::<S, E, 1>(pass, k, sums);
        }
        for row in 0..rows {
            for column in (0..columns).step_by(S::LANES) {
                let len = S::LANES.min(columns - column);
                put(S::load(sums.add(row * pitch + column)), out.at(row, column), len);
            }
        }
    }
}

#[inline(always)]
#[allow(clippy::needless_range_loop, reason = "plain counted loops are what unrolls")]
unsafe fn add_lines<S: Simd, E: Reader, const LINES: usize>(
    pass: Pass<S::Float>,
    k: usize,
    sums: *mut S::Float,
) {
    let [rows, columns, _] = pass.sizes;
    for row in 0..rows {
        // SAFETY: the sums have room for whole vectors, and the operands are read exactly.
        unsafe {
            let sums = sums.add(row * columns.next_multiple_of(S::LANES));
            let mut scales = [S::zero(); LINES];
            for line in 0..LINES {
                scales[line] = S::splat(pass.left.add(row * pass.pitch + k + line).read());
            }
            for column in (0..columns).step_by(S::LANES) {
                let (mut sum, len) = (S::load(sums.add(column)), S::LANES.min(columns - column));
                for line in 0..LINES {
                    let offset = pass.first + (k + line) as isize * pass.stride + column as isize;
                    sum = scales[line].mul_add(E::read(pass.right, offset, len), sum);
                }
                sum.store(sums.add(column));
            }
        }
    }
}
