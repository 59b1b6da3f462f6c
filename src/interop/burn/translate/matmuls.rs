//! Sums of matmuls, each as one matmul with a longer K dimension.
//!
//! burn finds a weight's gradient as one matmul for each example or each step, and adds those up. Each of them
//! would write a whole gradient for little arithmetic.

use burn_ir::{
    BinaryOpIr, FloatOperationIr, NumericOperationIr, OperationIr, ReduceDimOpIr, TensorId,
};
use rustc_hash::FxHashMap;

use super::Values;
use crate::{Result, Tensor};

/// The operands of each matmul in a sum.
type Terms = Vec<[Tensor; 2]>;

/// The sums of matmuls that a single operation is still to read, so that to merge them repeats no work.
pub struct Matmuls {
    readers: FxHashMap<TensorId, usize>,
    sums: FxHashMap<TensorId, Terms>,
}

impl Matmuls {
    pub fn new(operations: &[OperationIr]) -> Matmuls {
        let mut readers = FxHashMap::default();
        for operand in operations.iter().flat_map(OperationIr::inputs) {
            *readers.entry(operand.id).or_default() += 1;
        }
        Matmuls { readers, sums: FxHashMap::default() }
    }

    /// The result of `operation`, if that adds up matmuls.
    pub fn merged(&mut self, operation: &OperationIr, values: &Values) -> Result<Option<Tensor>> {
        match operation {
            OperationIr::Float(_, FloatOperationIr::Matmul(op)) => {
                self.note(
                    op.out.id,
                    vec![[values.get(&op.lhs)?.clone(), values.get(&op.rhs)?.clone()]],
                );
                Ok(None)
            }
            OperationIr::NumericFloat(_, NumericOperationIr::Add(op)) => self.added(op),
            OperationIr::NumericFloat(_, NumericOperationIr::SumDim(op)) => {
                self.summed_over_batch(op)
            }
            _ => Ok(None),
        }
    }

    fn note(&mut self, id: TensorId, terms: Terms) {
        if self.readers.get(&id) == Some(&1) {
            self.sums.insert(id, terms);
        }
    }

    fn added(&mut self, op: &BinaryOpIr) -> Result<Option<Tensor>> {
        let (Some(first), Some(second)) =
            (self.sums.remove(&op.lhs.id), self.sums.remove(&op.rhs.id))
        else {
            return Ok(None);
        };
        let terms = [first, second].concat();
        // Joining copies the operands, which pays only if they are smaller than their product.
        let pays = |[left, right]: &[Tensor; 2]| {
            left.numel().get() + right.numel().get() < op.out.shape.num_elements() as i64
        };
        if op.out.shape.len() != 2 || op.lhs.shape != op.rhs.shape || !terms.iter().all(pays) {
            return Ok(None);
        }
        let left =
            terms.iter().map(|[left, _]| left.transpose(0, 1)).collect::<Result<Vec<_>>>()?;
        let right = Tensor::cat(terms.iter().map(|[_, right]| right), 0)?;
        self.note(op.out.id, terms);
        Tensor::cat(left, 0)?.transpose(0, 1)?.matmul(&right).map(Some)
    }

    fn summed_over_batch(&mut self, op: &ReduceDimOpIr) -> Result<Option<Tensor>> {
        let terms = self.sums.remove(&op.input.id);
        let Some([[left, right]]) = terms.as_deref() else { return Ok(None) };
        if op.axis != 0 || op.input.shape.len() != 3 || left.shape()[0] != right.shape()[0] {
            return Ok(None);
        }
        let left = left.transpose(1, 2)?.flatten(0, 1)?.transpose(0, 1)?;
        left.matmul(&right.flatten(0, 1)?)?.unsqueeze(0).map(Some)
    }
}
