//! Copying part of an operand into the order in which a tile reads it, and widening it on the way.

use std::mem::MaybeUninit;
use std::ops::Range;

use crate::axis::Table;
use crate::scratch::{CACHE_LINE, pieces};
use crate::simd::{MAX_LANES, Reader, Simd, Visibility, prefetch, vectorised, with_reader};
use crate::{Axis, Element};

const LINES_AHEAD: usize = 8;
/// Lines that are more elements apart than this are too far for the hardware's prefetcher.
const FAR: isize = 128;

/// The elements at `base`, plus an offset from `lines`, plus one from `across`.
#[derive(Clone, Copy)]
pub(crate) struct Matrix<'a> {
    pub base: *const u8,
    pub element: Element,
    pub lines: &'a Axis,
    pub across: &'a Axis,
}

/// A copy in panels: each holds `width` consecutive elements of every line.
#[derive(Clone, Copy)]
pub(crate) struct Panels<T> {
    pub start: *mut T,
    pub width: usize,
    /// Where each line is in a panel, in increasing order unless whole vectors fit between any two. A vector
    /// is spare after the last.
    pub lines: Axis,
    /// The elements from one panel to the next.
    pub stride: usize,
}

/// Elements that are consecutive both in the operand and in the copy, and fit in a vector.
#[derive(Clone, Copy)]
pub(crate) struct Run {
    pub offset: isize,
    /// The position of the first.
    pub position: usize,
    pub len: usize,
}

impl<T> Panels<T> {
    pub fn new(start: *mut T, width: usize, pitch: usize, lines: usize) -> Panels<T> {
        Panels { start, width, lines: Axis::even(lines, pitch), stride: lines * pitch + MAX_LANES }
    }

    /// One panel, with its lines at these places.
    pub fn at(start: *mut T, lines: Axis) -> Panels<T> {
        Panels { start, width: 1 << 60, lines, stride: 0 }
    }

    /// One panel of so many `lines`.
    pub fn rows(start: *mut T, lines: usize, pitch: usize) -> Panels<T> {
        Panels::at(start, Axis::even(lines, pitch))
    }

    /// The offset of the element at `position` of the first line.
    #[inline(always)]
    fn offset(&self, position: usize) -> usize {
        position / self.width * self.stride + position % self.width
    }
}

/// Some lines of a matrix, and where they go.
struct Lines<'a, T> {
    matrix: Matrix<'a>,
    offsets: &'a [isize],
    across: Range<usize>,
    panels: &'a Panels<T>,
    places: &'a [isize],
}

/// Fills `panels` from these `lines` of `matrix`, and these positions `across` them. If the panels'
/// width is whole vectors, each line is filled up to a whole vector with zeros. Those may fall on
/// what lies between lines, and never replace an element of the copy.
///
/// # Safety
/// The instructions must exist, that part must be readable, and the panels must have room for it.
pub(crate) unsafe fn pack<S: Simd>(
    matrix: Matrix,
    [lines, across]: [Range<usize>; 2],
    panels: &Panels<S::Float>,
) {
    let [mut sources, mut targets] = [Table::new(), Table::new()];
    for own in pieces(&lines, Table::LEN).filter(|_| !across.is_empty()) {
        let places = own.start - lines.start..own.end - lines.start;
        let places = panels.lines.offsets(places, &mut targets);
        let offsets = matrix.lines.offsets(own, &mut sources);
        let lines = &Lines { matrix, offsets, across: across.clone(), panels, places };
        // SAFETY: the caller vouches for all of it.
        unsafe {
            match matrix.element {
                Element::Bool => lines.copy::<S, Visibility>(),
                element => with_reader!(S, element, |E| lines.copy::<S, E>()),
            }
        }
    }
}

