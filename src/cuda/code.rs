//! The code of a step, and the launch that suits its sizes.
//!
//! Sizes are parameters, but they also choose among a few *variants* of the code: how many lanes share a
//! row, say, or how large a product's tiles are.

use super::Executable;
use crate::driver::Shape;
use crate::error::Result;
use crate::loops::{IndexExt, Memory, Stmt};
use crate::plan::{BufferId, Launch, Product, Step, evaluate};
use crate::ptx::{self, Binding, Entry, Grouping, Tiling, Usage};

/// Groups with scratch in global memory are only so many that it takes no more than this, or one's.
const MAX_SCRATCH_BYTES: i64 = 64 << 20;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Variant {
    Kernel(Grouping),
    Product(Tiling),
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
            Step::Product(product) => {
                let tiling =
                    Tiling::new(&self.plan, product, symbols, is_aligned, self.architecture)?;
                let tiles = evaluate(&tiling.counts(product).iter().product(), symbols)?;
                let blocks = tiles.min(self.plan.thresholds.spread.max_blocks);
                let (variant, shape) = (
                    Variant::Product(tiling),
                    shape(blocks, tiling.threads(), tiling.shared_bytes()),
                );
                Ok((tiles > 0).then(|| Choice {
                    variant,
                    shape,
                    sizes: symbols.into(),
                    scratch_bytes: 0,
                }))
            }
            Step::Band(_) | Step::Call(_) => Ok(None),
        }
    }

    fn choose_groups(&self, launch: &Launch, symbols: &[i64]) -> Result<Choice> {
        let (kernel, spread) = (&self.plan.kernels[launch.kernel], &self.plan.thresholds.spread);
        let sizes =
            launch.sizes.iter().map(|size| evaluate(size, symbols)).collect::<Result<Vec<_>>>()?;
        let (span, is_dynamic) =
            (evaluate(&launch.span, symbols)?, launch.span.as_const().is_none());
        let (tasks, lanes) =
            (evaluate(&kernel.tasks, &sizes)?, Grouping::lanes(kernel, span, is_dynamic, spread));
        let bytes = evaluate(&Grouping::scratch_bytes(kernel, lanes), &sizes)?;
        let lane_work = launch.work.at(symbols).unwrap_or(i64::MAX) / tasks / i64::from(lanes);
        let is_scratch_shared = bytes <= spread.shared_bytes;
        let grouping =
            Grouping { lanes, is_scratch_shared, sums_wide: lane_work > spread.long_work };

        let room = if is_scratch_shared { spread.shared_bytes } else { MAX_SCRATCH_BYTES };
        let with_room = room.checked_div(bytes).unwrap_or(i64::MAX).max(1);
        let groups = with_room.min(tasks).min(grouping.groups().into());
        let most = if is_scratch_shared { i64::MAX } else { with_room / groups };
        let blocks = ((tasks - 1) / groups + 1).min(most).min(spread.max_blocks);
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
        let _floats = crate::float_mode::StandardFloats::enter();
        match (step, variant) {
            (Step::Launch(launch), Variant::Kernel(grouping)) => {
                let kernel = &self.plan.kernels[launch.kernel];
                let mut written = Vec::new();
                Stmt::visit(&kernel.body, &mut |stmt| {
                    if let Stmt::Sweep(sweep) = stmt {
                        written.extend(sweep.stores().map(|store| store.access.memory));
                    }
                });
                let is_written = |number, _| written.contains(&Memory::Buffer(number));
                ptx::kernel(kernel, &self.bindings(step, is_written), grouping, self.architecture)
            }
            (Step::Product(product), Variant::Product(tiling)) => {
                let bindings = self.bindings(step, |_, buffer| writes(product, buffer));
                ptx::product(product, &bindings, tiling, self.architecture)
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

fn writes(product: &Product, buffer: BufferId) -> bool {
    let mut actions = product.epilogue.iter().flat_map(|epilogue| &epilogue.actions);
    let is_stored = |action: &_| matches!(action, crate::loops::Action::Store(own) if own.access.memory == Memory::Buffer(buffer));
    buffer == product.out || actions.any(is_stored)
}
