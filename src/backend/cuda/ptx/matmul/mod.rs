//! Matmuls, by tiles.
//!
//! A block takes a tile of the result, and each of its warps 32 by 32 of that. The block loads a *slab* of
//! each operand, a slice of the K dimension, into shared memory, and fetches the next while it multiplies.
//! The sums go through shared memory too, so that the epilogue is an ordinary vector loop along each row.

mod fetch;
mod multiply;
mod tiling;

use cranegrad_ir::{DType, ReduceOp};

pub(crate) use tiling::Tiling;

use super::group::LaneGroup;
use super::index::Unroll;
use super::memory::{Pointer, StateSpace, Values};
use super::vector_loop::LaneLoop;
use super::writer::{RegKind, Value, emit};
use super::{Binding, Emitter, PtxModule};
use crate::lower::loops::{Access, Action, Body, Class, Index, Memory, Ranges, Store, Var};
use crate::lower::loops::{VectorLoop, flatten, unflatten};
use crate::lower::plan::{Epilogue, Matmul};
use crate::runtime::device::Architecture;

/// The height and the width of a warp's tile.
const WARP_TILE: u32 = 32;
/// The first column of a tile.
const LEFT: Var = Var::Loop(3);

/// The module of `matmul`, which touches `bindings`, for a grid of any size.
pub(crate) fn matmul(
    matmul: &Matmul,
    bindings: &[Binding],
    tiling: Tiling,
    architecture: Architecture,
) -> PtxModule {
    let mut e = Emitter::new(architecture, tiling.threads());
    let epilogue = epilogue_loop(matmul, tiling);
    for &binding in bindings {
        let memory = Memory::Buffer(binding.buffer);
        let is_stored = epilogue.stores().any(|store| store.access.memory == memory);
        e.bind_buffer(memory, binding, is_stored || binding.buffer == matmul.out);
    }
    let shared = Pointer::new(StateSpace::Shared, e.w.shared(), DType::U8);
    let [block, blocks] = ["%ctaid.x", "%nctaid.x"].map(|name| e.w.special(name));
    let counts = tiling.counts(matmul);
    let tiles = e.index(&counts.iter().product());
    let k = e.index(&matmul.k);

    e.repeat([block, tiles, blocks], Unroll::Never, |e, tile| {
        e.bind(Var::Task, tile);
        let position = unflatten(&Index::var(Var::Task), &counts, &Ranges::default());
        let matrix = e.index(&position[0]);
        e.bind(Epilogue::POSITION[0], matrix);
        let corner =
            [0, 1].map(|side| e.index(&(&position[side + 1] * i64::from(tiling.extent(side)))));
        let fetchers = [0, 1].map(|side| e.fetcher(matmul, tiling, side, corner[side], shared));
        let kind = RegKind::of(Class::of(tiling.dtype));
        let sums: Values = (0..WARP_TILE).map(|_| e.w.constant(kind, 0)).collect();

        let first = e.w.copy(RegKind::B64, 0.into());
        let [again, done] = e.w.labels();
        for fetcher in &fetchers {
            let loaded = e.fetch(fetcher, first, k);
            e.put(fetcher, loaded);
        }
        e.w.put_label(again);
        e.barrier();
        emit!(e.w, "add.s64 {first}, {first}, {}", tiling.depth());
        let next = fetchers.each_ref().map(|fetcher| e.fetch(fetcher, first, k));
        e.multiply(tiling, shared, &sums);
        e.barrier();
        let is_done = e.w.test("ge", first, k);
        emit!(e.w, "@{is_done} bra {done}");
        fetchers.iter().zip(next).for_each(|(fetcher, loaded)| e.put(fetcher, loaded));
        emit!(e.w, "bra {again}");

        e.w.put_label(done);
        let result = shared.cast(tiling.dtype);
        e.put_sums(tiling, result, &sums);
        e.barrier();
        e.epilogue(&epilogue, &matmul.m, tiling, result, corner);
        e.barrier();
    });
    e.w.finish("product", tiling.threads())
}

impl Emitter {
    /// Runs `row_loop` on each row of the tile in `result`, whose first row and column are `top` and `left`.
    fn epilogue(
        &mut self,
        row_loop: &VectorLoop,
        height: &Index,
        tiling: Tiling,
        result: Pointer,
        [top, left]: [Value; 2],
    ) {
        self.bind(LEFT, left);
        // In the epilogue, a group is the few lanes that share a row.
        let lanes = tiling.extent(1) / 4;
        let block = std::mem::replace(&mut self.group, LaneGroup::new(&mut self.w, lanes));
        let height = self.index(height);
        let bottom = self.w.int("add", top, tiling.extent(0));
        let first = self.w.int("add", top, self.group.number);
        let end = self.w.int("min", bottom, height);
        self.repeat([first, end, (tiling.threads() / lanes).into()], Unroll::Never, |e, row| {
            e.bind(Epilogue::POSITION[1], row);
            let down = e.w.int("sub", row, top);
            let back = e.w.int("sub", 0.into(), left);
            let offset = e.w.scaled(down, tiling.result_pitch().into(), back);
            let pointer = e.advance(result, offset);
            e.pointers.insert(Epilogue::element().memory, pointer);
            e.lane_loop(&LaneLoop::new(row_loop, &[]));
        });
        self.group = block;
    }
}

/// The loop of the epilogue along one row of a tile.
fn epilogue_loop(matmul: &Matmul, tiling: Tiling) -> VectorLoop {
    let body = match &matmul.epilogue {
        Some(epilogue) => epilogue.actions.clone(),
        None => plain_epilogue(matmul, tiling.dtype),
    };
    let end = (Index::var(LEFT) + i64::from(tiling.extent(1))).at_most(&matmul.n);
    VectorLoop { var: Epilogue::POSITION[2], start: Index::var(LEFT), end, body }
}

/// The epilogue that only stores the sums, or adds them to what is there.
fn plain_epilogue(matmul: &Matmul, dtype: DType) -> Vec<Action> {
    let mut body = Body::default();
    let value = body.load(dtype, Epilogue::element());
    let extents = [matmul.matrices(), matmul.m.clone(), matmul.n.clone()];
    let offset = flatten(&Epilogue::POSITION.map(Index::var), &extents);
    let access = Access { memory: Memory::Buffer(matmul.out), offset };
    let combine = matmul.accumulate.then_some(ReduceOp::Sum);
    body.into_actions(vec![Store { access, value, combine }])
}
