//! Finding the weights that are decoded from small integers, as quantised ones are.
//!
//! A matmul decodes such a weight as it reads it. Stored, it would take several times the memory of its codes.

use cranegrad_ir::{BinaryOp, DType, Graph, Op, Value};
use indexmap::IndexSet;

use super::numeric;
use super::stored::nominal_len;

/// The most values that go into one weight. Each of a matmul's lanes has the code for several elements.
const MAX_VALUES: usize = 128;

/// For each value, whether it is such a weight or a step on the way to one.
pub(super) fn find(graph: &Graph) -> Vec<bool> {
    let mut is_decoded = vec![false; graph.value_count()];
    let matmuls = graph.insts().iter().filter(|inst| inst.op == Op::Matmul);
    for &operand in matmuls.flat_map(|inst| &inst.operands) {
        steps(graph, operand).into_iter().flatten().for_each(|own| is_decoded[own.index()] = true);
    }
    is_decoded
}

/// The values from codes up to `weight`, if all else that it reads is a table or smaller, as scales are.
fn steps(graph: &Graph, weight: Value) -> Option<IndexSet<Value>> {
    let (mut steps, mut pending, mut has_codes) = (IndexSet::new(), vec![weight], false);
    // The length of the weight before any view of it.
    let mut len = None;
    while let Some(value) = pending.pop() {
        let (def, dtype) = (graph.def(value), graph.ty(value).dtype);
        if def.is_none_or(|inst| !inst.op.is_view()) {
            len.get_or_insert(nominal_len(graph, value));
        }
        let is_small = len.is_some_and(|len| nominal_len(graph, value) <= len / 2);
        match def.filter(|inst| is_light(&inst.op)) {
            _ if is_small && dtype.is_float() => {}
            Some(_) if steps.len() == MAX_VALUES => return None,
            Some(_) if !steps.insert(value) => {}
            Some(inst) if matches!(inst.op, Op::Gather(_)) => pending.push(inst.operands[1]),
            Some(inst) => pending.extend(&inst.operands),
            None if matches!(dtype, DType::I8 | DType::U8 | DType::I16) => has_codes = true,
            None if is_small => {}
            None => return None,
        }
    }
    (has_codes && len > Some(0)).then_some(steps)
}

fn is_light(op: &Op) -> bool {
    let is_heavy = numeric::function(op).is_some() || *op == Op::Binary(BinaryOp::Threefry);
    op.is_view()
        || op.is_generator()
        || matches!(op, Op::Gather(_))
        || (op.is_elementwise() && !is_heavy)
}
