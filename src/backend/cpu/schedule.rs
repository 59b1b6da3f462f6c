//! All about a run that depends on the values of the symbols, worked out once for those values.

use cranegrad_ir::Type;

use super::code::Code;
use super::work::{Needs, Sizing, Work};
use crate::error::Result;
use crate::lower::plan::{Arena, Plan};
use crate::runtime::memory::Dims;

pub(super) struct Schedule {
    pub symbols: Vec<i64>,
    pub arena: Arena,
    pub steps: Vec<Work>,
    /// The most that any task needs, and a margin after it.
    pub scratch_bytes: usize,
    /// The most that one thread needs besides.
    shared_bytes: usize,
    pub is_parallel: bool,
    pub result_dims: Vec<Dims>,
}

impl Schedule {
    pub fn new(plan: &Plan, code: &Code, symbols: Vec<i64>, margin: usize) -> Result<Schedule> {
        plan.check_sizes(&symbols)?;
        let sizing = Sizing { plan, code, symbols: &symbols };
        let steps =
            plan.steps.iter().map(|step| Work::new(sizing, step, 0)).collect::<Result<Vec<_>>>()?;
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

    /// The scratch for a team of so many `members`: each one's own, and then what they share.
    pub fn all_scratch_bytes(&self, members: usize) -> usize {
        let tiled_groups = self.steps.iter().filter(|step| matches!(step, Work::TiledGroup(_)));
        let shared = tiled_groups
            .map(|tiled_group| tiled_group.needs(members).shared_bytes)
            .fold(self.shared_bytes, usize::max);
        self.scratch_bytes.saturating_mul(members).saturating_add(shared)
    }
}
