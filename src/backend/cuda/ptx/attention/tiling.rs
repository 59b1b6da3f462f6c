//! The passes of attention, the shape of their tiles, and how those lie in shared memory.

use cranegrad_ir::{Composite, DType};

use crate::backend::cuda::ptx::memory::padded;
use crate::backend::cuda::ptx::tensor_cores::factor_dtype;
use crate::backend::cuda::ptx::{MAX_SHARED_BYTES, VECTOR_BYTES, WARP};
use crate::error::Result;
use crate::lower::loops::{Action, Index, IndexExt};
use crate::lower::plan::{Batched, BufferId, CompositeStep, Epilogue, Plan, Prologue, evaluate};
use crate::runtime::device::Architecture;

/// The positions of the operands that are in memory.
pub(super) const QUERY: usize = 0;
pub(super) const KEY: usize = 1;
pub(super) const VALUE: usize = 2;
const COTANGENT: usize = 3;

/// How many own rows a warp has.
pub(super) const WARP_ROWS: u32 = 16;
/// How many numbers [`Pass::Statistics`] stores for each query.
pub(super) const STATISTICS: u32 = 4;
/// How many warps a block may have and how many other rows it takes at a time, the best first. Only plain
/// arithmetic on the widest heads comes to the last.
const SHAPES: [[u32; 2]; 6] = [[4, 32], [4, 16], [2, 32], [2, 16], [1, 16], [1, 8]];

/// One kernel.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Pass {
    Output,
    /// Stores for each query what turns its scores into weights, and what their gradients have in common.
    Statistics,
    /// The gradient of the operand at this position.
    Gradient(usize),
}

/// As much of attention's sizes and strides as the code of one pass depends on.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct AttentionTiling {
    pub(super) pass: Pass,
    /// The dtype of scores and of sums.
    pub(super) dtype: DType,
    /// The dtype of the slabs. If it is narrow, tensor cores multiply them.
    pub(super) slab_dtype: DType,
    pub(super) warps: u32,
    /// Whether an infinite value that a query sees is its output even at a weight of 0. The composite's body has
    /// it so where queries see different keys.
    pub(super) keeps_infinities: bool,
    /// How many other rows there are in a tile.
    pub(super) others: u32,
    /// The width of queries and keys, and that of values and cotangents.
    pub(super) widths: [u32; 2],
    /// For each operand, how many consecutive elements a thread loads at once.
    pub(super) vectors: [u32; 4],
}

impl AttentionTiling {
    /// The passes of `step`, in order, for a run with these `symbols`, in which the buffers that `is_aligned`
    /// accepts start at a multiple of 16 bytes.
    pub fn all(
        plan: &Plan,
        step: &CompositeStep,
        symbols: &[i64],
        is_aligned: impl Fn(BufferId) -> bool,
        architecture: Architecture,
    ) -> Result<Vec<AttentionTiling>> {
        let dtype_of = |own: &Batched| plan.buffers[own.buffer].dtype;
        let dtype = dtype_of(&step.results[0]);
        let dtypes: Vec<_> = step.operands.iter().map(dtype_of).collect();
        let slab_dtype = factor_dtype(&dtypes, dtype, architecture);
        let width = |operand: usize| evaluate(&step.operands[operand].dims[1].0, symbols);
        let widths = [width(KEY)? as u32, width(VALUE)? as u32];
        let mut vectors = [1; 4];
        for (vector, operand) in vectors.iter_mut().zip(&step.operands) {
            let most = VECTOR_BYTES / slab_dtype.bytes().max(dtype_of(operand).bytes());
            if is_aligned(operand.buffer) && has_vectors(operand, most as i64, symbols)? {
                *vector = most as u32;
            }
        }

        let passes = match &step.composite {
            Composite::AttentionGradients { wrt, .. } => [Pass::Statistics]
                .into_iter()
                .chain(wrt.iter().copied().map(Pass::Gradient))
                .collect(),
            _ => vec![Pass::Output],
        };
        let by_query = |mask: &Prologue| {
            let is_by_row = |index: &Index| index.has(Epilogue::POSITION[1]);
            mask.actions.iter().any(
                |own| matches!(own, Action::Let(_, def) if def.expr.index().is_some_and(is_by_row)),
            )
        };
        let keeps_infinities = match step.composite {
            Composite::Attention { is_causal } => {
                is_causal || step.prologues.get(1).is_some_and(by_query)
            }
            _ => false,
        };
        let tiling = |pass| {
            let shaped = |[warps, others]: [u32; 2]| AttentionTiling {
                pass,
                dtype,
                slab_dtype,
                warps,
                keeps_infinities,
                others,
                widths,
                vectors,
            };
            let rows = evaluate(shaped(SHAPES[0]).lengths(step)[0], symbols)?;
            let fits = |own: &AttentionTiling| {
                let is_half_idle = own.warps > 1 && rows <= i64::from(own.extent() / 2);
                own.shared_bytes() <= MAX_SHARED_BYTES && !is_half_idle
            };
            Ok(SHAPES.into_iter().map(shaped).find(fits).expect("the heads are narrow"))
        };
        passes.into_iter().map(tiling).collect()
    }

