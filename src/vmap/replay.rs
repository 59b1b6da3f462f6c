//! Replaying a graph over a batch.

use cranegrad_ir::{Graph, Inst, Op, Results, Size};

use super::calls;
use crate::error::Result;
use crate::tensor::Tensor;
use crate::trace;

/// A value of the graph: for each example along dim 0, or for all of them at once.
#[derive(Clone)]
pub(super) struct Item {
    pub tensor: Tensor,
    pub is_batched: bool,
}

impl Item {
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
        let is_batched = operands.iter().any(|operand| operand.is_batched);
        let results = trace::as_user(|| {
            trace::named(inst.label(), [], || step(graph, inst, operands, size))
        })?;
        Ok(results.into_iter().map(|tensor| Item { tensor, is_batched }).collect())
    })
}

fn step(graph: &Graph, inst: &Inst, operands: &[Item], size: &Size) -> Result<Results<Tensor>> {
    if !operands.iter().any(|operand| operand.is_batched) {
        return apply(
            inst.op.clone(),
            &operands.iter().map(|x| x.tensor.clone()).collect::<Vec<_>>(),
        );
    }
    if let (Op::Matmul, [rows, Item { tensor: shared, is_batched: false }]) = (&inst.op, operands)
        && shared.rank() == 2
    {
        // One large product is faster than a batch of small ones.
        return Ok([rows.tensor.matmul(shared)?].into());
    }
    let operands =
        operands.iter().map(|operand| operand.batched(size)).collect::<Result<Vec<_>>>()?;
    if let Op::Call(call) = &inst.op {
        return calls::batched(call, &operands, size).map(Into::into);
    }
    let mut ops = inst.op.batched(size, &graph.ty(inst.operands[0]).shape).into_iter();
    ops.try_fold(operands.into(), |operands: Results<_>, op| apply(op, &operands))
}

pub(super) fn apply(op: Op, operands: &[Tensor]) -> Result<Results<Tensor>> {
    let operands: Vec<_> = operands.iter().collect();
    if op.is_view() {
        Ok([trace::apply(op, &operands)?].into())
    } else {
        trace::apply_all(op, &operands)
    }
}
