//! Which instructions go into which step of a plan.
//!
//! A step lists the origins of what it computes. So the graph is fused once more, with each
//! instruction's position for its origin.

use std::collections::BTreeSet;
use std::sync::Arc;

use cranegrad_ir::{BinaryOp, Graph, Op, Origin, Value};

use crate::StepKind;
use crate::cli::failure::Result;
use crate::cli::rewrite::with_origins;
use crate::lower::fusion;
use crate::lower::plan::{Interface, LoopStep, OpaqueCall, Plan, Step};
use crate::lower::target::Target;
use crate::runtime::memory::Layout;

pub(super) struct StepMap {
    /// In the order in which they run.
    pub parts: Vec<StepPart>,
    /// For each result, the part that fills its buffer, unless that is an input's.
    pub writers: Vec<Option<usize>>,
}

/// A kernel, a matmul or a call.
pub(super) struct StepPart {
    pub kind: StepKind,
    pub title: String,
    /// The number of the step, if that is a tiled group.
    pub tiled_group: Option<usize>,
    /// The positions of what it computes. Views are not listed.
    pub insts: BTreeSet<usize>,
}

/// The position of the instruction that gives `value`, unless that is a parameter.
pub(super) fn position_of(graph: &Graph, value: Value) -> Option<usize> {
    graph.insts().element_offset(graph.def(value)?)
}

impl StepMap {
    pub fn of(graph: &Graph, target: Target) -> Result<StepMap> {
        let mut origins = (0_usize..).map(|position| Origin::new(&position.to_string()));
        let graph = with_origins(graph, &mut |_| origins.next())?;
        let layouts = vec![Layout::RowMajor; graph.params().len()];
        let plan = fusion::fuse(&graph, Interface::of(&graph, &layouts), target);

        let mut steps = StepMap { parts: Vec::new(), writers: Vec::new() };
        steps.add_parts(&graph, &plan);
        steps.add_accumulations(&graph);
        Ok(steps)
    }

    /// The last part before `end` that computes the instruction at `position`.
    pub fn home(&self, position: usize, end: usize) -> Option<usize> {
        self.parts[..end].iter().rposition(|part| part.insts.contains(&position))
    }

    fn add_parts(&mut self, graph: &Graph, plan: &Plan) {
        let mut first_users = vec![None; plan.buffers.len()];
        for (number, step) in plan.steps.iter().enumerate() {
            let tiled_group = matches!(step, Step::TiledGroup(_)).then_some(number);
            for own in step.parts() {
                let part = StepPart::of(own, tiled_group, graph);
                match self.parts.last_mut() {
                    // A kernel that combines partial sums takes the origins of the one before it.
                    Some(last) if !part.insts.is_empty() && last.insts == part.insts => {
                        last.title += &format!(", {}", part.title)
                    }
                    _ => self.parts.push(part),
                }
                for buffer in own.buffers().into_iter().filter(|&at| at >= graph.params().len()) {
                    first_users[buffer].get_or_insert(self.parts.len() - 1);
                }
            }
        }
        self.writers = plan.results.iter().map(|&(buffer, _)| first_users[buffer]).collect();
    }

    /// A sum that no step lists is one that a matmul accumulates into.
    fn add_accumulations(&mut self, graph: &Graph) {
        let end = self.parts.len();
        for (position, inst) in graph.insts().iter().enumerate() {
            if inst.op != Op::Binary(BinaryOp::Add) || self.home(position, end).is_some() {
                continue;
            }
            let homes =
                inst.operands.iter().filter_map(|&x| self.home(position_of(graph, x)?, end));
            if let Some(last) = homes.max().filter(|&at| self.parts[at].kind == StepKind::Product) {
                self.parts[last].insts.insert(position);
            }
        }
    }
}

impl StepPart {
    fn of(step: &Step, tiled_group: Option<usize>, graph: &Graph) -> StepPart {
        let listed =
            || step.provenance().ops.iter().filter_map(|origin| origin.parse().ok()).collect();
        let (kind, title, insts) = match step {
            Step::Launch(own) => (StepKind::Kernel, format!("kernel {}", own.kernel), listed()),
            Step::Matmul(_) => (StepKind::Product, "product".into(), listed()),
            Step::Composite(_) => (StepKind::Composite, "composite".into(), listed()),
            Step::Loop(LoopStep { call: own, .. }) | Step::Call(OpaqueCall { call: own, .. }) => {
                let is_it = |op: &Op| matches!(op, Op::Call(call) if Arc::ptr_eq(call, own));
                let position = graph.insts().iter().position(|inst| is_it(&inst.op));
                (StepKind::Call, "call".into(), position.into_iter().collect())
            }
            Step::TiledGroup(_) => unreachable!("tiled groups do not nest"),
        };
        StepPart { kind, title, tiled_group, insts }
    }
}
