//! The clones that authors of custom ops otherwise add by hand.

use super::aliasing::Aliasing;
use super::{Pass, rewrite_all};
use crate::{Graph, Op, TypeError};

/// Makes the results of traced calls behave as fresh, in the traced form.
///
/// A result is copied only if it shares storage with an operand, another result, a saved value or
/// itself, and a write could show that. An opaque call's results are fresh already.
pub struct InsertClones;

impl Pass for InsertClones {
    fn name(&self) -> &'static str {
        "insert-clones"
    }

    fn run(&self, graph: &Graph) -> Result<Graph, TypeError> {
        let clones = Aliasing::of(graph).clones;
        rewrite_all(graph, |b, inst, operands| {
            let op = match inst.op.as_call().zip(inst.op.body()) {
                Some((call, body)) => Op::Call(call.with_body(self.run(body)?)),
                None => inst.op.clone(),
            };
            let results = b.push_all(op, operands)?.into_iter().zip(&inst.results);
            let fresh = |(new, old)| match clones.contains_key(old) {
                true => b.push(Op::Copy, &[new]),
                false => Ok(new),
            };
            results.map(fresh).collect()
        })
    }

    fn explain(&self, graph: &Graph) -> Vec<String> {
        let clones = Aliasing::of(graph).clones;
        let mut lines = Vec::new();
        for inst in graph.insts() {
            let Some((call, body)) = inst.op.as_call().zip(inst.op.body()) else { continue };
            lines.extend(self.explain(body));
            for (number, result) in inst.results.iter().enumerate() {
                let name = &call.callee.name;
                let line = |why| format!("cloned output {number} of {name}: {why}");
                lines.extend(clones.get(result).map(line));
            }
        }
        lines
    }
}
