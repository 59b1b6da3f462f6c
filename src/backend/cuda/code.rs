//! The code of a step, and the launch that suits its sizes.
//!
//! Sizes are parameters, but they also choose among a few *variants* of the code: how many lanes share a
//! row, say, or how large a matmul's tiles are.

use super::Executable;
use crate::backend::cuda::ptx::{self, Binding, Entry, Grouping, Tiling, Usage};
use crate::error::Result;
use crate::lower::loops::{IndexExt, Memory, Stmt};
use crate::lower::plan::{BufferId, Launch, Matmul, Step, evaluate};
use crate::runtime::driver::Shape;

/// Groups with scratch in global memory are only so many that it takes no more than this, or one's.
const MAX_SCRATCH_BYTES: i64 = 64 << 20;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Variant {
    Kernel(Grouping),
    Matmul(Tiling),
}

pub(super) struct Choice {
    pub variant: Variant,
    pub shape: Shape,
    /// The values of the code's symbols.
    pub sizes: Vec<i64>,
    /// In global memory.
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
    ) -> Result<Option<Choice>> {
        match step {
            Step::Launch(launch) => self.choose_groups(launch, symbols).map(Some),
            Step::Matmul(matmul) => {
                let tiling =
                    Tiling::new(&self.plan, matmul, symbols, is_aligned, self.architecture)?;
                let tiles = evaluate(&tiling.counts(matmul).iter().product(), symbols)?;
                let blocks = tiles.min(self.plan.thresholds.gpu_tuning.max_blocks);
                let (variant, shape) = (
                    Variant::Matmul(tiling),
                    shape(blocks, tiling.threads(), tiling.shared_bytes()),
                );
                Ok((tiles > 0).then(|| Choice {
                    variant,
                    shape,
                    sizes: symbols.into(),
                    scratch_bytes: 0,
                }))
            }
            Step::TiledGroup(_) | Step::Call(_) => Ok(None),
        }
    }

    fn choose_groups(&self, launch: &Launch, symbols: &[i64]) -> Result<Choice> {
        let (kernel, gpu_tuning) =
            (&self.plan.kernels[launch.kernel], &self.plan.thresholds.gpu_tuning);
        let sizes =
            launch.sizes.iter().map(|size| evaluate(size, symbols)).collect::<Result<Vec<_>>>()?;
        let (span, is_dynamic) =
            (evaluate(&launch.span, symbols)?, launch.span.as_const().is_none());
        let (tasks, lanes) = (
            evaluate(&kernel.tasks, &sizes)?,
            Grouping::lanes(kernel, span, is_dynamic, gpu_tuning),
        );
        let bytes = evaluate(&Grouping::scratch_bytes(kernel, lanes), &sizes)?;
        let lane_work = launch.work.at(symbols).unwrap_or(i64::MAX) / tasks / i64::from(lanes);
        let is_scratch_shared = bytes <= gpu_tuning.shared_bytes;
        let grouping =
            Grouping { lanes, is_scratch_shared, sums_wide: lane_work > gpu_tuning.long_work };

        let room = if is_scratch_shared { gpu_tuning.shared_bytes } else { MAX_SCRATCH_BYTES };
        let with_room = room.checked_div(bytes).unwrap_or(i64::MAX).max(1);
        let groups = with_room.min(tasks).min(grouping.groups().into());
        let most = if is_scratch_shared { i64::MAX } else { with_room / groups };
        let blocks = ((tasks - 1) / groups + 1).min(most).min(gpu_tuning.max_blocks);
        let (shared, global) =
            if is_scratch_shared { (groups * bytes, 0) } else { (0, blocks * groups * bytes) };
        let shape = shape(blocks, groups as u32 * lanes, shared as u32);
        Ok(Choice {
            variant: Variant::Kernel(grouping),
            shape,
            sizes,
            scratch_bytes: global as usize,
        })
    }

    pub(super) fn emit(&self, step: &Step, variant: Variant) -> Entry {
        let _floats = crate::runtime::float_mode::StandardFloats::enter();
        match (step, variant) {
            (Step::Launch(launch), Variant::Kernel(grouping)) => {
                let kernel = &self.plan.kernels[launch.kernel];
                let mut written = Vec::new();
                Stmt::visit(&kernel.body, &mut |stmt| {
                    if let Stmt::VectorLoop(vector_loop) = stmt {
                        written.extend(vector_loop.stores().map(|store| store.access.memory));
                    }
                });
                let is_written = |number, _| written.contains(&Memory::Buffer(number));
                ptx::kernel(kernel, &self.bindings(step, is_written), grouping, self.architecture)
            }
            (Step::Matmul(matmul), Variant::Matmul(tiling)) => {
                let bindings = self.bindings(step, |_, buffer| writes(matmul, buffer));
                ptx::matmul(matmul, &bindings, tiling, self.architecture)
            }
            _ => unreachable!("the variant was chosen for this step"),
        }
    }

    /// `is_written` gets the position of one of the step's buffers, and that buffer.
    fn bindings(&self, step: &Step, is_written: impl Fn(usize, BufferId) -> bool) -> Vec<Binding> {
        let binding = |(number, buffer)| {
            let usage = match () {
                _ if self.is_scalar(buffer) => Usage::Scalar,
                _ if step
                    .reuses()
                    .iter()
                    .any(|own| own.new == buffer || own.old.contains(&buffer)) =>
                {
                    Usage::Aliased
                }
                _ if is_written(number, buffer) => Usage::Written,
                _ => Usage::Read,
            };
            Binding { buffer, dtype: self.plan.buffers[buffer].dtype, usage }
        };
        step.buffers().into_iter().enumerate().map(binding).collect()
    }
}

fn writes(matmul: &Matmul, buffer: BufferId) -> bool {
    let mut actions = matmul.epilogue.iter().flat_map(|epilogue| &epilogue.actions);
    let is_stored = |action: &_| matches!(action, crate::lower::loops::Action::Store(own) if own.access.memory == Memory::Buffer(buffer));
    buffer == matmul.out || actions.any(is_stored)
}
