//! Keeping zeros that stand for no derivative away from slopes, which may be infinite.
//!
//! Straight-line code builds nothing for such a derivative. But a scan has one body for all its
//! steps, though a carry may have a derivative in only some of them, and a compiled backward takes
//! a cotangent for each output, used or not. So this pass follows where the zeros go. It removes
//! the work on those that are always absent, and puts a gate after each scaling of the others.

mod gate;
mod presence;
mod primitive;
mod scan;

use std::ops::Range;

pub(super) use gate::{gate, is_gate};
use presence::Presence::{Always, Never, Primal, When};
use presence::{MaybeAbsent, Presence};

use super::Result;
use crate::passes::{Pass, RemoveDead};
use crate::{Builder, Call, CallKind, Graph, Op, Results, Value};

/// Whether an opaque call is a hand-written backward, which gives nothing if it is given nothing.
type IsBackward<'a> = &'a dyn Fn(&Call) -> bool;

/// The state of one pass over a graph.
struct Walk<'a> {
    is_backward: IsBackward<'a>,
    gated_bodies: scan::GatedBodies,
}

impl Walk<'_> {
    fn new(is_backward: IsBackward) -> Walk {
        Walk { is_backward, gated_bodies: scan::GatedBodies::default() }
    }
}

/// `backward`, without the work on the cotangents that `absent` marks. It still takes them.
///
/// `absent` has an entry for each cotangent, and those are the leading parameters. `is_backward`
/// tells the opaque calls that map cotangents to gradients.
pub fn without_cotangents(
    backward: &Graph,
    absent: &[bool],
    is_backward: &dyn Fn(&Call) -> bool,
) -> Result<Graph> {
    let presence = |param: usize| match absent.get(param) {
        Some(true) => Never,
        Some(false) => Always,
        None => Primal,
    };
    rebuilt(backward, presence, is_backward)
}

/// `derivative`, whose parameters at `linear` are tangents or cotangents, with the gates it needs.
pub(super) fn with_gates(derivative: Graph, linear: Range<usize>) -> Result<Graph> {
    if !derivative.has_call(&|call| is_gate(call) || matches!(call.kind, CallKind::Scan(_))) {
        return Ok(derivative);
    }
    let presence = |param| if linear.contains(&param) { Always } else { Primal };
    rebuilt(&derivative, presence, &|_| false)
}

fn rebuilt(
    graph: &Graph,
    presence: impl Fn(usize) -> Presence,
    is_backward: IsBackward,
) -> Result<Graph> {
    let mut b = Builder::new();
    let mut args = Vec::new();
    for (number, &param) in graph.params().iter().enumerate() {
        let value = b.param(graph.ty(param).clone());
        args.push(MaybeAbsent::new(&mut b, value, presence(number))?);
    }
    let results = inline(&mut b, graph, args, &mut Walk::new(is_backward))?;
    RemoveDead.run(&b.finish(results.iter().map(|result| result.value)))
}

fn inline(
    b: &mut Builder,
    graph: &Graph,
    args: Vec<MaybeAbsent>,
    walk: &mut Walk,
) -> Result<Vec<MaybeAbsent>> {
    graph.replay(args, |inst, operands| {
        b.set_origin(inst.origin.clone());
        push(b, &inst.op, operands, walk)
    })
}

fn push(
    b: &mut Builder,
    op: &Op,
    operands: &[MaybeAbsent],
    walk: &mut Walk,
) -> Result<Results<MaybeAbsent>> {
    let values: Vec<Value> = operands.iter().map(|operand| operand.value).collect();
    let presence = match op.as_call() {
        _ if operands.iter().all(|operand| operand.presence == Primal) => Primal,
        None => return Ok([primitive::push(b, op, operands)?].into()),
        Some(call) if is_gate(call) => {
            let presence = Presence::of_flag(b.graph(), values[0]).and(b, operands[1].presence)?;
            return Ok([gated(b, values[1], presence)?].into());
        }
        Some(call) => match &call.kind {
            CallKind::Scan(own) => return scan::push(b, own, operands, walk),
            CallKind::Traced { body, .. } => {
                return inline(b, body, operands.to_vec(), walk).map(Into::into);
            }
            CallKind::Composite(composite) => {
                let is_linear = |(position, operand): (usize, &MaybeAbsent)| {
                    operand.presence == Primal || composite.is_linear_in(position, operands.len())
                };
                if !operands.iter().enumerate().all(is_linear) {
                    let body = composite.body_in(b, &b.types(&values))?;
                    // This body does not outlive the walk, so its addresses must not be remembered.
                    let walk = &mut Walk::new(walk.is_backward);
                    return inline(b, &body, operands.to_vec(), walk).map(Into::into);
                }
                operands.iter().try_fold(Primal, |all, operand| all.and(b, operand.presence))?
            }
            CallKind::Opaque { .. } if !(walk.is_backward)(call) => Always,
            CallKind::Opaque { .. } | CallKind::Derivative { .. } => {
                sum(b, operands.iter().filter(|operand| operand.presence != Primal))?
            }
        },
    };
    b.push_all(op.clone(), &values)?.into_iter().map(|value| gated(b, value, presence)).collect()
}

/// The item for `value`, which may be NaN when it is absent.
fn gated(b: &mut Builder, value: Value, presence: Presence) -> Result<MaybeAbsent> {
    let value = match presence {
        When(flag) => gate(b, flag, value)?,
        _ => value,
    };
    MaybeAbsent::new(b, value, presence)
}

fn sum<'a>(b: &mut Builder, terms: impl IntoIterator<Item = &'a MaybeAbsent>) -> Result<Presence> {
    let mut total = Never;
    for term in terms {
        let presence = term.as_term(b.graph());
        total = total.or(b, presence)?;
    }
    Ok(total)
}
