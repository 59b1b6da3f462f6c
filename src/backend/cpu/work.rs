//! A step with known sizes: what it needs, and running it.

use super::code::Code;
use super::launch::{FirstFault, Tasks};
use super::matmul::{Matrices, Tiling};
use super::run::{Addresses, RunContext};
use super::tiled_group::Blocks;
use crate::error::Result;
use crate::lower::plan::{BufferId, Plan, Step, TiledGroup};

/// A tiled group with fewer blocks than this would leave threads idle, and saves little memory.
const MIN_BLOCKS: usize = 4;

pub(super) enum Work {
    Kernel(Tasks),
    Matmul(Box<Tiling>),
    TiledGroup(Blocks),
    /// A tiled group's steps, each run whole, and where its blocked buffers are in the shared scratch.
    Unblocked(Vec<Work>, Vec<(BufferId, usize)>, usize),
    Call,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Needs {
    /// For each member of the team.
    pub scratch_bytes: usize,
    /// For all of them together.
    pub shared_bytes: usize,
    /// Roughly how many operations on elements could be shared among them.
    pub shared_work: i64,
}

/// What makes the steps of one run.
#[derive(Clone, Copy)]
pub(super) struct Sizing<'a> {
    pub plan: &'a Plan,
    pub code: &'a Code,
    pub symbols: &'a [i64],
}

impl Work {
    /// The first `taken` bytes of the shared scratch are not its to use.
    pub fn new(sizing: Sizing, step: &Step, taken: usize) -> Result<Work> {
        Ok(match step {
            Step::Launch(launch) => Work::Kernel(Tasks::new(sizing, launch)?),
            Step::Matmul(matmul) => {
                let part_terms = sizing.plan.thresholds.part_terms;
                Work::Matmul(Tiling::new(Matrices::new(sizing, matmul)?, part_terms, taken).into())
            }
            Step::TiledGroup(tiled_group) => match Blocks::new(sizing, tiled_group)? {
                blocks if blocks.count() >= MIN_BLOCKS => Work::TiledGroup(blocks),
                _ => Work::unblocked(sizing, tiled_group)?,
            },
            Step::Call(_) => Work::Call,
        })
    }

    fn unblocked(sizing: Sizing, tiled_group: &TiledGroup) -> Result<Work> {
        let (mut places, mut end) = (Vec::new(), 0);
        for &buffer in &tiled_group.blocked {
            places.push((buffer, end));
            end += sizing.plan.bytes_of(&[buffer], sizing.symbols)?.next_multiple_of(64);
        }
        let steps = tiled_group.steps.iter().map(|(step, _)| Work::new(sizing, step, end));
        Ok(Work::Unblocked(steps.collect::<Result<_>>()?, places, end))
    }

    /// With a team of so many `members`.
    pub fn needs(&self, members: usize) -> Needs {
        match self {
            Work::Kernel(tasks) => tasks.needs(),
            Work::Matmul(tiling) => tiling.needs(),
            Work::TiledGroup(blocks) => blocks.needs(members),
            Work::Unblocked(steps, _, shared_bytes) => {
                let blocked = Needs { shared_bytes: *shared_bytes, ..Needs::default() };
                steps.iter().map(|step| step.needs(members)).fold(blocked, Needs::then)
            }
            Work::Call => Needs::default(),
        }
    }

    /// # Safety
    /// The crew must be that of a run at the sizes that this was made for, whose code is alive and
    /// whose earlier steps have finished.
    pub unsafe fn run(&self, context: &RunContext, faults: &FirstFault) {
        // SAFETY: the caller vouches for the crew, and the shared scratch has what this needs.
        unsafe {
            match self {
                Work::Kernel(tasks) => tasks.run(context, faults),
                Work::Matmul(tiling) => tiling.run(context),
                Work::TiledGroup(blocks) => blocks.run(context, faults),
                Work::Unblocked(steps, places, _) => {
                    let mut addresses: Addresses = context.addresses.clone();
                    places
                        .iter()
                        .for_each(|&(buffer, at)| addresses.set(buffer, context.shared().add(at)));
                    for step in steps.iter().take_while(|_| !faults.has_any()) {
                        step.run(&RunContext { addresses: &addresses, ..*context }, faults);
                    }
                }
                Work::Call => unreachable!("a call is made by its run"),
            }
        }
    }
}

impl Needs {
    /// What two steps need, one after the other.
    pub fn then(self, next: Needs) -> Needs {
        Needs {
            scratch_bytes: self.scratch_bytes.max(next.scratch_bytes),
            shared_bytes: self.shared_bytes.max(next.shared_bytes),
            shared_work: self.shared_work.saturating_add(next.shared_work),
        }
    }
}
