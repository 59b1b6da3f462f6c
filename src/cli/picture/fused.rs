//! The graph that was fused, with a cluster for each step. What several compute is drawn in each.

use std::collections::{BTreeMap, BTreeSet};

use cranegrad_ir::passes::{InsertContiguous, Pass};
use cranegrad_ir::{Graph, Op, Value};

use super::dot::Dot;
use super::steps::{StepMap, position_of};
use crate::StepKind;
use crate::cli::names::Names;

/// The part that an instruction is drawn in, if any, and its position in the graph.
type DrawnInst = (Option<usize>, usize);

pub(super) fn draw(dot: &mut Dot, graph: &Graph, steps: &StepMap, names: &Names) {
    let members = steps.parts.iter().enumerate();
    let members = members.flat_map(|(at, part)| part.insts.iter().map(move |&own| (Some(at), own)));
    let mut wiring = Wiring { graph, steps, nodes: BTreeMap::new(), unwired: Vec::new() };
    members.for_each(|node| wiring.add(node));

    for (&param, name) in graph.params().iter().zip(&names.params) {
        dot.terminal(&format!("p{}", param.index()), name, graph.ty(param));
    }
    for (at, (&result, name)) in graph.results().iter().zip(&names.results).enumerate() {
        dot.terminal(&format!("r{at}"), name, graph.ty(result));
        dot.edge(&wiring.source(result, steps.writers[at], steps.parts.len()), &format!("r{at}"));
    }
    while let Some(node @ (part, position)) = wiring.unwired.pop() {
        for &operand in &graph.insts()[position].operands {
            let end = part.map_or(steps.parts.len(), |part| part + 1);
            dot.edge(&wiring.source(operand, part, end), &id(node));
        }
    }

    let contents = |dot: &mut Dot, part| {
        for &position in wiring.nodes.get(&part).into_iter().flatten() {
            // `simplify` has dropped every other copy.
            let inst = &graph.insts()[position];
            let pass = (inst.op == Op::Copy).then(|| InsertContiguous::default().name());
            dot.inst(&id((part, position)), graph, inst, pass);
        }
    };
    let cluster = |dot: &mut Dot, &at: &usize| {
        let colour = match steps.parts[at].kind {
            StepKind::Kernel => "lightblue",
            StepKind::Product | StepKind::Composite => "palegreen",
            _ => "thistle",
        };
        dot.cluster(&steps.parts[at].title, colour, |dot| match wiring.nodes.get(&Some(at)) {
            Some(_) => contents(dot, Some(at)),
            None => dot.remark(&format!("s{at}"), "moves data"),
        });
    };
    contents(dot, None);
    let order: Vec<_> = (0..steps.parts.len()).collect();
    for parts in order.chunk_by(|&a, &b| steps.parts[a].tiled_group == steps.parts[b].tiled_group) {
        let clusters = |dot: &mut Dot| parts.iter().for_each(|at| cluster(dot, at));
        match steps.parts[parts[0]].tiled_group {
            Some(_) => dot.cluster("band", "lightyellow", clusters),
            None => clusters(dot),
        }
    }
}

struct Wiring<'a> {
    graph: &'a Graph,
    steps: &'a StepMap,
    nodes: BTreeMap<Option<usize>, BTreeSet<usize>>,
    /// The nodes whose operands have no edges yet.
    unwired: Vec<DrawnInst>,
}

impl Wiring<'_> {
    fn add(&mut self, node @ (part, position): DrawnInst) {
        if self.nodes.entry(part).or_default().insert(position) {
            self.unwired.push(node);
        }
    }

    /// The id of the node that gives `value`. Unless a part before `end` computes it, `reader` does.
    fn source(&mut self, value: Value, reader: Option<usize>, end: usize) -> String {
        let Some(position) = position_of(self.graph, value) else {
            return format!("p{}", value.index());
        };
        let node = (self.steps.home(position, end).or(reader), position);
        self.add(node);
        id(node)
    }
}

fn id((part, position): DrawnInst) -> String {
    part.map_or_else(|| format!("i{position}"), |part| format!("s{part}_{position}"))
}
