//! `If`, `Loop` and `Scan`.

use super::{axis, moved};
use crate::error::{Result, ensure};
use crate::interop::onnx::attributes::NodeReader;
use crate::interop::onnx::graph::{Args, Graph, Operation};
use crate::interop::onnx::known::{Known, constant};
use crate::interop::onnx::value::{Value, tensors, values};
use crate::tensor::trace;
use crate::{DType, Size, Tensor, cond, scan, while_loop};

/// A loop of at most so many steps is traced step by step, so that its values may change shape.
const MAX_UNROLLED: i64 = 8;
/// Reverse mode stores a carry for each step that a loop may take. A larger limit stands for none.
const MAX_BOUND: i64 = 1 << 16;

pub(super) fn define(node: &mut NodeReader) -> Option<Operation> {
    Some(match node.op_type() {
        "If" => {
            let [then, otherwise] = ["then_branch", "else_branch"].map(|name| node.graph(name).0);
            Operation::new(1..=1, move |args| {
                let run = |branch: &Graph| branch.run(args.scope, Vec::new());
                match args.value(0)?.number() {
                    Some(flag) => run(if flag != 0.0 { &then } else { &otherwise }),
                    None => cond(
                        &args.tensor(0)?,
                        || tensors(&run(&then)?),
                        || tensors(&run(&otherwise)?),
                    )
                    .map(values),
                }
            })
        }
        "Loop" => {
            let (body, constants) = node.graph("body");
            let given_back =
                body.outputs.first() == Some(&(body.first_slot + body.constants.len() + 1));
            let is_true =
                constants.into_iter().next().flatten().and_then(|own| Value::from(own).number())
                    == Some(1.0);
            let looping = Loop { body, may_stop: node.has_input(1) && !given_back && !is_true };
            Operation::new(0..=usize::MAX, move |args| looping.apply(args))
        }
        "Scan" => {
            let (body, sequences) = (node.graph("body").0, node.amount("num_scan_inputs", 1));
            let sequences = node.required("num_scan_inputs", sequences) as usize;
            let mut layout = |side: &str| {
                let [dims, directions] = ["axes", "directions"]
                    .map(|own| node.longs(&format!("scan_{side}_{own}")).unwrap_or_default());
                Layout { dims, directions }
            };
            let layouts = [layout("input"), layout("output")];
            Operation::new(sequences..=usize::MAX, move |args| {
                over_sequences(args, &body, sequences, &layouts)
            })
        }
        _ => return None,
    })
}

struct Loop {
    body: Graph,
    /// Whether the body can end the loop.
    may_stop: bool,
}

/// What a step gives.
struct Step {
    goes_on: Value,
    carries: Vec<Value>,
    outputs: Vec<Value>,
}

impl Loop {
    fn apply(&self, args: &Args) -> Result<Vec<Value>> {
        ensure!(
            args.get(0).is_some() || self.may_stop,
            Argument,
            "it has no limit and never stops"
        );
        let first = Vec::from_iter(args.values_from(2).cloned());
        ensure!(self.body.outputs.len() > first.len(), Format, "its body gives too few outputs");
        let limit = args.get(0).and_then(Value::number).map(|limit| limit as i64);
        let starts = args.get(1).is_none_or(|flag| flag.number() == Some(1.0));
        let is_short = starts && !self.may_stop && limit.is_some_and(|limit| limit <= MAX_UNROLLED);
        if (is_short || !trace::is_open())
            && let Some(results) = self.stepwise(args, first.clone())?
        {
            return Ok(results);
        }
        let first = tensors(&first)?;
        let count = match args.get(0) {
            Some(limit) if starts && !self.may_stop && limit.known().is_some() => {
                args.size(0)?.max(0)
            }
            Some(_) if !self.may_stop => {
                self.limit(args)?.clamp_min(0)?.r#where(&self.starts(args)?, 0)?.to_size()?
            }
            _ => {
                let (count, last) = self.until_stopped(args, first.clone(), limit)?;
                if self.body.outputs.len() == 1 + first.len() {
                    return Ok(values(last));
                }
                // Its outputs need a length, so it is run again, now that this is known.
                count.to_size()?
            }
        };
        let (last, stacks) = scan(&first, &Tensor::arange(count)?, |carries, number| {
            let step = self.step(args, number.clone().into(), values(carries.clone()))?;
            Ok((tensors(&step.carries)?, tensors(&step.outputs)?))
        })?;
        Ok(values([last, stacks].concat()))
    }

    fn limit(&self, args: &Args) -> Result<Tensor> {
        args.optional(0)?.map_or(Ok(i64::MAX.into()), |limit| limit.reshape([0; 0]))
    }

