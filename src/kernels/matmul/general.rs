//! A block of any matmul.
//!
//! A slab of the right operand is packed to stay in the L2 cache. One tile's rows of the left operand
//! then stay in L1 while they meet each of the slab's panels.

use std::ops::Range;

use super::pairs::{self, Paired};
use super::{Block, Matmul, Operand, thin};
use crate::axis::Table;
use crate::pack::{Panels, pack};
use crate::scratch::{piece, product, split};
use crate::simd::{MAX_LANES, Simd, vectorised};
use crate::tile::{Left, Product, ROWS, ROWS_PITCH, Right, Steps, multiply};
use crate::{Element, Output, Vectors, Workers};

/// The most positions along K that one pass over a tile sums.
pub(super) const DEPTH: usize = Table::LEN;
/// The most columns of a matmul that is done transposed.
pub(crate) const NARROW: usize = 64;
/// How many rows of a transposed matmul are computed before they are transposed back.
const TRANSPOSED_ROWS: usize = 64 * ROWS;
/// How many rows of the left operand are packed at a time.
const PACKED_ROWS: usize = 16 * ROWS;
/// The most slabs that packed rows meet.
const SHARING_SLABS: usize = 6;
/// A few hundred left rows of more elements than this do not fit in the last cache.
const LONG_ROW: usize = 32 * DEPTH;

/// The longest stride at which lines of an operand do not crowd each other out of a cache.
const CLOSE: isize = 512;

/// Where the parts of the scratch start, in elements. The right operand's comes first.
pub(crate) struct ScratchLayout {
    left: usize,
    pairs: usize,
    out: usize,
    pub end: usize,
}

impl ScratchLayout {
    pub fn of(matmul: &Matmul) -> ScratchLayout {
        let [left, right] = &matmul.operands;
        let (rows, columns, depth) = (left.kept.len(), right.kept.len(), left.summed.len());
        let in_panels = |len: usize| {
            (len.next_multiple_of(MAX_LANES) + MAX_LANES) * (depth.min(DEPTH) + MAX_LANES)
        };
        let (right_len, left_len) = match matmul.is_thin {
            true => (0, thin::scratch_len(rows, depth)),
            false => (
                in_panels(columns.min(packed_columns(matmul)).next_multiple_of(NARROW)),
                in_panels(rows.min(PACKED_ROWS).div_ceil(ROWS) * ROWS_PITCH),
            ),
        };
        let out_len = match (matmul.is_transposed, matmul.is_thin) {
            (false, _) => 0,
            (true, false) => rows.min(TRANSPOSED_ROWS) * NARROW,
            (true, true) => rows * columns.min(thin::COLUMNS),
        };
        let pairs_len = match matmul.is_paired() {
            true => pairs::scratch_len(right_len, depth.min(DEPTH)),
            false => 0,
        };
        let (pairs, out) = (right_len + left_len, right_len + left_len + pairs_len);
        ScratchLayout { left: right_len, pairs, out, end: out + out_len }
    }
}

/// A slab takes about a quarter of the L2 cache that processors with these vectors have.
fn slab_columns(matmul: &Matmul) -> usize {
    let singles = if matmul.setting.vectors == Vectors::Avx512 { 256 } else { 128 };
    if matmul.operands[0].element == Element::F64 { singles / 2 } else { singles }
}

/// The columns that are packed at a time. Several slabs share the work of packing the left rows, or of
/// fetching those that are too long to stay in a cache.
fn packed_columns(matmul: &Matmul) -> usize {
    let Operand { element, summed, .. } = &matmul.operands[0];
    let packs_left = element.is_narrow() || summed.stride() != Some(1);
    let is_costly = packs_left || summed.len() > LONG_ROW;
    slab_columns(matmul) * if is_costly && !matmul.is_paired() { SHARING_SLABS } else { 1 }
}

/// The size of a whole `right` operand, in panels.
pub(super) fn packed_bytes<S: Simd>(right: &Operand) -> usize {
    let panels = right.kept.len().div_ceil(S::TILE_WIDTH);
    product(&[panels, panel_stride::<S>(right), size_of::<S::Float>()])
}

fn panel_stride<S: Simd>(right: &Operand) -> usize {
    right.summed.len() * S::TILE_WIDTH + MAX_LANES
}

