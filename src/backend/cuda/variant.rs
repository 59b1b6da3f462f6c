//! The code of a step, and the launches that suit its sizes.
//!
//! Sizes are parameters, but they also choose among a few *variants* of the code: how many lanes share a
//! row, say, or how large a matmul's tiles are.

use super::Executable;
use super::blas::BlasProduct;
use crate::backend::cuda::ptx::{
    self, AttentionTiling, Binding, Grouping, PtxModule, Tiling, Usage,
};
use crate::error::Result;
use crate::lower::loops::{Index, IndexExt};
use crate::lower::plan::{BufferId, CompositeStep, Launch, Matmul, Step, evaluate};
use crate::runtime::driver::Shape;
use crate::runtime::float_mode::StandardFloats;

/// The most global memory that a launch's scratch may take, unless a single group needs more.
const MAX_SCRATCH_BYTES: i64 = 64 << 20;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Variant {
    Kernel(Grouping),
    Matmul(Tiling),
    /// The epilogue of a matmul whose sums are in scratch.
    Epilogue,
    Attention(AttentionTiling),
}

/// How a step is done, for given sizes.
#[derive(Default)]
pub(super) struct StepConfig {
    /// What cuBLAS does before the launches.
    pub product: Option<BlasProduct>,
    pub launches: Vec<LaunchConfig>,
    /// The values of the code's symbols.
    pub sizes: Vec<i64>,
    /// The size of the scratch that lies in global memory.
    pub scratch_bytes: usize,
}

pub(super) struct LaunchConfig {
    pub variant: Variant,
    pub shape: Shape,
    /// The value of [`Parameter::Split`](ptx::Parameter::Split).
    pub split: i64,
}

/// What a choice depends on.
pub(super) struct Circumstances<'a> {
    pub symbols: &'a [i64],
    /// Whether a buffer starts at a multiple of 16 bytes.
    pub is_aligned: &'a dyn Fn(BufferId) -> bool,
    /// Asking loads the library.
    pub has_blas: &'a dyn Fn() -> bool,
}

/// A launch in one dimension.
pub(super) fn shape(blocks: i64, threads: u32, shared_bytes: u32) -> Shape {
    Shape { grid: [blocks as u32, 1, 1], block: [threads, 1, 1], shared_bytes }
}

impl Executable {
    /// How to do `step`. A call has no launches, and nor has a step with nothing to do.
    pub(super) fn choose(&self, step: &Step, given: &Circumstances) -> Result<StepConfig> {
        match step {
            Step::Launch(launch) if launch.is_due(given.symbols)? => {
                self.choose_groups(launch, given.symbols)
            }
            Step::Matmul(matmul) if evaluate(&matmul.len(), given.symbols)? > 0 => {
                self.choose_matmul(matmul, given)
            }
            Step::Composite(step) => self.choose_passes(step, given),
            _ => Ok(StepConfig::default()),
        }
    }

    /// How many blocks share so many `tasks`.
    fn blocks(&self, tasks: &Index, symbols: &[i64]) -> Result<i64> {
        Ok(evaluate(tasks, symbols)?.min(self.plan.thresholds.gpu_tuning.max_blocks))
    }

    fn choose_matmul(&self, matmul: &Matmul, given: &Circumstances) -> Result<StepConfig> {
        let &Circumstances { symbols, is_aligned, has_blas } = given;
        let product = BlasProduct::of(&self.plan, matmul, symbols, self.architecture)?;
        let product = product.filter(|_| has_blas());
        let mut launches = Vec::new();
        let parts_in_scratch = if let Some(product) = &product {
            i64::from(product.result.is_none())
        } else {
            let (tiling, [parts, split]) =
                Tiling::new(&self.plan, matmul, symbols, is_aligned, self.architecture)?;
            let blocks = self.blocks(&tiling.counts(matmul).iter().product(), symbols)?;
            let mut shape = shape(blocks, tiling.threads(), tiling.shared_bytes());
            shape.grid[1] = parts as u32;
            launches.push(LaunchConfig { variant: Variant::Matmul(tiling), shape, split });
            if parts > 1 { parts } else { 0 }
        };
        if parts_in_scratch > 0 {
            let (tasks, threads) = ptx::epilogue_launch(matmul);
            let shape = shape(self.blocks(&tasks, symbols)?, threads, 0);
            launches.push(LaunchConfig {
                variant: Variant::Epilogue,
                shape,
                split: parts_in_scratch,
            });
        }
        let scratch_bytes =
            parts_in_scratch as usize * self.plan.buffers[matmul.out].bytes(symbols)?;
        Ok(StepConfig { product, launches, sizes: symbols.into(), scratch_bytes })
    }

    fn choose_passes(&self, step: &CompositeStep, given: &Circumstances) -> Result<StepConfig> {
        let &Circumstances { symbols, is_aligned, .. } = given;
        let mut config = StepConfig { sizes: symbols.into(), ..StepConfig::default() };
        for tiling in
            AttentionTiling::all(&self.plan, step, symbols, is_aligned, self.architecture)?
        {
            config.scratch_bytes = evaluate(&tiling.scratch_bytes(step), symbols)? as usize;
            if let blocks @ 1.. = self.blocks(&tiling.counts(step).iter().product(), symbols)? {
                let shape = shape(blocks, tiling.threads(), tiling.shared_bytes());
                config.launches.push(LaunchConfig {
                    variant: Variant::Attention(tiling),
                    shape,
                    split: 0,
                });
            }
        }
        Ok(config)
    }

    fn choose_groups(&self, launch: &Launch, symbols: &[i64]) -> Result<StepConfig> {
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
        let launches = vec![LaunchConfig { variant: Variant::Kernel(grouping), shape, split: 0 }];
        Ok(StepConfig { product: None, launches, sizes, scratch_bytes: global as usize })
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
            (Step::Matmul(matmul), Variant::Epilogue) => {
                let dtype = self.plan.buffers[matmul.out].dtype;
                ptx::epilogue(matmul, &bindings, dtype, self.architecture)
            }
            (Step::Composite(step), Variant::Attention(tiling)) => {
                ptx::attention(step, &bindings, tiling, self.architecture)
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
