//! Replaying a graph over a batch.

use cranegrad_ir::{Graph, Inst, Op, Results, Scan, Size};

use super::calls;
use crate::error::Result;
use crate::tensor::Tensor;
use crate::tensor::trace::scan::{record_step, run_steps};
use crate::tensor::trace::{self, Recording};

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
        // One large matmul is faster than a batch of small ones.
        (Op::Matmul, [rows, Item { tensor: shared, is_batched: false }]) if shared.rank() == 2 => {
            [rows.tensor.matmul(shared)?].into()
        }
        (op, _) if let Some(scan) = op.as_scan() => {
            return batched_scan(scan, operands, size).map(Into::into);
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

/// In a sequence, the batch dim goes second, behind the positions. A carry gets it only if some step
/// makes it differ by example, which none does to a generator's counter.
fn batched_scan(scan: &Scan, operands: &[Item], size: &Size) -> Result<Vec<Item>> {
    let [first, xs, shared] = scan.parts(operands);
    let mut first = first.to_vec();
    let swapped = |x: &Item| match x.is_batched {
        true => x.tensor.transpose(0, 1),
        false => Ok(x.tensor.clone()),
    };
    let sequences = xs.iter().map(swapped).collect::<Result<Vec<_>>>()?;
    loop {
        let starts: Vec<_> = first.iter().map(|item| item.tensor.clone()).collect();
        let step = |carries: Vec<Tensor>, positions: Vec<Tensor>| {
            let own = carries.iter().cloned().chain(positions).zip(first.iter().chain(xs));
            let args = own.map(|(tensor, like)| Item { tensor, ..*like });
            let mut results = replay(&scan.body, args.chain(shared.iter().cloned()), size)?;
            for ((next, first), carry) in results.iter_mut().zip(&first).zip(carries) {
                if first.is_batched {
                    *next = next.widened(size)?;
                } else if next.is_batched {
                    // The step will be traced again, so any value of the carry's type will do.
                    next.tensor = carry;
                }
            }
            Ok(results.into_iter().map(|item| (item.tensor, item.is_batched)).unzip())
        };
        let recording: Recording<Vec<bool>> = record_step(&starts, &sequences, step)?;
        let Recording { graph, captures, output: are_batched } = recording;

        let mut is_settled = true;
        for (carry, &is_batched) in first.iter_mut().zip(&are_batched) {
            if is_batched && !carry.is_batched {
                *carry = carry.widened(size)?;
                is_settled = false;
            }
        }
        if is_settled {
            let course = (&scan.length, scan.is_reversed);
            let results = run_steps(&graph, [&starts, &sequences, &captures], course)?;
            let mut items = Item::all(results, are_batched);
            for output in &mut items[scan.carries..] {
                output.tensor = swapped(output)?;
            }
            return Ok(items);
        }
    }
}

pub(super) fn apply(op: Op, operands: &[Tensor]) -> Result<Results<Tensor>> {
    let operands: Vec<_> = operands.iter().collect();
    if op.is_view() {
        Ok([trace::apply(op, &operands)?].into())
    } else {
        trace::apply_all(op, &operands)
    }
}