    pub fn threads(self) -> u32 {
        WARP * self.warps
    }

    /// How many matrices there are, and how many blocks each needs.
    pub fn counts(self, step: &CompositeStep) -> [Index; 2] {
        [step.operands[QUERY].matrices(), self.lengths(step)[0].ceil_div(i64::from(self.extent()))]
    }

    pub fn shared_bytes(self) -> u32 {
        self.slabs().map(|(_, rows, pitch)| rows * pitch * self.slab_dtype.bytes() as u32).sum()
    }

    pub fn scratch_bytes(self, step: &CompositeStep) -> Index {
        let query = &step.operands[QUERY];
        let each =
            if self.pass == Pass::Output { 0 } else { STATISTICS * self.dtype.bytes() as u32 };
        query.matrices() * &query.dims[0].0 * i64::from(each)
    }

    pub(super) fn has_tensor_cores(self) -> bool {
        self.slab_dtype != self.dtype
    }

    pub(super) fn owns_queries(self) -> bool {
        !matches!(self.pass, Pass::Gradient(KEY | VALUE))
    }

    /// How many own rows a block has.
    pub(super) fn extent(self) -> u32 {
        WARP_ROWS * self.warps
    }

    /// How many own rows there are in all, and how many other rows.
    pub(super) fn lengths(self, step: &CompositeStep) -> [&Index; 2] {
        [self.own()[0], self.other()[0]].map(|operand| &step.operands[operand].dims[0].0)
    }

    /// The operands of which a block keeps its own rows. Their dot products with those of [`Self::other`] give the
    /// scores, and then the cotangents of the weights.
    pub(super) fn own(self) -> &'static [usize] {
        match self.pass {
            Pass::Output => &[QUERY],
            Pass::Statistics | Pass::Gradient(QUERY) => &[QUERY, COTANGENT],
            Pass::Gradient(KEY) => &[KEY, VALUE],
            Pass::Gradient(_) => &[KEY],
        }
    }

    /// The operands that a block goes through.
    pub(super) fn other(self) -> [usize; 2] {
        if self.owns_queries() { [KEY, VALUE] } else { [QUERY, COTANGENT] }
    }

    /// Which of those the pass makes weighted sums of.
    pub(super) fn mixed(self) -> Option<usize> {
        match self.pass {
            Pass::Statistics => None,
            Pass::Output | Pass::Gradient(VALUE) => Some(1),
            Pass::Gradient(_) => Some(0),
        }
    }

    /// The operand, the rows and the pitch of each slab: the own ones, and then the others.
    pub(super) fn slabs(self) -> impl Iterator<Item = (usize, u32, u32)> {
        let pitches = self.widths.map(|width| padded(width.next_multiple_of(16), self.slab_dtype));
        let own =
            self.own().iter().zip(pitches).map(move |(&own, pitch)| (own, self.extent(), pitch));
        let others = self.other().into_iter().zip(pitches);
        own.chain(others.map(move |(other, pitch)| (other, self.others, pitch)))
    }

    /// How many neighbouring columns of a weighted sum a lane has, before those of the next lane of its quad.
    pub(super) fn run(self) -> u32 {
        if self.has_tensor_cores() { 2 } else { 4 }
    }
}

/// Whether each row of `operand` is whole and aligned vectors of `width`.
fn has_vectors(operand: &Batched, width: i64, symbols: &[i64]) -> Result<bool> {
    let Batched { offset, batch, dims, .. } = operand;
    let strides = batch.iter().chain(&dims[..1]).map(|(_, stride)| stride);
    let mut has_vectors = evaluate(&dims[1].1, symbols)? == 1;
    for distance in strides.chain([offset, &dims[1].0]) {
        has_vectors &= evaluate(distance, symbols)? % width == 0;
    }
    Ok(has_vectors)
}
