//! Elementwise primitives whose operands broadcast, for the bodies of composites.

use super::Result;
use crate::{Builder, Op, Value};

/// `x` where `condition` holds, and elsewhere `number`.
pub(super) fn keep_or(b: &mut Builder, condition: Value, x: Value, number: f64) -> Result {
    let number = b.full_like(number, x)?;
    zip(b, Op::Select, &[condition, x, number])
}

/// The elementwise `op` of operands that have one rank, with their dims of size 1 broadcast.
pub(super) fn zip(b: &mut Builder, op: Op, operands: &[Value]) -> Result {
    let mut shape = b.ty(operands[0]).shape.clone();
    for &operand in &operands[1..] {
        let pairs = shape.iter_mut().zip(&b.ty(operand).shape);
        pairs.filter(|(size, _)| **size == 1).for_each(|(size, other)| size.clone_from(other));
    }
    let broadcast = |&x: &Value| match b.ty(x).shape == shape {
        true => Ok(x),
        false => b.push(Op::Broadcast(shape.clone()), &[x]),
    };
    let operands = operands.iter().map(broadcast).collect::<Result<Vec<_>>>()?;
    b.push(op, &operands)
}
