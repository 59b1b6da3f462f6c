//! Matmuls in a plan, alone and in tiled groups.

use super::prologue::buffers_of;
use super::{BufferId, Prologue, Provenance, Step, Strided};
use crate::lower::loops::{Access, Action, Index, Memory, Var};

/// A batch of matmuls, into a row-major `[batch.., m, n]`.
#[derive(Clone)]
pub(crate) struct Matmul {
    pub batch: Vec<Index>,
    pub m: Index,
    pub n: Index,
    pub k: Index,
    /// For an `f32` result, the operands may be in buffers of `f16` or `bf16`.
    pub operands: [MatmulOperand; 2],
    pub out: BufferId,
    /// Whether the matmul is added to what `out` holds.
    pub accumulate: bool,
    /// An epilogue takes each element of the result, and `out` then gets only what the epilogue stores.
    pub epilogue: Option<Epilogue>,
    pub provenance: Provenance,
}

/// What is done with each element of a matmul's result while that is in a register. It has no checks.
#[derive(Clone)]
pub(crate) struct Epilogue {
    /// The actions name the plan's buffers and symbols, and load the result from [`Epilogue::element`].
    pub actions: Vec<Action>,
}

impl Epilogue {
    /// The variables for the element's matrix, row and column.
    pub const POSITION: [Var; 3] = [Var::Loop(0), Var::Loop(1), Var::Loop(2)];

    /// The element, in a memory that stands for its row.
    pub fn element() -> Access {
        Access { memory: Memory::Scratch(0), offset: Index::var(Epilogue::POSITION[2]) }
    }
}

/// Where the operand of a matmul lies.
#[derive(Clone)]
pub(crate) struct MatmulOperand {
    pub buffer: BufferId,
    pub offset: Index,
    pub batch_strides: Vec<Index>,
    /// The axis of its rows, and the axis of its columns.
    pub axes: [Axis; 2],
    /// If this gives the elements, nothing touches the buffer, and so it takes no memory.
    pub prologue: Option<Box<Prologue>>,
}

/// The extent and the stride of each dim that an axis counts through, outermost first.
pub(crate) type Axis = Vec<(Index, Index)>;

/// Steps that hand each other large matrices, and do so a tile of rows at a time: all of them run
/// on one tile before any runs on the next. So those matrices never exist whole.
pub(crate) struct TiledGroup {
    /// The rows are those of so many matrices, each of this `height`. No tile spans two.
    pub matrices: Index,
    pub height: Index,
    /// Matmuls, and kernels with one task for each row.
    pub steps: Vec<(Step, Role)>,
    /// The buffers of which only a tile's share is kept. No other step touches them.
    pub blocked: Vec<BufferId>,
}

/// What the rows of a tiled group are to one of its steps.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Role {
    /// The rows of the step's result.
    Rows,
    /// A matmul's K dimension. No step of the tiled group reads that matmul's result.
    Depth,
}

impl Matmul {
    /// The operands' buffers, and then the result's or else the epilogue's.
    pub fn buffers(&self) -> Vec<BufferId> {
        let finishing = self.epilogue.iter().flat_map(|own| buffers_of(&own.actions));
        self.sources().chain(self.epilogue.is_none().then_some(self.out)).chain(finishing).collect()
    }

    /// The buffers that the operands are read from.
    pub fn sources(&self) -> impl Iterator<Item = BufferId> {
        self.operands.iter().flat_map(|MatmulOperand { buffer, prologue, .. }| {
            let stored = prologue.is_none().then_some(*buffer);
            prologue.iter().flat_map(|own| own.buffers()).chain(stored)
        })
    }

    /// How many matrices, rows and columns the result has.
    pub fn extents(&self) -> [Index; 3] {
        [self.matrices(), self.m.clone(), self.n.clone()]
    }

    pub fn matrices(&self) -> Index {
        self.batch.iter().product()
    }

    /// How many elements the result has.
    pub fn len(&self) -> Index {
        self.matrices() * &self.m * &self.n
    }

    pub fn multiply_adds(&self) -> Index {
        self.len() * &self.k
    }
}

impl MatmulOperand {
    /// The operand that is a view with these `extents`, whose last two dims are the matrix.
    pub fn of(Strided { buffer, offset, strides }: Strided, extents: &[Index]) -> MatmulOperand {
        let rows = extents.len() - 2;
        let axes = [rows, rows + 1].map(|dim| vec![(extents[dim].clone(), strides[dim].clone())]);
        MatmulOperand {
            buffer,
            offset,
            batch_strides: strides[..rows].into(),
            axes,
            prologue: None,
        }
    }
}

impl TiledGroup {
    /// The buffers that the steps read or write, and that exist whole.
    pub fn buffers(&self) -> Vec<BufferId> {
        let all = self.steps.iter().flat_map(|(step, _)| step.buffers());
        all.filter(|buffer| !self.blocked.contains(buffer)).collect()
    }
}
