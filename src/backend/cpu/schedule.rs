//! All about a run that depends on the values of the symbols, worked out once for those values.

use cranegrad_ir::Type;

use super::code::CompiledKernels;
use super::work::{Needs, SizedStep, Sizing};
use crate::error::Result;
use crate::lower::plan::{Arena, Plan};
use crate::runtime::memory::Dims;

pub(super) struct Schedule {
    pub symbols: Vec<i64>,
    pub arena: Arena,
    pub steps: Vec<SizedStep>,
    /// The most scratch that any task needs, and a margin after it.
    pub scratch_bytes: usize,
    /// The most shared scratch that any step needs on one thread.
    shared_bytes: usize,
    pub is_parallel: bool,
    pub result_dims: Vec<Dims>,
}

impl Schedule {
    pub fn new(
        plan: &Plan,
        code: &CompiledKernels,
        symbols: Vec<i64>,
        margin: usize,
    ) -> Result<Schedule> {
        plan.check_sizes(&symbols)?;
        let sizing = Sizing { plan, code, symbols: &symbols, used_up: &plan.used_up() };
        let steps = plan.steps.iter().map(|step| SizedStep::new(sizing, step, 0));
        let steps = steps.collect::<Result<Vec<_>>>()?;
        let needs = steps.iter().map(|step| step.needs(1)).fold(Needs::default(), Needs::then);
        let dims = |(_, ty): &(_, Type)| ty.dims_at(&symbols).expect("a checked type");
        Ok(Schedule {
            arena: Arena::plan(plan, &symbols, margin)?,
            result_dims: plan.results.iter().map(dims).collect(),
            is_parallel: needs.shared_work >= plan.thresholds.shared_work,
            symbols,
            steps,
            shared_bytes: needs.shared_bytes,
            scratch_bytes: needs.scratch_bytes + margin,
        })
    }

    /// The scratch for so many workers: each one's own, and then what they share.
    pub fn all_scratch_bytes(&self, worker_count: usize) -> usize {
        let tiled_groups =
            self.steps.iter().filter(|step| matches!(step, SizedStep::TiledGroup(_)));
        let shared = tiled_groups
            .map(|tiled_group| tiled_group.needs(worker_count).shared_bytes)
            .fold(self.shared_bytes, usize::max);
        self.scratch_bytes.saturating_mul(worker_count).saturating_add(shared)
    }
}
