//! Matmuls for cranegrad, one block on one thread. This crate is no stable interface.
//!
//! It is apart so that a debug build of cranegrad can still optimise it. Unlike a BLAS, it reads
//! `f16` and `bf16` in place, takes rows and columns that each count through several dims, so that
//! im2col needs no copy, and allocates nothing.
//!
//! The order of each sum depends only on the [`Matmul`] and on the [`Block`]'s depth. So the bits
//! do not depend on how rows and columns are divided among threads.

mod axis;
mod general;
mod pack;
mod simd;
mod thin;
mod tile;

use std::ops::Range;

pub use axis::Axis;

/// The vector instructions to use.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Vectors {
    /// Whatever the compiler makes of arrays.
    Portable,
    /// AVX2, FMA and F16C.
    Avx2,
    /// AVX-512 F, DQ, VL and BW.
    Avx512,
}

/// What an operand holds. Both are `F64`, or neither is, and then the result is `F32`.
#[derive(Clone, Copy, Debug, PartialEq)]
#[allow(missing_docs, reason = "they are the dtypes")]
pub enum Element {
    F16,
    Bf16,
    F32,
    F64,
}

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

/// Where a block goes.
#[derive(Clone, Copy)]
pub struct Output<T = u8> {
    /// Its first element.
    pub corner: *mut T,
    /// The elements from one row to the next.
    pub pitch: usize,
    /// Whether it is added to what is there.
    pub accumulates: bool,
}

/// A matmul of known sizes, and the route that it takes.
#[derive(Clone, Debug)]
pub struct Matmul {
    /// The left operand and the right, of the transposed matmul if that is done instead.
    operands: [Operand; 2],
    is_transposed: bool,
    is_thin: bool,
    vectors: Vectors,
}

impl Matmul {
    /// The matmul of `left` and `right`, whose summed axes have one length.
    pub fn new(left: Operand, right: Operand, vectors: Vectors) -> Matmul {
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
            vectors,
        }
    }

    /// The bytes of scratch for any block: a whole number of cache lines.
    pub fn scratch_bytes(&self) -> usize {
        let element = self.operands[0].element.bytes().max(4);
        (general::ScratchLayout::of(self).end * element).next_multiple_of(64)
    }

    /// Computes `block`. `operands` point at the elements of position 0 on both axes.
    ///
    /// # Safety
    /// The processor must have the matmul's vectors. The block must lie within the axes, and each
    /// element that it names must be readable. Nothing else may use the block's part of the output,
    /// nor the scratch, which starts on a cache line and has [`Matmul::scratch_bytes`].
    pub unsafe fn run(
        &self,
        mut block: Block,
        mut operands: [*const u8; 2],
        out: Output,
        scratch: *mut u8,
    ) {
        if self.is_transposed {
            block.kept.reverse();
            operands.reverse();
        }
        let run = match (self.vectors, self.operands[0].element == Element::F64) {
            #[cfg(target_arch = "x86_64")]
            (Vectors::Avx512, false) => general::run::<simd::x86::Avx512Single>,
            #[cfg(target_arch = "x86_64")]
            (Vectors::Avx512, true) => general::run::<simd::x86::Avx512Double>,
            #[cfg(target_arch = "x86_64")]
            (Vectors::Avx2, false) => general::run::<simd::x86::Avx2Single>,
            #[cfg(target_arch = "x86_64")]
            (Vectors::Avx2, true) => general::run::<simd::x86::Avx2Double>,
            (_, false) => general::run::<simd::Portable<f32, 4>>,
            (_, true) => general::run::<simd::Portable<f64, 2>>,
        };
        // SAFETY: the caller vouches for all of it.
        unsafe { run(self, &block, operands, out, scratch) }
    }
}

impl<T> Output<T> {
    /// The part from this row and column on.
    #[inline(always)]
    fn at(self, row: usize, column: usize) -> Self {
        Output { corner: self.corner.wrapping_add(row * self.pitch + column), ..self }
    }
}

impl Operand {
    /// Whether each axis has one stride.
    fn is_even(&self) -> bool {
        self.kept.stride().is_some() && self.summed.stride().is_some()
    }
}

impl Element {
    /// Its size.
    pub fn bytes(self) -> usize {
        match self {
            Element::F16 | Element::Bf16 => 2,
            Element::F32 => 4,
            Element::F64 => 8,
        }
    }

    /// Whether it has to be widened.
    fn is_narrow(self) -> bool {
        matches!(self, Element::F16 | Element::Bf16)
    }
}
