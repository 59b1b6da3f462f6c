//! A warp's tile of sums: multiplying the slabs into it, and storing it by rows.
//!
//! With plain arithmetic, a lane has four neighbouring columns of eight rows, in two sets of four rows. With
//! tensor cores the tile is two by four fragments of 16 by 8, as `mma` deals them out.

use super::WARP_TILE;
use super::tiling::Tiling;
use crate::backend::cuda::ptx::memory::{Pointer, Values};
use crate::backend::cuda::ptx::writer::{Guard, Value, emit};
use crate::backend::cuda::ptx::{Emitter, WARP};

impl Emitter {
    /// The first row and column of this warp's tile.
    fn warp_corner(&mut self, tiling: Tiling) -> [Value; 2] {
        let [down, across] = tiling.warps.map(u32::ilog2);
        [(WARP.ilog2() + across, down), (WARP.ilog2(), across)]
            .map(|bits| self.thread_bits(bits, WARP_TILE, 0.into()))
    }

    /// The first row and column of this lane's sums.
    fn lane_corner(&mut self, tiling: Tiling) -> [Value; 2] {
        let [top, left] = self.warp_corner(tiling);
        match tiling.has_tensor_cores() {
            true => [self.thread_bits((2, 3), 1, top), self.thread_bits((0, 2), 2, left)],
            false => [self.thread_bits((3, 2), 4, top), self.thread_bits((0, 3), 4, left)],
        }
    }

    pub(super) fn multiply(&mut self, tiling: Tiling, stage: Pointer, sums: &[Value]) {
        let slabs = [0, 1].map(|side| self.slab(tiling, side, stage));
        match tiling.has_tensor_cores() {
            true => self.multiply_fragments(tiling, slabs, sums),
            false => self.multiply_elements(tiling, slabs, sums),
        }
    }

    fn multiply_elements(&mut self, tiling: Tiling, slabs: [Pointer; 2], sums: &[Value]) {
        let corner = self.lane_corner(tiling);
        let starts = [0, 1].map(|side| {
            let offset = self.slab_offset(tiling, side, [corner[side], 0.into()]);
            self.advance(slabs[side], offset)
        });
        for k in (0..tiling.depth()).step_by(4) {
            let parts = [(0, 0), (0, WARP_TILE / 2), (1, 0)];
            let [upper, lower, columns] =
                parts.map(|(side, outer)| self.load_square(tiling, side, starts[side], [outer, k]));
            for k in 0..4 {
                for (a, row) in upper[k].iter().chain(&lower[k]).zip(sums.chunks(4)) {
                    for (b, sum) in columns[k].iter().zip(row) {
                        emit!(self.w, "fma.rn.{} {sum}, {a}, {b}, {sum}", sum.kind());
                    }
                }
            }
        }
    }

    /// For each of four positions along K, four elements along the outer axis, from a corner after `start`.
    fn load_square(
        &mut self,
        tiling: Tiling,
        side: usize,
        start: Pointer,
        [outer, k]: [u32; 2],
    ) -> [Values; 4] {
        let [outer_stride, k_stride] = tiling.slab_strides(side);
        let corner = outer * outer_stride + outer / 4 * tiling.skew(side) + k * k_stride;
        let lines = [0, 1, 2, 3].map(|line| {
            let pointer = self.advance(start, corner + line * outer_stride.max(k_stride));
            self.load(pointer, 4, Guard::default())
        });
        match k_stride {
            1 => [0, 1, 2, 3].map(|k| lines.iter().map(|line| line[k]).collect()),
            _ => lines,
        }
    }

    fn multiply_fragments(&mut self, tiling: Tiling, slabs: [Pointer; 2], sums: &[Value]) {
        // Each eight lanes point at the lines of an 8 by 8 block. Four blocks make 16 by 16, outer axis first.
        let corner = self.warp_corner(tiling);
        let starts = [0, 1].map(|side| {
            let [outer, k_stride] = tiling.slab_strides(side);
            let offset = self.w.int("mul.lo", corner[side], outer);
            let offset = self.thread_bits((0, 3), outer.max(k_stride), offset);
            let offset = self.thread_bits((3, 1), 8 * outer, offset);
            let offset = self.thread_bits((4, 1), 8 * k_stride, offset);
            self.advance(slabs[side], offset)
        });
        for k in (0..tiling.depth()).step_by(16) {
            let [rows, columns] = [0, 1].map(|side| {
                let [outer, k_stride] = tiling.slab_strides(side);
                [0, 16].map(|half| {
                    let pointer = self.advance(starts[side], half * outer + k * k_stride);
                    self.load_blocks(pointer, k_stride != 1)
                })
            });
            for (a, fragments) in rows.iter().zip(sums.chunks(16)) {
                for (column, sums) in fragments.chunks(4).enumerate() {
                    let b = &columns[column / 2];
                    self.mma(tiling.slab_dtype, a, [b[column % 2], b[column % 2 + 2]], sums);
                }
            }
        }
    }

    /// Stores this lane's `sums` where they belong in the tile at `result`.
    pub(super) fn put_sums(&mut self, tiling: Tiling, result: Pointer, sums: &[Value]) {
        let [top, left] = self.lane_corner(tiling);
        let pitch = tiling.result_pitch();
        let offset = self.w.scaled(top, pitch.into(), left);
        let first = self.advance(result, offset);
        let len = if tiling.has_tensor_cores() { 2 } else { 4 };
        for (neighbours, number) in sums.chunks(len).zip(0..) {
            let (row, column) = match tiling.has_tensor_cores() {
                true => (number / 8 * 16 + number % 2 * 8, number / 2 % 4 * 8),
                false => (number / 4 * 16 + number % 4, 0),
            };
            let pointer = self.advance(first, row * pitch + column);
            self.store(pointer, neighbours, Guard::default());
        }
    }
}