    fn starts(&self, args: &Args) -> Result<Tensor> {
        args.optional(1)?
            .map_or_else(|| Tensor::ones([0; 0], DType::Bool), |flag| flag.reshape([0; 0]))
    }

    fn step(&self, args: &Args, number: Value, carries: Vec<Value>) -> Result<Step> {
        let (count, goes_on) = (carries.len(), Known::scalar(true, DType::Bool).into());
        let mut results = self.body.run(args.scope, [vec![number, goes_on], carries].concat())?;
        let (outputs, carries) = (results.split_off(1 + count), results.split_off(1));
        Ok(Step { goes_on: results.remove(0), carries, outputs })
    }

    /// The results of a loop in Rust, unless it takes no step, and so cannot tell the shapes of its outputs.
    fn stepwise(&self, args: &Args, mut carries: Vec<Value>) -> Result<Option<Vec<Value>>> {
        let is_true = |flag: &Value| flag.ints().map(|own| own == [1]);
        let limit =
            args.get(0).map(|_| args.size(0)).transpose()?.and_then(|limit| constant(&limit));
        let (mut goes_on, mut rows) = (args.get(1).map_or(Ok(true), is_true)?, Vec::new());
        while goes_on && limit.is_none_or(|limit| (rows.len() as i64) < limit) {
            let step =
                self.step(args, Known::scalar(Size::from(rows.len()), DType::I64).into(), carries)?;
            goes_on = !self.may_stop || is_true(&step.goes_on)?;
            rows.push(tensors(&step.outputs)?);
            carries = step.carries;
        }
        let Some(first) = rows.first() else { return Ok(None) };
        for output in 0..first.len() {
            carries.push(Tensor::stack(rows.iter().map(|row| &row[output]), 0)?.into());
        }
        Ok(Some(carries))
    }

    /// The number of steps, and the last carries.
    fn until_stopped(
        &self,
        args: &Args,
        first: Vec<Tensor>,
        known_limit: Option<i64>,
    ) -> Result<(Tensor, Vec<Tensor>)> {
        let bound =
            known_limit.filter(|&limit| limit <= MAX_BOUND).map(|limit| limit.max(0) as usize);
        let (limit, start) =
            (self.limit(args)?, (Tensor::zeros([0; 0], DType::I64)?, self.starts(args)?, first));
        let goes_on =
            |(number, flag, _): &(Tensor, Tensor, _)| flag.logical_and(number.lt(&limit)?);
        let (count, _, last) = while_loop(&start, bound, goes_on, |(number, _, carries)| {
            let step = self.step(args, number.clone().into(), values(carries.clone()))?;
            Ok((number.add(1)?, step.goes_on.tensor()?.reshape([0; 0])?, tensors(&step.carries)?))
        })?;
        Ok((count, last))
    }
}

/// For each sequence of a `Scan`, the dim of its steps and whether it is reversed. Either list may be short.
struct Layout {
    dims: Vec<i64>,
    directions: Vec<i64>,
}

impl Layout {
    fn dim(&self, number: usize, sequence: &Tensor) -> Result<usize> {
        axis(self.dims.get(number).copied().unwrap_or(0), sequence.rank())
    }

    fn turned(&self, number: usize, sequence: Tensor) -> Result<Tensor> {
        if self.directions.get(number).is_some_and(|&own| own != 0) {
            sequence.flip(&[0])
        } else {
            Ok(sequence)
        }
    }
}

fn over_sequences(
    args: &Args,
    body: &Graph,
    count: usize,
    [inputs, outputs]: &[Layout; 2],
) -> Result<Vec<Value>> {
    let mut first = tensors(args.values())?;
    let sequences = first.split_off(first.len() - count).into_iter().enumerate();
    let sequences =
        sequences.map(|(number, x)| inputs.turned(number, moved(&x, inputs.dim(number, &x)?, 0)?));
    ensure!(body.outputs.len() >= first.len(), Format, "its body gives too few outputs");
    let (last, stacks) = scan(&first, &sequences.collect::<Result<Vec<_>>>()?, |carries, rows| {
        let mut results = tensors(&body.run(args.scope, values([&carries[..], rows].concat()))?)?;
        let outputs = results.split_off(carries.len());
        Ok((results, outputs))
    })?;
    let placed = |(number, x): (usize, Tensor)| {
        moved(&outputs.turned(number, x.clone())?, 0, outputs.dim(number, &x)?)
    };
    let stacks = stacks.into_iter().enumerate().map(placed).collect::<Result<Vec<_>>>()?;
    Ok(values([last, stacks].concat()))
}
