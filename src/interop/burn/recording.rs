//! What one call did, in burn's IR.

use std::hash::{Hash, Hasher};

use burn_ir::{IrVisitorMut, OperationIr, TensorId, TensorIr, TensorStatus};
use rustc_hash::{FxHashMap, FxHashSet};

/// A forward, and burn's own backward of it.
#[derive(Hash)]
pub struct Recording {
    pub operations: Vec<OperationIr>,
    pub inputs: Vec<TensorId>,
    pub outputs: Vec<TensorId>,
    /// That of each output, if burn tracks the output.
    pub cotangents: Vec<Option<TensorId>>,
    /// That of each input, if burn gives it one.
    pub gradients: Vec<Option<TensorId>>,
}

impl Recording {
    /// Numbers the tensors in the order of their first use, so that calls that do the same record the same.
    pub fn renumber(&mut self) {
        let mut numbers = Numbers::default();
        self.operations.iter_mut().for_each(|operation| operation.visit_mut(&mut numbers));
        let optional = self.cotangents.iter_mut().chain(&mut self.gradients).flatten();
        for id in self.inputs.iter_mut().chain(&mut self.outputs).chain(optional) {
            numbers.renumber(id);
        }
    }

    /// Bytes that differ if the recording or `more` does. `==` would confuse the zeros, and tell a NaN from itself.
    pub fn key(&self, more: &impl Hash) -> Vec<u8> {
        let mut transcript = Transcript(Vec::new());
        (self, more).hash(&mut transcript);
        transcript.0
    }

    /// The operations that `results` need, in order, if the tensors `given` are at hand.
    pub fn needed_for(
        &self,
        results: impl IntoIterator<Item = TensorId>,
        given: &FxHashSet<TensorId>,
    ) -> Vec<OperationIr> {
        let mut wanted: FxHashSet<_> = results.into_iter().collect();
        let mut needed = Vec::new();
        for operation in self.operations.iter().rev() {
            if operation.outputs().any(|x| wanted.contains(&x.id) && !given.contains(&x.id)) {
                wanted.extend(operation.inputs().map(|x| x.id));
                needed.push(operation.clone());
            }
        }
        needed.reverse();
        needed
    }

    /// For each input that has a gradient, the outputs whose cotangents that is computed from.
    pub fn reach(&self) -> Vec<Vec<usize>> {
        let gradients: Vec<_> = self.gradients.iter().flatten().collect();
        let mut reach = vec![Vec::new(); gradients.len()];
        for (output, cotangent) in self.cotangents.iter().enumerate() {
            let mut reached: FxHashSet<_> = cotangent.iter().copied().collect();
            for operation in &self.operations {
                if operation.inputs().any(|x| reached.contains(&x.id)) {
                    reached.extend(operation.outputs().map(|x| x.id));
                }
            }
            for (outputs, gradient) in reach.iter_mut().zip(&gradients) {
                if reached.contains(gradient) {
                    outputs.push(output);
                }
            }
        }
        // burn gives zeros through a step function such as `round`, and they come from no cotangent.
        for outputs in reach.iter_mut().filter(|outputs| outputs.is_empty()) {
            outputs.extend(0..self.outputs.len());
        }
        reach
    }
}

#[derive(Default)]
struct Numbers(FxHashMap<TensorId, TensorId>);

impl Numbers {
    fn renumber(&mut self, id: &mut TensorId) {
        let next = TensorId::new(self.0.len() as u64);
        *id = *self.0.entry(*id).or_insert(next);
    }
}

impl IrVisitorMut for Numbers {
    fn visit_tensor_mut(&mut self, tensor: &mut TensorIr) {
        self.renumber(&mut tensor.id);
        // It only says whether a clone was alive.
        tensor.status = TensorStatus::ReadOnly;
    }
}

/// Keeps all that it is given to hash, so there are no collisions.
struct Transcript(Vec<u8>);

impl Hasher for Transcript {
    fn write(&mut self, bytes: &[u8]) {
        self.0.extend_from_slice(bytes);
    }

    fn finish(&self) -> u64 {
        self.0.len() as u64
    }
}
