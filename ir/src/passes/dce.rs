//! Dead-code removal.

use super::{Pass, rewrite};
use crate::{Graph, TypeError};

/// Removes the instructions that no result depends on.
pub struct RemoveDead;

impl Pass for RemoveDead {
    fn name(&self) -> &'static str {
        "remove-dead"
    }

    fn run(&self, graph: &Graph) -> Result<Graph, TypeError> {
        let mut live = vec![false; graph.value_count()];
        graph.results().iter().for_each(|result| live[result.index()] = true);
        for inst in graph.insts().iter().rev() {
            if live[inst.result.index()] {
                inst.operands.iter().for_each(|operand| live[operand.index()] = true);
            }
        }
        rewrite(graph, |b, inst, operands| match live[inst.result.index()] {
            true => b.push(inst.op.clone(), operands),
            // Only other dead instructions receive this stand-in.
            false => Ok(inst.result),
        })
    }
}
