//! Gates: values that are absent unless a flag is set.
//!
//! A gate computes a `select` against zeros. It is a call so that it can be told from a user's
//! `select`, and its derivative is a gate too, so absence lasts through every order.

use crate::autodiff::Result;
use crate::{Attributes, Builder, Call, CallKind, Callee, Op, Value};

const GATE: &str = "gate";

/// `value` if the bool `flag`, of rank 0, is set, and otherwise zeros.
pub fn gate(b: &mut Builder, flag: Value, value: Value) -> Result {
    let mut inner = Builder::new();
    let [is_set, given] = [flag, value].map(|operand| inner.param(b.ty(operand).clone()));
    let condition = inner.push(Op::Broadcast(b.ty(value).shape.clone()), &[is_set])?;
    let zeros = inner.full_like(0.0, given)?;
    let chosen = inner.select(condition, given, zeros)?;

    let attributes = Attributes::default().with(GATE, true);
    let callee = Callee { name: GATE.into(), attributes, ..Callee::default() };
    let kind = CallKind::Traced { body: inner.finish([chosen]), outputs: 0, saved: Vec::new() };
    b.push(Op::Call(Call { callee, kind }.into()), &[flag, value])
}

/// Whether `call` is a gate. One that is mapped over a batch has another name, but still counts.
pub fn is_gate(call: &Call) -> bool {
    let CallKind::Traced { body, outputs: 0, .. } = &call.kind else { return false };
    let has_one_flag = matches!(body.params(), &[flag, _] if body.ty(flag).rank() == 0);
    has_one_flag && body.results().len() == 1 && call.callee.attributes.get(GATE).is_some()
}
