//! Running steps in order, on tensors that are held by name.

use std::collections::{BTreeMap, HashMap};
use std::fmt::Display;

use cranegrad::nested::Nested;
use cranegrad::{Error, ErrorKind, Result, Tensor};

use crate::apply::apply;
use crate::families::nested::{self, Outcome};
use crate::gradient::{self, Rerun};
use crate::op::Op;
use crate::step::{Operand, Ref, Step};

/// A fault of the runner or of the case, met in a trace. An error case never accepts this kind.
pub fn runner_fault(reason: impl Display) -> Error {
    Error::new(ErrorKind::Internal, format_args!("in the runner: {reason}"))
}

#[derive(Clone, Default)]
pub struct Values {
    tensors: BTreeMap<String, Tensor>,
    nested: HashMap<String, Nested>,
    pub rerun: Rerun,
}

impl Values {
    pub fn bind(&mut self, name: &str, tensor: Tensor) {
        self.tensors.insert(name.into(), tensor);
    }

    /// Whether the steps have run before, and now run again for a `grad` step.
    pub fn is_rerun(&self) -> bool {
        self.rerun.is_open()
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
        let has_grad = steps.iter().any(|step| matches!(step.op, Op::Grad { .. }));
        if has_grad && !self.is_rerun() {
            self.rerun = Rerun::new(&self.tensors)?;
        }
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
            out.iter().zip(results).for_each(|(name, result)| self.bind(name, result));
            if self.is_rerun() {
                gradient::finish_step(self, &steps[position], position)?;
            } else if has_grad {
                gradient::note_copy(self, &steps[position])?;
            }
        }
        Ok(())
    }
}
