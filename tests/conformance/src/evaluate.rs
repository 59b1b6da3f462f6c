//! Running steps in order, on tensors that are held by name.

use std::collections::{HashMap, HashSet};
use std::fmt::Display;

use cranegrad::nested::Nested;
use cranegrad::{Error, ErrorKind, Result, Tensor, grad};

use crate::apply::apply;
use crate::families::nested::{self, Outcome};
use crate::op::Op;
use crate::step::{Operand, Ref, Step};

/// A fault of the runner or of the case, met in a trace. An error case never accepts this kind.
pub fn runner_fault(reason: impl Display) -> Error {
    Error::new(ErrorKind::Internal, format_args!("in the runner: {reason}"))
}

#[derive(Clone, Default)]
pub struct Values {
    tensors: HashMap<String, Tensor>,
    nested: HashMap<String, Nested>,
    /// For each open `grad`, the zeros that it adds to the values that it differentiates by.
    nudges: Vec<(String, Tensor)>,
}

impl Values {
    pub fn bind(&mut self, name: &str, tensor: Tensor) -> Result<()> {
        let mut nudges = self.nudges.iter().filter(|(nudged, _)| nudged == name);
        let tensor = nudges.try_fold(tensor, |tensor, (_, nudge)| tensor.add(nudge))?;
        self.tensors.insert(name.into(), tensor);
        Ok(())
    }

    /// Whether the steps have run before, and now run again for a `grad` step.
    pub fn is_rerun(&self) -> bool {
        !self.nudges.is_empty()
    }

    pub fn named(&self, name: &str) -> Result<&Tensor> {
        self.tensors.get(name).ok_or_else(|| runner_fault(format_args!("{name} is not defined")))
    }

    pub fn nested(&self, name: &str) -> Option<&Nested> {
        self.nested.get(name)
    }

    pub fn get(&self, tensor: &Ref) -> Result<&Tensor> {
        self.named(&tensor.name)
    }

    pub fn get_all(&self, tensors: &[Ref]) -> Result<Vec<&Tensor>> {
        tensors.iter().map(|tensor| self.get(tensor)).collect()
    }

    pub fn optional(&self, tensor: &Option<Ref>) -> Result<Option<&Tensor>> {
        tensor.as_ref().map(|tensor| self.get(tensor)).transpose()
    }

    pub fn operand(&self, operand: &Operand) -> Result<Tensor> {
        Ok(match operand {
            Operand::Tensor(tensor) => self.get(tensor)?.clone(),
            Operand::Bool(value) => (*value).into(),
            Operand::Int(value) => (*value).into(),
            Operand::Float(value) => value.0.into(),
        })
    }

    /// Runs those of `steps` that are at `positions`.
    pub fn run(
        &mut self,
        steps: &[Step],
        positions: impl IntoIterator<Item = usize>,
    ) -> Result<()> {
        for position in positions {
            let Step { op, reads, out, .. } = &steps[position];
            let is_nested = matches!(op, Op::Nested { .. })
                || reads.iter().any(|name| self.nested.contains_key(name));
            let results = match is_nested.then(|| nested::apply(op, self)).transpose()? {
                Some(Outcome::Nested(result)) => {
                    self.nested.extend(out.iter().cloned().zip([result]));
                    continue;
                }
                Some(Outcome::Dense(results)) => results,
                None => apply(op, self, &steps[..position])?,
            };
            if results.len() != out.len() {
                return Err(runner_fault(format_args!("{} results for {out:?}", results.len())));
            }
            out.iter().zip(results).try_for_each(|(name, result)| self.bind(name, result))?;
        }
        Ok(())
    }

    /// The gradient of `output` by each of `inputs`, which are inputs or results of `steps`.
    ///
    /// [`grad`] takes a function, so the steps between them run again. One input may be computed
    /// from another, and replacing it with a parameter would cut that path. So the parameters are
    /// zeros that are added to the inputs: `-0.0`, which changes no float.
    pub fn gradients(&self, steps: &[Step], output: &Ref, inputs: &[Ref]) -> Result<Vec<Tensor>> {
        let zeros = self.get_all(inputs)?.into_iter().map(|input| input.full_like(-0.0));
        grad(&zeros.collect::<Result<Vec<_>>>()?, |nudges| {
            let mut inner = self.clone();
            for (input, nudge) in inputs.iter().zip(nudges) {
                inner.tensors.insert(input.name.clone(), inner.get(input)?.add(nudge)?);
                inner.nudges.push((input.name.clone(), nudge.clone()));
            }
            inner.run(steps, between(steps, inputs, output))?;
            inner.get(output).cloned()
        })
    }
}

/// The positions of the steps that depend on one of `inputs`, and that `output` depends on.
fn between(steps: &[Step], inputs: &[Ref], output: &Ref) -> Vec<usize> {
    let downstream = reachable(inputs, steps.iter().map(|step| (&step.reads, &step.out)));
    let upstream = reachable([output], steps.iter().rev().map(|step| (&step.out, &step.reads)));
    let is_between = |step: &Step| {
        step.reads.iter().any(|name| downstream.contains(name))
            && step.out.iter().any(|name| upstream.contains(name))
    };
    (0..steps.len()).filter(|&position| is_between(&steps[position])).collect()
}

/// The names that `start` leads to, along `edges` taken in order.
fn reachable<'a>(
    start: impl IntoIterator<Item = &'a Ref>,
    edges: impl Iterator<Item = (&'a Vec<String>, &'a Vec<String>)>,
) -> HashSet<&'a String> {
    let mut reached: HashSet<_> = start.into_iter().map(|tensor| &tensor.name).collect();
    for (from, to) in edges {
        if from.iter().any(|name| reached.contains(name)) {
            reached.extend(to);
        }
    }
    reached
}
