//! Putting a finished inner trace back where it was called: into the open trace, or as deferred work.

use cranegrad_ir::passes::{self, Functional, InsertClones, Pass};
use cranegrad_ir::{Builder, Call, CallKind, Graph, Handler, Op, Results, Sweep, Value};

use super::frame::{check_trace, with_frame};
use super::{Mode, as_user, check_live, is_open};
use crate::error::{IrResult, Result, ensure, error};
use crate::program::report;
use crate::tensor::{Tensor, exclusively, tape, transaction};

/// Computes the results of a [`CallKind::Derivative`] from its mode, its `wrt` and its operands.
type Rule = dyn Fn(Sweep, &[usize], Vec<Tensor>) -> Result<Vec<Tensor>> + Send + Sync;

/// The hand-written derivatives of a traced call.
pub(crate) struct Derivative(pub Box<Rule>);

impl Handler for Derivative {}

/// The functional form of the traced `graph`, which is to be applied to `inputs`, if those are known.
pub(crate) fn functionalise(graph: &Graph, inputs: &[Tensor]) -> Result<Functional> {
    report::note_insertions(&InsertClones, graph);
    let functional = passes::functionalise(&InsertClones.run(graph).lift()?).lift()?;
    for written in functional.written.iter().filter_map(|&input| inputs.get(input)) {
        let sharers = inputs.iter().filter(|x| x.root().identity() == written.root().identity());
        ensure!(
            sharers.count() == 1,
            Alias,
            "{written:?} is written, but another input shares its storage"
        );
    }
    Ok(functional)
}

/// A copy of `graph` whose parameter `n` is the one that was at `order[n]`.
pub(crate) fn with_params_in_order(graph: &Graph, order: &[usize]) -> Result<Graph> {
    let mut b = Builder::new();
    let mut args = graph.params().to_vec();
    order.iter().for_each(|&at| args[at] = b.param(graph.ty(graph.params()[at]).clone()));
    let results = b.inline(graph, &args).lift()?;
    Ok(b.finish(results))
}

/// Applies the traced `graph` to `inputs`, and writes to those that it writes.
pub(crate) fn inline(graph: &Graph, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
    let Functional { graph, written, .. } = functionalise(graph, inputs)?;
    write_back(inputs, &written, || replay(&graph, inputs))
}

/// Writes the last results of `compute` to the `written` ones of `inputs`, and gives the rest. No other
/// thread writes to those in between.
pub(crate) fn write_back(
    inputs: &[Tensor],
    written: &[usize],
    compute: impl FnOnce() -> Result<Vec<Tensor>>,
) -> Result<Vec<Tensor>> {
    let targets = written.iter().map(|&input| &inputs[input]);
    exclusively(targets.clone(), || {
        let mut results = compute()?;
        let values = results.split_off(results.len() - written.len());
        let mut writes = targets.zip(&values);
        transaction(|| writes.try_for_each(|(target, values)| target.write_back(values)))?;
        Ok(results)
    })
}

/// Applies the functional `graph`, whose symbols are those of the open trace, and puts in each
/// hand-written derivative. Each result has storage of its own, so a later write changes no other.
pub(crate) fn replay(graph: &Graph, args: &[Tensor]) -> Result<Vec<Tensor>> {
    args.iter().try_for_each(check_live)?;
    if !is_open() {
        let args = args.iter().map(Tensor::operand).collect::<Result<Vec<_>>>()?;
        let results = tape::replay(graph, args)?.into_iter();
        return Ok(results.map(|result| Tensor::from_variable(result.rehomed())).collect());
    }
    let results =
        graph.replay(values(args)?, |inst, operands: &[Value]| match inst.op.as_call() {
            Some(call) if has_pending_derivative(call) => {
                values(&put_in_derivative(call, copies(operands)?)?)
            }
            _ => with_frame(|frame| {
                frame.builder.set_origin(inst.origin.clone());
                frame.builder.push_all(inst.op.clone(), operands).lift()
            }),
        })?;
    check_trace()?;
    copies(&results)
}

/// Whether `call` stands for a hand-written derivative, or is a scan that holds one.
pub(crate) fn has_pending_derivative(call: &Call) -> bool {
    let is_derivative = |call: &Call| matches!(call.kind, CallKind::Derivative { .. });
    match &call.kind {
        CallKind::Scan(scan) => scan.body.has_call(&is_derivative),
        _ => is_derivative(call),
    }
}

/// Applies a call that [`has_pending_derivative`], and runs each derivative that is pending in it.
pub(crate) fn put_in_derivative(call: &Call, operands: Vec<Tensor>) -> Result<Vec<Tensor>> {
    if let CallKind::Scan(scan) = &call.kind {
        return super::scan::retraced(scan, &operands);
    }
    let (CallKind::Derivative { sweep, wrt, .. }, Some(Derivative(rule))) =
        (&call.kind, call.handler())
    else {
        return Err(error!(Gradient, "it has no derivative").named(&call.callee.name));
    };
    Mode { in_backward: true, in_custom_op: true, autocast: None, ..Mode::current() }
        .run(|| as_user(|| rule(*sweep, wrt, operands)))
}

fn values(tensors: &[Tensor]) -> Result<Results<Value>> {
    with_frame(|frame| tensors.iter().map(|tensor| frame.operand(tensor)).collect())
}

fn copies(values: &[Value]) -> Result<Vec<Tensor>> {
    with_frame(|frame| {
        frame.builder.set_origin(None);
        let copy = |&value| {
            frame.builder.push(Op::Copy, &[value]).lift().map(|copy| frame.node(copy).into())
        };
        values.iter().map(copy).collect()
    })
}
