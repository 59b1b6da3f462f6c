//! What each primitive makes of absent operands.

use super::presence::Presence::{Always, Never};
use super::presence::{MaybeAbsent, Presence};
use super::{gated, sum};
use crate::autodiff::Result;
use crate::interpret::elementwise;
use crate::{BinaryOp, Builder, Graph, Op, Scalar, Value};

/// Appends `op(operands)`, of which some are tangents or cotangents.
pub fn push(b: &mut Builder, op: &Op, operands: &[MaybeAbsent]) -> Result<MaybeAbsent> {
    let values: Vec<Value> = operands.iter().map(|operand| operand.value).collect();
    let value = b.push(op.clone(), &values)?;
    let presence = match (op, operands) {
        (Op::Binary(BinaryOp::Mul) | Op::Matmul, [p, q]) => {
            let presence = p.presence.and(b, q.presence)?;
            return gated(b, value, presence);
        }
        (Op::Binary(BinaryOp::Div), [p, _]) if p.presence.may_be_absent() => {
            return gated(b, value, p.presence);
        }
        // A hand-written backward may compare its cotangent, as one that clamps it does.
        (Op::Select, [condition, p, q]) if let Some(holds) = constant(b.graph(), condition) => {
            let chosen = if holds == Scalar::Bool(true) { p } else { q };
            let presence = chosen.as_term(b.graph());
            return MaybeAbsent::new(b, chosen.value, presence);
        }
        _ if let Some(element) = folded(b.graph(), op, operands) => {
            let ty = b.ty(value).clone();
            let value = b.push(Op::Const(element.convert(ty.dtype), ty), &[])?;
            let presence = if element.to_f64() == 0.0 { Never } else { Always };
            return MaybeAbsent::new(b, value, presence);
        }
        _ if operands.iter().any(|operand| operand.presence.may_be_absent()) => {
            unscaled(b, op, operands)?
        }
        _ => Always,
    };
    MaybeAbsent::new(b, value, presence)
}

/// The presence of a result that is zeros, with no gate, if its terms are.
fn unscaled(b: &mut Builder, op: &Op, operands: &[MaybeAbsent]) -> Result<Presence> {
    match (op, operands) {
        (Op::Select, [_, p, q]) | (Op::ScatterAdd(_) | Op::Scatter(..), [p, _, q]) => {
            sum(b, [p, q])
        }
        (Op::Concat(_) | Op::Update(_), _) => sum(b, operands),
        (Op::Reduce(..) | Op::Cumsum(_) | Op::Gather(_), [x, ..]) => sum(b, [x]),
        _ if op.is_view() => sum(b, operands),
        _ if keeps_zeros(b.graph(), op, operands) => {
            sum(b, operands.iter().filter(|operand| operand.presence.may_be_absent()))
        }
        _ => Ok(Always),
    }
}

/// The scalar that fills `item`, if it is a constant or a view of one.
fn constant(graph: &Graph, item: &MaybeAbsent) -> Option<Scalar> {
    let mut value = item.value;
    while let Some(view) = graph.def(value).filter(|inst| inst.op.is_view()) {
        value = view.operands[0];
    }
    graph.constant(value)
}

fn folded(graph: &Graph, op: &Op, operands: &[MaybeAbsent]) -> Option<Scalar> {
    let elements: Option<Vec<_>> = operands.iter().map(|x| constant(graph, x)).collect();
    elements.filter(|_| op.is_elementwise()).map(|elements| elementwise(op, &elements))
}

/// Whether `op` is an elementwise function, such as a sum, that is zero when all that may be absent is.
fn keeps_zeros(graph: &Graph, op: &Op, operands: &[MaybeAbsent]) -> bool {
    let element = |operand: &MaybeAbsent| match operand.presence.may_be_absent() {
        true => Some(Scalar::Int(0).convert(graph.ty(operand.value).dtype)),
        false => constant(graph, operand),
    };
    let elements: Option<Vec<_>> = operands.iter().map(element).collect();
    op.is_elementwise() && elements.is_some_and(|all| elementwise(op, &all).to_f64() == 0.0)
}
