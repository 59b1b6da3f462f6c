//! The back ends. Each compiles a plan's kernels and runs its steps, and knows nothing of fusion or
//! tensors.

pub(crate) mod cpu;
pub(crate) mod cuda;
mod given;

use cranegrad_ir::DType;

use crate::lower::target::{CompositeKernels, MatmulFusion, Parallelism, Target};
use crate::lower::thresholds::Thresholds;
use crate::runtime::device::Architecture;
use crate::runtime::isa::InstructionSet;

pub(crate) fn cpu_target(thresholds: Thresholds) -> Target {
    Target {
        converted: if InstructionSet::current() >= InstructionSet::Avx2 {
            &[DType::F16]
        } else {
            &[]
        },
        recompute_cost: 4,
        has_thin_matmuls: true,
        composite_kernels: CompositeKernels::All,
        has_prologues: false,
        has_loops: true,
        has_atomic_adds: false,
        stops_at_failure: true,
        saves_overwritten: true,
        matmul_fusion: MatmulFusion::TiledGroups,
        parallelism: Parallelism::Cores,
        thresholds,
    }
}

pub(crate) fn cuda_target(architecture: Architecture, thresholds: Thresholds) -> Target {
    Target {
        converted: cuda::ptx::converted_dtypes(architecture),
        // A maths function takes less time than a trip through memory.
        recompute_cost: 8,
        has_thin_matmuls: false,
        composite_kernels: CompositeKernels::Attention,
        has_prologues: true,
        has_loops: false,
        has_atomic_adds: true,
        // A lane must go on, since the others wait for it at barriers.
        stops_at_failure: false,
        saves_overwritten: false,
        matmul_fusion: MatmulFusion::Epilogues,
        parallelism: Parallelism::Lanes(thresholds.gpu_tuning),
        thresholds,
    }
}
