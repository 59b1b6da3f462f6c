//! A block of any matmul.
//!
//! A slab of the right operand is packed to stay in the L2 cache. One tile's rows of the left operand
//! then stay in L1 while they meet each of the slab's panels.

use std::mem::MaybeUninit;
use std::ops::Range;

use crate::pack::{MAX_SIDE, Panels, Part, pack};
use crate::simd::{MAX_LANES, Simd, vectorised};
use crate::tile::{self, Left, ROWS, Steps, Tile, put};
use crate::{Block, Element, Matmul, Operand, Output, Vectors, thin};

/// The most columns of a matmul that is done transposed.
pub(crate) const NARROW: usize = 64;
/// How many rows of a transposed matmul are computed before they are transposed back.
const TRANSPOSED_ROWS: usize = 64 * ROWS;
/// How many rows of the left operand are packed at a time.
const PACKED_ROWS: usize = 16 * ROWS;
/// The pitch of a tile's rows where they are packed side by side.
const ROWS_PITCH: usize = 8;

/// The longest stride at which lines of an operand do not crowd each other out of a cache.
const CLOSE: isize = 512;

/// Where the parts of the scratch start, in elements. The right operand's comes first.
pub(crate) struct ScratchLayout {
    left: usize,
    out: usize,
    pub end: usize,
}

impl ScratchLayout {
    pub fn of(matmul: &Matmul) -> ScratchLayout {
        let [left, right] = &matmul.operands;
        let (rows, columns, depth) = (left.kept.len(), right.kept.len(), left.summed.len());
        let in_panels = |len: usize| {
            (len.next_multiple_of(MAX_LANES) + MAX_LANES) * (depth.min(MAX_SIDE) + MAX_LANES)
        };
        let (right_len, left_len) = match matmul.is_thin {
            true => (0, thin::scratch_len(rows, depth)),
            false => (
                in_panels(columns.min(slab_columns(matmul)).next_multiple_of(NARROW)),
                in_panels(rows.min(PACKED_ROWS).div_ceil(ROWS) * ROWS_PITCH),
            ),
        };
        let out_len = match (matmul.is_transposed, matmul.is_thin) {
            (false, _) => 0,
            (true, false) => rows.min(TRANSPOSED_ROWS) * NARROW,
            (true, true) => rows * columns.min(thin::COLUMNS),
        };
        let out = right_len + left_len;
        ScratchLayout { left: right_len, out, end: out + out_len }
    }
}

/// A slab takes about a quarter of the L2 cache that processors with these vectors have.
fn slab_columns(matmul: &Matmul) -> usize {
    let singles = if matmul.vectors == Vectors::Avx512 { 256 } else { 128 };
    if matmul.operands[0].element == Element::F64 { singles / 2 } else { singles }
}

/// `range` in the fewest pieces of at most `most`, which are about equal and whole `unit`s.
pub(crate) fn split(
    range: &Range<usize>,
    most: usize,
    unit: usize,
) -> impl Iterator<Item = Range<usize>> + use<> {
    let (end, len) = (range.end, range.len());
    let step =
        if len <= most { most } else { len.div_ceil(len.div_ceil(most)).next_multiple_of(unit) };
    range.clone().step_by(step).map(move |start| start..end.min(start + step))
}

/// One call's operands, swapped if the matmul is done transposed, and the scratch to pack them in.
pub(crate) struct Job<'a, S: Simd> {
    pub matmul: &'a Matmul,
    pub bases: [*const u8; 2],
    pub left_scratch: *mut S::Float,
    right_scratch: *mut S::Float,
}

