//! A warp's tile of sums: multiplying the slabs into it, and storing it by rows.
//!
//! With plain arithmetic, a lane has four neighbouring columns of eight rows, in two sets of four rows. With
//! tensor cores the tile is two by four fragments of 16 by 8, as `mma` deals them out.

use cranegrad_ir::DType;

use super::WARP_TILE;
use super::tiling::Tiling;
use crate::backend::cuda::ptx::memory::{Pointer, Values};
use crate::backend::cuda::ptx::writer::{Guard, List, RegKind, Value, emit};
use crate::backend::cuda::ptx::{Emitter, WARP};
use crate::runtime::device::Architecture;

impl Emitter {
    /// `len` bits of the thread's number, from bit `first` on, times `factor`, plus `addend`.
    fn thread_bits(&mut self, (first, len): (u32, u32), factor: u32, addend: Value) -> Value {
        let bits = self.w.field(self.group.thread, first, len);
        self.w.scaled(bits, factor.into(), addend)
    }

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

    pub(super) fn multiply(&mut self, tiling: Tiling, shared: Pointer, sums: &[Value]) {
        let slabs = [0, 1].map(|side| self.slab(tiling, side, shared));
        match tiling.has_tensor_cores() {
            true => self.multiply_fragments(tiling, slabs, sums),
            false => self.multiply_elements(tiling, slabs, sums),
        }
    }

    fn multiply_elements(&mut self, tiling: Tiling, slabs: [Pointer; 2], sums: &[Value]) {
        let corner = self.lane_corner(tiling);
        let starts = [0, 1].map(|side| self.advance(slabs[side], corner[side]));
        for k in 0..tiling.depth() {
            let parts = [(0, 0), (0, WARP_TILE / 2), (1, 0)];
            let [upper, lower, columns] = parts.map(|(side, outer)| {
                let pointer = self.advance(starts[side], outer + k * tiling.slab_strides(side)[1]);
                self.load(pointer, 4, Guard::default())
            });
            for (a, row) in upper.iter().chain(&lower).zip(sums.chunks(4)) {
                for (b, sum) in columns.iter().zip(row) {
                    emit!(self.w, "fma.rn.{} {sum}, {a}, {b}, {sum}", sum.kind());
                }
            }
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

    fn load_blocks(&mut self, Pointer { address, .. }: Pointer, is_transposed: bool) -> Values {
        let blocks: Values = (0..4).map(|_| self.w.register(RegKind::B32)).collect();
        let trans = if is_transposed { ".trans" } else { "" };
        let list = List(&blocks);
        emit!(self.w, "ldmatrix.sync.aligned.m8n8.x4{trans}.shared.b16 {{{list}}}, {address}");
        blocks
    }

    /// Multiplies 16 positions of the K dimension into a fragment. Turing takes only eight at a time.
    fn mma(&mut self, dtype: DType, a: &[Value], b: [Value; 2], sums: &[Value]) {
        let blocks = if self.w.architecture >= Architecture::Sm80 { 2 } else { 1 };
        let name = format!("mma.sync.aligned.m16n8k{}.row.col.f32.{dtype}.{dtype}.f32", 8 * blocks);
        let sums = List(sums);
        for (a, b) in a.chunks(2 * blocks).map(List).zip(b.chunks(blocks).map(List)) {
            emit!(self.w, "{name} {{{sums}}}, {{{a}}}, {{{b}}}, {{{sums}}}");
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
