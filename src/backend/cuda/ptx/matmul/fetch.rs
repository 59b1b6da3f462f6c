//! Loading an operand's slabs into shared memory. Elements beyond the operand's edges are zero.

use cranegrad_ir::DType;

use super::tiling::{LoadPattern, Tiling, axes};
use crate::backend::cuda::ptx::Emitter;
use crate::backend::cuda::ptx::memory::{Pointer, Values};
use crate::backend::cuda::ptx::writer::{Guard, Value};
use crate::lower::loops::{Index, Memory, Ranges, Var, unflatten};
use crate::lower::plan::{Axis, Epilogue, Matmul};

/// A position along one axis.
const ALONG: Var = Var::Loop(4);

/// What one thread fetches of one operand, slab after slab.
pub(super) struct Fetcher {
    fetches: Vec<Fetch>,
    /// The offset of the position [`ALONG`] in the K dimension.
    k_offset: Index,
    /// How many elements each load takes, and how far apart they lie in the slab.
    len: usize,
    stride: u32,
}

/// One vector load of a thread, and where its elements go in the slab.
struct Fetch {
    /// The start of the operand's row or column, and whether the operand has that one.
    from: Pointer,
    exists: Value,
    /// The first position in the K dimension, counted from the slab's.
    k: Value,
    to: Pointer,
}

/// The offset of the position `var` along `axis`.
fn offset(axis: &[(Index, Index)], var: Var) -> Index {
    let (extents, strides): (Vec<_>, Vec<_>) = axis.iter().cloned().unzip();
    let mut ranges = Ranges::default();
    let position = unflatten(&ranges.declare(var, extents.iter().product()), &extents, &ranges);
    position.iter().zip(&strides).map(|(coordinate, stride)| coordinate * stride).sum()
}

impl Emitter {
    /// The fetcher of the operand on `side`, for the tile that starts at `first` of its outer axis.
    pub(super) fn fetcher(
        &mut self,
        matmul: &Matmul,
        tiling: Tiling,
        side: usize,
        first: Value,
        shared: Pointer,
    ) -> Fetcher {
        let operand = &matmul.operands[side];
        let LoadPattern { is_along_k, width } = tiling.patterns[side];
        let batch: Axis =
            matmul.batch.iter().cloned().zip(operand.batch_strides.iter().cloned()).collect();
        let start = self.index(&(&operand.offset + offset(&batch, Epilogue::POSITION[0])));
        let matrix = self.advance(self.pointers[&Memory::Buffer(operand.buffer)], start);
        let count = self.index([&matmul.m, &matmul.n][side]);
        let slab = self.slab(tiling, side, shared);
        let strides = tiling.slab_strides(side);
        let [outer_offset, k_offset] = axes(operand, side).map(|axis| offset(axis, ALONG));

        // Neighbouring threads go along one of the slab's axes, and then on to its next line.
        let along = usize::from(is_along_k);
        let extents = [tiling.extent(side), tiling.depth()];
        let per_line = extents[along] / width;
        let within = self.w.int("and", self.group.thread, per_line - 1);
        let line = self.w.int("shr", self.group.thread, per_line.ilog2());
        let within = self.w.int("mul.lo", within, width);
        // Tensor cores take the bits as they are, so pairs move as words.
        let is_paired = tiling.has_tensor_cores() && width > 1;
        let moved_dtype = if is_paired { DType::I32 } else { slab.dtype };
        let mut fetches = Vec::new();
        for lines in (0..extents[1 - along]).step_by((tiling.threads() / per_line) as usize) {
            let mut position = [self.w.int("add", line, lines); 2];
            position[along] = within;
            let outer = self.w.int("add", first, position[0]);
            let outer_offset = self.with_var(ALONG, outer, |e| e.index(&outer_offset));
            let inside = self.w.int("mul.lo", position[0], strides[0]);
            let inside = self.w.scaled(position[1], strides[1].into(), inside);
            let from = self.advance(matrix, outer_offset);
            let to = self.advance(slab, inside).cast(moved_dtype);
            let exists = self.w.test("lt", outer, count);
            fetches.push(Fetch { from, exists, k: position[1], to });
        }
        let len = if is_paired { width / 2 } else { width };
        Fetcher { fetches, k_offset, len: len as usize, stride: strides[along] }
    }

    /// Loads this thread's share of the slab that starts at `first` in a K dimension of size `end`.
    pub(super) fn fetch(&mut self, fetcher: &Fetcher, first: Value, end: Value) -> Vec<Values> {
        let fetch = |&Fetch { from, exists, k, to }: &Fetch| {
            let k = self.w.int("add", first, k);
            let offset = self.with_var(ALONG, k, |e| e.index(&fetcher.k_offset));
            let is_within = self.w.test("lt", k, end);
            let from = self.advance(from, offset);
            let from = if to.dtype == DType::I32 { from.cast(DType::I32) } else { from };
            let guard = Guard(Some(exists)).and(&mut self.w, is_within);
            self.load(from, fetcher.len, guard)
        };
        fetcher.fetches.iter().map(fetch).collect()
    }

    /// Stores in the slab what [`Emitter::fetch`] has `loaded`.
    pub(super) fn put(&mut self, fetcher: &Fetcher, loaded: Vec<Values>) {
        for (&Fetch { from, to, .. }, mut values) in fetcher.fetches.iter().zip(loaded) {
            if to.dtype == DType::F32 {
                values = values.into_iter().map(|bits| self.decode(from.dtype, bits)).collect();
            }
            let len = if fetcher.stride == 1 { values.len() } else { 1 };
            for (piece, number) in values.chunks(len).zip(0..) {
                let pointer = self.advance(to, number * fetcher.stride);
                self.store(pointer, piece, Guard::default());
            }
        }
    }

    /// The first element of the slab on `side`.
    pub(super) fn slab(&mut self, tiling: Tiling, side: usize, shared: Pointer) -> Pointer {
        let offset = if side == 0 { 0 } else { tiling.slab_bytes(0) };
        self.advance(shared, offset).cast(tiling.slab_dtype)
    }
}
