//! Checking the indices that no kernel would read.
//!
//! A kernel checks an index as it uses it. So a gather whose result is dropped, or only sliced, would
//! pass a bad index that the interpreter refuses. Such an index gets a check of its own, if it comes
//! from the parameters by elementwise work. One that takes more to compute is not worth computing
//! for that alone, and is mostly a sort's or a maximum's, which is in range.

use std::borrow::Cow;
use std::collections::HashSet;

use crate::passes::{InlineCalls, Pass, rewrite_all};
use crate::{Builder, DType, Graph, Inst, Op, Origin, ReduceOp, Size, Type, TypeError, Value};

/// What a value is made from. Each takes in those before it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum MadeFrom {
    Constants,
    Sizes,
    Parameters,
    /// More than views, joins and elementwise work.
    Computed,
}

/// The functional `graph`, with a check for each such index. It is to be optimised afterwards.
pub fn check_unread_indices(graph: &Graph) -> Result<Cow<'_, Graph>, TypeError> {
    if !has_indices(graph) {
        return Ok(Cow::Borrowed(graph));
    }
    let has_bodies = graph.insts().iter().any(|inst| inst.op.body().is_some());
    let inlined = if has_bodies { &InlineCalls.run(graph)? } else { graph };
    let sources = sources(inlined);
    let is_whole = wholly_read(inlined, &sources);

    let indexing = inlined.insts().iter().filter_map(|inst| Some((inst, indices(inlined, inst)?)));
    let (read, unread): (Vec<_>, Vec<_>) =
        indexing.partition(|(inst, _)| is_whole[inst.result().index()]);
    let mut unchecked: HashSet<_> = unread.into_iter().map(|(_, indices)| indices).collect();
    unchecked.retain(|(index, _)| sources[index.index()] == MadeFrom::Parameters);
    for (_, indices) in &read {
        unchecked.remove(indices);
    }
    if unchecked.is_empty() {
        return Ok(Cow::Borrowed(graph));
    }
    let checked = rewrite_all(inlined, |b, inst, operands| {
        if let Some((_, bound)) = indices(inlined, inst).and_then(|own| unchecked.take(&own)) {
            let origin = b.set_origin(Some(Origin::new(inst.label())));
            push_check(b, without_views(b.graph(), operands[1]), bound)?;
            b.set_origin(origin);
        }
        b.push_all(inst.op.clone(), operands)
    });
    checked.map(Cow::Owned)
}

fn has_indices(graph: &Graph) -> bool {
    graph
        .insts()
        .iter()
        .any(|inst| inst.op.indexed_dim().is_some() || inst.op.body().is_some_and(has_indices))
}

/// If `inst` takes any indices, the value that holds them and the size that they must stay below.
fn indices(graph: &Graph, inst: &Inst) -> Option<(Value, Size)> {
    let dim = inst.op.indexed_dim()?;
    let (base, index) = (inst.operands[0], inst.operands[1]);
    (!is_empty(graph, index))
        .then(|| (without_views(graph, index), graph.ty(base).shape[dim].clone()))
}

fn is_empty(graph: &Graph, value: Value) -> bool {
    graph.ty(value).shape.iter().any(|size| *size == 0)
}

/// The earliest value that has just the elements of `value`.
fn without_views(graph: &Graph, mut value: Value) -> Value {
    while let Some(inst) = graph.def(value)
        && (inst.op == Op::Copy || (inst.op.is_view() && !is_part(graph, inst)))
        && !may_repeat_no_times(graph, inst)
    {
        value = inst.operands[0];
    }
    value
}

/// Whether `inst` is a broadcast along a dim whose size may be 0.
fn may_repeat_no_times(graph: &Graph, inst: &Inst) -> bool {
    let Op::Broadcast(shape) = &inst.op else { return false };
    let own = &graph.ty(inst.operands[0]).shape;
    shape.iter().any(|size| size.as_const().is_none() && !own.contains(size))
}

/// Whether `inst` is a slice that may leave something out.
fn is_part(graph: &Graph, inst: &Inst) -> bool {
    matches!(inst.op, Op::Slice { .. }) && graph.ty(inst.result()) != graph.ty(inst.operands[0])
}

fn sources(graph: &Graph) -> Vec<MadeFrom> {
    let mut sources = vec![MadeFrom::Parameters; graph.value_count()];
    for inst in graph.insts() {
        let own = match &inst.op {
            Op::Size(_) | Op::Iota(_) => MadeFrom::Sizes,
            Op::Const(..) | Op::Concat(_) => MadeFrom::Constants,
            op if op.is_view() || op.is_elementwise() => MadeFrom::Constants,
            _ => MadeFrom::Computed,
        };
        let source = inst.operands.iter().map(|x| sources[x.index()]).fold(own, MadeFrom::max);
        inst.results.iter().for_each(|result| sources[result.index()] = source);
    }
    sources
}

/// For each value, whether every element of it is sure to be computed.
fn wholly_read(graph: &Graph, sources: &[MadeFrom]) -> Vec<bool> {
    let mut is_whole = vec![false; graph.value_count()];
    graph.results().iter().for_each(|result| is_whole[result.index()] = true);
    for inst in graph.insts().iter().rev() {
        let is_used = inst.results.iter().any(|&x| is_whole[x.index()] && !is_empty(graph, x));
        if !is_used && !inst.op.has_effects() && !inst.op.has_checks() {
            continue;
        }
        let read = match inst.op {
            Op::Gather(_) | Op::Update(_) => &inst.operands[1..],
            // One arm will be dropped.
            Op::Select if sources[inst.operands[0].index()] == MadeFrom::Constants => &[],
            _ if is_part(graph, inst) => &[],
            _ => &inst.operands[..],
        };
        read.iter().for_each(|operand| is_whole[operand.index()] = true);
    }
    is_whole
}

/// Gathers from a constant, which fails as any gather does. The `check` only keeps that from being dropped.
fn push_check(b: &mut Builder, index: Value, bound: Size) -> Result<Value, TypeError> {
    let index = b.reshape(index, &[b.ty(index).numel()])?;
    let trues = b.full(1.0, Type::new(DType::Bool, [bound]))?;
    let picked = b.push(Op::Gather(0), &[trues, index])?;
    let all = b.reduce(ReduceOp::Min, picked, &[0])?;
    b.push(Op::Check("an index is out of range".into()), &[all])
}
