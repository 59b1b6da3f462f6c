//! A step with known sizes: what it needs, and running it.

use super::code::CompiledKernels;
use super::composite::CompositeTasks;
use super::launch::{FirstFault, KernelTasks};
use super::matmul::{MatmulTasks, Matrices};
use super::region::SizedLoop;
use super::run::{Addresses, RunContext};
use super::tiled_group::RowBlocks;
use crate::error::Result;
use crate::lower::plan::{Arena, BufferId, Plan, Step, TiledGroup};

/// A tiled group with fewer blocks than this would leave threads idle, and saves little memory.
const MIN_BLOCKS: usize = 4;

pub(super) enum SizedStep {
    Kernel(KernelTasks),
    Matmul(Box<MatmulTasks>),
    Composite(CompositeTasks),
    TiledGroup(RowBlocks),
    /// A tiled group's steps, each run whole, and where its blocked buffers are in the shared scratch.
    Unblocked(Vec<SizedStep>, Vec<(BufferId, usize)>, usize),
    Loop(Box<SizedLoop>),
    Call,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Needs {
    /// The scratch of each worker.
    pub scratch_bytes: usize,
    /// The scratch that the workers share.
    pub shared_bytes: usize,
    /// Roughly how many operations on elements could be shared among the workers.
    pub shared_work: i64,
}

/// A plan, its code, and the values of its symbols for one run.
#[derive(Clone, Copy)]
pub(super) struct Sizing<'a> {
    pub plan: &'a Plan,
    pub code: &'a CompiledKernels,
    pub symbols: &'a [i64],
    pub arena: &'a Arena,
    /// For each of the plan's inputs, which input of the whole run it is, if that stays as it is.
    pub steady: &'a [Option<usize>],
}

impl SizedStep {
    /// The first `taken` bytes of the shared scratch belong to others.
    pub fn new(sizing: Sizing, step: &Step, taken: usize) -> Result<SizedStep> {
        Ok(match step {
            Step::Launch(launch) => SizedStep::Kernel(KernelTasks::new(sizing, launch)?),
            Step::Matmul(matmul) => {
                let part_depth = sizing.plan.thresholds.min_part_k;
                let tasks = MatmulTasks::new(Matrices::new(sizing, matmul)?, part_depth, taken);
                SizedStep::Matmul(tasks.into())
            }
            Step::TiledGroup(tiled_group) => match RowBlocks::new(sizing, tiled_group)? {
                blocks if blocks.count() >= MIN_BLOCKS => SizedStep::TiledGroup(blocks),
                _ => SizedStep::unblocked(sizing, tiled_group)?,
            },
            Step::Composite(step) => SizedStep::Composite(CompositeTasks::new(sizing, step)?),
            Step::Loop(step) => SizedStep::Loop(SizedLoop::new(sizing, step)?.into()),
            Step::Call(_) => SizedStep::Call,
        })
    }

    fn unblocked(sizing: Sizing, tiled_group: &TiledGroup) -> Result<SizedStep> {
        let (mut places, mut end) = (Vec::new(), 0);
        for &buffer in &tiled_group.blocked {
            places.push((buffer, end));
            end += sizing.plan.bytes_of(&[buffer], sizing.symbols)?.next_multiple_of(64);
        }
        let steps = tiled_group.steps.iter().map(|(step, _)| SizedStep::new(sizing, step, end));
        Ok(SizedStep::Unblocked(steps.collect::<Result<_>>()?, places, end))
    }

    pub fn needs(&self, worker_count: usize) -> Needs {
        match self {
            SizedStep::Kernel(tasks) => tasks.needs(),
            SizedStep::Matmul(tiling) => tiling.needs(),
            SizedStep::Composite(tasks) => tasks.needs(),
            SizedStep::TiledGroup(blocks) => blocks.needs(worker_count),
            SizedStep::Unblocked(steps, _, shared_bytes) => {
                let blocked = Needs { shared_bytes: *shared_bytes, ..Needs::default() };
                steps.iter().map(|step| step.needs(worker_count)).fold(blocked, Needs::then)
            }
            SizedStep::Loop(own) => own.needs(worker_count),
            SizedStep::Call => Needs::default(),
        }
    }

    /// # Safety
    /// `context` must be that of a run at the sizes that this was made for, whose code is alive and
    /// whose earlier steps have finished.
    pub unsafe fn run(&self, context: &RunContext, faults: &FirstFault) {
        // SAFETY: the caller vouches for the context, and the shared scratch has what this needs.
        unsafe {
            match self {
                SizedStep::Kernel(tasks) => tasks.run(context, faults),
                SizedStep::Matmul(tiling) => tiling.run(context),
                SizedStep::Composite(tasks) => tasks.run(context),
                SizedStep::TiledGroup(blocks) => blocks.run(context, faults),
                SizedStep::Unblocked(steps, places, _) => {
                    let mut addresses: Addresses = context.addresses.clone();
                    for &(buffer, at) in places {
                        addresses.set(buffer, context.shared().add(at));
                    }
                    for step in steps.iter().take_while(|_| !faults.has_any()) {
                        step.run(&RunContext { addresses: &addresses, ..*context }, faults);
                    }
                }
                SizedStep::Loop(_) | SizedStep::Call => unreachable!("neither is made of tasks"),
            }
        }
    }
}

impl Needs {
    /// The work of so many multiply-adds. About four take the time of a kernel's one operation.
    pub fn of_multiply_adds(count: usize) -> i64 {
        (count / 4) as i64
    }

    /// What two steps need, one after the other.
    pub fn then(self, next: Needs) -> Needs {
        Needs {
            scratch_bytes: self.scratch_bytes.max(next.scratch_bytes),
            shared_bytes: self.shared_bytes.max(next.shared_bytes),
            shared_work: self.shared_work.saturating_add(next.shared_work),
        }
    }
}
