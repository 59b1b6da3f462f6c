//! Matmuls, by tiles.
//!
//! A block takes a tile of the result, and each of its warps 32 by 32 of that. The block brings a slab of
//! terms of each operand into shared memory, and fetches the next while it multiplies. The sums then go
//! through shared memory too, so that the epilogue is an ordinary vector loop along each row.

mod fetch;
mod multiply;
mod tiling;

use cranegrad_ir::{DType, ReduceOp};

pub(crate) use tiling::Tiling;

use super::group::Group;
use super::index::Turns;
use super::memory::{Place, Run, Space};
use super::vector_loop::Nest;
use super::writer::{Kind, Value, emit};
use super::{Binding, Emitter, Entry};
use crate::lower::loops::{
    Access, Action, Body, Class, Expr, Index, Loop, Memory, Ranges, Store, Var, flatten, unflatten,
};
use crate::lower::plan::{Epilogue, Matmul};
use crate::runtime::device::Architecture;

/// The side of a warp's square.
const SQUARE: u32 = 32;
/// The first column of a tile.
const LEFT: Var = Var::Loop(3);

/// The module of `matmul`, which touches `bindings`, for a grid of any size.
pub(crate) fn matmul(
    matmul: &Matmul,
    bindings: &[Binding],
    tiling: Tiling,
    architecture: Architecture,
) -> Entry {
    let mut e = Emitter::new(architecture, tiling.threads());
    bindings.iter().for_each(|&binding| e.bind_buffer(Memory::Buffer(binding.buffer), binding));
    let shared = Place::new(Space::Shared, e.w.shared(), DType::U8);
    let [block, blocks] = ["%ctaid.x", "%nctaid.x"].map(|name| e.w.special(name));
    let counts = tiling.counts(matmul);
    let (tiles, terms) = (e.index(&counts.iter().product()), e.index(&matmul.k));

    e.repeat([block, tiles, blocks], Turns::Apart, |e, tile| {
        e.bind(Var::Task, tile);
        let position = unflatten(&Index::var(Var::Task), &counts, &Ranges::default());
        let matrix = e.index(&position[0]);
        e.bind(Epilogue::POSITION[0], matrix);
        let corner =
            [0, 1].map(|side| e.index(&(&position[side + 1] * i64::from(tiling.extent(side)))));
        let fetchers = [0, 1].map(|side| e.fetcher(matmul, tiling, side, corner[side], shared));
        let sums: Run =
            (0..SQUARE).map(|_| e.w.constant(Kind::of(Class::of(tiling.dtype)), 0)).collect();

        let (first, [again, done]) = (e.w.copy(Kind::B64, 0.into()), [e.w.label(), e.w.label()]);
        for fetcher in &fetchers {
            let runs = e.fetch(fetcher, first, terms);
            e.put(fetcher, runs);
        }
        e.w.place(again);
        e.barrier();
        emit!(e.w, "add.s64 {first}, {first}, {}", tiling.depth());
        let next = fetchers.each_ref().map(|fetcher| e.fetch(fetcher, first, terms));
        e.multiply(tiling, shared, &sums);
        e.barrier();
        let is_done = e.w.test("ge", first, terms);
        emit!(e.w, "@{is_done} bra {done}");
        fetchers.iter().zip(next).for_each(|(fetcher, runs)| e.put(fetcher, runs));
        emit!(e.w, "bra {again}");

        e.w.place(done);
        let result = Place { dtype: tiling.dtype, ..shared };
        e.put_sums(tiling, result, &sums);
        e.barrier();
        e.epilogue(matmul, tiling, result, corner);
        e.barrier();
    });
    e.w.finish("product", tiling.threads())
}

impl Emitter {
    /// Runs the epilogue on the tile in `result`, whose first row and column are `top` and `left`.
    fn epilogue(
        &mut self,
        matmul: &Matmul,
        tiling: Tiling,
        result: Place,
        [top, left]: [Value; 2],
    ) {
        let [_, row, column] = Epilogue::POSITION;
        let body = matmul
            .epilogue
            .as_ref()
            .map_or_else(|| plain(matmul, tiling.dtype), |own| own.actions.clone());
        let end = (Index::var(LEFT) + i64::from(tiling.extent(1))).at_most(&matmul.n);
        let vector_loop = Loop { var: column, start: Index::var(LEFT), end, body };
        self.bind(LEFT, left);

        // For now, a group is the few lanes that share a row.
        let lanes = tiling.extent(1) / 4;
        let block = std::mem::replace(&mut self.group, Group::new(&mut self.w, lanes));
        let (height, bottom) = (self.index(&matmul.m), self.w.int("add", top, tiling.extent(0)));
        let (first, end) =
            (self.w.int("add", top, self.group.number), self.w.int("min", bottom, height));
        self.repeat([first, end, (tiling.threads() / lanes).into()], Turns::Apart, |e, own| {
            e.bind(row, own);
            let (down, back) = (e.w.int("sub", own, top), e.w.int("sub", 0.into(), left));
            let offset = e.w.scaled(down, tiling.result_pitch().into(), back);
            let place = e.advance(result, offset);
            e.places.insert(Epilogue::element().memory, place);
            e.nest(&Nest::new(&vector_loop, &[]));
        });
        self.group = block;
    }
}

/// The epilogue that stores the matmul, or adds it.
fn plain(matmul: &Matmul, dtype: DType) -> Vec<Action> {
    let (mut body, extents) =
        (Body::default(), [matmul.matrices(), matmul.m.clone(), matmul.n.clone()]);
    let value = body.push(Class::of(dtype), Expr::Load(Epilogue::element()));
    let offset = flatten(&Epilogue::POSITION.map(Index::var), &extents);
    let (access, combine) = (
        Access { memory: Memory::Buffer(matmul.out), offset },
        matmul.accumulate.then_some(ReduceOp::Sum),
    );
    body.into_actions(vec![Store { access, value, combine }])
}
