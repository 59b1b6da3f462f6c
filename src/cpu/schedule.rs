//! All about a run that depends on the values of the symbols, worked out once for those values.

use std::time::Duration;

use cranegrad_ir::Type;

use super::band::Blocks;
use super::code::Code;
use super::launch::Tasks;
use super::product::{Matrices, Tiling};
use crate::error::Result;
use crate::memory::Dims;
use crate::plan::{Arena, Plan, Step};
use crate::profile::{StepKind, StepProfile};

pub(super) struct Schedule {
    pub symbols: Vec<i64>,
    pub arena: Arena,
    pub steps: Vec<Work>,
    /// The most that any task needs, and a margin after it.
    pub scratch_bytes: usize,
    /// The most that the tasks of a step need between them, for partial sums.
    pub shared_bytes: usize,
    pub is_parallel: bool,
    pub result_dims: Vec<Dims>,
}

pub(super) enum Work {
    Kernel(Tasks),
    Product(Box<Tiling>),
    Band(Blocks),
    Call,
}

impl Schedule {
    pub fn new(plan: &Plan, code: &Code, symbols: Vec<i64>, margin: usize) -> Result<Schedule> {
        plan.interface.check(&symbols)?;
        let work = |step: &Step| {
            Ok(match step {
                Step::Launch(launch) => Work::Kernel(Tasks::new(plan, code, launch, &symbols)?),
                Step::Product(product) => Work::Product(
                    Tiling::new(
                        Matrices::new(plan, product, &symbols)?,
                        plan.thresholds.part_terms,
                    )
                    .into(),
                ),
                Step::Band(band) => Work::Band(Blocks::new(plan, code, band, &symbols)?),
                Step::Call(_) => Work::Call,
            })
        };
        let steps = plan.steps.iter().map(work).collect::<Result<Vec<_>>>()?;
        let (mut scratch_bytes, mut shared_bytes, mut shared_work) = (0, 0, 0_i64);
        for step in &steps {
            let (scratch, shared, tasks, work) = match step {
                Work::Kernel(tasks) => (tasks.scratch_bytes, 0, tasks.count, tasks.work),
                Work::Product(own) => (
                    own.matrices.scratch_bytes(),
                    own.partials.end(),
                    own.max_tasks(),
                    own.matrices.work(),
                ),
                Work::Band(band) => {
                    (band.scratch_bytes, band.shared_bytes, band.tasks(), band.work)
                }
                Work::Call => continue,
            };
            (scratch_bytes, shared_bytes) = (scratch_bytes.max(scratch), shared_bytes.max(shared));
            shared_work = shared_work.saturating_add(if tasks > 1 { work } else { 0 });
        }
        let dims = |(_, ty): &(_, Type)| ty.dims_at(&symbols).expect("a checked type");
        Ok(Schedule {
            arena: Arena::plan(plan, &symbols, margin)?,
            result_dims: plan.results.iter().map(dims).collect(),
            is_parallel: shared_work >= plan.thresholds.shared_work,
            symbols,
            steps,
            shared_bytes,
            scratch_bytes: scratch_bytes + margin,
        })
    }

    /// One run of a step, with no time yet.
    pub fn describe(&self, plan: &Plan, number: usize) -> StepProfile {
        let (kind, multiply_adds) = match &self.steps[number] {
            Work::Kernel(_) => (StepKind::Kernel, 0),
            Work::Product(tiling) => (StepKind::Product, tiling.matrices.multiply_adds()),
            Work::Band(band) => (StepKind::Band, band.multiply_adds()),
            Work::Call => (StepKind::Call, 0),
        };
        let mut buffers = plan.steps[number].buffers();
        buffers.sort_unstable();
        buffers.dedup();
        let bytes = plan.bytes_of(&buffers, &self.symbols).unwrap_or(0) as u64;
        let (ops, flops) = (plan.steps[number].ops(), (multiply_adds as u64).saturating_mul(2));
        StepProfile { kind, ops, runs: 1, time: Duration::ZERO, bytes, flops }
    }
}
