//! Inlining calls, once nothing will be differentiated again.

use super::{Pass, in_scan, rewrite_all};
use crate::{Builder, Composite, Graph, Op, Results, Type, TypeError, Value};

/// Replaces each traced call with its body, which then fuses with its neighbours. Composites stay.
pub struct InlineCalls;

impl Pass for InlineCalls {
    fn name(&self) -> &'static str {
        "inline-calls"
    }

    fn run(&self, graph: &Graph) -> Result<Graph, TypeError> {
        InlineComposites { keeps: &|_, _| true }.run(graph)
    }
}

/// Replaces each traced call with its body, and each composite too, unless a back end takes it.
pub struct InlineComposites<'a> {
    /// Whether a composite is to stay, given the types of its operands.
    pub keeps: &'a dyn Fn(&Composite, &[&Type]) -> bool,
}

impl Pass for InlineComposites<'_> {
    fn name(&self) -> &'static str {
        "inline-composites"
    }

    fn run(&self, graph: &Graph) -> Result<Graph, TypeError> {
        rewrite_all(graph, |b, inst, operands| self.push(b, &inst.op, operands))
    }
}

impl InlineComposites<'_> {
    fn push(
        &self,
        b: &mut Builder,
        op: &Op,
        operands: &[Value],
    ) -> Result<Results<Value>, TypeError> {
        let body = match (op.body(), op.as_composite()) {
            (Some(body), _) => body,
            (_, Some(composite)) if !(self.keeps)(composite, &b.types(operands)) => {
                &composite.body_in(b, &b.types(operands))?
            }
            _ => return b.push_all(in_scan(self, op)?, operands),
        };
        b.inline(&self.run(body)?, operands).map(Into::into)
    }
}
