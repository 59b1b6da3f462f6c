//! Inlining traced calls, once nothing will be differentiated again.

use super::{Pass, in_scan, rewrite_all};
use crate::{Graph, TypeError};

/// Replaces each traced call with its body, which then fuses with its neighbours.
pub struct InlineCalls;

impl Pass for InlineCalls {
    fn name(&self) -> &'static str {
        "inline-calls"
    }

    fn run(&self, graph: &Graph) -> Result<Graph, TypeError> {
        rewrite_all(graph, |b, inst, operands| match inst.op.body() {
            Some(body) => b.inline(&self.run(body)?, operands).map(Into::into),
            None => b.push_all(in_scan(self, &inst.op)?, operands),
        })
    }
}
