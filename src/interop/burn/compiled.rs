//! A module's forward, recorded at every call and compiled once for each recording.
//!
//! Nothing can say when a closure, or a field that burn's visitors skip, has changed. So the recording itself is
//! the key, and a program can never be stale.

use std::fmt;

use burn_core::module::Module;

use super::capture::{Captured, capture};
use super::contents::Contents;
use super::program::Program;
use super::tensors::{listed, refilled};
use super::{AnyTensor, Tensors, fields};
use crate::Result;
use crate::runtime::cache::Cache;

/// How many recordings have their programs kept.
const MAX_PROGRAMS: usize = 64;

pub(super) type Forward<M, I, O> = dyn Fn(&M, I) -> O + Send + Sync;

/// A forward of modules `M`, from `I` to `O`, and its compiled programs. Threads can share it.
pub struct Compiled<M, I, O> {
    forward: Box<Forward<M, I, O>>,
    programs: Cache<Program>,
}

/// Compiles `forward`, which is written in burn's own operations, such as `Model::forward`.
///
/// Keep the result, since it holds the compiled code. Parameters are inputs of that code, so an optimiser's
/// step compiles nothing.
pub fn compile<M: Module, I: Tensors + Clone, O: Tensors>(
    forward: impl Fn(&M, I) -> O + Send + Sync + 'static,
) -> Compiled<M, I, O> {
    Compiled { forward: Box::new(forward), programs: Cache::new(MAX_PROGRAMS) }
}

impl<M: Module, I: Tensors + Clone, O: Tensors> Compiled<M, I, O> {
    /// What the forward gives for `module` and `input`, which burn's `backward` differentiates. It updates the
    /// module's running statistics as the forward would.
    ///
    /// # Errors
    /// If a tensor is not on `flex`, an operation has no counterpart, an index is out of range, or the forward
    /// panics, as it does on reading a computed value. The module is then as it was.
    pub fn forward(&self, module: &M, input: I) -> Result<O> {
        let (input, arguments) = listed(input)?;
        let Captured { recording, contents, constants, draws, output, updated, has_fields } =
            capture(&*self.forward, module, input.clone(), &arguments)?;

        // The flags decide whether `fields::check` passes, even where they leave no mark on the recording.
        let key = recording.key(&(has_fields, &contents.flags));
        let make = || {
            if has_fields {
                let call =
                    fields::Call { module, contents: &contents, input, arguments: &arguments };
                fields::check(&*self.forward, call, &draws, &updated)?;
            }
            Ok(Program::new(key.clone(), recording))
        };
        let program = self.programs.find_or_insert(|program| program.key == key, make)?;

        let mut inputs = [&contents.tensors[..], &arguments, &constants].concat();
        inputs.extend(draws.iter().map(|draw| draw.sample()));
        let mut outputs = program.run(inputs)?;
        let states = outputs.split_off(outputs.len() - updated.len());
        let output = refilled(output, &outputs)?;
        update_states(module, &contents, &updated, states);
        Ok(output)
    }

    /// How many programs have been compiled for the recordings that are kept, which are the last 64.
    pub fn compiles(&self) -> usize {
        self.programs.entries().iter().map(|program| program.compiles()).sum()
    }
}

/// Gives the running states at these `positions` among the module's tensors their new values.
fn update_states<M: Module>(
    module: &M,
    contents: &Contents,
    positions: &[usize],
    states: Vec<AnyTensor>,
) {
    if positions.is_empty() {
        return;
    }
    let mut tensors = contents.tensors.clone();
    for (&position, state) in positions.iter().zip(states) {
        tensors[position] = state;
    }
    contents.put_into(module.clone(), &tensors);
}

impl<M, I, O> fmt::Debug for Compiled<M, I, O> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Compiled").finish_non_exhaustive()
    }
}
