//! The values of a trace that depend on nothing that could change, as deferred work.

use cranegrad_ir::{Graph, Op, Value};
use rustc_hash::FxHashMap;

use crate::tensor::deferred::{self, LazyValue};
use crate::tensor::pattern::has_symbols;

/// A lazy value for each of `wanted` that is computed from the `known` parameters alone, and never written.
pub(super) fn evaluate(
    graph: &Graph,
    mut known: FxHashMap<Value, LazyValue>,
    wanted: &[Value],
) -> Vec<Option<LazyValue>> {
    let is_constant = constants(graph, &known);
    let wanted_constants = wanted.iter().copied().filter(|value| is_constant[value.index()]);
    for inst in deferred::missing_insts(graph, wanted_constants, |_| false) {
        let operands: Option<Vec<_>> =
            inst.operands.iter().map(|x| known.get(x).cloned()).collect();
        let lazy = operands.and_then(|own| deferred::defer(&inst.origin, &inst.op, &own).ok());
        known.extend(lazy.map(|lazy| (inst.result(), lazy)));
    }
    let lazy = |value: &Value| known.get(value).filter(|_| is_constant[value.index()]).cloned();
    wanted.iter().map(lazy).collect()
}

fn constants(graph: &Graph, known: &FxHashMap<Value, LazyValue>) -> Vec<bool> {
    let mut is_written = vec![false; graph.value_count()];
    for inst in graph.insts().iter().rev() {
        let targets = match &inst.op {
            Op::Write => &inst.operands[..1],
            op if op.body().is_some_and(Graph::has_writes) => &inst.operands[..],
            op if op.is_view() && is_written[inst.result().index()] => &inst.operands[..],
            _ => &[],
        };
        targets.iter().for_each(|target| is_written[target.index()] = true);
    }
    let mut is_constant = vec![false; graph.value_count()];
    known.keys().for_each(|param| is_constant[param.index()] = !is_written[param.index()]);
    for inst in graph.insts().iter().filter(|inst| inst.op.as_call().is_none()) {
        if let [result] = inst.results[..]
            && !is_written[result.index()]
            && inst.operands.iter().all(|operand| is_constant[operand.index()])
        {
            is_constant[result.index()] = !has_symbols(&inst.op);
        }
    }
    is_constant
}
