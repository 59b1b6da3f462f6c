//! A block of any product.
//!
//! A slab of the right operand is packed to stay in the second-level cache. A few rows of the left
//! one at a time then stay in the first, while they meet each of the slab's panels.

use std::mem::MaybeUninit;
use std::ops::Range;

use crate::pack::{MAX_SIDE, Panels, Part, pack};
use crate::simd::{MAX_LANES, Simd};
use crate::tile::{self, Left, ROWS, Steps, Tile, put};
use crate::{Block, Element, Operand, Output, Product, Vectors, thin};

/// The most columns of a product that is done transposed.
pub(crate) const NARROW: usize = 64;
/// How many of its rows are done before they are transposed back.
const TRANSPOSED_ROWS: usize = 64 * ROWS;
/// How many rows of the left operand are packed at a time.
const PACKED_ROWS: usize = 16 * ROWS;
/// The pitch of a tile's rows where they are packed side by side.
const ROWS_PITCH: usize = 8;

/// The longest stride at which lines do not crowd each other out of a cache.
const CLOSE: isize = 512;

/// The parts of the scratch, in elements. The right operand's comes first.
pub(crate) struct Space {
    left: usize,
    out: usize,
    pub end: usize,
}

impl Space {
    pub fn of(product: &Product) -> Space {
        let [left, right] = &product.operands;
        let (rows, columns, depth) = (left.kept.len(), right.kept.len(), left.summed.len());
        let in_panels = |len: usize| {
            (len.next_multiple_of(MAX_LANES) + MAX_LANES) * (depth.min(MAX_SIDE) + MAX_LANES)
        };
        let (right_len, left_len) = match product.is_thin {
            true => (0, thin::scratch_len(rows, depth)),
            false => (
                in_panels(columns.min(slab_columns(product)).next_multiple_of(NARROW)),
                in_panels(rows.min(PACKED_ROWS).div_ceil(ROWS) * ROWS_PITCH),
            ),
        };
        let out_len = match (product.is_transposed, product.is_thin) {
            (false, _) => 0,
            (true, false) => rows.min(TRANSPOSED_ROWS) * NARROW,
            (true, true) => rows * columns.min(thin::COLUMNS),
        };
        Space { left: right_len, out: right_len + left_len, end: right_len + left_len + out_len }
    }
}

/// A slab takes about a quarter of the second-level caches that come with the instructions.
fn slab_columns(product: &Product) -> usize {
    let singles = if product.vectors == Vectors::Avx512 { 256 } else { 128 };
    if product.operands[0].element == Element::F64 { singles / 2 } else { singles }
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

/// One call's operands, in the product's own order.
pub(crate) struct Job<'a, T> {
    pub product: &'a Product,
    pub bases: [*const u8; 2],
    pub left_scratch: *mut T,
    right_scratch: *mut T,
}

/// An [`Output`] of elements.
#[derive(Clone, Copy)]
pub(crate) struct Target<T> {
    pub corner: *mut T,
    pub pitch: usize,
    pub accumulates: bool,
}

/// # Safety
/// As for [`Product::run`], with the block and the operands in the product's own order.
pub(crate) unsafe fn run<S: Simd>(
    product: &Product,
    block: &Block,
    bases: [*const u8; 2],
    out: Output,
    scratch: *mut u8,
) {
    let (space, scratch) = (Space::of(product), scratch.cast::<S::Float>());
    let job = Job {
        product,
        bases,
        left_scratch: scratch.wrapping_add(space.left),
        right_scratch: scratch,
    };
    let out = Target {
        corner: out.corner.cast::<S::Float>(),
        pitch: out.pitch,
        accumulates: out.accumulates,
    };
    if !product.is_transposed {
        // SAFETY: the caller vouches for it.
        return unsafe { job.compute::<S>(block, out) };
    }
    let [rows, columns] = &block.kept;
    let most =
        if product.is_thin { [thin::ROWS, thin::COLUMNS] } else { [TRANSPOSED_ROWS, NARROW] };
    for own_rows in split(rows, most[0], 1) {
        for own_columns in split(columns, most[1], 1) {
            let sizes = [own_rows.len(), own_columns.len()];
            let offset =
                (own_columns.start - columns.start) * out.pitch + own_rows.start - rows.start;
            let part = Block { kept: [own_rows.clone(), own_columns], depth: block.depth.clone() };
            let between = Target {
                corner: scratch.wrapping_add(space.out),
                pitch: sizes[1],
                accumulates: false,
            };
            // SAFETY: the part lies within the block, and the scratch has room for its results.
            unsafe {
                job.compute::<S>(&part, between);
                let out = Target { corner: out.corner.add(offset), ..out };
                S::enabled(
                    #[inline(always)]
                    || transpose::<S>(between.corner, sizes, out),
                );
            }
        }
    }
}

