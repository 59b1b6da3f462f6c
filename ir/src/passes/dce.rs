//! Dead-code removal.

use std::collections::BTreeSet;

use super::{Pass, check_functional, rewrite_all};
use crate::{Graph, Inst, TypeError, Value};

/// Removes the instructions that are no effect or check, and that no result, effect or check depends on.
pub struct RemoveDead;

impl Pass for RemoveDead {
    fn name(&self) -> &'static str {
        "remove-dead"
    }

    fn run(&self, graph: &Graph) -> Result<Graph, TypeError> {
        check_functional(graph)?;
        keep(graph, |inst| inst.op.has_effects() || inst.op.has_checks())
    }
}

/// The part of the functional `graph` that computes `results`, without its other effects and checks.
pub(crate) fn needed_for(graph: &Graph, results: &[Value]) -> Result<Graph, TypeError> {
    keep(&graph.clone().with_results(results.iter().copied()), |_| false)
}

/// The results, the instructions that `is_wanted` accepts, and all that those depend on.
fn keep(graph: &Graph, is_wanted: impl Fn(&Inst) -> bool) -> Result<Graph, TypeError> {
    let mut live = vec![false; graph.value_count()];
    graph.results().iter().for_each(|result| live[result.index()] = true);
    let is_live = |inst: &Inst, live: &[bool]| {
        inst.results.iter().any(|result| live[result.index()]) || is_wanted(inst)
    };
    let (has_definitions, mut mentioned) = (graph.has_definitions(), BTreeSet::new());
    if has_definitions {
        let sizes = graph.results().iter().flat_map(|&result| &graph.ty(result).shape);
        sizes.for_each(|size| size.for_each_var(|symbol| mentioned.extend([symbol])));
    }
    for inst in graph.insts().iter().rev() {
        if has_definitions {
            let mut defined = BTreeSet::new();
            inst.op.add_defined(&mut defined);
            if !defined.is_disjoint(&mentioned) {
                inst.results.iter().for_each(|result| live[result.index()] = true);
            }
            if is_live(inst, &live) {
                mentioned.extend(graph.symbols_of(inst));
            }
        }
        if is_live(inst, &live) {
            inst.operands.iter().for_each(|operand| live[operand.index()] = true);
        }
    }
    rewrite_all(graph, |b, inst, operands| match is_live(inst, &live) {
        true => b.push_all(inst.op.clone(), operands),
        // Only other dead instructions receive these stand-ins.
        false => Ok(inst.results.clone()),
    })
}
