//! A plan for a GPU, and the code that has been loaded for it.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use rustc_hash::FxHashMap;

use super::code::Variant;
use super::schedule::{Code, Schedule};
use crate::cache::Cache;
use crate::device::Architecture;
use crate::driver::Gpu;
use crate::error::Result;
use crate::memory::Array;
use crate::plan::{Arena, BufferId, Plan, Step};
use crate::report::Report;

/// What a vector access needs.
const ALIGNMENT: u64 = 16;

/// Code is emitted and loaded when sizes first call for it, before that run starts.
pub(crate) struct Executable {
    pub plan: Plan,
    pub architecture: Architecture,
    used_up: BTreeSet<BufferId>,
    /// For each input, whether it can come as a parameter.
    scalars: Vec<bool>,
    /// By the number of its step.
    pub(super) codes: Mutex<FxHashMap<(usize, Variant), Arc<Code>>>,
    schedules: Cache<Schedule>,
}

impl Executable {
    pub fn new(plan: Plan, architecture: Architecture) -> Executable {
        let used_up = plan.used_up();
        let addressed = plan.steps.iter().flat_map(|step| match step {
            Step::Product(product) => product.operands.iter().map(|factor| factor.buffer).collect(),
            Step::Call(call) => call.buffers(),
            _ => Vec::new(),
        });
        let results = plan.results.iter().map(|&(buffer, _)| buffer);
        let in_memory: BTreeSet<_> =
            addressed.chain(results).chain(used_up.iter().copied()).collect();
        let inputs = plan.interface.inputs.iter().enumerate();
        let scalars =
            inputs.map(|(input, (ty, _))| ty.rank() == 0 && !in_memory.contains(&input)).collect();
        Executable {
            plan,
            architecture,
            used_up,
            scalars,
            codes: Mutex::default(),
            schedules: Cache::new(16),
        }
    }

    /// Whether a run writes into this input, if nothing else holds it.
    pub fn overwrites(&self, input: usize) -> bool {
        self.used_up.contains(&input)
    }

    /// Whether this buffer is an input that a run can take from the host's memory.
    pub fn is_scalar(&self, buffer: BufferId) -> bool {
        self.scalars.get(buffer) == Some(&true)
    }

    /// Adds to `report` the arena and the modules of a run with these `symbols`.
    pub fn describe(&self, symbols: &[i64], report: &mut Report) -> Result<()> {
        self.plan.check_sizes(symbols)?;
        report.planned_bytes = Arena::plan(&self.plan, symbols, 0)?.bytes;
        for step in &self.plan.steps {
            if let Some(choice) = self.choose(step, symbols, |_| true)? {
                report.add_ptx(self.emit(step, choice.variant).text);
            }
        }
        Ok(())
    }

    /// Starts the plan on `gpu`, where all `inputs` but scalars are. It waits only to learn whether a
    /// check has failed.
    pub fn run(
        &self,
        gpu: &'static Gpu,
        inputs: &mut [Array],
        sizes: &[i64],
    ) -> Result<Vec<Array>> {
        let symbols = self.plan.interface.bind(inputs, sizes)?;
        self.plan.interface.admit(inputs, &symbols)?;
        for window in &self.plan.overwritten {
            inputs[window.view.buffer].make_exclusive()?;
        }
        let unaligned: Vec<_> =
            (0..inputs.len()).filter(|&input| !is_aligned(&inputs[input])).collect();
        let serves =
            |own: &Schedule| (own.symbols == symbols && own.unaligned == unaligned).then_some(());
        let schedule = match self.schedules.find(serves) {
            Some((schedule, ())) => schedule,
            None => self.schedules.insert(Schedule::new(self, gpu, symbols, unaligned)?),
        };
        // SAFETY: the inputs were bound to these symbols, and no other array is on those that are written.
        unsafe { super::run::run(&self.plan, gpu, &schedule, inputs) }
    }
}

pub(super) fn is_aligned(array: &Array) -> bool {
    array.remote().is_none_or(|(_, address)| address % ALIGNMENT == 0)
}