/// Cuts `offsets` into runs of at most `lanes`, none of which crosses a multiple of `width`.
#[inline(always)]
pub(crate) fn runs<'a>(
    offsets: &[isize],
    width: usize,
    lanes: usize,
    table: &'a mut [MaybeUninit<Run>; Table::LEN],
) -> &'a mut [Run] {
    let (mut position, mut count, mut room) = (0, 0, width);
    while position < offsets.len() {
        let (offset, most) = (offsets[position], lanes.min(room).min(offsets.len() - position));
        let is_break = |&step: &usize| offsets[position + step] != offset + step as isize;
        let len = (1..most).find(is_break).unwrap_or(most);
        table[count].write(Run { offset, position, len });
        position += len;
        count += 1;
        room = if len == room { width } else { room - len };
    }
    // SAFETY: the loop has written the first `count`.
    unsafe { table[..count].assume_init_mut() }
}

/// Each method has the contract of [`pack`].
impl<T: Copy> Lines<'_, T> {
    unsafe fn copy<S: Simd<Float = T>, E: Reader>(&self) {
        let Matrix { lines, across, .. } = self.matrix;
        let transposes = lines.is_denser_than(across) && self.panels.width.is_multiple_of(S::LANES);
        // SAFETY: the caller vouches for all of it.
        unsafe {
            match across.stride() {
                _ if transposes => vectorised!(S, self.transposed::<S, E>()),
                Some(1) => vectorised!(S, self.contiguous::<S, E>()),
                Some(stride) => vectorised!(S, self.strided::<S, E>(stride)),
                None => vectorised!(S, self.by_runs::<S, E>()),
            }
        }
    }

    #[inline(always)]
    unsafe fn contiguous<S: Simd<Float = T>, E: Reader>(&self) {
        let (Matrix { base, element, lines, .. }, len) = (self.matrix, self.across.len());
        let (first, bytes) = (self.across.start as isize, element.bytes());
        let is_far = lines.stride().is_some_and(|stride| stride.abs() > FAR.max(len as isize));
        for (number, (&line, &place)) in self.offsets.iter().zip(self.places).enumerate() {
            if let Some(later) = self.offsets.get(number + LINES_AHEAD).filter(|_| is_far) {
                let start = base.wrapping_offset((later + first) * bytes as isize);
                (0..=len * bytes)
                    .step_by(CACHE_LINE)
                    .for_each(|at| prefetch(start.wrapping_add(at)));
            }
            let (mut to, mut done) = (self.panels.start.wrapping_offset(place), 0);
            while done < len {
                let (from, count) =
                    (line + first + done as isize, self.panels.width.min(len - done));
                let whole = count - count % S::LANES;
                // SAFETY: the line is read exactly. The rest of a last vector falls on what is written
                // later, or on spare room.
                unsafe {
                    for at in (0..whole).step_by(S::LANES) {
                        E::read::<S>(base, from + at as isize, S::LANES).store(to.add(at));
                    }
                    if whole < count {
                        E::read::<S>(base, from + whole as isize, count - whole)
                            .store(to.add(whole));
                    }
                }
                (to, done) = (to.wrapping_add(self.panels.stride), done + count);
            }
        }
    }

    #[inline(always)]
    unsafe fn strided<S: Simd<Float = T>, E: Reader>(&self, stride: isize) {
        let (base, len, ragged) = (self.matrix.base, self.across.len(), self.ragged::<S>());
        for (&line, &place) in self.offsets.iter().zip(self.places) {
            let (mut to, mut done) = (self.panels.start.wrapping_offset(place), 0);
            // SAFETY: each element is one of the line's, and has its place.
            unsafe {
                if let Some(last) = ragged {
                    S::zero().store(to.add(last));
                }
                while done < len {
                    let from = line + (self.across.start + done) as isize * stride;
                    let count = self.panels.width.min(len - done);
                    if stride == 2 && count >= S::LANES {
                        // The last vector overlaps the one before.
                        for vector in 0..count.div_ceil(S::LANES) {
                            let at = (vector * S::LANES).min(count - S::LANES);
                            let first = from + 2 * at as isize;
                            let rest = E::read::<S>(base, first + S::LANES as isize - 1, S::LANES);
                            E::read::<S>(base, first, S::LANES)
                                .alternate_lanes(rest)
                                .store(to.add(at));
                        }
                    } else {
                        for at in 0..count {
                            *to.add(at) = E::one::<S>(base, from + stride * at as isize);
                        }
                    }
                    (to, done) = (to.wrapping_add(self.panels.stride), done + count);
                }
            }
        }
    }

    /// For an `across` of several dims. A line that is longer than a table needs a spare vector.
    #[inline(always)]
    unsafe fn by_runs<S: Simd<Float = T>, E: Reader>(&self) {
        let (mut offsets, mut table) = (Table::new(), [MaybeUninit::uninit(); Table::LEN]);
        for own in pieces(&self.across, Table::LEN) {
            let ragged = self.ragged::<S>().filter(|_| own.end == self.across.end);
            let done = own.start - self.across.start;
            let offsets = self.matrix.across.offsets(own, &mut offsets);
            let runs = runs(offsets, self.panels.width, S::LANES, &mut table);
            runs.iter_mut().for_each(|run| run.position = self.panels.offset(done + run.position));
            for (&line, &place) in self.offsets.iter().zip(self.places) {
                // SAFETY: each run is read exactly. It is stored as a whole vector, whose rest falls on
                // what is written later, or on spare room.
                unsafe {
                    let to = self.panels.start.offset(place);
                    if let Some(last) = ragged {
                        S::zero().store(to.add(last));
                    }
                    for run in &*runs {
                        let vector = E::read::<S>(self.matrix.base, line + run.offset, run.len);
                        vector.store(to.add(run.position));
                    }
                }
            }
        }
    }

    #[inline(always)]
    #[allow(clippy::needless_range_loop, reason = "plain counted loops are what unrolls")]
    unsafe fn transposed<S: Simd<Float = T>, E: Reader>(&self) {
        let (mut offsets, mut table) = (Table::new(), [MaybeUninit::uninit(); Table::LEN]);
        let runs = runs(self.offsets, usize::MAX, S::LANES, &mut table);
        // The last vector goes first, since its zeros may fall on the start of the next line.
        let ragged = self.across.end - self.across.len() % S::LANES;
        let whole = pieces(&(self.across.start..ragged), Table::LEN);
        for own in std::iter::once(ragged..self.across.end).chain(whole) {
            let done = own.start - self.across.start;
            let offsets = self.matrix.across.offsets(own, &mut offsets);
            for (group, across) in offsets.chunks(S::LANES).enumerate() {
                let to =
                    self.panels.start.wrapping_add(self.panels.offset(done + group * S::LANES));
                for &Run { offset, position, len } in &*runs {
                    // SAFETY: each run is read exactly, and gives a whole vector to each of its lines.
                    unsafe {
                        let (base, places) = (self.matrix.base, self.places.as_ptr().add(position));
                        let mut square = [S::zero(); MAX_LANES];
                        if across.len() == S::LANES && len == S::LANES {
                            for row in 0..S::LANES {
                                square[row] = E::read(base, offset + across[row], S::LANES);
                            }
                            S::transpose(&mut square);
                            for line in 0..S::LANES {
                                square[line].store(to.offset(*places.add(line)));
                            }
                            continue;
                        }
                        for row in 0..S::LANES {
                            if row < across.len() {
                                square[row] = E::read(base, offset + across[row], len);
                            }
                        }
                        S::transpose(&mut square);
                        for line in 0..S::LANES {
                            if line < len {
                                square[line].store(to.offset(*places.add(line)));
                            }
                        }
                    }
                }
            }
        }
    }

    /// The offset of a line's last vector, if that has to be filled up with zeros.
    #[inline(always)]
    fn ragged<S: Simd>(&self) -> Option<usize> {
        let len = self.across.len();
        let is_ragged = !len.is_multiple_of(S::LANES) && self.panels.width.is_multiple_of(S::LANES);
        is_ragged.then(|| self.panels.offset(len - len % S::LANES))
    }
}
