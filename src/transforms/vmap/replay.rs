//! Replaying a graph over a batch.

use cranegrad_ir::{Graph, Inst, Op, Results, Size};

use super::{calls, scan};
use crate::error::{Result, error};
use crate::tensor::Tensor;
use crate::tensor::trace;

/// A value of the graph: for each example along dim 0, or for all of them at once.
#[derive(Clone)]
pub(super) struct Item {
    pub tensor: Tensor,
    pub is_batched: bool,
}

impl Item {
    pub fn all(tensors: Vec<Tensor>, are_batched: impl IntoIterator<Item = bool>) -> Vec<Item> {
        let item = |(tensor, is_batched)| Item { tensor, is_batched };
        tensors.into_iter().zip(are_batched).map(item).collect()
    }

    /// The same values, with the batch dim.
    pub fn widened(&self, size: &Size) -> Result<Item> {
        Ok(Item { tensor: self.batched(size)?, is_batched: true })
    }

    /// The value for each of `size` examples.
    pub fn batched(&self, size: &Size) -> Result<Tensor> {
        match self.is_batched {
            true => Ok(self.tensor.clone()),
            false => self
                .tensor
                .broadcast_to(&[std::slice::from_ref(size), &self.tensor.ty().shape].concat()),
        }
    }
}

/// Applies the functional `graph` to `size` examples. Nothing is written meanwhile, so values may be
/// views of each other and of the arguments.
pub(super) fn replay(
    graph: &Graph,
    args: impl Iterator<Item = Item>,
    size: &Size,
) -> Result<Vec<Item>> {
    graph.replay(args, |inst, operands: &[Item]| {
        trace::as_user(|| trace::named(inst.label(), [], || step(graph, inst, operands, size)))
    })
}

fn step(graph: &Graph, inst: &Inst, operands: &[Item], size: &Size) -> Result<Results<Item>> {
    let is_batched = operands.iter().any(|operand| operand.is_batched);
    let results = match (&inst.op, operands) {
        (op, _) if !is_batched => {
            apply(op.clone(), &operands.iter().map(|x| x.tensor.clone()).collect::<Vec<_>>())?
        }
        (Op::Define(_), _) => {
            return Err(error!(Shape, "under `vmap`, a size cannot differ by example"));
        }
        // One large matmul is faster than a batch of small ones.
        (Op::Matmul, [rows, Item { tensor: shared, is_batched: false }]) if shared.rank() == 2 => {
            [rows.tensor.matmul(shared)?].into()
        }
        (op, _) if let Some(scan) = op.as_scan() => {
            return scan::batched(scan, operands, size).map(Into::into);
        }
        (op @ Op::Call(call), _) if op.as_composite().is_none() => {
            return calls::batched(call, operands, size).map(Into::into);
        }
        (op, _) => {
            let operands = operands.iter().map(|operand| operand.batched(size));
            let mut ops = op.batched(size, &graph.ty(inst.operands[0]).shape).into_iter();
            let operands = operands.collect::<Result<Results<_>>>()?;
            ops.try_fold(operands, |operands, op| apply(op, &operands))?
        }
    };
    Ok(results.into_iter().map(|tensor| Item { tensor, is_batched }).collect())
}

pub(super) fn apply(op: Op, operands: &[Tensor]) -> Result<Results<Tensor>> {
    let operands: Vec<_> = operands.iter().collect();
    if op.is_view() {
        Ok([trace::apply(op, &operands)?].into())
    } else {
        trace::apply_all(op, &operands)
    }
}
