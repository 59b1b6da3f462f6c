//! Replaying a graph over a batch.

use cranegrad_ir::{Graph, Inst, Op, Results, Scan, Size};

use super::calls;
use crate::error::Result;
use crate::scan::over_leaves;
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
    if let Some(scan) = inst.op.as_scan() {
        return batched_scan(scan, operands, size).map(Into::into);
    }
    let operands =
        operands.iter().map(|operand| operand.batched(size)).collect::<Result<Vec<_>>>()?;
    if let Op::Call(call) = &inst.op {
        return calls::batched(call, &operands, size).map(Into::into);
    }
    let mut ops = inst.op.batched(size, &graph.ty(inst.operands[0]).shape).into_iter();
    ops.try_fold(operands.into(), |operands: Results<_>, op| apply(op, &operands))
}

/// Every carry and output gets the batch dim. In a sequence it goes second, behind the positions.
fn batched_scan(scan: &Scan, operands: &[Item], size: &Size) -> Result<Vec<Tensor>> {
    let [first, xs, shared] = scan.parts(operands);
    let first = first.iter().map(|item| item.batched(size)).collect::<Result<Vec<_>>>()?;
    let sequence =
        |x: &Item| if x.is_batched { x.tensor.transpose(0, 1) } else { Ok(x.tensor.clone()) };
    let sequences = xs.iter().map(sequence).collect::<Result<Vec<_>>>()?;
    let step = |carries: Vec<Tensor>, positions: Vec<Tensor>| {
        let carries = carries.into_iter().map(|tensor| Item { tensor, is_batched: true });
        let positions = positions.into_iter().zip(xs).map(|(tensor, x)| Item { tensor, ..*x });
        let results =
            replay(&scan.body, carries.chain(positions).chain(shared.iter().cloned()), size)?;
        Ok((results.iter().map(|item| item.batched(size)).collect::<Result<_>>()?, ()))
    };
    let (mut results, ()) =
        over_leaves(&first, &sequences, (&scan.length, scan.is_reversed), step)?;
    for output in &mut results[scan.carries..] {
        *output = output.transpose(0, 1)?;
    }
    Ok(results)
}

pub(super) fn apply(op: Op, operands: &[Tensor]) -> Result<Results<Tensor>> {
    let operands: Vec<_> = operands.iter().collect();
    if op.is_view() {
        Ok([trace::apply(op, &operands)?].into())
    } else {
        trace::apply_all(op, &operands)
    }
}
