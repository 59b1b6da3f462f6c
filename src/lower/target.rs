//! What lowering needs to know of a back end.

use cranegrad_ir::DType;

use super::thresholds::{GpuTuning, Thresholds};

/// What fusion needs to know of a back end.
#[derive(Clone, Copy)]
pub(crate) struct Target {
    /// The narrow floats that it has instructions to convert.
    pub converted: &'static [DType],
    /// For a GPU, how work is spread over it.
    pub gpu_tuning: Option<GpuTuning>,
    pub thresholds: Thresholds,
}

impl Target {
    pub fn cpu(thresholds: Thresholds) -> Target {
        Target { converted: &[], gpu_tuning: None, thresholds }
    }
}
