//! Arithmetic on narrow floats, done in `f32`.

use std::collections::HashMap;

use super::{Pass, rewrite};
use crate::{Builder, DType, Graph, Inst, Op, TypeError, UnaryOp, Value};

type Result<T = Value> = std::result::Result<T, TypeError>;

/// Leaves floats narrower than `f32` only where they are moved or converted.
///
/// A chain of arithmetic stays in `f32` from one step to the next. A value is rounded to its own
/// dtype where it is returned, converted, compared, sorted, rounded to an integer, gathered, joined,
/// written into part of another, multiplied as a matrix or given to an opaque call. Deciding this
/// here, and not by what happens to be stored, means that fusion cannot change a result, and that
/// `x == max(x)` still finds the maximum.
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
    /// For a narrow value that is the rounding of an `f32` intermediate, that intermediate.
    unrounded: HashMap<Value, Value>,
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
            if let Some(&wide) = self.unrounded.get(&operands[0]) {
                self.unrounded.insert(narrow, b.push(op.clone(), &[wide])?);
            }
            return Ok(narrow);
        }
        let widen = |x: &Value| match self.unrounded.get(x) {
            Some(&wide) if !needs_rounded_operands(op) => Ok(wide),
            _ => b.convert(*x, b.ty(*x).dtype.widened()),
        };
        let operands = operands.iter().map(widen).collect::<Result<Vec<_>>>()?;
        let wide = b.push(op.clone(), &operands)?;
        let narrow = b.convert(wide, dtype)?;
        if narrow != wide {
            self.unrounded.insert(narrow, wide);
        }
        Ok(narrow)
    }
}

fn needs_rounded_operands(op: &Op) -> bool {
    use UnaryOp::*;
    matches!(
        op,
        Op::Compare(_) | Op::Argsort(_) | Op::Matmul | Op::Unary(Floor | Ceil | Round | Trunc)
    )
}
