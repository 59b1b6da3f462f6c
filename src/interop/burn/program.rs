//! A recording as a function of ours.
//!
//! It is one traceable custom op, whose backward is the one that burn recorded. So the gradients are burn's by
//! construction, while both halves are fused, and the compiler still chooses what to save and what to recompute.

use std::sync::{Arc, OnceLock};

use burn_ir::{OperationIr, TensorId};
use indexmap::IndexSet;
use rustc_hash::FxHashSet;

use super::graph::Reach;
use super::recording::Recording;
use super::translate::Values;
use super::{AnyTensor, apply_reaching};
use crate::custom::{Context, CustomOp, Direction};
use crate::interop::host::Function;
use crate::transforms::custom::call_shared;
use crate::{Error, Result, Tensor};

pub struct Program {
    pub key: Vec<u8>,
    function: Function,
    op: Arc<Replay>,
    reach: Reach,
}

impl Program {
    pub fn new(key: Vec<u8>, recording: Recording) -> Program {
        let reach = recording.reach().into();
        let op = Arc::new(Replay::new(recording));
        let own = op.clone();
        let function = Function::new(move |inputs| {
            let mut results = call_shared(own.clone(), inputs)?;
            results.truncate(own.recording.outputs.len());
            Ok(results)
        });
        Program { key, function, op, reach }
    }

    /// The outputs, which are tracked and give gradients just where burn's would.
    pub fn run(&self, inputs: Vec<AnyTensor>) -> Result<Vec<AnyTensor>> {
        let Recording { cotangents, gradients, .. } = &self.op.recording;
        let inputs = tracked_only_with(inputs, gradients);
        let outputs = apply_reaching(&self.function, &inputs, Some(self.reach.clone()))
            .map_err(|error| self.op.refusal.get().cloned().unwrap_or(error))?;
        Ok(tracked_only_with(outputs, cotangents))
    }

    pub fn compiles(&self) -> usize {
        self.function.compiles()
    }
}

fn tracked_only_with(tensors: Vec<AnyTensor>, gradients: &[Option<TensorId>]) -> Vec<AnyTensor> {
    let keep = |(tensor, gradient): (AnyTensor, &Option<_>)| match gradient {
        Some(_) => tensor,
        None => tensor.detached(),
    };
    tensors.into_iter().zip(gradients).map(keep).collect()
}

/// Gives the recording's outputs, and then the residuals.
struct Replay {
    recording: Recording,
    forward: Vec<OperationIr>,
    backward: Vec<OperationIr>,
    /// What forward has and backward reads.
    residuals: Vec<TensorId>,
    /// Why an operation was not translated, before an error comes to list each operand of this op.
    refusal: OnceLock<Error>,
}

impl Replay {
    fn new(recording: Recording) -> Replay {
        let mut known: FxHashSet<_> = recording.inputs.iter().copied().collect();
        let forward = recording.needed_for(recording.outputs.iter().copied(), &known);
        known.extend(forward.iter().flat_map(OperationIr::outputs).map(|x| x.id));

        let mut given = known.clone();
        given.extend(recording.cotangents.iter().flatten());
        let gradients = recording.gradients.iter().flatten().copied();
        let backward = recording.needed_for(gradients.clone(), &given);
        let read = backward.iter().flat_map(Values::operands).chain(gradients);
        let residuals: IndexSet<_> = read.filter(|id| known.contains(id)).collect();
        let residuals = residuals.into_iter().collect();
        Replay { recording, forward, backward, residuals, refusal: OnceLock::new() }
    }

    fn translate(&self, values: &mut Values, operations: &[OperationIr]) -> Result<()> {
        values.translate(operations).map_err(|error| self.refused(error))
    }

    fn refused(&self, error: Error) -> Error {
        self.refusal.get_or_init(|| error).clone()
    }
}

impl CustomOp for Replay {
    fn forward(&self, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        let mut values = Values::new(Direction::Forward);
        values.extend(self.recording.inputs.iter().copied().zip(inputs));
        self.translate(&mut values, &self.forward)?;
        let results = self.recording.outputs.iter().chain(&self.residuals);
        results.map(|&id| values.of(id).cloned().map_err(|error| self.refused(error))).collect()
    }

    fn save(&self, context: &mut Context, _: &[Tensor], results: &[Tensor]) -> Result<()> {
        results[self.recording.outputs.len()..].iter().for_each(|residual| context.save(residual));
        Ok(())
    }

    fn backward(&self, context: &Context, cotangents: &[Tensor]) -> Result<Vec<Option<Tensor>>> {
        let mut values = Values::new(Direction::Backward);
        values.extend(self.residuals.iter().copied().zip(context.saved()));
        let seeds = self.recording.cotangents.iter().zip(cotangents);
        values.extend(seeds.filter_map(|(&id, cotangent)| Some((id?, cotangent))));
        self.translate(&mut values, &self.backward)?;
        let gradient = |id: &Option<_>| id.map(|id| values.of(id).cloned()).transpose();
        self.recording.gradients.iter().map(gradient).collect()
    }

    fn name(&self) -> &str {
        "burn"
    }
}
