//! The `grad` step. By tape it is one call. But in a trace, [`grad`] takes a function, so the steps that lead to the output run again.
//!
//! One input may be computed from another, and replacing it with a parameter would cut that path. So
//! the parameters are *nudges*: zeros that are added to the inputs. They are `-0.0`, which changes
//! no float. A storage that any step writes is built again from its first values, so that each step
//! reads what it read the first time, and no write reaches the outer run twice.

use std::collections::{HashMap, HashSet};

use cranegrad::{Result, Tensor, grad};

use crate::evaluate::Values;
use crate::op::Op;
use crate::step::{Ref, Step};

/// What the steps need in order to run again.
#[derive(Clone, Default)]
pub struct Rerun {
    /// The inputs from before any write.
    originals: Vec<(String, Tensor)>,
    /// The results that would have been views, had their inputs had other strides.
    copies: HashSet<String>,
    /// Those of each open `grad`.
    nudges: Vec<Nudge>,
}

impl Rerun {
    pub fn new<'a>(inputs: impl IntoIterator<Item = (&'a String, &'a Tensor)>) -> Result<Rerun> {
        let originals = inputs.into_iter().map(|(name, x)| Ok((name.clone(), x.copied()?)));
        Ok(Rerun { originals: originals.collect::<Result<_>>()?, ..Rerun::default() })
    }

    pub fn is_open(&self) -> bool {
        !self.nudges.is_empty()
    }
}

/// Notes whether `step` has copied, after its first run.
pub fn note_copy(values: &mut Values, step: &Step) -> Result<()> {
    let (Some(input), [out]) = (&step.input, &step.out[..]) else { return Ok(()) };
    let is_copy = match step.op {
        Op::Contiguous(_) => !values.named(input)?.is_contiguous(),
        Op::Reshape { .. } | Op::Flatten { .. } => {
            values.named(input)?.view(values.named(out)?.sizes()).is_err()
        }
        _ => false,
    };
    if is_copy {
        values.rerun.copies.insert(out.clone());
    }
    Ok(())
}

/// Completes a later run of `step`, which is at `position`.
pub fn finish_step(values: &mut Values, step: &Step, position: usize) -> Result<()> {
    // Its input may have other strides by now.
    if let Some(out) = step.out.first().filter(|out| values.rerun.copies.contains(*out)) {
        let copy = values.named(out)?.copied()?;
        values.bind(out, copy);
    }
    let mut due = values.rerun.nudges.clone();
    due.retain(|nudge| nudge.after == Some(position));
    apply_all(due, values)
}

/// A view is cut off from its base by its own nudge, so that of the base goes first.
fn apply_all(mut nudges: Vec<Nudge>, values: &mut Values) -> Result<()> {
    nudges.sort_by_key(|nudge| !nudge.is_in_place);
    nudges.iter().try_for_each(|nudge| nudge.apply(values))
}

/// A parameter of an open `grad`, and where it enters the steps.
#[derive(Clone)]
struct Nudge {
    zeros: Tensor,
    /// The position of the step that gives the input its final values, if any step does.
    after: Option<usize>,
    /// The names of the input, from the earliest.
    names: Vec<String>,
    /// Whether the views that were taken before must see it too.
    is_in_place: bool,
}

impl Nudge {
    fn apply(&self, values: &mut Values) -> Result<()> {
        let input = values.named(&self.names[0])?;
        let nudged = match self.is_in_place {
            true => input.add_(&self.zeros)?,
            false => input.add(&self.zeros)?,
        };
        self.names.iter().for_each(|name| values.bind(name, nudged.clone()));
        Ok(())
    }
}

/// The gradient of `output` by each of `inputs`, which are inputs or results of `steps`.
pub fn gradients(
    values: &Values,
    steps: &[Step],
    output: &Ref,
    inputs: &[Ref],
) -> Result<Vec<Tensor>> {
    let given: Vec<_> = values.get_all(inputs)?.into_iter().cloned().collect();
    if !values.is_rerun() && given.iter().all(Tensor::requires_grad) {
        return values.get(output)?.gradients(&given);
    }
    let aliases = Aliases::find(steps, values)?;
    let zeros = values.get_all(inputs)?.into_iter().map(|input| input.full_like(-0.0));
    grad(&zeros.collect::<Result<Vec<_>>>()?, |zeros| {
        let mut inner = values.clone();
        for (name, original) in &values.rerun.originals {
            if aliases.is_written(name) {
                inner.bind(name, original.copied()?);
            }
        }
        let mut at_start = values.rerun.nudges.clone();
        at_start.retain(|nudge| aliases.is_written(&nudge.names[0]));
        for (input, zeros) in inputs.iter().zip(zeros) {
            let nudge = aliases.nudge(&input.name, zeros.clone());
            at_start.push(nudge.clone());
            inner.rerun.nudges.push(nudge);
        }
        at_start.retain(|nudge| nudge.after.is_none());
        apply_all(at_start, &mut inner)?;
        inner.run(steps, aliases.between(inputs, output))?;
        inner.get(output).cloned()
    })
}

