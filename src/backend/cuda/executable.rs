//! A plan for a GPU, and the code that has been loaded for it.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use rustc_hash::FxHashMap;

use super::schedule::{LoadedKernel, Schedule};
use super::variant::{Circumstances, Variant};
use crate::error::Result;
use crate::lower::plan::{Arena, BufferId, Plan, Step};
use crate::runtime::cache::Cache;
use crate::runtime::device::Architecture;
use crate::runtime::driver::Gpu;
use crate::runtime::memory::Array;

/// The alignment in bytes that a vector access needs.
const ALIGNMENT: u64 = 16;

/// Code is emitted and loaded when sizes first call for it, before that run starts.
pub(crate) struct Executable {
    pub plan: Plan,
    pub architecture: Architecture,
    /// For each input, whether it can be passed by value, as a kernel's parameter.
    scalars: Vec<bool>,
    /// The kernels that have been loaded, by the number of their step and their variant.
    pub(super) loaded: Mutex<FxHashMap<(usize, Variant), Arc<LoadedKernel>>>,
    schedules: Cache<Schedule>,
}

impl Executable {
    pub fn new(plan: Plan, architecture: Architecture) -> Executable {
        let addressed = plan.steps.iter().flat_map(|step| match step {
            Step::Matmul(matmul) => matmul.operands.iter().map(|operand| operand.buffer).collect(),
            Step::Composite(own) => own.operands.iter().map(|operand| operand.buffer).collect(),
            Step::Call(call) => call.buffers(),
            _ => Vec::new(),
        });
        let results = plan.results.iter().map(|&(buffer, _)| buffer);
        let in_memory: BTreeSet<_> = addressed.chain(results).chain(plan.used_up()).collect();
        let inputs = plan.interface.inputs.iter().enumerate();
        let scalars =
            inputs.map(|(input, (ty, _))| ty.rank() == 0 && !in_memory.contains(&input)).collect();
        let schedules = Cache::new(16);
        Executable { plan, architecture, scalars, loaded: Mutex::default(), schedules }
    }

    /// Whether this buffer is an input that a run can take from CPU memory.
    pub fn is_scalar(&self, buffer: BufferId) -> bool {
        self.scalars.get(buffer) == Some(&true)
    }

    /// The size of the arena and the scratch of a run with these `symbols`.
    pub fn planned_bytes(&self, symbols: &[i64]) -> Result<usize> {
        self.plan.check_sizes(symbols)?;
        let given = Circumstances { symbols, is_aligned: &|_| true, has_blas: &|| false };
        let scratch = |most: usize, step| Ok(most.max(self.choose(step, &given)?.scratch_bytes));
        let scratch: Result<_> = self.plan.steps.iter().try_fold(0, scratch);
        Ok(Arena::plan(&self.plan, symbols, 0)?.bytes.saturating_add(scratch?))
    }

    /// The PTX of each step that a run with these `symbols` launches, where there is no cuBLAS.
    pub fn modules(&self, symbols: &[i64]) -> Result<Vec<String>> {
        let mut modules = Vec::new();
        let given = Circumstances { symbols, is_aligned: &|_| true, has_blas: &|| false };
        for step in &self.plan.steps {
            let launches = self.choose(step, &given)?.launches;
            modules.extend(launches.iter().map(|launch| self.emit(step, launch.variant).text));
        }
        Ok(modules)
    }

    /// Starts the plan on `gpu`, which must hold all `inputs` but the scalars. This waits for the GPU only
    /// to learn whether a check has failed.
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
        let serves = |known: &Schedule| known.symbols == symbols && known.unaligned == unaligned;
        let make = || Schedule::new(self, gpu, symbols.clone(), unaligned.clone());
        let schedule = self.schedules.find_or_insert(serves, make)?;
        // SAFETY: the inputs were bound to these symbols, and no other array is on those that are written.
        unsafe { super::run::run(&self.plan, gpu, &schedule, inputs) }
    }
}

pub(super) fn is_aligned(array: &Array) -> bool {
    array.remote().is_none_or(|(_, address)| address % ALIGNMENT == 0)
}
