//! Inlining calls, once nothing will be differentiated again.

use super::{Pass, in_scan, rewrite_all};
use crate::{Composite, Graph, TypeError, Value};

/// Replaces each traced call with its body, which then fuses with its neighbours. Composites stay.
pub struct InlineCalls;

impl Pass for InlineCalls {
    fn name(&self) -> &'static str {
        "inline-calls"
    }

    fn run(&self, graph: &Graph) -> Result<Graph, TypeError> {
        InlineComposites { keeps: &|_, _, _| true }.run(graph)
    }
}

/// Replaces each traced call with its body, and each composite too, unless a back end takes it.
pub struct InlineComposites<'a> {
    /// Whether a composite is to stay, given its operands and the graph that has them.
    pub keeps: &'a dyn Fn(&Composite, &[Value], &Graph) -> bool,
}

impl Pass for InlineComposites<'_> {
    fn name(&self) -> &'static str {
        "inline-composites"
    }

    fn run(&self, graph: &Graph) -> Result<Graph, TypeError> {
        rewrite_all(graph, |b, inst, operands| {
            let body = match (inst.op.body(), inst.op.as_composite()) {
                (Some(body), _) => body,
                (_, Some(composite)) if !(self.keeps)(composite, operands, b.graph()) => {
                    &composite.body_in(b, &b.types(operands))?
                }
                _ => return b.push_all(in_scan(self, &inst.op)?, operands),
            };
            b.inline(&self.run(body)?, operands).map(Into::into)
        })
    }
}
