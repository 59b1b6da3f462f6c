//! What becomes of a matmul's sums: its epilogue, on a tile in shared memory or as a kernel of its own.

use cranegrad_ir::{DType, ReduceOp};

use super::tiling::Tiling;
use crate::backend::cuda::ptx::group::LaneGroup;
use crate::backend::cuda::ptx::index::Unroll;
use crate::backend::cuda::ptx::memory::Pointer;
use crate::backend::cuda::ptx::vector_loop::LaneLoop;
use crate::backend::cuda::ptx::writer::Value;
use crate::backend::cuda::ptx::{Binding, Emitter, Parameter, PtxModule, WARP};
use crate::lower::loops::{Access, Action, Body, Index, Loop, Memory, Stmt, Store, Var};
use crate::lower::loops::{VectorLoop, flatten};
use crate::lower::plan::{Epilogue, Matmul};
use crate::runtime::device::Architecture;

/// Scratch in global memory, with row-major sums for each part of the K dimension.
pub(super) const PARTS: Memory = Memory::Scratch(1);
/// The first column of a tile.
const LEFT: Var = Var::Loop(3);
const PART: Var = Var::Loop(5);
const PART_COUNT: Var = Var::Loop(6);
/// The rows and the columns that a block of the epilogue's own kernel takes. Each row has a warp.
const PIECE: [u32; 2] = [4, 4 * WARP];

/// How many blocks the [`epilogue`] of `matmul` has use for, and how many threads each has.
pub(crate) fn epilogue_launch(matmul: &Matmul) -> (Index, u32) {
    (pieces(matmul).iter().product(), PIECE[0] * WARP)
}

fn pieces(matmul: &Matmul) -> [Index; 3] {
    let [height, width] = PIECE.map(i64::from);
    [matmul.matrices(), matmul.m.ceil_div(height), matmul.n.ceil_div(width)]
}

/// The module that adds up, in order, the parts of `matmul` that are in scratch, and then runs its epilogue.
pub(crate) fn epilogue(
    matmul: &Matmul,
    bindings: &[Binding],
    dtype: DType,
    architecture: Architecture,
) -> PtxModule {
    let mut e = Emitter::new(architecture, WARP);
    e.bind_matmul(matmul, bindings);
    let (parts, count) = (e.global_scratch(dtype), e.w.parameter(Parameter::Split));
    e.pointers.insert(PARTS, parts);
    e.bind(PART_COUNT, count);

    // The others are added to the first part, which the epilogue then takes for its rows.
    let mut body = Body::default();
    let offset = Index::var(PART) * matmul.len() + position(matmul);
    let value = body.load(dtype, Access { memory: PARTS, offset });
    let sum = Store { access: Epilogue::element(), value, combine: Some(ReduceOp::Sum) };
    let body = vec![Stmt::VectorLoop(along_row(matmul, PIECE[1], body.into_actions(vec![sum])))];
    let adding = Stmt::Loop(Loop { var: PART, start: 1.into(), end: Index::var(PART_COUNT), body });
    let finishing = along_row(matmul, PIECE[1], actions(matmul, dtype));

    e.each_block(&pieces(matmul), |e, [matrix, down, across]| {
        let row = e.w.scaled(down, PIECE[0].into(), e.group.number);
        let left = e.w.int("mul.lo", across, PIECE[1]);
        let [matrix_var, row_var, column_var] = Epilogue::POSITION;
        for (var, value) in [(matrix_var, matrix), (row_var, row), (LEFT, left)] {
            e.bind(var, value);
        }
        let height = e.index(&matmul.m);
        let exists = e.w.test("lt", row, height);
        e.when(exists, |e| {
            let start = e.index(&(position(matmul) - Index::var(column_var)));
            let first_part = e.advance(parts, start);
            e.pointers.insert(Epilogue::element().memory, first_part);
            e.lane_loop(&LaneLoop::of(&adding, &[]).expect("its sums go through all the parts"));
            e.barrier();
            e.lane_loop(&LaneLoop::new(&finishing, &[]));
        });
    });
    e.w.finish("epilogue", epilogue_launch(matmul).1)
}

impl Emitter {
    pub(super) fn bind_matmul(&mut self, matmul: &Matmul, bindings: &[Binding]) {
        let actions = || matmul.epilogue.iter().flat_map(|own| &own.actions);
        self.bind_plan(bindings, |buffer| {
            let is_store = |action: &Action| {
                matches!(action, Action::Store(own) if own.access.memory == Memory::Buffer(buffer))
            };
            buffer == matmul.out || actions().any(is_store)
        });
    }

    /// Runs the epilogue on the tile in `result`, whose first row and column are `top` and `left`. A part of a
    /// split matmul is only stored.
    pub(super) fn finish_tile(
        &mut self,
        matmul: &Matmul,
        tiling: Tiling,
        result: Pointer,
        [top, left]: [Value; 2],
    ) {
        let body = match tiling.is_split {
            true => storing(matmul, tiling.dtype, PARTS, None),
            false => actions(matmul, tiling.dtype),
        };
        let row_loop = along_row(matmul, tiling.extent(1), body);
        self.bind(LEFT, left);
        // In the epilogue, a group is the few lanes that share a row.
        let lanes = tiling.extent(1) / 4;
        let block = std::mem::replace(&mut self.group, LaneGroup::new(&mut self.w, lanes));
        let height = self.index(&matmul.m);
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
            e.lane_loop(&LaneLoop::new(&row_loop, &[]));
        });
        self.group = block;
    }
}

/// The loop of `body` along one row of a tile of that `width`.
fn along_row(matmul: &Matmul, width: u32, body: Vec<Action>) -> VectorLoop {
    let end = (Index::var(LEFT) + i64::from(width)).at_most(&matmul.n);
    VectorLoop { var: Epilogue::POSITION[2], start: Index::var(LEFT), end, body }
}

/// The epilogue of `matmul`. If it has none, the sums are stored, or added to what is there.
fn actions(matmul: &Matmul, dtype: DType) -> Vec<Action> {
    let combine = matmul.accumulate.then_some(ReduceOp::Sum);
    match &matmul.epilogue {
        Some(epilogue) => epilogue.actions.clone(),
        None => storing(matmul, dtype, Memory::Buffer(matmul.out), combine),
    }
}

fn storing(
    matmul: &Matmul,
    dtype: DType,
    memory: Memory,
    combine: Option<ReduceOp>,
) -> Vec<Action> {
    let mut body = Body::default();
    let value = body.load(dtype, Epilogue::element());
    let access = Access { memory, offset: position(matmul) };
    body.into_actions(vec![Store { access, value, combine }])
}

/// The row-major offset of the element in the result.
fn position(matmul: &Matmul) -> Index {
    flatten(&Epilogue::POSITION.map(Index::var), &matmul.extents())
}