/// Which names of some steps are one tensor, and which share a storage.
struct Aliases<'a> {
    steps: &'a [Step],
    /// For each result that has no storage of its own.
    aliases: HashMap<&'a str, Alias<'a>>,
    /// The storages that a step writes.
    written: HashSet<&'a str>,
}

#[derive(Clone, Copy)]
struct Alias<'a> {
    /// The earliest name of this very tensor.
    tensor: &'a str,
    /// The name of the tensor that owns the storage.
    storage: &'a str,
    is_detached: bool,
}

impl<'a> Aliases<'a> {
    fn find(steps: &'a [Step], values: &Values) -> Result<Aliases<'a>> {
        let mut found = Aliases { steps, aliases: HashMap::new(), written: HashSet::new() };
        for step in steps {
            let Some(name) = step.input.as_ref().filter(|name| values.nested(name).is_none())
            else {
                continue;
            };
            let (input, source) = (values.named(name)?, found.of(name));
            if step.writes {
                found.written.insert(source.storage);
            }
            for out in &step.out {
                let view = Alias { tensor: out, ..source };
                let alias = match &step.op {
                    _ if step.writes => source,
                    _ if values.rerun.copies.contains(out) => continue,
                    Op::Contiguous(_) => source,
                    Op::To { dtype, .. } if *dtype == input.dtype() => source,
                    Op::Detach(_) => Alias { is_detached: true, ..view },
                    op if op.is_view() => view,
                    _ => continue,
                };
                found.aliases.insert(out, alias);
            }
        }
        Ok(found)
    }

    fn of(&self, name: &'a str) -> Alias<'a> {
        let own = Alias { tensor: name, storage: name, is_detached: false };
        self.aliases.get(name).copied().unwrap_or(own)
    }

    fn is_written(&self, name: &str) -> bool {
        self.written.contains(self.of(name).storage)
    }

    /// What `step` writes into.
    fn target(&self, step: &'a Step) -> Option<Alias<'a>> {
        step.input.as_ref().filter(|_| step.writes).map(|name| self.of(name))
    }

    /// As in PyTorch, the gradient is by the values that `input` has after the last write.
    fn nudge(&self, input: &str, zeros: Tensor) -> Nudge {
        let Alias { tensor, storage, .. } = self.of(input);
        let is_in_place = tensor == storage && self.is_written(input);
        // A write through `detach` is no part of the history of the storage's owner.
        let is_change =
            |target: Alias| target.storage == storage && !(is_in_place && target.is_detached);
        let gives_values = |step| {
            self.target(step).is_some_and(is_change) || step.out.iter().any(|out| out == tensor)
        };
        let results = self.steps.iter().flat_map(|step| &step.out).map(String::as_str);
        let later_names = results.filter(|&name| name != tensor && self.of(name).tensor == tensor);
        let names = [tensor].into_iter().chain(later_names).map(String::from).collect();
        Nudge { zeros, after: self.steps.iter().rposition(gives_values), names, is_in_place }
    }

    /// The positions of the steps that must run again.
    fn between(&self, inputs: &'a [Ref], output: &'a Ref) -> Vec<usize> {
        let inputs: Vec<_> = inputs.iter().map(|input| self.of(&input.name).tensor).collect();
        let (changed, needed) = (self.changed(&inputs), self.needed(&inputs, &output.name));
        (0..self.steps.len()).filter(|&position| changed[position] && needed[position]).collect()
    }

    /// For each step, whether it gives or depends on one of `inputs`, or a storage that is written.
    fn changed(&self, inputs: &[&'a str]) -> Vec<bool> {
        let mut names: HashSet<_> = inputs.iter().copied().collect();
        let mut changed = Vec::new();
        for step in self.steps {
            let mut touched = step.reads.iter().chain(&step.out);
            let is_changed = touched.any(|name| names.contains(&**name) || self.is_written(name));
            if is_changed {
                names.extend(step.out.iter().map(String::as_str));
            }
            changed.push(is_changed);
        }
        changed
    }

    /// For each step, whether `output` or one of `inputs` depends on its results or on its write.
    fn needed(&self, inputs: &[&'a str], output: &'a str) -> Vec<bool> {
        let mut names: HashSet<_> = inputs.iter().copied().chain([output]).collect();
        let mut needed = vec![false; self.steps.len()];
        for (position, step) in self.steps.iter().enumerate().rev() {
            let is_read_later =
                |target: Alias| names.iter().any(|name| self.of(name).storage == target.storage);
            needed[position] = self.target(step).is_some_and(is_read_later)
                || step.out.iter().any(|name| names.contains(&**name));
            if needed[position] {
                names.extend(step.reads.iter().map(String::as_str));
            }
        }
        needed
    }
}
