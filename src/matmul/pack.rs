//! Copying part of an operand into the order in which a tile reads it, and widening it on the way.

use std::mem::MaybeUninit;

use crate::Element;
use crate::simd::{MAX_LANES, Reader, Simd, vectorised, with_reader};
use crate::tile::prefetch;

/// The most offsets along one side of what is packed.
pub(crate) const MAX_SIDE: usize = 384;

const LINES_AHEAD: usize = 8;

/// Part of an operand: the element at `lines[i] + across[j]`, for each `i` and `j`.
#[derive(Clone, Copy)]
pub(crate) struct Part<'a> {
    pub base: *const u8,
    pub element: Element,
    pub lines: &'a [isize],
    pub across: &'a [isize],
    /// Whether it is better read along `lines`. The panels' width must then be whole vectors.
    pub transposes: bool,
    /// Whether each line is one run, too far from the next for the hardware's prefetcher.
    pub are_lines_far: bool,
}

/// A copy in panels: each holds `width` consecutive elements of every line.
#[derive(Clone, Copy)]
pub(crate) struct Panels<T> {
    pub start: *mut T,
    pub width: usize,
    /// The elements from one line to the next: at least the width.
    pub pitch: usize,
    /// The elements from one panel to the next. A vector is spare after the last line.
    pub stride: usize,
}

/// Elements that are consecutive both in the operand and in the copy, and fit in a vector.
#[derive(Clone, Copy)]
struct Piece {
    from: isize,
    to: usize,
    len: usize,
}

impl<T> Panels<T> {
    pub fn new(start: *mut T, width: usize, pitch: usize, lines: usize) -> Panels<T> {
        Panels { start, width, pitch, stride: lines * pitch + MAX_LANES }
    }

    /// The offset of the element at `position` of the first line.
    #[inline(always)]
    fn offset(&self, position: usize) -> usize {
        position / self.width * self.stride + position % self.width
    }
}

/// Fills `panels` from `part`. If their width is whole vectors, the last is filled up with zeros.
///
/// # Safety
/// The instructions must exist, the part must be readable, and the panels must have room for it.
pub(crate) unsafe fn pack<S: Simd>(part: Part, panels: Panels<S::Float>) {
    // SAFETY: the caller vouches for all of it.
    unsafe {
        with_reader!(S, part.element, |E| match part.transposes {
            true => vectorised!(S, transposed::<S, E>(part, panels)),
            false => vectorised!(S, straight::<S, E>(part, panels)),
        })
    }
}

/// Cuts `offsets` into pieces, none of which crosses a multiple of `width`. `to` counts offsets.
#[inline(always)]
fn pieces<'a>(
    offsets: &[isize],
    width: usize,
    lanes: usize,
    table: &'a mut [MaybeUninit<Piece>],
) -> &'a mut [Piece] {
    let (mut to, mut count, mut room) = (0, 0, width);
    while to < offsets.len() {
        let (from, most) = (offsets[to], lanes.min(room).min(offsets.len() - to));
        let len =
            (1..most).find(|&step| offsets[to + step] != from + step as isize).unwrap_or(most);
        table[count].write(Piece { from, to, len });
        to += len;
        count += 1;
        room = if len == room { width } else { room - len };
    }
    // SAFETY: the loop has written the first `count`.
    unsafe { table[..count].assume_init_mut() }
}

#[inline(always)]
unsafe fn straight<S: Simd, E: Reader>(part: Part, panels: Panels<S::Float>) {
    let mut table = [MaybeUninit::uninit(); MAX_SIDE];
    let pieces = pieces(part.across, panels.width, S::LANES, &mut table);
    pieces.iter_mut().for_each(|piece| piece.to = panels.offset(piece.to));
    let (len, bytes) = (part.across.len(), part.element.bytes());
    let is_ragged = !len.is_multiple_of(S::LANES) && panels.width.is_multiple_of(S::LANES);
    let ragged = is_ragged.then(|| panels.offset(len - len % S::LANES));
    for (number, &line) in part.lines.iter().enumerate() {
        if let Some(later) = part.lines.get(number + LINES_AHEAD).filter(|_| part.are_lines_far) {
            let first = part.base.wrapping_offset((later + part.across[0]) * bytes as isize);
            (0..=len * bytes).step_by(64).for_each(|offset| prefetch(first.wrapping_add(offset)));
        }
        // SAFETY: each piece is read exactly. It is stored as a whole vector, whose rest falls on
        // what is written later, or on the panel's spare room.
        unsafe {
            let to = panels.start.add(number * panels.pitch);
            if let Some(last) = ragged {
                S::zero().store(to.add(last));
            }
            for piece in &*pieces {
                E::read::<S>(part.base, line + piece.from, piece.len).store(to.add(piece.to));
            }
        }
    }
}

#[inline(always)]
#[allow(clippy::needless_range_loop, reason = "plain counted loops are what unrolls")]
unsafe fn transposed<S: Simd, E: Reader>(part: Part, panels: Panels<S::Float>) {
    let mut table = [MaybeUninit::uninit(); MAX_SIDE];
    let pieces = pieces(part.lines, usize::MAX, S::LANES, &mut table);
    for (group, across) in part.across.chunks(S::LANES).enumerate() {
        let first = panels.offset(group * S::LANES);
        for &Piece { from, to, len } in &*pieces {
            // SAFETY: each piece is read exactly, and gives a whole vector to each of its lines.
            unsafe {
                let mut square = [S::zero(); MAX_LANES];
                for row in 0..S::LANES {
                    if row < across.len() {
                        square[row] = E::read(part.base, from + across[row], len);
                    }
                }
                S::transpose(&mut square);
                for line in 0..S::LANES {
                    if line < len {
                        square[line].store(panels.start.add(first + (to + line) * panels.pitch));
                    }
                }
            }
        }
    }
}