/// # Safety
/// The contract of [`Matmul::run`] must hold, with the sides swapped if the matmul is transposed.
pub(crate) unsafe fn run<S: Simd>(
    matmul: &Matmul,
    block: &Block,
    bases: [*const u8; 2],
    out: Output,
    scratch: *mut u8,
) {
    let (layout, scratch) = (ScratchLayout::of(matmul), scratch.cast::<S::Float>());
    let left_scratch = scratch.wrapping_add(layout.left);
    let job = Job::<S> { matmul, bases, left_scratch, right_scratch: scratch };
    let out = Output { corner: out.corner.cast(), pitch: out.pitch, accumulates: out.accumulates };
    if !matmul.is_transposed {
        // SAFETY: the caller vouches for it.
        return unsafe { job.compute(block, out) };
    }
    let [rows, columns] = &block.kept;
    let most = if matmul.is_thin { [thin::ROWS, thin::COLUMNS] } else { [TRANSPOSED_ROWS, NARROW] };
    for own_rows in split(rows, most[0], 1) {
        for own_columns in split(columns, most[1], 1) {
            let sizes = [own_rows.len(), own_columns.len()];
            let out = out.at(own_columns.start - columns.start, own_rows.start - rows.start);
            let part = Block { kept: [own_rows.clone(), own_columns], depth: block.depth.clone() };
            let corner = scratch.wrapping_add(layout.out);
            // SAFETY: the part lies within the block, and the scratch has room for its results.
            unsafe {
                job.compute(&part, Output { corner, pitch: sizes[1], accumulates: false });
                vectorised!(S, transpose::<S>(corner, sizes, out));
            }
        }
    }
}