impl<T: Copy + Default> Job<'_, T> {
    unsafe fn compute<S: Simd<Float = T>>(&self, block: &Block, out: Target<T>) {
        let [rows, columns] = &block.kept;
        // SAFETY: the block and its target are those that `run` was given, or a part of them.
        unsafe {
            if block.depth.is_empty() {
                for row in (0..rows.len()).filter(|_| !out.accumulates) {
                    out.corner.add(row * out.pitch).write_bytes(0, columns.len());
                }
            } else if self.product.is_thin {
                thin::run::<S>(self, block, out);
            } else {
                for slab in split(columns, slab_columns(self.product), NARROW) {
                    for depth in split(&block.depth, MAX_SIDE, MAX_LANES) {
                        let corner = out.corner.add(slab.start - columns.start);
                        let accumulates = out.accumulates || depth.start > block.depth.start;
                        self.slab::<S>(
                            rows,
                            slab.clone(),
                            depth,
                            Target { corner, accumulates, ..out },
                        );
                    }
                }
            }
        }
    }

    /// Packs the operand at `side` with its `kept` positions across, or else its `depth`.
    pub unsafe fn pack<S: Simd<Float = T>>(
        &self,
        side: usize,
        [kept, depth]: [Range<usize>; 2],
        has_kept_across: bool,
        panels: Panels<T>,
    ) {
        let Operand { element, kept: kept_axis, summed } = &self.product.operands[side];
        let [mut first, mut second] = [[MaybeUninit::uninit(); MAX_SIDE]; 2];
        let (kept, depth) =
            (kept_axis.offsets(kept, &mut first), summed.offsets(depth, &mut second));
        let (lines, across) = if has_kept_across { (depth, kept) } else { (kept, depth) };
        let transposes = side == 1 && summed.is_denser_than(kept_axis);
        let are_lines_far = has_kept_across
            && kept_axis.stride() == Some(1)
            && summed.stride().is_some_and(|stride| stride.abs() > 2 * NARROW as isize);
        // SAFETY: those are positions of the block, and the caller has sized the panels for them.
        unsafe {
            pack::<S>(
                Part {
                    base: self.bases[side],
                    element: *element,
                    lines,
                    across,
                    transposes,
                    are_lines_far,
                },
                panels,
            )
        };
    }

    unsafe fn slab<S: Simd<Float = T>>(
        &self,
        rows: &Range<usize>,
        columns: Range<usize>,
        depth: Range<usize>,
        out: Target<T>,
    ) {
        let width = (S::TILE_VECTORS * S::LANES).min(columns.len().next_multiple_of(S::LANES));
        // SAFETY: each tile lies within the rows and the columns.
        unsafe {
            let right = self.right::<S>(rows.len(), columns.clone(), depth.clone(), width);
            // Few columns would not make up for packing rows that count through several dims.
            let Operand { element, kept, summed } = &self.product.operands[0];
            let is_listed = !element.is_narrow()
                && !self.product.operands[0].is_even()
                && columns.len() <= NARROW;
            let [mut first, mut second] = [[MaybeUninit::uninit(); MAX_SIDE]; 2];
            let terms = is_listed.then(|| summed.offsets(depth.clone(), &mut first));
            for band in split(rows, PACKED_ROWS, ROWS) {
                let left = match terms {
                    Some(terms) => Left {
                        start: self.bases[0].cast(),
                        steps: Steps::Listed(kept.offsets(band.clone(), &mut second), terms),
                    },
                    None => self.left::<S>(band.clone(), depth.clone(), columns.len() > width),
                };
                for (number, row) in band.clone().step_by(ROWS).enumerate() {
                    for (panel, column) in (0..columns.len()).step_by(width).enumerate() {
                        tile::run::<S>(&Tile {
                            left: left.after(number),
                            right: right.start.add(panel * right.stride),
                            right_pitch: right.pitch,
                            depth: depth.len(),
                            out: out.corner.add((row - rows.start) * out.pitch + column),
                            out_pitch: out.pitch,
                            rows: ROWS.min(band.end - row),
                            columns: width.min(columns.len() - column),
                            accumulates: out.accumulates,
                        });
                    }
                }
            }
        }
    }

    /// A slab, in panels of `width`. For few `rows`, one whose lines are close is read where it lies.
    unsafe fn right<S: Simd<Float = T>>(
        &self,
        rows: usize,
        columns: Range<usize>,
        depth: Range<usize>,
        width: usize,
    ) -> Panels<T> {
        let Operand { element, kept, summed } = &self.product.operands[1];
        let is_usable = !element.is_narrow()
            && kept.stride() == Some(1)
            && columns.len().is_multiple_of(S::LANES);
        if let Some(pitch @ 0..=CLOSE) = summed.stride().filter(|_| is_usable && rows <= NARROW) {
            let offset = depth.start * pitch as usize + columns.start;
            let start = self.bases[1].cast::<T>().cast_mut().wrapping_add(offset);
            return Panels { start, width, pitch: pitch as usize, stride: width };
        }
        let panels = Panels::new(self.right_scratch, width, width, depth.len());
        // SAFETY: `Space` has room for a slab.
        unsafe { self.pack::<S>(1, [columns, depth], true, panels) };
        panels
    }

    /// Part of the left operand, packed only if reading it where it lies would be slower.
    unsafe fn left<S: Simd<Float = T>>(
        &self,
        rows: Range<usize>,
        depth: Range<usize>,
        is_reread: bool,
    ) -> Left<'static, T> {
        let Operand { element, kept, summed } = &self.product.operands[0];
        if let (false, Some(down), Some(along)) =
            (element.is_narrow(), kept.stride(), summed.stride())
            && (along == 1 || (along.abs() <= CLOSE && (!is_reread || depth.len() <= NARROW)))
        {
            let offset = rows.start as isize * down + depth.start as isize * along;
            let start = self.bases[0].cast::<T>().wrapping_offset(offset);
            return Left { start, steps: Steps::Even([down, along, ROWS as isize * down]) };
        }
        let is_by_columns = kept.is_denser_than(summed);
        let pitch = depth.len().next_multiple_of(MAX_LANES);
        let panels = match is_by_columns {
            true => Panels::new(self.left_scratch, ROWS, ROWS_PITCH, depth.len()),
            false => Panels::new(self.left_scratch, pitch, pitch, rows.len()),
        };
        // SAFETY: `Space` has room for so many rows, either way.
        unsafe { self.pack::<S>(0, [rows, depth], is_by_columns, panels) };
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
    out: Target<S::Float>,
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
                        put(
                            square[own],
                            out.corner.add((column + own) * out.pitch + row),
                            height,
                            out.accumulates,
                        );
                    }
                }
            }
        }
    }
}
