//! Arithmetic on narrow floats, done in `f32`.

use std::collections::HashMap;

use super::{Pass, rewrite};
use crate::{BinaryOp, Builder, DType, Graph, Inst, Op, TypeError, UnaryOp, Value};

type Result<T = Value> = std::result::Result<T, TypeError>;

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
        let mut widener = Widener::default();
        rewrite(graph, |b, inst, operands| {
            widener.inst(b, inst, operands, graph.ty(inst.result()).dtype)
        })
    }
}

#[derive(Default)]
struct Widener {
    /// For a narrow value that was made from an equal `f32` value, that one.
    exact: HashMap<Value, Value>,
}

impl Widener {
    fn inst(&mut self, b: &mut Builder, inst: &Inst, operands: &[Value], dtype: DType) -> Result {
        let op = &inst.op;
        let has_narrow = operands.iter().any(|&x| b.ty(x).dtype.narrow_format().is_some());
        if !has_narrow
            || matches!(op, Op::Convert(_) | Op::Concat(_) | Op::Gather(_) | Op::Update(_))
        {
            return b.push(op.clone(), operands);
        }
        if op.is_view() || *op == Op::Copy {
            let narrow = b.push(op.clone(), operands)?;
            if let Some(&wide) = self.exact.get(&operands[0]) {
                self.exact.insert(narrow, b.push(op.clone(), &[wide])?);
            }
            return Ok(narrow);
        }
        let widen = |x: &Value| match self.exact.get(x) {
            // A back end multiplies matrices faster if it sees that they are narrow.
            Some(&wide) if *op != Op::Matmul => Ok(wide),
            _ => b.convert(*x, b.ty(*x).dtype.widened()),
        };
        let operands = operands.iter().map(widen).collect::<Result<Vec<_>>>()?;
        let wide = b.push(op.clone(), &operands)?;
        let narrow = b.convert(wide, dtype)?;
        if narrow != wide && is_exact(op) {
            self.exact.insert(narrow, wide);
        }
        Ok(narrow)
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
