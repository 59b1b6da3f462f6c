//! Backward for when some outputs have no cotangent.
//!
//! Zeros would not do in their place: an unused output's derivative may be infinite, and the product NaN.

use cranegrad_ir::{BinaryOp, Builder, Graph, Op, ReduceOp, TypeError, UnaryOp, Value};
use smallvec::smallvec;

#[derive(Clone, Copy)]
struct Operand {
    value: Value,
    /// It is zeros that stand for nothing, and so are still zeros when scaled by anything.
    is_absent: bool,
}

/// `backward`, without what is linear in the leading parameters that `absent` marks. It still takes them.
pub(super) fn without_cotangents(backward: &Graph, absent: &[bool]) -> Result<Graph, TypeError> {
    let mut b = Builder::new();
    let mut params = Vec::new();
    for (number, &param) in backward.params().iter().enumerate() {
        let (given, is_absent) =
            (b.param(backward.ty(param).clone()), absent.get(number) == Some(&true));
        let value = if is_absent { b.full_like(0.0, given)? } else { given };
        params.push(Operand { value, is_absent });
    }
    let results = backward.replay(params, |inst, operands| {
        b.set_origin(inst.origin.clone());
        if vanishes(b.graph(), &inst.op, operands) && backward.ty(inst.result()).dtype.is_float() {
            let value = b.full(0.0, backward.ty(inst.result()).clone())?;
            return Ok(smallvec![Operand { value, is_absent: true }]);
        }
        let operands: Vec<_> = operands.iter().map(|operand| operand.value).collect();
        let results = b.push_all(inst.op.clone(), &operands)?;
        Ok(results.into_iter().map(|value| Operand { value, is_absent: false }).collect())
    })?;
    Ok(b.finish(results.into_iter().map(|result| result.value)))
}

fn vanishes(graph: &Graph, op: &Op, operands: &[Operand]) -> bool {
    let is_zero = |x: &Operand| graph.constant(x.value).is_some_and(|value| value.to_f64() == 0.0);
    let any = |terms: &[Operand]| terms.iter().any(|x| x.is_absent);
    let all = |terms: &[Operand]| any(terms) && terms.iter().all(is_zero);
    match op {
        Op::Binary(BinaryOp::Mul) | Op::Matmul => any(operands),
        Op::Binary(BinaryOp::Add | BinaryOp::Sub) | Op::Concat(_) | Op::Update(_) => all(operands),
        Op::Select => all(&operands[1..]),
        Op::ScatterAdd(_) => all(&[operands[0], operands[2]]),
        Op::Binary(BinaryOp::Div)
        | Op::Unary(UnaryOp::Neg)
        | Op::Convert(_)
        | Op::Copy
        | Op::Reduce(ReduceOp::Sum, _)
        | Op::Cumsum(_)
        | Op::Gather(_) => operands[0].is_absent,
        _ => op.is_view() && operands[0].is_absent,
    }
}
