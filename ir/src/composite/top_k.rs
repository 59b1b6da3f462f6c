//! The first positions of a sort.

use super::Result;
use crate::typing::{Rule, ensure};
use crate::{BinaryOp, Builder, Condition, DType, Op, Size, Type, TypeError, Value};

pub(super) fn result_type(rule: &mut Rule, k: &Size, operands: &[&Type]) -> Result<Type> {
    let &[x] = operands else { return Err(TypeError::Malformed("top_k takes 1 operand".into())) };
    ensure!(x.rank() > 0, Shape, "{x} has no dim to sort");
    let result = x.with_size(x.rank() - 1, k).with_dtype(DType::I64);
    rule.legal(&result)?;
    rule.require(
        Condition::AtMost(k.clone(), x.shape[x.rank() - 1].clone()),
        "k exceeds the size",
    )?;
    Ok(result)
}

pub(super) fn body(b: &mut Builder, k: &Size, is_descending: bool, x: Value) -> Result {
    let dim = b.ty(x).rank() - 1;
    if !is_descending {
        let positions = b.push(Op::Argsort(dim), &[x])?;
        return b.narrow(positions, dim, 0.into(), k.clone());
    }
    // Reversed before and after, equal elements keep their order.
    let mut mirrored = x;
    for op in [Op::Flip(dim), Op::Argsort(dim), Op::Flip(dim)] {
        mirrored = b.push(op, &[mirrored])?;
    }
    let mirrored = b.narrow(mirrored, dim, 0.into(), k.clone())?;
    let last = b.push(Op::Size(&b.ty(x).shape[dim] - 1), &[])?;
    let last = b.push(Op::Broadcast(b.ty(mirrored).shape.clone()), &[last])?;
    b.binary(BinaryOp::Sub, last, mirrored)
}
