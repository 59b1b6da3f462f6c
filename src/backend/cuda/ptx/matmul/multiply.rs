//! A warp's square of sums: adding the slabs' matmuls to it, and laying it out in rows.
//!
//! With plain arithmetic, a lane has four neighbouring columns of eight rows, in two runs of four. With
//! tensor cores the square is two by four fragments of 16 by 8, as `mma` deals them out.

use cranegrad_ir::DType;

use super::SQUARE;
use super::tiling::{Slab, Tiling};
use crate::backend::cuda::ptx::memory::{Place, Run};
use crate::backend::cuda::ptx::writer::{Guard, Kind, List, Value, emit};
use crate::backend::cuda::ptx::{Emitter, WARP};
use crate::runtime::device::Architecture;

impl Emitter {
    /// `len` bits of the thread's number, from bit `first` on, times `factor`, plus `addend`.
    fn thread_bits(&mut self, (first, len): (u32, u32), factor: u32, addend: Value) -> Value {
        let bits = self.w.op(Kind::B64, "bfe.u64", &[self.group.thread, first.into(), len.into()]);
        self.w.scaled(bits, factor.into(), addend)
    }

    /// The first row and column of this warp's square.
    fn square(&mut self, tiling: Tiling) -> [Value; 2] {
        let [down, across] = tiling.warps.map(u32::ilog2);
        [(WARP.ilog2() + across, down), (WARP.ilog2(), across)]
            .map(|bits| self.thread_bits(bits, SQUARE, 0.into()))
    }

    /// The first row and column of this lane's sums.
    fn corner(&mut self, tiling: Tiling) -> [Value; 2] {
        let [top, left] = self.square(tiling);
        match tiling.has_tensor_cores() {
            true => [self.thread_bits((2, 3), 1, top), self.thread_bits((0, 2), 2, left)],
            false => [self.thread_bits((3, 2), 4, top), self.thread_bits((0, 3), 4, left)],
        }
    }

    pub(super) fn multiply(&mut self, tiling: Tiling, shared: Place, sums: &[Value]) {
        let slabs = [0, 1].map(|side| {
            let Slab { offset, strides } = tiling.slab(side);
            (Place { dtype: tiling.slab_dtype, ..self.advance(shared, offset) }, strides)
        });
        match tiling.has_tensor_cores() {
            true => self.multiply_fragments(tiling, slabs, sums),
            false => self.multiply_elements(tiling, slabs, sums),
        }
    }

    fn multiply_elements(&mut self, tiling: Tiling, slabs: [(Place, [u32; 2]); 2], sums: &[Value]) {
        let corner = self.corner(tiling);
        let starts = [0, 1].map(|side| self.advance(slabs[side].0, corner[side]));
        for term in 0..tiling.depth() {
            let [upper, lower, columns] = [(0, 0), (0, SQUARE / 2), (1, 0)].map(|(side, outer)| {
                let place = self.advance(starts[side], outer + term * slabs[side].1[1]);
                self.load(place, 4, Guard::default())
            });
            for (a, row) in upper.iter().chain(&lower).zip(sums.chunks(4)) {
                for (b, sum) in columns.iter().zip(row) {
                    emit!(self.w, "fma.rn.{} {sum}, {a}, {b}, {sum}", sum.kind());
                }
            }
        }
    }

    fn multiply_fragments(
        &mut self,
        tiling: Tiling,
        slabs: [(Place, [u32; 2]); 2],
        sums: &[Value],
    ) {
        // Each eight lanes point at the lines of an 8 by 8 block. Four blocks make 16 by 16, outer axis first.
        let square = self.square(tiling);
        let starts = [0, 1].map(|side| {
            let (slab, [outer, terms]) = slabs[side];
            let mut offset = self.w.int("mul.lo", square[side], outer);
            for (bits, stride) in
                [((0, 3), outer.max(terms)), ((3, 1), 8 * outer), ((4, 1), 8 * terms)]
            {
                offset = self.thread_bits(bits, stride, offset);
            }
            self.advance(slab, offset)
        });
        for term in (0..tiling.depth()).step_by(16) {
            let [rows, columns] = [0, 1].map(|side| {
                let [outer, terms] = slabs[side].1;
                [0, 16].map(|half| {
                    let place = self.advance(starts[side], half * outer + term * terms);
                    self.load_blocks(place, terms != 1)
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

    fn load_blocks(&mut self, Place { address, .. }: Place, is_transposed: bool) -> Run {
        let blocks: Run = (0..4).map(|_| self.w.register(Kind::B32)).collect();
        let way = if is_transposed { ".trans" } else { "" };
        emit!(
            self.w,
            "ldmatrix.sync.aligned.m8n8.x4{way}.shared.b16 {{{}}}, {address}",
            List(&blocks)
        );
        blocks
    }

    /// Adds 16 terms to a fragment. Turing takes only eight at a time.
    fn mma(&mut self, dtype: DType, a: &[Value], b: [Value; 2], sums: &[Value]) {
        let (blocks, sums) =
            (if self.w.architecture >= Architecture::Sm80 { 2 } else { 1 }, List(sums));
        for (a, b) in a.chunks(2 * blocks).map(List).zip(b.chunks(blocks).map(List)) {
            let name = format_args!(
                "mma.sync.aligned.m16n8k{}.row.col.f32.{dtype}.{dtype}.f32",
                8 * blocks
            );
            emit!(self.w, "{name} {{{sums}}}, {{{a}}}, {{{b}}}, {{{sums}}}");
        }
    }

    /// Stores this lane's `sums` where they belong in the tile at `result`.
    pub(super) fn put_sums(&mut self, tiling: Tiling, result: Place, sums: &[Value]) {
        let ([top, left], pitch) = (self.corner(tiling), tiling.result_pitch());
        let offset = self.w.scaled(top, pitch.into(), left);
        let (first, len) =
            (self.advance(result, offset), if tiling.has_tensor_cores() { 2 } else { 4 });
        for (run, number) in sums.chunks(len).zip(0..) {
            let (row, column) = match tiling.has_tensor_cores() {
                true => (number / 8 * 16 + number % 2 * 8, number / 2 % 4 * 8),
                false => (number / 4 * 16 + number % 4, 0),
            };
            let place = self.advance(first, row * pitch + column);
            self.store(place, run, Guard::default());
        }
    }
}
