//! Common subexpressions.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use smallvec::SmallVec;

use super::{Pass, check_functional, rewrite_all};
use crate::{BinaryOp, Graph, Op, Results, TypeError, Value};

/// Computes each repeated instruction once. Constants compare by bits, so `0.0` is not `-0.0`.
pub struct MergeCommon;

impl Pass for MergeCommon {
    fn name(&self) -> &'static str {
        "merge-common"
    }

    fn run(&self, graph: &Graph) -> Result<Graph, TypeError> {
        let mut seen: HashMap<_, Results<Value>> = HashMap::new();
        check_functional(graph)?;
        rewrite_all(graph, |b, inst, operands| {
            if inst.op.has_effects() {
                return b.push_all(inst.op.clone(), operands);
            }
            let handler = inst.op.as_call().and_then(|call| call.callee.handler.as_ref());
            let definition = handler.and_then(|handler| handler.definition());
            let mut key = SmallVec::<[_; 3]>::from(operands);
            if commutes(&inst.op) {
                key.sort_unstable();
            }
            Ok(match seen.entry((inst.op.clone(), definition, key)) {
                Entry::Occupied(earlier) => earlier.get().clone(),
                Entry::Vacant(first) => {
                    first.insert(b.push_all(inst.op.clone(), operands)?).clone()
                }
            })
        })
    }
}

/// `max` and `min` are missing: of `0.0` and `-0.0` they give the first.
fn commutes(op: &Op) -> bool {
    use BinaryOp::*;
    matches!(op, Op::Binary(Add | Mul | And | Or | Xor))
}
