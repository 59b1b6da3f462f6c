//! Composites that a back end has kernels of its own for.

use cranegrad_ir::Composite;

use super::{Axis, BufferId, Prologue, Provenance};
use crate::lower::loops::Index;

#[derive(Clone)]
pub(crate) struct CompositeStep {
    pub composite: Composite,
    /// For `f32` results, floats may be in buffers of `f16` or `bf16`.
    pub operands: Vec<Batched>,
    /// Attention's scale and any mask, if the target computes those. They are then not among the operands.
    pub prologues: Vec<Prologue>,
    /// Each fills its buffer, and its last dim is contiguous.
    pub results: Vec<Batched>,
    pub provenance: Provenance,
}

/// Where an array with any number of batch dims lies.
#[derive(Clone)]
pub(crate) struct Batched {
    pub buffer: BufferId,
    pub offset: Index,
    pub batch: Axis,
    /// The extent and the stride of each other dim.
    pub dims: Vec<(Index, Index)>,
}

impl CompositeStep {
    /// The operands' buffers, and then the results'.
    pub fn buffers(&self) -> Vec<BufferId> {
        self.sources().chain(self.results.iter().map(|own| own.buffer)).collect()
    }

    pub fn sources(&self) -> impl Iterator<Item = BufferId> {
        let computed_from = self.prologues.iter().flat_map(Prologue::buffers);
        self.operands.iter().map(|own| own.buffer).chain(computed_from)
    }

    /// The multiply-adds of its definition, though a kernel may do fewer.
    pub fn multiply_adds(&self) -> Index {
        let extent = |operand: usize, dim: usize| &self.operands[operand].dims[dim].0;
        match &self.composite {
            Composite::Convolution(convolution) => {
                let all: Vec<_> = self.operands.iter().chain(&self.results).collect();
                let [_, weight, output] = convolution.all_three([all[0], all[1]], all[2]);
                weight.dims[1..].iter().fold(output.len(), |product, dim| product * &dim.0)
            }
            Composite::Attention { .. } => self.pairs() * (extent(0, 1) + extent(2, 1)),
            Composite::AttentionGradients { .. } => {
                self.pairs() * (extent(0, 1) * 3 + extent(2, 1) * 2)
            }
            Composite::QuantizedLinear { .. } => self.results[0].len() * extent(0, 1),
            _ => 0.into(),
        }
    }

    /// Attention's pairs of a query and a key.
    fn pairs(&self) -> Index {
        self.operands[0].matrices() * &self.operands[0].dims[0].0 * &self.operands[1].dims[0].0
    }
}

impl Batched {
    pub fn matrices(&self) -> Index {
        self.batch.iter().map(|dim| &dim.0).product()
    }

    pub fn len(&self) -> Index {
        self.batch.iter().chain(&self.dims).map(|dim| &dim.0).product()
    }
}
