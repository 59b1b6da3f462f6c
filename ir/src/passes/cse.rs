//! Common subexpressions.

use std::any::TypeId;
use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;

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
            let mut code = Vec::new();
            list_code(&inst.op, &mut code);
            let mut key = SmallVec::<[_; 3]>::from(operands);
            if commutes(&inst.op) {
                key.sort_unstable();
            }
            Ok(match seen.entry((inst.op.clone(), code, key)) {
                Entry::Occupied(earlier) => earlier.get().clone(),
                Entry::Vacant(first) => {
                    first.insert(b.push_all(inst.op.clone(), operands)?).clone()
                }
            })
        })
    }
}

/// Tells the handlers of calls apart, which comparing the calls does not.
#[derive(PartialEq, Eq, Hash)]
enum HandlerIdentity {
    Absent,
    Defined(TypeId),
    /// The handler at this address. The graph keeps it alive.
    Instance(usize),
}

/// Adds the code of `op`, if it is a call, and that of each call in its body.
fn list_code(op: &Op, code: &mut Vec<HandlerIdentity>) {
    let Some(call) = op.as_call() else { return };
    code.push(match &call.callee.handler {
        None => HandlerIdentity::Absent,
        Some(handler) => match handler.definition() {
            Some(definition) => HandlerIdentity::Defined(definition),
            None => HandlerIdentity::Instance(Arc::as_ptr(handler).addr()),
        },
    });
    for inst in call.region().iter().flat_map(|body| body.insts()) {
        list_code(&inst.op, code);
    }
}

/// `max` and `min` are missing: of `0.0` and `-0.0` they give the first.
fn commutes(op: &Op) -> bool {
    use BinaryOp::*;
    matches!(op, Op::Binary(Add | Mul | And | Or | Xor))
}
