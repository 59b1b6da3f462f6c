//! Matmuls, one block on one thread.
//!
//! Rows and columns may each count through several dims. The order of each sum depends only on the
//! [`Matmul`] and on the [`Block`]'s depth, and not on how rows and columns are divided among threads.

mod general;
mod pairs;
mod thin;

use std::ops::Range;

use crate::pack::Matrix;
use crate::simd::{self, Simd, with_simd};
use crate::{Axis, Element, Output, Packing, Setting, Workers};

/// A smaller operand is packed in less time than it takes to look for a kept copy.
const MIN_KEPT: usize = 1 << 12;

/// How an operand lies in memory.
#[derive(Clone, Debug)]
pub struct Operand {
    /// Its elements.
    pub element: Element,
    /// The axis that it shares with the result.
    pub kept: Axis,
    /// The K dimension.
    pub summed: Axis,
}

/// Part of a matmul.
#[derive(Clone, Debug)]
pub struct Block {
    /// Its rows, and its columns.
    pub kept: [Range<usize>; 2],
    /// Its part of the K dimension.
    pub depth: Range<usize>,
}

/// A matmul of known sizes, and the route that it takes.
#[derive(Clone, Debug)]
pub struct Matmul {
    /// The left operand and the right, of the transposed matmul if that is done instead.
    operands: [Operand; 2],
    is_transposed: bool,
    is_thin: bool,
    setting: Setting,
}

impl Matmul {
    /// The matmul of `left` and `right`, whose summed axes have one length.
    pub fn new(left: Operand, right: Operand, setting: Setting) -> Matmul {
        let [m, n, k] = [&left.kept, &right.kept, &left.summed].map(Axis::len);
        // Packing the right operand costs most if that transposes it or gathers it from many runs.
        // With few rows, the small left one then takes its place.
        let is_gathered =
            !right.is_even() && !right.element.is_narrow() && m >= simd::MAX_LANES / 2;
        let is_hard_to_pack = is_gathered || right.summed.is_denser_than(&right.kept);
        let has_few_rows = m <= general::NARROW && n > 2 * m && k >= 2 * m;
        let is_transposed = !thin::suits(&left, &right)
            && (thin::suits(&right, &left) || (has_few_rows && is_hard_to_pack));
        let operands = if is_transposed { [right, left] } else { [left, right] };
        Matmul {
            is_thin: thin::suits(&operands[0], &operands[1]),
            operands,
            is_transposed,
            setting,
        }
    }

    fn is_paired(&self) -> bool {
        let are_bf16 = self.operands.iter().all(|own| own.element == Element::Bf16);
        self.setting.pairs_bf16 && are_bf16 && !self.is_thin
    }

    /// The bytes of scratch for any block: a whole number of cache lines.
    pub fn scratch_bytes(&self) -> usize {
        let element = self.operands[0].element.bytes().max(4);
        (general::ScratchLayout::of(self).end * element).next_multiple_of(64)
    }

    /// A block's rows and columns are best multiples of these. With a packed operand, it must start at such.
    pub fn tile(&self) -> [usize; 2] {
        let element = self.operands[0].element;
        let tile =
            [crate::tile::ROWS, with_simd!(self.setting.vectors, element, |S| S::TILE_WIDTH)];
        if self.is_transposed { [tile[1], tile[0]] } else { tile }
    }

    /// The copy that it can use in place of packing an operand for each block.
    pub fn packing(&self) -> Option<Packing> {
        let right = &self.operands[1];
        let (columns, depth) = (right.kept.len(), right.summed.len());
        // A narrow float would take twice its memory, and so would a few columns.
        let suits = !self.is_thin
            && !right.element.is_narrow()
            && columns >= self.setting.size(general::NARROW, 1);
        (suits && columns * depth >= self.setting.size(MIN_KEPT, 1)).then(|| Packing {
            operand: usize::from(!self.is_transposed),
            bytes: with_simd!(self.setting.vectors, right.element, |S| general::packed_bytes::<S>(
                right
            )),
            key: format!("matmul {:?} {right:?}", self.setting.vectors),
        })
    }

    /// Makes at `to` the copy of `operand` that [`Matmul::packing`] describes.
    ///
    /// # Safety
    /// The processor must have the vectors, the operand must be readable, and `to` must start a cache
    /// line and have the packing's bytes.
    pub unsafe fn pack(&self, operand: *const u8, to: *mut u8, workers: &dyn Workers) {
        let right = &self.operands[1];
        // SAFETY: the caller vouches for all of it.
        with_simd!(self.setting.vectors, right.element, |S| unsafe {
            general::pack_whole::<S>(right, operand, to.cast(), workers)
        })
    }

    /// Computes `block`. `operands` point at the elements of position 0 on both axes, and `packed` at
    /// what [`Matmul::pack`] has made of one.
    ///
    /// # Safety
    /// The processor must have the matmul's vectors. The block must lie within the axes, and each
    /// element that it names must be readable. Nothing else may use the block's part of the output,
    /// nor the scratch, which starts on a cache line and has [`Matmul::scratch_bytes`].
    pub unsafe fn run(
        &self,
        mut block: Block,
        mut operands: [*const u8; 2],
        packed: Option<*const u8>,
        out: Output,
        scratch: *mut u8,
    ) {
        if self.is_transposed {
            block.kept.reverse();
            operands.reverse();
        }
        // SAFETY: the caller vouches for all of it.
        with_simd!(self.setting.vectors, self.operands[0].element, |S| unsafe {
            general::run::<S>(self, &block, operands, packed, out, scratch)
        })
    }
}

impl Operand {
    /// Whether each axis has one stride.
    fn is_even(&self) -> bool {
        self.kept.stride().is_some() && self.summed.stride().is_some()
    }

    /// The operand at `base`, with a line for each position along K.
    fn by_depth(&self, base: *const u8) -> Matrix<'_> {
        Matrix { base, element: self.element, lines: &self.summed, across: &self.kept }
    }

    /// The operand at `base`, with a line for each kept position.
    fn by_kept(&self, base: *const u8) -> Matrix<'_> {
        Matrix { base, element: self.element, lines: &self.kept, across: &self.summed }
    }
}
