//! Copying a matrix from scratch to its place in a result.

use std::mem::MaybeUninit;

use crate::Axis;
use crate::axis::Table;
use crate::pack::{Run, runs};
use crate::scratch::pieces;
use crate::simd::{MAX_LANES, Simd, vectorised};

/// The elements at `start`, plus an offset from `lines`, plus a multiple of `stride`.
#[derive(Clone, Copy)]
pub(crate) struct Target<'a, T> {
    pub start: *mut T,
    pub lines: &'a Axis,
    pub stride: isize,
}

/// Sets the first `len` elements of each line of `to`, from contiguous lines that are at these `places`
/// after `from`.
///
/// # Safety
/// The instructions must exist, and so must those elements. A vector after each of `from` must be readable.
pub(crate) unsafe fn unpack<S: Simd>(
    from: *const S::Float,
    places: &Axis,
    len: usize,
    to: Target<S::Float>,
) {
    let [mut sources, mut targets] = [Table::new(), Table::new()];
    let transposes = to.stride != 1 && to.lines.run() > 1;
    for own in pieces(&(0..to.lines.len()), Table::LEN) {
        let places = places.offsets(own.clone(), &mut sources);
        let lines = to.lines.offsets(own, &mut targets);
        // SAFETY: the caller vouches for all of it.
        unsafe {
            match transposes {
                true => vectorised!(S, transposed::<S>(from, places, len, to, lines)),
                false => vectorised!(S, straight::<S>(from, places, len, to, lines)),
            }
        }
    }
}

#[inline(always)]
unsafe fn straight<S: Simd>(
    from: *const S::Float,
    places: &[isize],
    len: usize,
    Target { start, stride, .. }: Target<S::Float>,
    lines: &[isize],
) {
    for (&place, &line) in places.iter().zip(lines) {
        // SAFETY: both lines have `len` elements.
        unsafe {
            let (from, to) = (from.offset(place), start.offset(line));
            if stride != 1 || len < S::LANES {
                (0..len).for_each(|at| *to.offset(at as isize * stride) = *from.add(at));
                continue;
            }
            // The last vector overlaps the one before, since a masked store is slow.
            let last = len - S::LANES;
            for at in (0..last).step_by(S::LANES) {
                S::load(from.add(at)).store(to.add(at));
            }
            S::load(from.add(last)).store(to.add(last));
        }
    }
}

#[inline(always)]
#[allow(clippy::needless_range_loop, reason = "plain counted loops are what unrolls")]
unsafe fn transposed<S: Simd>(
    from: *const S::Float,
    places: &[isize],
    len: usize,
    Target { start, stride, .. }: Target<S::Float>,
    lines: &[isize],
) {
    let mut table = [MaybeUninit::uninit(); Table::LEN];
    let runs = runs(lines, usize::MAX, S::LANES, &mut table);
    // A short run overlaps the one that it continues, since a masked store is slow.
    for number in 1..runs.len() {
        let (before, own) = (runs[number - 1], runs[number]);
        if before.len == S::LANES && own.offset == before.offset + S::LANES as isize {
            let (offset, position) = (before.offset + own.len as isize, before.position + own.len);
            runs[number] = Run { offset, position, len: S::LANES };
        }
    }
    for first in (0..len).step_by(S::LANES) {
        let count = S::LANES.min(len - first);
        for run in &*runs {
            // SAFETY: whole vectors are readable, and the square is cut to what exists where it is stored.
            unsafe {
                let (from, places) = (from.add(first), places.as_ptr().add(run.position));
                let to = start.offset(first as isize * stride + run.offset);
                let mut square = [S::zero(); MAX_LANES];
                if run.len == S::LANES && count == S::LANES {
                    for line in 0..S::LANES {
                        square[line] = S::load(from.offset(*places.add(line)));
                    }
                    S::transpose(&mut square);
                    for at in 0..S::LANES {
                        square[at].store(to.offset(at as isize * stride));
                    }
                    continue;
                }
                for line in 0..S::LANES {
                    if line < run.len {
                        square[line] = S::load(from.offset(*places.add(line)));
                    }
                }
                S::transpose(&mut square);
                for at in 0..S::LANES {
                    if at < count {
                        square[at].store_first(to.offset(at as isize * stride), run.len);
                    }
                }
            }
        }
    }
}
