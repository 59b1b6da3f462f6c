//! Which inputs' tangents can reach each output.
//!
//! A call or a loop must leave out the derivatives that are known to be zero, as straight-line code
//! does: zeros in their place would turn into NaN on meeting an infinite slope.

use std::collections::BTreeSet;
use std::convert::Infallible;

use crate::{Call, CallKind, Graph, Op, Scan, UnaryOp, Value};

/// The positions of some parameters or operands.
pub(super) type Sources = BTreeSet<usize>;

/// Whether `op` has a derivative of zero everywhere.
pub(super) fn is_flat(op: &Op) -> bool {
    use UnaryOp::*;
    matches!(op, Op::Detach | Op::Unary(Floor | Ceil | Round | Trunc | Not))
}

/// For each of the `results` of `call`, the ones of its `operands` that it varies with. What is
/// hand-written or opaque may vary with all.
pub(super) fn through_call(call: &Call, operands: usize, results: usize) -> Vec<Sources> {
    let all = || (0..operands).collect();
    match &call.kind {
        CallKind::Scan(scan) => through_scan(scan),
        CallKind::Traced { body, outputs, .. } => {
            let mut sources = through_graph(body);
            sources[..*outputs].fill(all());
            sources
        }
        _ => vec![all(); results],
    }
}

/// For each parameter of the functional `graph`, whether a result that `of` marks is computed from
/// it through floats alone, and through no `detach`.
///
/// These are the parameters that PyTorch gives a gradient, if only one of zeros, as after `round`.
pub fn reached(graph: &Graph, of: &[bool]) -> Vec<bool> {
    let mut is_reached = vec![false; graph.value_count()];
    for (result, &is_marked) in graph.results().iter().zip(of) {
        is_reached[result.index()] |= is_marked;
    }
    for inst in graph.insts().iter().rev().filter(|inst| inst.op != Op::Detach) {
        let is_seeded = |&x: &Value| is_reached[x.index()] && graph.ty(x).dtype.is_float();
        let of: Vec<_> = inst.results.iter().map(is_seeded).collect();
        if !of.contains(&true) {
            continue;
        }
        let operands = match inst.op.as_call().map(|call| &call.kind) {
            Some(CallKind::Scan(scan)) => reached_by_scan(scan, of),
            Some(CallKind::Traced { body, outputs, .. }) if !of[..*outputs].contains(&true) => {
                reached(body, &of)
            }
            _ => vec![true; inst.operands.len()],
        };
        for (operand, is_marked) in inst.operands.iter().zip(operands) {
            is_reached[operand.index()] |= is_marked;
        }
    }
    graph.params().iter().map(|param| is_reached[param.index()]).collect()
}

fn reached_by_scan(scan: &Scan, mut of: Vec<bool>) -> Vec<bool> {
    loop {
        let mut operands = reached(&scan.body, &of);
        let Some(carry) = (0..scan.carries).find(|&at| operands[at] && !of[at]) else {
            operands[..scan.carries].copy_from_slice(&of[..scan.carries]);
            return operands;
        };
        of[carry] = true;
    }
}

fn through_graph(graph: &Graph) -> Vec<Sources> {
    let params = (0..graph.params().len()).map(|at| Sources::from([at]));
    let Ok(sources) = graph.replay::<_, Infallible>(params, |inst, operands: &[Sources]| {
        let direct = match &inst.op {
            Op::Call(call) => through_call(call, operands.len(), inst.results.len()),
            op if is_flat(op) => vec![Sources::new()],
            _ => vec![(0..operands.len()).collect()],
        };
        let joined = |(&result, direct): (_, Sources)| match graph.ty(result).dtype.is_float() {
            true => direct.into_iter().flat_map(|at| &operands[at]).copied().collect(),
            false => Sources::new(),
        };
        Ok(inst.results.iter().zip(direct).map(joined).collect())
    });
    sources
}

/// What reaches a carry in one step goes on from it in the next, for any number of steps.
fn through_scan(scan: &Scan) -> Vec<Sources> {
    let step = through_graph(&scan.body);
    let closure = |result: usize| {
        // With no steps, a last carry is the first.
        let mut pending =
            if result < scan.carries { vec![result] } else { Vec::from_iter(step[result].clone()) };
        let mut found = Sources::new();
        while let Some(at) = pending.pop() {
            if found.insert(at) && at < scan.carries {
                pending.extend(&step[at]);
            }
        }
        found
    };
    (0..step.len()).map(closure).collect()
}
