//! Applying a custom op.
//!
//! Every op becomes a traced call, whose body is its forward and its `save`. If the forward is
//! opaque, the body holds an opaque call. So each direction can be of either kind.

use std::sync::Arc;

use cranegrad_ir::passes::Functional;
use cranegrad_ir::{Call, CallKind, Callee, Graph, Op, Value};

use super::backward::Backward;
use super::{Context, CustomOp, Direction, opaque};
use crate::error::{Error, ErrorKind, Result, ensure, error};
use crate::tensor::{Tensor, transaction};
use crate::trace::{self, Derivative, Param, Recording};

pub(super) fn call(op: Arc<dyn CustomOp>, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
    let described = || inputs.iter().map(Tensor::describe);
    let run = || trace::named(op.name(), inputs, || trace_and_apply(&op, inputs));
    trace::as_user(run).map_err(|error| error.within(op.name(), described()))
}

fn trace_and_apply(op: &Arc<dyn CustomOp>, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
    // A body's parameters are row-major in PyTorch's sense, so that `view` takes any input.
    let param = |input: &Tensor| Ok(Param { strides: None, ..Param::like(input)? });
    let params = inputs.iter().map(param).collect::<Result<Vec<_>>>()?;
    let recording = trace::record(trace::current_symbols().unwrap_or_default(), params, |inputs| {
        let (forward, backward) =
            (routed(op, Direction::Forward, &inputs)?, routed(op, Direction::Backward, &inputs)?);
        let outputs = match forward.opaque(&inputs)? {
            Some(declared) => opaque::forward(&forward, &declared, &inputs)?,
            None => forward.forward(&inputs).map_err(claimed_traceable)?,
        };
        let mut context = Context::default();
        backward.save(&mut context, &inputs, &outputs).map_err(claimed_traceable)?;
        let is_input =
            |x: &Tensor| inputs.iter().any(|input| input.identity() == x.root().identity());
        ensure!(
            context.mutable.iter().all(is_input),
            Argument,
            "only an input can be saved to be written"
        );

        let (saved, sizes, outline) = context.unroll()?;
        let mut attributes = op.attributes();
        for (direction, route) in [("forward", &forward), ("backward", &backward)] {
            if !Arc::ptr_eq(route, op) {
                attributes = attributes.with(direction, route.name());
            }
        }
        let callee =
            Callee { name: op.name().into(), attributes, sizes: sizes.clone(), handler: None };
        let backward = Backward::new(backward, &inputs, context.mutable, sizes, outline)?;
        Ok(([&outputs[..], &saved].concat(), (callee, backward, outputs.len())))
    });
    let Recording { graph, captures, output: (callee, backward, outputs) } = recording?;

    let (body, saved) = without_known_results(graph, outputs);
    let handler = Derivative(Box::new(move |wrt, operands| backward.run(wrt, operands)));
    let callee = Callee { handler: Some(Arc::new(handler)), ..callee };
    let mut results = apply(callee, body, (outputs, saved), &[inputs, &captures].concat())?;
    results.truncate(outputs);
    Ok(results)
}

fn routed(
    op: &Arc<dyn CustomOp>,
    direction: Direction,
    inputs: &[Tensor],
) -> Result<Arc<dyn CustomOp>> {
    const MAX_HOPS: usize = 16;
    let mut current = op.clone();
    for _ in 0..MAX_HOPS {
        match current.route(direction, inputs)? {
            Some(next) => current = next.into(),
            None => return Ok(current),
        }
    }
    Err(error!(Argument, "its routes do not end within {MAX_HOPS} steps"))
}

pub(super) fn claimed_traceable(error: Error) -> Error {
    match error.kind() {
        ErrorKind::TracedData if error.op().is_some() => {
            error!(
                TracedData,
                "it is traced, so it cannot read data (`{}`); declare it opaque",
                error.op().unwrap_or_default()
            )
        }
        _ => error,
    }
}

/// `body` gives its outputs and then what it saves. This drops the saved values that are operands
/// or outputs anyway, and gives the position of each among the call's operands and results.
fn without_known_results(body: Graph, outputs: usize) -> (Graph, Vec<usize>) {
    // If it writes, a parameter's value at the end may not be the operand's.
    let params = if body.has_writes() { &[] } else { body.params() };
    let mut results = body.results()[..outputs].to_vec();
    let position = |saved: &Value| {
        params.iter().position(|param| param == saved).unwrap_or_else(|| {
            let known = results.iter().position(|result| result == saved);
            body.params().len() + known.unwrap_or_else(|| (results.len(), results.push(*saved)).0)
        })
    };
    let saved = body.results()[outputs..].iter().map(position).collect();
    (body.with_results(results), saved)
}

/// Applies a traced call. Outside a trace, no pass would follow to take its writes out of it.
pub(super) fn apply(
    callee: Callee,
    body: Graph,
    (outputs, saved): (usize, Vec<usize>),
    operands: &[Tensor],
) -> Result<Vec<Tensor>> {
    let call = |body| {
        let op =
            Op::Call(Arc::new(Call { callee, kind: CallKind::Traced { body, outputs, saved } }));
        trace::apply_all(op, &operands.iter().collect::<Vec<_>>()).map(|results| results.into_vec())
    };
    if trace::is_open() {
        return call(body);
    }
    let Functional { graph, written, .. } = trace::functionalise(&body, operands)?;
    transaction(|| trace::write_back(call(graph)?, operands, &written))
}
