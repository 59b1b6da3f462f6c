//! The graph as it was written, with the clones that it is given.

use cranegrad_ir::passes::{InsertClones, Pass};
use cranegrad_ir::{Graph, Inst, Op, Origin};

use super::dot::Dot;
use crate::cli::failure::Result;
use crate::cli::rewrite::{all_insts, with_origins};
use crate::cli::source::Source;

/// Draws nothing if it needs no clone.
pub(super) fn draw(dot: &mut Dot, source: &Source) -> Result<()> {
    // A clone takes the origin of its call. So with none for calls, it is the only copy with none.
    let graph = InsertClones.run(&with_origins(&source.graph, &mut |inst| match inst.op {
        Op::Call(_) => None,
        Op::Copy => Some(Origin::new(inst.label())),
        _ => inst.origin.clone(),
    })?)?;
    if all_insts(&graph).into_iter().any(is_clone) {
        dot.cluster("before functionalise", "gray95", |dot| {
            for (at, result) in region(dot, &graph, "t", &source.names.params).iter().enumerate() {
                let id = format!("t_r{at}");
                dot.terminal(&id, &source.names.results[at], graph.ty(graph.results()[at]));
                dot.edge(result, &id);
            }
        });
    }
    Ok(())
}

fn is_clone(inst: &Inst) -> bool {
    inst.op == Op::Copy && inst.origin.is_none()
}

/// Draws `graph` in nodes whose ids start with `prefix`, and gives those of its results.
fn region(dot: &mut Dot, graph: &Graph, prefix: &str, names: &[String]) -> Vec<String> {
    let mut ids = vec![String::new(); graph.value_count()];
    for (position, &param) in graph.params().iter().enumerate() {
        ids[param.index()] = format!("{prefix}_p{position}");
        let name = names.get(position).cloned().unwrap_or_else(|| format!("input {position}"));
        dot.terminal(&ids[param.index()], &name, graph.ty(param));
    }
    for (position, inst) in graph.insts().iter().enumerate() {
        let id = format!("{prefix}_{position}");
        dot.inst(&id, graph, inst, is_clone(inst).then_some(InsertClones.name()));
        inst.operands.iter().for_each(|operand| dot.edge(&ids[operand.index()], &id));
        if let Some((call, body)) = inst.op.as_call().zip(inst.op.body()) {
            dot.cluster(&format!("the body of {}", call.callee.name), "gray85", |dot| {
                region(dot, body, &id, &[]).iter().for_each(|result| dot.edge(result, &id));
            });
        }
        inst.results.iter().for_each(|result| ids[result.index()] = id.clone());
    }
    graph.results().iter().map(|result| ids[result.index()].clone()).collect()
}
