//! Arithmetic on narrow floats, done in `f32`.

use std::collections::HashMap;

use super::{Pass, rewrite};
use crate::{BinaryOp, Graph, Op, Result, UnaryOp, Value};

/// Leaves floats narrower than `f32` only where they are moved or converted.
///
/// Each instruction widens its operands, computes in `f32`, and rounds its result to its own dtype.
/// The next one reads that rounded value, so neither fusion nor the place where a program ends can
/// change a result. A rounding that cannot change a value is skipped on the way to the next.
pub struct WidenFloats;

impl Pass for WidenFloats {
    fn name(&self) -> &'static str {
        "widen-floats"
    }

    fn run(&self, graph: &Graph) -> Result<Graph> {
        // For a narrow value that was made from an equal `f32` value, that one.
        let mut exact = HashMap::<Value, Value>::new();
        rewrite(graph, |b, inst, operands| {
            let op = &inst.op;
            let has_narrow = operands.iter().any(|&x| b.ty(x).dtype.narrow_format().is_some());
            let only_moves = matches!(op, Op::Concat(_) | Op::Gather(_) | Op::Update(_));
            if !has_narrow || only_moves || matches!(op, Op::Convert(_)) {
                return b.push(op.clone(), operands);
            }
            if op.is_view() || *op == Op::Copy {
                let narrow = b.push(op.clone(), operands)?;
                if let Some(&wide) = exact.get(&operands[0]) {
                    exact.insert(narrow, b.push(op.clone(), &[wide])?);
                }
                return Ok(narrow);
            }
            let widen = |x: &Value| match exact.get(x) {
                // A back end multiplies matrices faster if it sees that they are narrow.
                Some(&wide) if *op != Op::Matmul => Ok(wide),
                _ => b.convert(*x, b.ty(*x).dtype.widened()),
            };
            let operands = operands.iter().map(widen).collect::<Result<Vec<_>>>()?;
            let wide = b.push(op.clone(), &operands)?;
            let narrow = b.convert(wide, graph.ty(inst.result()).dtype)?;
            if narrow != wide && is_exact(op) {
                exact.insert(narrow, wide);
            }
            Ok(narrow)
        })
    }
}

/// Whether every float format that holds the operands of `op` holds its result too.
fn is_exact(op: &Op) -> bool {
    use UnaryOp::{Abs, Ceil, Floor, Neg, Round, Trunc};
    matches!(
        op,
        Op::Select
            | Op::Unary(Neg | Abs | Floor | Ceil | Round | Trunc)
            | Op::Binary(BinaryOp::Max | BinaryOp::Min)
    )
}
