//! The inner loops over long rows of pixels, for a few filters or channels at once.

#![allow(clippy::needless_range_loop, reason = "plain counted loops are what unrolls")]

use std::mem::MaybeUninit;

use crate::axis::Table;
use crate::simd::{MAX_LANES, Simd, vectorised};

/// The most rows that are worked on at once.
pub(super) const MAX_ROWS: usize = 4;
/// The most elements past the end of a row that are read or written.
pub(super) const OVERRUN: usize = 8 * MAX_LANES;

/// Taps that wait to be added to some rows of sums. Each is an offset into a source, and a weight for each row.
pub(super) struct Taps<S: Simd> {
    source: *const S::Float,
    sums: *mut S::Float,
    /// The rows, their length, and their pitch.
    sizes: [usize; 3],
    accumulates: bool,
    count: usize,
    taps: [MaybeUninit<Tap<S::Float>>; Table::LEN],
}

#[derive(Clone, Copy)]
struct Tap<T> {
    offset: usize,
    weights: [T; MAX_ROWS],
}

/// The methods are unsafe since the instructions must exist. So must the rows, and as many elements at
/// each tap's offset, each with its overrun.
impl<S: Simd> Taps<S> {
    #[inline(always)]
    pub fn new(
        source: *const S::Float,
        sums: *mut S::Float,
        sizes: [usize; 3],
        accumulates: bool,
    ) -> Self {
        Taps {
            source,
            sums,
            sizes,
            accumulates,
            count: 0,
            taps: [const { MaybeUninit::uninit() }; Table::LEN],
        }
    }

    pub unsafe fn push(&mut self, offset: usize, weights: [S::Float; MAX_ROWS]) {
        if self.count == Table::LEN {
            // SAFETY: see the impl.
            unsafe { self.flush() };
        }
        self.taps[self.count].write(Tap { offset, weights });
        self.count += 1;
    }

    /// Adds the taps that wait.
    pub unsafe fn flush(&mut self) {
        // SAFETY: see the impl.
        unsafe {
            match self.sizes[0] {
                1 => vectorised!(S, self.add::<1, 8>()),
                2 => vectorised!(S, self.add::<2, 4>()),
                3 => vectorised!(S, self.add::<3, 3>()),
                _ => vectorised!(S, self.add::<MAX_ROWS, 3>()),
            }
        }
        (self.count, self.accumulates) = (0, true);
    }

    #[inline(always)]
    unsafe fn add<const R: usize, const V: usize>(&self) {
        let [_, len, pitch] = self.sizes;
        for at in (0..len).step_by(V * S::LANES) {
            // SAFETY: see the impl. `push` has written so many taps.
            unsafe {
                let mut sums = [[S::zero(); V]; R];
                for Tap { offset, weights } in self.taps[..self.count].assume_init_ref() {
                    let source = self.source.add(at + offset);
                    for row in 0..R {
                        for vector in 0..V {
                            let x = S::load(source.add(vector * S::LANES));
                            sums[row][vector] =
                                S::splat(weights[row]).mul_add(x, sums[row][vector]);
                        }
                    }
                }
                for row in 0..R {
                    for vector in 0..V {
                        let (place, sum) = (
                            self.sums.add(row * pitch + at + vector * S::LANES),
                            sums[row][vector],
                        );
                        if self.accumulates { S::load(place).add(sum) } else { sum }.store(place);
                    }
                }
            }
        }
    }
}

/// For each of some `rows` and each tap, adds to the row's `sums` its dot product with the `source`. A tap
/// is an offset into the sums and one into the source. `rows` and `sums` come with their pitches.
///
/// # Safety
/// The instructions must exist, and so must all those elements, up to a whole vector. A row must end in zeros.
pub(super) unsafe fn dots<S: Simd>(
    source: *const S::Float,
    taps: &mut dyn Iterator<Item = (isize, usize)>,
    rows: (*const S::Float, usize),
    sums: (*mut S::Float, usize),
    [count, len]: [usize; 2],
) {
    // SAFETY: the caller vouches for all of it.
    unsafe {
        match count {
            1 => vectorised!(S, dots_of::<S, 1, 9>(source, taps, rows, sums, len)),
            2 => vectorised!(S, dots_of::<S, 2, 5>(source, taps, rows, sums, len)),
            3 => vectorised!(S, dots_of::<S, 3, 3>(source, taps, rows, sums, len)),
            _ => vectorised!(S, dots_of::<S, MAX_ROWS, 3>(source, taps, rows, sums, len)),
        }
    }
}

#[inline(always)]
unsafe fn dots_of<S: Simd, const R: usize, const V: usize>(
    source: *const S::Float,
    taps: &mut dyn Iterator<Item = (isize, usize)>,
    (rows, row_pitch): (*const S::Float, usize),
    (sums, sum_pitch): (*mut S::Float, usize),
    len: usize,
) {
    while let Some(first) = taps.next() {
        // Where taps run out, the first is read again.
        let (mut own, mut count) = ([first; V], 1);
        for (slot, tap) in own[1..].iter_mut().zip(&mut *taps) {
            (*slot, count) = (tap, count + 1);
        }
        // SAFETY: the caller vouches for the rows, the source and the sums.
        unsafe {
            let mut totals = [[S::zero(); V]; R];
            for at in (0..len).step_by(S::LANES) {
                for row in 0..R {
                    let y = S::load(rows.add(row * row_pitch + at));
                    for tap in 0..V {
                        totals[row][tap] =
                            S::load(source.add(own[tap].1 + at)).mul_add(y, totals[row][tap]);
                    }
                }
            }
            for row in 0..R {
                for tap in 0..V {
                    if tap < count {
                        let place = sums.add(row * sum_pitch).offset(own[tap].0);
                        *place = *place + totals[row][tap].sum();
                    }
                }
            }
        }
    }
}
