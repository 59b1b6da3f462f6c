//! Matmuls, by tiles.
//!
//! A block takes a tile of the result, and each of its warps 32 by 32 of that. The block loads a *slab* of
//! each operand, a slice of the K dimension, into shared memory. That has room for a few *stages*, so later
//! slabs arrive while one is multiplied. The sums go through shared memory too, so that the epilogue is an
//! ordinary vector loop along each row.
//!
//! With too few tiles to fill a GPU, the K dimension is split into *parts*, along the grid's second dim. Each
//! stores its sums in scratch, and the epilogue is a kernel of its own.

mod epilogue;
mod fetch;
mod multiply;
mod tiling;

use cranegrad_ir::DType;

pub(crate) use epilogue::{epilogue, epilogue_launch};
pub(crate) use tiling::Tiling;

use super::index::Unroll;
use super::memory::{Pointer, StateSpace, Values};
use super::writer::{RegKind, Value, emit};
use super::{Binding, Emitter, Parameter, PtxModule};
use crate::lower::loops::Class;
use crate::lower::plan::Matmul;
use crate::runtime::device::Architecture;
use epilogue::PARTS;
use fetch::Fetcher;

/// The height and the width of a warp's tile.
const WARP_TILE: u32 = 32;

/// The module of `matmul`, which touches `bindings`, for a grid of any width.
pub(crate) fn matmul(
    matmul: &Matmul,
    bindings: &[Binding],
    tiling: Tiling,
    architecture: Architecture,
) -> PtxModule {
    let mut e = Emitter::new(architecture, tiling.threads());
    e.bind_matmul(matmul, bindings);
    let shared = Pointer::new(StateSpace::Shared, e.w.shared(), DType::U8);
    let mut range = [0.into(), e.index(&matmul.k)];
    if tiling.is_split {
        let (part, part_len) = (e.w.special("%ctaid.y"), e.w.parameter(Parameter::Split));
        let start = e.w.int("mul.lo", part, part_len);
        let end = e.w.int("add", start, part_len);
        range = [start, e.w.int("min", end, range[1])];
        let (scratch, len) = (e.global_scratch(tiling.dtype), e.index(&matmul.len()));
        let offset = e.w.int("mul.lo", part, len);
        let own = e.advance(scratch, offset);
        e.pointers.insert(PARTS, own);
    }

    e.each_block(&tiling.counts(matmul), |e, [matrix, down, across]| {
        e.enter_matrix(matrix, matmul.operands.iter().filter_map(|own| own.prologue.as_deref()));
        let corner =
            [0, 1].map(|side| e.w.int("mul.lo", [down, across][side], tiling.extent(side)));
        let fetchers = [0, 1].map(|side| e.fetcher(matmul, tiling, side, [matrix, corner[side]]));
        let sums = e.sum_slabs(tiling, &fetchers, shared, range);
        let result = shared.cast(tiling.dtype);
        e.barrier();
        e.put_sums(tiling, result, &sums);
        e.barrier();
        e.finish_tile(matmul, tiling, result, corner);
    });
    e.report_fault();
    e.w.finish("product", tiling.threads())
}

impl Emitter {
    /// This lane's sums over a range of the K dimension. The first turns of the loop only fetch.
    fn sum_slabs(
        &mut self,
        tiling: Tiling,
        fetchers: &[Fetcher; 2],
        shared: Pointer,
        [start, end]: [Value; 2],
    ) -> Values {
        let kind = RegKind::of(Class::of(tiling.dtype));
        let sums: Values = (0..WARP_TILE).map(|_| self.w.constant(kind, 0)).collect();
        let (stages, depth) = (tiling.stages(), tiling.depth());
        let stage = self.w.copy(RegKind::B64, 0.into());
        let last = self.w.int("add", end, (stages - 1) * depth);
        self.repeat([start, last, depth.into()], Unroll::Never, |e, first| {
            if tiling.is_asynchronous() {
                emit!(e.w, "cp.async.wait_group {}", stages - 2);
            }
            e.barrier();
            let (filled, has_slab) = (e.advance(shared, stage), e.w.test("lt", first, end));
            let mut loaded = Vec::new();
            e.when(has_slab, |e| {
                loaded.extend(fetchers.iter().map(|own| e.fetch(own, filled, [first, end])))
            });
            if tiling.is_asynchronous() {
                emit!(e.w, "cp.async.commit_group");
            }

            // The stage after the one that is being filled has the oldest slabs.
            let next = e.w.int("add", stage, tiling.stage_bytes());
            let wraps = e.w.test("eq", next, stages * tiling.stage_bytes());
            let next = e.w.choose(RegKind::B64, wraps, [0.into(), next]);
            let fetched = e.w.int("sub", first, start);
            let is_full = e.w.test("ge", fetched, (stages - 1) * depth);
            e.when(is_full, |e| {
                let oldest = e.advance(shared, next);
                e.multiply(tiling, oldest, &sums)
            });
            e.when(has_slab, |e| {
                fetchers.iter().zip(loaded).for_each(|(own, loaded)| e.put(own, filled, loaded))
            });
            e.w.assign(stage, next);
        });
        sums
    }
}