/// # Safety
/// The contract of [`Matmul::pack`] must hold.
pub(super) unsafe fn pack_whole<S: Simd>(
    right: &Operand,
    base: *const u8,
    to: *mut S::Float,
    workers: &dyn Workers,
) {
    let (columns, depth, width) = (right.kept.len(), right.summed.len(), S::TILE_WIDTH);
    // SAFETY: each task has whole panels of its own, for which the caller has made room.
    unsafe {
        workers.run(columns.div_ceil(NARROW), &|task, _| {
            let own = piece(columns, NARROW, task);
            let start = to.add(own.start / width * panel_stride::<S>(right));
            pack::<S>(
                right.by_depth(base),
                [0..depth, own],
                &Panels::new(start, width, width, depth),
            );
        });
    }
}

/// One call's operands, swapped if the matmul is done transposed, and the scratch to pack them in.
pub(crate) struct Job<'a, S: Simd> {
    pub matmul: &'a Matmul,
    pub bases: [*const u8; 2],
    /// The whole right operand, if it has been packed.
    packed: Option<*const S::Float>,
    pub left_scratch: *mut S::Float,
    right_scratch: *mut S::Float,
    pairs_scratch: *mut S::Float,
}

/// # Safety
/// The contract of [`Matmul::run`] must hold, with the sides swapped if the matmul is transposed.
pub(crate) unsafe fn run<S: Simd>(
    matmul: &Matmul,
    block: &Block,
    bases: [*const u8; 2],
    packed: Option<*const u8>,
    out: Output,
    scratch: *mut u8,
) {
    let (layout, scratch) = (ScratchLayout::of(matmul), scratch.cast::<S::Float>());
    let [left_scratch, pairs_scratch] =
        [layout.left, layout.pairs].map(|at| scratch.wrapping_add(at));
    let packed = packed.map(<*const u8>::cast);
    let job =
        Job::<S> { matmul, bases, packed, left_scratch, right_scratch: scratch, pairs_scratch };
    let out = Output { corner: out.corner.cast(), pitch: out.pitch, accumulates: out.accumulates };
    if !matmul.is_transposed {
        // SAFETY: the caller vouches for it.
        return unsafe { job.compute(block, out) };
    }
    let [rows, columns] = &block.kept;
    let most = if matmul.is_thin { [thin::ROWS, thin::COLUMNS] } else { [TRANSPOSED_ROWS, NARROW] };
    for own_rows in split(rows, most[0], 1) {
        for own_columns in split(columns, most[1], S::TILE_WIDTH) {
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
                for slabs in split(columns, packed_columns(self.matmul), NARROW) {
                    for depth in split(&block.depth, DEPTH, MAX_LANES) {
                        let accumulates = out.accumulates || depth.start > block.depth.start;
                        let out = Output { accumulates, ..out.at(0, slabs.start - columns.start) };
                        let is_last = depth.end == block.depth.end;
                        let next = if is_last {
                            [slabs.end, block.depth.start]
                        } else {
                            [slabs.start, depth.end]
                        };
                        let upcoming = self.packed_at(next).filter(|_| next[0] < columns.end);
                        self.slabs(rows, slabs.clone(), depth, out, upcoming);
                    }
                }
            }
        }
    }

    unsafe fn slabs(
        &self,
        rows: &Range<usize>,
        columns: Range<usize>,
        depth: Range<usize>,
        out: Output<S::Float>,
        upcoming: Option<*const S::Float>,
    ) {
        // SAFETY: each tile lies within the rows and the columns.
        unsafe {
            let right = self.right(rows.len(), columns.clone(), depth.clone());
            let paired = (S::IS_F32 && self.matmul.is_paired())
                .then(|| Paired::new::<S>(right, [columns.len(), depth.len()], self.pairs_scratch));
            // Few columns would not make up for packing rows that count through several dims.
            let Operand { element, kept, summed } = &self.matmul.operands[0];
            let is_listed = !element.is_narrow()
                && !self.matmul.operands[0].is_even()
                && columns.len() <= NARROW;
            let [mut first, mut second] = [Table::new(), Table::new()];
            let listed_depth = is_listed.then(|| summed.offsets(depth.clone(), &mut first));
            for group in split(rows, PACKED_ROWS, ROWS) {
                let left = match listed_depth {
                    Some(depth) => Left {
                        start: self.bases[0].cast(),
                        steps: Steps::Listed(kept.offsets(group.clone(), &mut second), depth),
                    },
                    None => self.left(group.clone(), depth.clone(), columns.len() > S::TILE_WIDTH),
                };
                let at =
                    |column: usize| right.start.wrapping_add(column / S::TILE_WIDTH * right.stride);
                for slab in split(&(0..columns.len()), slab_columns(self.matmul), NARROW) {
                    let upcoming = if slab.end < columns.len() {
                        Some(at(slab.end))
                    } else if group.end < rows.end {
                        (slab.start > 0).then_some(right.start)
                    } else {
                        upcoming
                    };
                    let right = Right { start: at(slab.start), ..right };
                    let out = out.at(group.start - rows.start, slab.start);
                    let sizes = [group.len(), slab.len(), depth.len()];
                    let product = &Product { upcoming, ..Product::new(left, right, out, sizes) };
                    match &paired {
                        Some(paired) if S::IS_F32 => paired.multiply::<S>(product),
                        _ => multiply::<S>(product),
                    }
                }
            }
        }
    }

    /// Where a slab starts in the whole packed operand, if there is one.
    fn packed_at(&self, [column, k]: [usize; 2]) -> Option<*const S::Float> {
        let panel = column / S::TILE_WIDTH * panel_stride::<S>(&self.matmul.operands[1]);
        Some(self.packed?.wrapping_add(panel + k * S::TILE_WIDTH))
    }

    /// A slab, in panels. For few `rows`, one whose lines are close is read in place.
    unsafe fn right(
        &self,
        rows: usize,
        columns: Range<usize>,
        depth: Range<usize>,
    ) -> Right<S::Float> {
        let operand @ Operand { element, kept, summed } = &self.matmul.operands[1];
        if let Some(start) = self.packed_at([columns.start, depth.start]) {
            return Right { start, pitch: S::TILE_WIDTH, stride: panel_stride::<S>(operand) };
        }
        let is_usable = !element.is_narrow()
            && kept.stride() == Some(1)
            && columns.len().is_multiple_of(S::LANES);
        if let Some(pitch @ 0..=CLOSE) = summed.stride().filter(|_| is_usable && rows <= NARROW) {
            let offset = depth.start * pitch as usize + columns.start;
            return Right::rows::<S>(
                self.bases[1].cast::<S::Float>().wrapping_add(offset),
                pitch as usize,
            );
        }
        let width = S::TILE_WIDTH.min(columns.len().next_multiple_of(S::LANES));
        let panels = Panels::new(self.right_scratch, width, width, depth.len());
        // SAFETY: `ScratchLayout` has room for a slab.
        unsafe { pack::<S>(operand.by_depth(self.bases[1]), [depth, columns], &panels) };
        Right { start: panels.start, pitch: width, stride: panels.stride }
    }

    /// Part of the left operand, packed only if reading it in place would be slower.
    unsafe fn left(
        &self,
        rows: Range<usize>,
        depth: Range<usize>,
        is_reread: bool,
    ) -> Left<'static, S::Float> {
        let operand @ Operand { element, kept, summed } = &self.matmul.operands[0];
        if let (false, Some(down), Some(along)) =
            (element.is_narrow(), kept.stride(), summed.stride())
            && (along == 1 || (along.abs() <= CLOSE && (!is_reread || depth.len() <= NARROW)))
        {
            let offset = rows.start as isize * down + depth.start as isize * along;
            let start = self.bases[0].cast::<S::Float>().wrapping_offset(offset);
            return Left::even(start, down, along);
        }
        let (base, start) = (self.bases[0], self.left_scratch);
        if kept.is_denser_than(summed) {
            let panels = Panels::new(start, ROWS, ROWS_PITCH, depth.len());
            // SAFETY: `ScratchLayout` has room for so many rows.
            unsafe { pack::<S>(operand.by_depth(base), [depth, rows], &panels) };
            return Left {
                start,
                steps: Steps::Even([1, ROWS_PITCH as isize, panels.stride as isize]),
            };
        }
        let pitch = depth.len().next_multiple_of(MAX_LANES);
        let panels = Panels::rows(start, rows.len(), pitch);
        // SAFETY: `ScratchLayout` has room for so many rows.
        unsafe { pack::<S>(operand.by_kept(base), [rows, depth], &panels) };
        Left::even(start, pitch as isize, 1)
    }
}

/// Stores the first `len` lanes of `x` at the corner of `out`, or adds them to what is there.
///
/// # Safety
/// The instructions must exist, and so must those elements.
#[inline(always)]
pub(super) unsafe fn put<S: Simd>(x: S, out: Output<S::Float>, len: usize) {
    // SAFETY: the caller vouches for both.
    unsafe {
        let sum = if out.accumulates { S::load_first(out.corner, len).add(x) } else { x };
        sum.store_first(out.corner, len);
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
