//! Applying a custom op.
//!
//! Every op becomes a traced call, whose body is its forward and its `save`. If the forward is
//! opaque, the body holds an opaque call. So each direction can be of either kind.

use std::sync::Arc;

use cranegrad_ir::{Builder, passes};
use cranegrad_ir::{Call, CallKind, Callee, Graph, Op, Value};

use super::backward::Backward;
use super::{Context, CustomOp, Direction, opaque};
use crate::error::{Error, ErrorKind, IrResult, Result, error};
use crate::tensor::Tensor;
use crate::tensor::trace::{self, Derivative, Mode, Param, Recording};

pub(crate) fn call(op: Arc<dyn CustomOp>, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
    let described = || inputs.iter().map(Tensor::describe);
    let run = || trace::named(op.name(), inputs, || trace_and_apply(&op, inputs));
    trace::as_user(run).map_err(|error| error.within(op.name(), described()))
}

fn trace_and_apply(op: &Arc<dyn CustomOp>, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
    let mode = Mode { in_custom_op: true, autocast: None, ..Mode::current() };
    let body = |inputs: Vec<Tensor>| mode.run(|| trace_body(op, &inputs));
    let Recording { graph, captures, output: (callee, outputs) } =
        trace::record_nested(inputs.iter().map(Param::like), body)?;

    let (body, saved) = without_known_results(graph, outputs);
    let call = Call { callee, kind: CallKind::Traced { body, outputs, saved } };
    let mut results = apply(call, &[inputs, &captures].concat())?;
    results.truncate(outputs);
    Ok(results)
}

/// Traces forward and `save`. Gives the outputs, then what is saved; the callee; and the output count.
fn trace_body(op: &Arc<dyn CustomOp>, inputs: &[Tensor]) -> Result<(Vec<Tensor>, (Callee, usize))> {
    let forward = routed(op, Direction::Forward, inputs)?;
    let backward = routed(op, Direction::Backward, inputs)?;
    let mut attributes = op.attributes();
    for (direction, route) in [("forward", &forward), ("backward", &backward)] {
        if !Arc::ptr_eq(route, op) {
            attributes = attributes.with(direction, route.name());
        }
    }
    let outputs = match forward.opaque(inputs)? {
        Some(declared) => opaque::forward(&forward, &declared, inputs)?,
        None => forward.forward(inputs).map_err(claimed_traceable)?,
    };
    let mut context = Context::default();
    backward.save(&mut context, inputs, &outputs).map_err(claimed_traceable)?;
    let (saved, sizes, outline) = context.unroll()?;

    let backward =
        Backward::new(backward, [inputs, &outputs], context.mutable, sizes.clone(), outline)?;
    let handler =
        Derivative(Box::new(move |sweep, wrt, operands| backward.run(sweep, wrt, operands)));
    let callee =
        Callee { name: op.name().into(), attributes, sizes, handler: Some(Arc::new(handler)) };
    Ok(([&outputs[..], &saved].concat(), (callee, outputs.len())))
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

/// Rewords the error of an op that is not opaque, but read data.
pub(super) fn claimed_traceable(error: Error) -> Error {
    let Some(read) = error.op().filter(|_| error.kind() == ErrorKind::TracedData) else {
        return error;
    };
    error!(TracedData, "it is traced, so it cannot read data (`{read}`); declare it opaque")
}

/// `body` gives its outputs and then what it saves. This drops the saved values that are operands
/// or outputs anyway, and gives the position of each among the call's operands and results.
fn without_known_results(body: Graph, outputs: usize) -> (Graph, Vec<usize>) {
    // What is saved of a parameter that is written is its value at the end, not the operand.
    let written = passes::written_params(&body);
    let mut results = body.results()[..outputs].to_vec();
    let position = |saved: &Value| {
        let param = body.params().iter().position(|param| param == saved);
        if let Some(param) = param.filter(|param| !written.contains(param)) {
            return param;
        }
        let result = results.iter().position(|result| result == saved).unwrap_or(results.len());
        if result == results.len() {
            results.push(*saved);
        }
        body.params().len() + result
    };
    let saved = body.results()[outputs..].iter().map(position).collect();
    (body.with_results(results), saved)
}

/// Applies a traced call. Outside a trace, no pass would follow to take its writes out of it.
pub(super) fn apply(call: Call, operands: &[Tensor]) -> Result<Vec<Tensor>> {
    let has_writes = call.body().is_some_and(Graph::has_writes);
    let op = Op::Call(Arc::new(call));
    if trace::is_open() || !has_writes {
        return Ok(trace::apply_all(op, &operands.iter().collect::<Vec<_>>())?.into_vec());
    }
    let mut b = Builder::new();
    let params: Vec<_> = operands.iter().map(|operand| b.param(operand.ty().clone())).collect();
    b.set_origin(trace::origin());
    let results = b.push_all(op, &params).lift()?;
    trace::inline(&b.finish(results), operands)
}
