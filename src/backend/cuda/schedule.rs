//! All about a run that depends on the values of the symbols, worked out once for those values.

use std::sync::Arc;

use indexmap::IndexSet;

use super::Executable;
use super::code::{Choice, Variant};
use crate::backend::cuda::ptx::{Entry, Parameter};
use crate::error::Result;
use crate::lower::plan::{Arena, BufferId, Home, Step, evaluate};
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
    /// For each step that launches a kernel.
    pub starts: Vec<Option<Start>>,
}

/// One variant of one step.
pub(super) struct Code {
    pub function: Arc<dyn Function>,
    pub parameters: Vec<Parameter>,
    pub has_table: bool,
}

pub(super) struct Start {
    pub code: Arc<Code>,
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
        let bytes =
            plan.buffers.iter().map(|buffer| buffer.bytes(&symbols)).collect::<Result<_>>()?;
        // An opaque op may return part of a larger buffer.
        let is_aligned =
            |buffer| arena.homes[buffer] != Home::Returned && !unaligned.contains(&buffer);
        let choices = plan.steps.iter().map(|step| executable.choose(step, &symbols, is_aligned));
        let choices = choices.collect::<Result<Vec<_>>>()?;
        let variants = choices
            .iter()
            .enumerate()
            .filter_map(|(step, own)| Some((step, own.as_ref()?.variant)));
        load(executable, gpu, variants)?;

        let mut is_fresh: Vec<_> =
            arena.homes.iter().map(|home| matches!(home, Home::Arena(_))).collect();
        let start = |(number, (step, choice)): (usize, (&Step, Option<Choice>))| {
            step.reuses().iter().for_each(|reuse| is_fresh[reuse.new] = false);
            let fresh = step
                .buffers()
                .into_iter()
                .filter(|&own| std::mem::take(&mut is_fresh[own]))
                .collect();
            let Some(Choice { variant, shape, sizes, scratch_bytes }) = choice else {
                return Ok(None);
            };
            let code = lock(&executable.codes)[&(number, variant)].clone();
            let sizes = sizes_of(&code.parameters, &sizes)?;
            Ok(Some(Start { code, shape, sizes, scratch_bytes, fresh }))
        };
        let starts =
            plan.steps.iter().zip(choices).enumerate().map(start).collect::<Result<_>>()?;
        Ok(Schedule { symbols, unaligned, arena, bytes, starts })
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

/// Loads whichever of these variants of steps are new. The driver compiles them, on all threads.
fn load(
    executable: &Executable,
    gpu: &Gpu,
    variants: impl Iterator<Item = (usize, Variant)>,
) -> Result<()> {
    let new = variants.filter(|key| !lock(&executable.codes).contains_key(key));
    let entries: Vec<_> =
        new.map(|key| (key, executable.emit(&executable.plan.steps[key.0], key.1))).collect();
    let texts: IndexSet<_> = entries.iter().map(|(_, entry)| (&entry.text, entry.name)).collect();
    let functions = in_parallel(&texts, |(text, name)| gpu.function(text, name));
    for (key, Entry { name, text, parameters, has_table }) in &entries {
        let function =
            functions[texts.get_index_of(&(text, *name)).expect("it is listed")].clone()?;
        let code = Code { function, parameters: parameters.clone(), has_table: *has_table };
        lock(&executable.codes).insert(*key, Arc::new(code));
    }
    Ok(())
}
