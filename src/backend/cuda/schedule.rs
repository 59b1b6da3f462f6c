//! All about a run that depends on the values of the symbols, worked out once for those values.

use std::sync::Arc;

use indexmap::IndexSet;

use super::Executable;
use super::variant::LaunchConfig;
use crate::backend::cuda::ptx::{Parameter, PtxModule};
use crate::error::Result;
use crate::lower::plan::{Arena, BufferId, Home, evaluate};
use crate::runtime::driver::{Function, Gpu, Shape};
use crate::runtime::lock;
use crate::runtime::workers::in_parallel;

pub(super) struct Schedule {
    pub symbols: Vec<i64>,
    /// The inputs whose first elements are not aligned for vectors.
    pub unaligned: Vec<BufferId>,
    pub arena: Arena,
    /// The size of each buffer, if it is row-major.
    pub bytes: Vec<usize>,
    /// For each step, its launch if it has one.
    pub launches: Vec<Option<ReadyLaunch>>,
}

/// One variant of one step, as the driver has compiled it.
pub(super) struct LoadedKernel {
    pub function: Arc<dyn Function>,
    pub parameters: Vec<Parameter>,
}

pub(super) struct ReadyLaunch {
    pub kernel: Arc<LoadedKernel>,
    pub shape: Shape,
    /// For each parameter that is a size, its value.
    pub sizes: Vec<i64>,
    pub scratch_bytes: usize,
    /// The buffers in the arena that hold nothing yet.
    pub fresh: Vec<BufferId>,
}

impl Schedule {
    pub fn new(
        executable: &Executable,
        gpu: &Gpu,
        symbols: Vec<i64>,
        unaligned: Vec<BufferId>,
    ) -> Result<Schedule> {
        let plan = &executable.plan;
        plan.check_sizes(&symbols)?;
        let arena = Arena::plan(plan, &symbols, 0)?;
        let bytes = plan.buffers.iter().map(|buffer| buffer.bytes(&symbols));
        let bytes = bytes.collect::<Result<_>>()?;
        // An opaque op may return part of a larger buffer.
        let is_aligned =
            |buffer| arena.homes[buffer] != Home::Returned && !unaligned.contains(&buffer);
        let configs = plan.steps.iter().map(|step| executable.choose(step, &symbols, is_aligned));
        let configs = configs.collect::<Result<Vec<_>>>()?;
        load(executable, gpu, &configs)?;

        let mut is_fresh: Vec<_> =
            arena.homes.iter().map(|home| matches!(home, Home::Arena(_))).collect();
        let mut launches = Vec::new();
        for (number, (step, config)) in plan.steps.iter().zip(configs).enumerate() {
            step.reuses().iter().for_each(|reuse| is_fresh[reuse.new] = false);
            let mut fresh = step.buffers();
            fresh.retain(|&buffer| std::mem::take(&mut is_fresh[buffer]));
            let Some(LaunchConfig { variant, shape, sizes, scratch_bytes }) = config else {
                launches.push(None);
                continue;
            };
            let kernel = lock(&executable.loaded)[&(number, variant)].clone();
            let sizes = sizes_of(&kernel.parameters, &sizes)?;
            launches.push(Some(ReadyLaunch { kernel, shape, sizes, scratch_bytes, fresh }));
        }
        Ok(Schedule { symbols, unaligned, arena, bytes, launches })
    }
}

/// For each of `parameters`, its value if it is a size.
pub(super) fn sizes_of(parameters: &[Parameter], symbols: &[i64]) -> Result<Vec<i64>> {
    let size = |parameter: &Parameter| match parameter {
        Parameter::Size(size) => evaluate(size, symbols),
        _ => Ok(0),
    };
    parameters.iter().map(size).collect()
}

/// Loads the variants that the steps' `configs` choose, if they are new. All threads share the compiling.
fn load(executable: &Executable, gpu: &Gpu, configs: &[Option<LaunchConfig>]) -> Result<()> {
    let mut modules = Vec::new();
    for (number, (step, config)) in executable.plan.steps.iter().zip(configs).enumerate() {
        if let Some(LaunchConfig { variant, .. }) = *config
            && !lock(&executable.loaded).contains_key(&(number, variant))
        {
            modules.push(((number, variant), executable.emit(step, variant)));
        }
    }
    let texts: IndexSet<_> = modules.iter().map(|(_, ptx)| (&ptx.text, ptx.name)).collect();
    let functions = in_parallel(&texts, |(text, name)| gpu.function(text, name));
    for (key, PtxModule { name, text, parameters }) in &modules {
        let function = &functions[texts.get_index_of(&(text, *name)).expect("it is listed")];
        let kernel = LoadedKernel { function: function.clone()?, parameters: parameters.clone() };
        lock(&executable.loaded).insert(*key, Arc::new(kernel));
    }
    Ok(())
}
