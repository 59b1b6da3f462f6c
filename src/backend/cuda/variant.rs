//! The code of a step, and the launch that suits its sizes.
//!
//! Sizes are parameters, but they also choose among a few *variants* of the code: how many lanes share a
//! row, say, or how large a matmul's tiles are.

use super::Executable;
use crate::backend::cuda::ptx::{self, Binding, Grouping, PtxModule, Tiling, Usage};
use crate::error::Result;
use crate::lower::loops::IndexExt;
use crate::lower::plan::{BufferId, Launch, Step, evaluate};
use crate::runtime::driver::Shape;
use crate::runtime::float_mode::StandardFloats;

/// The most global memory that a launch's scratch may take, unless a single group needs more.
const MAX_SCRATCH_BYTES: i64 = 64 << 20;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Variant {
    Kernel(Grouping),
    Matmul(Tiling),
}

pub(super) struct LaunchConfig {
    pub variant: Variant,
    pub shape: Shape,
    /// The values of the code's symbols.
    pub sizes: Vec<i64>,
    /// The size of the scratch that lies in global memory.
    pub scratch_bytes: usize,
}

/// A launch in one dimension.
pub(super) fn shape(blocks: i64, threads: u32, shared_bytes: u32) -> Shape {
    Shape { grid: [blocks as u32, 1, 1], block: [threads, 1, 1], shared_bytes }
}

impl Executable {
    /// How to launch `step` for these `symbols`, unless it is a call or has nothing to do.
    pub(super) fn choose(
        &self,
        step: &Step,
        symbols: &[i64],
        is_aligned: impl Fn(BufferId) -> bool,
    ) -> Result<Option<LaunchConfig>> {
        match step {
            Step::Launch(launch) => self.choose_groups(launch, symbols).map(Some),
            Step::Matmul(matmul) => {
                let tiling =
                    Tiling::new(&self.plan, matmul, symbols, is_aligned, self.architecture)?;
                let tiles = evaluate(&tiling.counts(matmul).iter().product(), symbols)?;
                let blocks = tiles.min(self.plan.thresholds.gpu_tuning.max_blocks);
                let shape = shape(blocks, tiling.threads(), tiling.shared_bytes());
                let variant = Variant::Matmul(tiling);
                let sizes = symbols.to_vec();
                Ok((tiles > 0).then_some(LaunchConfig { variant, shape, sizes, scratch_bytes: 0 }))
            }
            Step::TiledGroup(_) | Step::Composite(_) | Step::Loop(_) | Step::Call(_) => Ok(None),
        }
    }

    fn choose_groups(&self, launch: &Launch, symbols: &[i64]) -> Result<LaunchConfig> {
        let kernel = &self.plan.kernels[launch.kernel];
        let tuning = &self.plan.thresholds.gpu_tuning;
        let sizes =
            launch.sizes.iter().map(|size| evaluate(size, symbols)).collect::<Result<Vec<_>>>()?;
        let span = evaluate(&launch.span, symbols)?;
        let tasks = evaluate(&kernel.tasks, &sizes)?;
        let lanes = Grouping::lanes(kernel, span, launch.span.as_const().is_none(), tuning);
        let bytes = evaluate(&Grouping::scratch_bytes(kernel, lanes), &sizes)?;
        let lane_work = launch.work.at(symbols).unwrap_or(i64::MAX) / tasks / i64::from(lanes);
        let is_scratch_shared = bytes <= tuning.shared_bytes;
        let sums_wide = lane_work > tuning.long_work;
        let grouping = Grouping { lanes, is_scratch_shared, sums_wide };

        let room = if is_scratch_shared { tuning.shared_bytes } else { MAX_SCRATCH_BYTES };
        let with_room = room.checked_div(bytes).unwrap_or(i64::MAX).max(1);
        let groups = with_room.min(tasks).min(grouping.groups().into());
        let most = if is_scratch_shared { i64::MAX } else { with_room / groups };
        let blocks = ((tasks - 1) / groups + 1).min(most).min(tuning.max_blocks);
        let (shared, global) =
            if is_scratch_shared { (groups * bytes, 0) } else { (0, blocks * groups * bytes) };
        let shape = shape(blocks, groups as u32 * lanes, shared as u32);
        let variant = Variant::Kernel(grouping);
        Ok(LaunchConfig { variant, shape, sizes, scratch_bytes: global as usize })
    }

    pub(super) fn emit(&self, step: &Step, variant: Variant) -> PtxModule {
        let _floats = StandardFloats::enter();
        let bindings: Vec<_> =
            step.buffers().into_iter().map(|id| self.binding(step, id)).collect();
        match (step, variant) {
            (Step::Launch(launch), Variant::Kernel(grouping)) => {
                let kernel = &self.plan.kernels[launch.kernel];
                ptx::kernel(kernel, &bindings, grouping, self.architecture)
            }
            (Step::Matmul(matmul), Variant::Matmul(tiling)) => {
                ptx::matmul(matmul, &bindings, tiling, self.architecture)
            }
            _ => unreachable!("the variant was chosen for this step"),
        }
    }

    fn binding(&self, step: &Step, buffer: BufferId) -> Binding {
        let mut reuses = step.reuses().iter();
        let usage = if self.is_scalar(buffer) {
            Usage::Scalar
        } else if reuses.any(|reuse| reuse.new == buffer || reuse.old.contains(&buffer)) {
            Usage::Aliased
        } else {
            Usage::Unaliased
        };
        Binding { buffer, dtype: self.plan.buffers[buffer].dtype, usage }
    }
}
