//! What a back end can do, as far as lowering needs to know.

use cranegrad_ir::DType;

use super::thresholds::{GpuTuning, Thresholds};

#[derive(Clone, Copy)]
pub(crate) struct Target {
    /// The narrow floats that it has instructions to convert.
    pub converted: &'static [DType],
    /// The most operations that it computes again for each use sooner than load their result.
    pub recompute_cost: u32,
    /// Whether its matmul suits a single row or column. If not, such a matmul becomes a reduction.
    pub has_thin_matmuls: bool,
    pub composite_kernels: CompositeKernels,
    /// Whether a matmul can decode an operand as it reads it, in a [`Prologue`](super::plan::Prologue).
    pub has_prologues: bool,
    /// Whether its runner takes a loop as a step. If not, each step of a scan is a run of its own.
    pub has_loops: bool,
    /// Whether several tasks can add to one element.
    pub has_atomic_adds: bool,
    /// Whether a run stops at a bad index. If not, it is never too late for a run with checks to fail.
    pub stops_at_failure: bool,
    /// Whether its runner saves what a run overwrites. If not, the plan has kernels for that.
    pub saves_overwritten: bool,
    pub matmul_fusion: MatmulFusion,
    pub parallelism: Parallelism,
    pub thresholds: Thresholds,
}

/// The composites that a back end has kernels of its own for.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum CompositeKernels {
    All,
    /// Only attention with narrow heads, whose scale and mask are prologues. A convolution is taken as a matmul.
    Attention,
}

/// How a matmul's result reaches its readers without a trip through memory.
#[derive(Clone, Copy)]
pub(crate) enum MatmulFusion {
    /// In a [`TiledGroup`](super::plan::TiledGroup), a tile of rows at a time.
    TiledGroups,
    /// In an [`Epilogue`](super::plan::Epilogue), an element at a time.
    Epilogues,
}

/// What runs a kernel's tasks, which decides how many there should be.
#[derive(Clone, Copy)]
pub(crate) enum Parallelism {
    /// A few cores, each of which takes a long task at a time.
    Cores,
    /// Thousands of groups of lanes, each of which takes a short one.
    Lanes(GpuTuning),
}
