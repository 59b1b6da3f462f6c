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
    /// See [`Needs::shared_work`].
    pub shared_work: i64,
    pub result_dims: Vec<Dims>,
}

impl Schedule {
    pub fn new(
        plan: &Plan,
        code: &CompiledKernels,
        symbols: &[i64],
        margin: usize,
    ) -> Result<Schedule> {
        plan.check_sizes(symbols)?;
        let (arena, used_up) = (&Arena::plan(plan, symbols, margin)?, plan.used_up());
        let inputs = 0..plan.interface.inputs.len();
        let steady: Vec<_> = inputs.map(|own| (!used_up.contains(&own)).then_some(own)).collect();
        Schedule::of(Sizing { plan, code, symbols, arena, steady: &steady })
    }

    pub fn of(sizing: Sizing) -> Result<Schedule> {
        let Sizing { plan, symbols, arena, .. } = sizing;
        let steps = plan.steps.iter().map(|step| SizedStep::new(sizing, step, 0));
        let steps = steps.collect::<Result<Vec<_>>>()?;
        let needs = steps.iter().map(|step| step.needs(1)).fold(Needs::default(), Needs::then);
        let dims = |(_, ty): &(_, Type)| ty.dims_at(symbols).expect("a checked type");
        Ok(Schedule {
            arena: arena.clone(),
            result_dims: plan.results.iter().map(dims).collect(),
            shared_work: needs.shared_work,
            symbols: symbols.into(),
            steps,
            shared_bytes: needs.shared_bytes,
            scratch_bytes: needs.scratch_bytes + arena.margin,
        })
    }

    /// The scratch for so many workers: each one's own, and then what they share.
    pub fn all_scratch_bytes(&self, worker_count: usize) -> usize {
        let varying = self
            .steps
            .iter()
            .filter(|step| matches!(step, SizedStep::TiledGroup(_) | SizedStep::Loop(_)));
        let shared = varying
            .map(|step| step.needs(worker_count).shared_bytes)
            .fold(self.shared_bytes, usize::max);
        self.scratch_bytes.saturating_mul(worker_count).saturating_add(shared)
    }
}
