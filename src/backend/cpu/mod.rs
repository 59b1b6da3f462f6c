//! The CPU back end: kernels compiled by Cranelift, and hand-written ones for matmuls and composites, on all cores.

mod code;
mod composite;
mod emit;
mod fission;
mod guards;
mod launch;
mod listing;
mod machine;
mod maths;
mod matmul;
mod packed;
mod partials;
mod prefetch;
mod region;
mod run;
mod schedule;
mod stream;
mod tile;
mod tiled_group;
mod wide;
mod work;

use std::sync::Arc;

pub(crate) use machine::Machine;

use crate::error::Result;
use crate::lower::plan::{BufferId, Plan};
use crate::runtime::cache::Cache;
use crate::runtime::memory::{Array, Backup};
use code::CompiledKernels;
pub(crate) use listing::{Listings, MachineCode};
use schedule::Schedule;

/// A plan and its machine code.
pub(crate) struct Executable {
    pub plan: Plan,
    code: CompiledKernels,
    /// The width of the guard zone on each side of a buffer: 0 unless runs are checked.
    margin: usize,
    schedules: Cache<Schedule>,
}

impl Executable {
    pub fn compile(
        plan: Plan,
        machine: &Machine,
        is_checked: bool,
        listings: Option<&mut Listings>,
    ) -> Result<Self> {
        let code = CompiledKernels::of_plan(&plan, machine, listings)?;
        let margin = if is_checked { guards::MARGIN } else { 0 };
        Ok(Executable { plan, code, margin, schedules: Cache::new(16) })
    }

    pub fn planned_bytes(&self, inputs: &[Array], sizes: &[i64]) -> Result<usize> {
        Ok(self.schedule(inputs, sizes)?.arena.bytes)
    }

    /// The first results are computed in `destinations` if they can be.
    pub fn run(
        &self,
        inputs: &mut [Array],
        sizes: &[i64],
        destinations: &[Array],
    ) -> Result<Vec<Array>> {
        let schedule = self.schedule(inputs, sizes)?;
        // A run that fails must leave a host's buffers as they were.
        let is_direct = !destinations.is_empty() && !self.plan.can_fail();
        let destinations = if is_direct { destinations } else { &[] };
        let backups = self.claim(inputs, &schedule.symbols)?;
        // SAFETY: `schedule` bound the inputs, and `claim` left no other array on those written.
        let results = unsafe { run::run(&self.plan, &schedule, inputs, destinations) };
        if results.is_err() {
            backups.into_iter().try_for_each(|(input, backup)| inputs[input].restore(backup))?;
        }
        results
    }

    /// Readies the inputs that are overwritten, and saves what a failure would have to put back.
    fn claim(&self, inputs: &mut [Array], symbols: &[i64]) -> Result<Vec<(BufferId, Backup)>> {
        let mut backups = Vec::new();
        let can_fail = !self.plan.overwritten.is_empty() && self.plan.can_fail();
        for window in &self.plan.overwritten {
            let input = window.view.buffer;
            inputs[input].make_exclusive()?;
            if can_fail {
                let (dims, strides, offset) = window.at(symbols)?;
                backups.push((input, inputs[input].back_up(dims, strides, offset)?));
            }
        }
        Ok(backups)
    }

    fn schedule(&self, inputs: &[Array], sizes: &[i64]) -> Result<Arc<Schedule>> {
        let symbols = self.plan.interface.bind(inputs, sizes)?;
        let make = || Schedule::new(&self.plan, &self.code, &symbols, self.margin);
        self.schedules.find_or_insert(|schedule| schedule.symbols == symbols, make)
    }
}