impl<S: Simd> Job<'_, S> {
    unsafe fn compute(&self, block: &Block, out: Output<S::Float>) {
        let [rows, columns] = &block.kept;
        // SAFETY: the block and its output are those that `run` was given, or a part of them.
        unsafe {
            if block.depth.is_empty() {
                for row in (0..rows.len()).filter(|_| !out.accumulates) {
                    out.at(row, 0).corner.write_bytes(0, columns.len());
                }
            } else if self.matmul.is_thin {
                thin::run::<S>(self, block, out);
            } else {
                for slab in split(columns, slab_columns(self.matmul), NARROW) {
                    for depth in split(&block.depth, MAX_SIDE, MAX_LANES) {
                        let accumulates = out.accumulates || depth.start > block.depth.start;
                        let out = Output { accumulates, ..out.at(0, slab.start - columns.start) };
                        self.slab(rows, slab.clone(), depth, out);
                    }
                }
            }
        }
    }

    /// Packs part of the operand at `side`. A packed line runs along `kept` or else along `depth`.
    pub unsafe fn pack(
        &self,
        side: usize,
        [kept, depth]: [Range<usize>; 2],
        has_kept_across: bool,
        panels: Panels<S::Float>,
    ) {
        let &Operand { element, kept: ref kept_axis, ref summed } = &self.matmul.operands[side];
        let [mut first, mut second] = [[MaybeUninit::uninit(); MAX_SIDE]; 2];
        let kept = kept_axis.offsets(kept, &mut first);
        let depth = summed.offsets(depth, &mut second);
        let (lines, across) = if has_kept_across { (depth, kept) } else { (kept, depth) };
        let transposes = side == 1 && summed.is_denser_than(kept_axis);
        let are_lines_far = has_kept_across
            && kept_axis.stride() == Some(1)
            && summed.stride().is_some_and(|stride| stride.abs() > 2 * NARROW as isize);
        let base = self.bases[side];
        let part = Part { base, element, lines, across, transposes, are_lines_far };
        // SAFETY: those are positions of the block, and the caller has sized the panels for them.
        unsafe { pack::<S>(part, panels) };
    }

    unsafe fn slab(
        &self,
        rows: &Range<usize>,
        columns: Range<usize>,
        depth: Range<usize>,
        out: Output<S::Float>,
    ) {
        let width = (S::TILE_VECTORS * S::LANES).min(columns.len().next_multiple_of(S::LANES));
        // SAFETY: each tile lies within the rows and the columns.
        unsafe {
            let right = self.right(rows.len(), columns.clone(), depth.clone(), width);
            // Few columns would not make up for packing rows that count through several dims.
            let Operand { element, kept, summed } = &self.matmul.operands[0];
            let is_listed = !element.is_narrow()
                && !self.matmul.operands[0].is_even()
                && columns.len() <= NARROW;
            let [mut first, mut second] = [[MaybeUninit::uninit(); MAX_SIDE]; 2];
            let listed_depth = is_listed.then(|| summed.offsets(depth.clone(), &mut first));
            for group in split(rows, PACKED_ROWS, ROWS) {
                let left = match listed_depth {
                    Some(depth) => Left {
                        start: self.bases[0].cast(),
                        steps: Steps::Listed(kept.offsets(group.clone(), &mut second), depth),
                    },
                    None => self.left(group.clone(), depth.clone(), columns.len() > width),
                };
                for (number, row) in group.clone().step_by(ROWS).enumerate() {
                    for (panel, column) in (0..columns.len()).step_by(width).enumerate() {
                        tile::run::<S>(&Tile {
                            left: left.after(number),
                            right: right.start.add(panel * right.stride),
                            right_pitch: right.pitch,
                            depth: depth.len(),
                            out: out.at(row - rows.start, column),
                            rows: ROWS.min(group.end - row),
                            columns: width.min(columns.len() - column),
                        });
                    }
                }
            }
        }
    }

    /// A slab, in panels of `width`. For few `rows`, one whose lines are close is read in place.
    unsafe fn right(
        &self,
        rows: usize,
        columns: Range<usize>,
        depth: Range<usize>,
        width: usize,
    ) -> Panels<S::Float> {
        let Operand { element, kept, summed } = &self.matmul.operands[1];
        let is_usable = !element.is_narrow()
            && kept.stride() == Some(1)
            && columns.len().is_multiple_of(S::LANES);
        if let Some(pitch @ 0..=CLOSE) = summed.stride().filter(|_| is_usable && rows <= NARROW) {
            let offset = depth.start * pitch as usize + columns.start;
            let start = self.bases[1].cast::<S::Float>().cast_mut().wrapping_add(offset);
            return Panels { start, width, pitch: pitch as usize, stride: width };
        }
        let panels = Panels::new(self.right_scratch, width, width, depth.len());
        // SAFETY: `ScratchLayout` has room for a slab.
        unsafe { self.pack(1, [columns, depth], true, panels) };
        panels
    }

    /// Part of the left operand, packed only if reading it in place would be slower.
    unsafe fn left(
        &self,
        rows: Range<usize>,
        depth: Range<usize>,
        is_reread: bool,
    ) -> Left<'static, S::Float> {
        let Operand { element, kept, summed } = &self.matmul.operands[0];
        if let (false, Some(down), Some(along)) =
            (element.is_narrow(), kept.stride(), summed.stride())
            && (along == 1 || (along.abs() <= CLOSE && (!is_reread || depth.len() <= NARROW)))
        {
            let offset = rows.start as isize * down + depth.start as isize * along;
            let start = self.bases[0].cast::<S::Float>().wrapping_offset(offset);
            return Left { start, steps: Steps::Even([down, along, ROWS as isize * down]) };
        }
        let is_by_columns = kept.is_denser_than(summed);
        let pitch = depth.len().next_multiple_of(MAX_LANES);
        let panels = match is_by_columns {
            true => Panels::new(self.left_scratch, ROWS, ROWS_PITCH, depth.len()),
            false => Panels::new(self.left_scratch, pitch, pitch, rows.len()),
        };
        // SAFETY: `ScratchLayout` has room for so many rows, either way.
        unsafe { self.pack(0, [rows, depth], is_by_columns, panels) };
        let steps =
            if is_by_columns { [1, ROWS_PITCH, panels.stride] } else { [pitch, 1, ROWS * pitch] };
        Left { start: panels.start, steps: Steps::Even(steps.map(|step| step as isize)) }
    }
}

/// Puts the transpose of the row-major `from`, which has these sizes, into `out`.
#[inline(always)]
#[allow(clippy::needless_range_loop, reason = "plain counted loops are what unrolls")]
unsafe fn transpose<S: Simd>(
    from: *const S::Float,
    [rows, columns]: [usize; 2],
    out: Output<S::Float>,
) {
    for column in (0..columns).step_by(S::LANES) {
        for row in (0..rows).step_by(S::LANES) {
            let (height, width) = (S::LANES.min(rows - row), S::LANES.min(columns - column));
            // SAFETY: the square is cut to what exists, on both sides.
            unsafe {
                let mut square = [S::zero(); MAX_LANES];
                for own in 0..S::LANES {
                    if own < height {
                        square[own] = S::load_part(from.add((row + own) * columns + column), width);
                    }
                }
                S::transpose(&mut square);
                for own in 0..S::LANES {
                    if own < width {
                        put(square[own], out.at(column + own, row), height);
                    }
                }
            }
        }
    }
}
