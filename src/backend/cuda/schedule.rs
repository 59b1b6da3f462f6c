//! All about a run that depends on the values of the symbols, worked out once for those values.

use std::sync::Arc;

use indexmap::IndexSet;

use super::Executable;
use super::blas::BlasProduct;
use super::queue::Graphs;
use super::variant::{Circumstances, LaunchConfig, StepConfig};
use crate::backend::cuda::ptx::{Parameter, PtxModule, table_bytes};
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
    pub steps: Vec<ReadyStep>,
    /// The most that a step takes as scratch, and that a launch takes for a table of parameters.
    pub scratch_bytes: usize,
    pub table_bytes: usize,
    pub graphs: Graphs,
}

/// One variant of one step, as the driver has compiled it.
pub(super) struct LoadedKernel {
    pub function: Arc<dyn Function>,
    pub parameters: Vec<Parameter>,
}

pub(super) struct ReadyStep {
    pub product: Option<BlasProduct>,
    pub launches: Vec<ReadyLaunch>,
    pub scratch_bytes: usize,
    /// The buffers in the arena that hold nothing yet.
    pub fresh: Vec<BufferId>,
}

pub(super) struct ReadyLaunch {
    pub kernel: Arc<LoadedKernel>,
    pub shape: Shape,
    /// For each parameter that is a size, its value.
    pub sizes: Vec<i64>,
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
        let has_blas = &|| gpu.driver.blas().is_some();
        let given = Circumstances { symbols: &symbols, is_aligned: &is_aligned, has_blas };
        let configs = plan.steps.iter().map(|step| executable.choose(step, &given));
        let configs = configs.collect::<Result<Vec<_>>>()?;
        load(executable, gpu, &configs)?;

        let mut is_fresh: Vec<_> =
            arena.homes.iter().map(|home| matches!(home, Home::Arena(_))).collect();
        let mut steps = Vec::new();
        for (number, (step, config)) in plan.steps.iter().zip(configs).enumerate() {
            let StepConfig { product, launches, sizes, scratch_bytes } = config;
            step.reuses().iter().for_each(|reuse| is_fresh[reuse.new] = false);
            let mut fresh = step.buffers();
            fresh.retain(|&buffer| std::mem::take(&mut is_fresh[buffer]));
            let ready = |LaunchConfig { variant, shape, split }| {
                let kernel = lock(&executable.loaded)[&(number, variant)].clone();
                Ok(ReadyLaunch {
                    sizes: sizes_of(&kernel.parameters, &sizes, split)?,
                    kernel,
                    shape,
                })
            };
            let launches = launches.into_iter().map(ready).collect::<Result<_>>()?;
            steps.push(ReadyStep { product, launches, scratch_bytes, fresh });
        }
        let scratch_bytes = steps.iter().map(|step| step.scratch_bytes).max().unwrap_or(0);
        let launches = steps.iter().flat_map(|step| &step.launches);
        let table_bytes =
            launches.map(|own| table_bytes(&own.kernel.parameters)).max().unwrap_or(0);
        let (scratch_bytes, graphs) =
            (scratch_bytes.next_multiple_of(size_of::<u64>()), Graphs::default());
        Ok(Schedule { symbols, unaligned, arena, bytes, steps, scratch_bytes, table_bytes, graphs })
    }
}

/// For each of `parameters`, its value if it is a size, or is the `split`.
pub(super) fn sizes_of(parameters: &[Parameter], symbols: &[i64], split: i64) -> Result<Vec<i64>> {
    let size = |parameter: &Parameter| match parameter {
        Parameter::Size(size) => evaluate(size, symbols),
        Parameter::Split => Ok(split),
        _ => Ok(0),
    };
    parameters.iter().map(size).collect()
}

/// Loads the variants that the steps' `configs` choose, if they are new. All threads share the compiling.
fn load(executable: &Executable, gpu: &Gpu, configs: &[StepConfig]) -> Result<()> {
    let mut modules = Vec::new();
    for (number, (step, config)) in executable.plan.steps.iter().zip(configs).enumerate() {
        for &LaunchConfig { variant, .. } in &config.launches {
            if !lock(&executable.loaded).contains_key(&(number, variant)) {
                modules.push(((number, variant), executable.emit(step, variant)));
            }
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
