//! Common subexpressions.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use smallvec::SmallVec;

use super::{Pass, rewrite};
use crate::{BinaryOp, Graph, Op, TypeError, Value};

/// Computes each repeated instruction once. Constants compare by bits, so `0.0` is not `-0.0`.
pub struct MergeCommon;

impl Pass for MergeCommon {
    fn name(&self) -> &'static str {
        "merge-common"
    }

    fn run(&self, graph: &Graph) -> Result<Graph, TypeError> {
        let mut seen: HashMap<(Op, SmallVec<[Value; 3]>), Value> = HashMap::new();
        rewrite(graph, |b, inst, operands| {
            let mut key = SmallVec::from(operands);
            if commutes(&inst.op) {
                key.sort_unstable();
            }
            Ok(match seen.entry((inst.op.clone(), key)) {
                Entry::Occupied(earlier) => *earlier.get(),
                Entry::Vacant(first) => *first.insert(b.push(inst.op.clone(), operands)?),
            })
        })
    }
}

/// `max` and `min` are missing: of `0.0` and `-0.0` they give the first.
fn commutes(op: &Op) -> bool {
    use BinaryOp::*;
    matches!(op, Op::Binary(Add | Mul | And | Or | Xor))
}
