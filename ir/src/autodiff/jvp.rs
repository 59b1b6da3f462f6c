//! Forward mode: the derivative of every primitive.
//!
//! A rule may use a tangent only through the linear primitives that `transpose` knows.

use std::f64::consts::FRAC_2_SQRT_PI;
use std::sync::Arc;

use smallvec::{SmallVec, smallvec};

use super::Result;
use super::call::Tangent;
use super::flow::is_flat;
use crate::BinaryOp::{self, Add, And, Div, Mul, Or, Pow, Rem, Sub};
use crate::CompareOp::{Eq, Le, Lt, Ne};
use crate::passes::check_functional;
use crate::{
    Builder, Call, DType, Graph, Op, ReduceOp, Results, ScatterOp, UnaryOp, Value, ensure,
};

/// A value, and its tangent unless that is zero.
#[derive(Clone, Copy, PartialEq)]
struct Dual {
    primal: Value,
    tangent: Option<Value>,
}

/// [`jvp`](super::jvp()), for part of a larger derivative, which gets its gates as a whole.
pub fn jvp(graph: &Graph, wrt: &[bool], of: &[bool]) -> Result<Graph> {
    linearise(graph, wrt, of, Tangent::apply)
}

/// Appends a call's tangents, given its operands, its results and its operands' tangents.
type CallRule = fn(Tangent, &mut Builder, &[Value], &[Value], &[Value]) -> Result<Results<Value>>;

pub(super) fn linearise(
    graph: &Graph,
    wrt: &[bool],
    of: &[bool],
    on_call: CallRule,
) -> Result<Graph> {
    check_functional(graph)?;
    check_mask(graph, graph.params(), wrt)?;
    check_mask(graph, graph.results(), of)?;

    let mut b = Builder::new();
    let types = || graph.params().iter().map(|&param| graph.ty(param).clone());
    let primals: Vec<_> = types().map(|ty| b.param(ty)).collect();
    let tangents: Vec<_> = types().zip(wrt).map(|(ty, &on)| on.then(|| b.param(ty))).collect();
    let args = primals.into_iter().zip(tangents).map(|(primal, tangent)| Dual { primal, tangent });

    let results = graph.replay(args, |inst, operands: &[Dual]| {
        b.set_origin(inst.origin.clone());
        let primals: SmallVec<[_; 3]> = operands.iter().map(|x| x.primal).collect();
        if let Op::Call(callee) = &inst.op {
            return call(&mut b, callee, &primals, operands, on_call);
        }
        let primal = b.push(inst.op.clone(), &primals)?;
        let dtype = b.ty(primal).dtype;
        let has_tangent = operands.iter().any(|x| x.tangent.is_some());
        let tangent = if !has_tangent || !dtype.is_float() || is_flat(&inst.op) {
            None
        } else if dtype.narrow_format().is_some() && has_intermediates(&inst.op, operands) {
            rule_in_f32(&mut b, &inst.op, operands, primal)?
        } else {
            rule(&mut b, &inst.op, operands, primal)?
        };
        Ok(smallvec![Dual { primal, tangent }])
    })?;

    b.set_origin(None);
    let chosen = results.iter().zip(of).filter(|(_, on)| **on);
    let tangents = chosen.map(|(x, _)| tangent_or_zero(&mut b, x)).collect::<Result<Vec<_>>>()?;
    Ok(b.finish(results.iter().map(|x| x.primal).chain(tangents)))
}

fn call(
    b: &mut Builder,
    call: &Arc<Call>,
    primals: &[Value],
    operands: &[Dual],
    rule: CallRule,
) -> Result<Results<Dual>> {
    let results = b.push_all(Op::Call(call.clone()), primals)?;
    let varying = operands.iter().enumerate().filter_map(|(at, x)| Some((at, x.tangent?)));
    let (wrt, tangents): (Vec<_>, Vec<_>) = varying.unzip();
    let mut duals: Results<_> =
        results.iter().map(|&primal| Dual { primal, tangent: None }).collect();
    if wrt.is_empty() {
        return Ok(duals);
    }
    let map = Tangent::new(b, call.clone(), wrt, primals, results.len())?;
    let has_tangent = |(at, &result)| map.varies(at) && b.ty(result).dtype.is_float();
    let varies: Vec<_> = results.iter().enumerate().map(has_tangent).collect();
    if varies.contains(&true) {
        let tangents = rule(map, b, primals, &results, &tangents)?;
        for ((dual, tangent), varies) in duals.iter_mut().zip(tangents).zip(varies) {
            dual.tangent = varies.then_some(tangent);
        }
    }
    Ok(duals)
}

fn check_mask(graph: &Graph, values: &[Value], mask: &[bool]) -> Result<()> {
    let (marks, count) = (mask.len(), values.len());
    ensure!(marks == count, Malformed, "{marks} marks for {count} values");
    for (ty, &is_marked) in graph.types(values).into_iter().zip(mask) {
        ensure!(!is_marked || ty.dtype.is_float(), DType, "only floats have derivatives, not {ty}");
    }
    Ok(())
}

fn tangent_or_zero(b: &mut Builder, x: &Dual) -> Result {
    x.tangent.map_or_else(|| b.full_like(0.0, x.primal), Ok)
}

/// Whether the derivative of `op` goes through values that a narrow float may be unable to hold,
/// such as a slope or a count of ties.
fn has_intermediates(op: &Op, operands: &[Dual]) -> bool {
    match op {
        Op::Unary(function) => !matches!(function, UnaryOp::Neg | UnaryOp::Abs),
        Op::Binary(Mul) => operands[0] == operands[1],
        Op::Binary(Div | Rem | Pow) | Op::Reduce(ReduceOp::Max | ReduceOp::Min, _) => true,
        _ => false,
    }
}

/// [`rule`] for narrow floats. It computes in `f32`, and rounds once.
fn rule_in_f32(b: &mut Builder, op: &Op, operands: &[Dual], y: Value) -> Result<Option<Value>> {
    let mut widen = |x: Dual| -> Result<Dual> {
        let primal = b.convert(x.primal, DType::F32)?;
        Ok(Dual { primal, tangent: x.tangent.map(|dx| b.convert(dx, DType::F32)).transpose()? })
    };
    let first = widen(operands[0])?;
    let tangent = match operands.get(1) {
        Some(&second) => {
            let second = if second == operands[0] { first } else { widen(second)? };
            // A quotient or a power can underflow where the gradient of a scaled loss does not.
            let y = b.push(op.clone(), &[first.primal, second.primal])?;
            rule(b, op, &[first, second], y)?
        }
        None => b.convert(y, DType::F32).and_then(|y| rule(b, op, &[first], y))?,
    };
    let dtype = b.ty(y).dtype;
    tangent.map(|tangent| b.convert(tangent, dtype)).transpose()
}

/// The tangent of the float `y = op(operands)`, where some operand has one.
fn rule(b: &mut Builder, op: &Op, operands: &[Dual], y: Value) -> Result<Option<Value>> {
    let tangent = match (op, operands) {
        (Op::Copy | Op::Barrier, [x]) => return Ok(x.tangent),
        (Op::Update(views), [base, values]) if views.contains(&Op::Detach) => {
            let cause = "a value with a gradient is written through `detach`, which would drop it";
            ensure!(values.tangent.is_none(), Alias, "{cause}");
            return Ok(base.tangent);
        }
        (&Op::Unary(function), &[Dual { primal, tangent: Some(dx) }]) => {
            unary(b, function, primal, dx, y)?
        }
        (&Op::Binary(function), &[p, q]) => binary(b, function, p, q, y)?,
        (Op::Matmul, &[p, q]) => sum_of_partials(
            b,
            (p, |b, dp| b.push(Op::Matmul, &[dp, q.primal])),
            (q, |b, dq| b.push(Op::Matmul, &[p.primal, dq])),
        )?,
        // The tangent is the mean over the elements that tie for the extreme.
        (Op::Reduce(reduction @ (ReduceOp::Max | ReduceOp::Min), dims), [x]) => {
            let ty = b.ty(x.primal).clone();
            let sum = Op::Reduce(ReduceOp::Sum, dims.clone());
            let extreme = b.push(Op::Broadcast(ty.shape), &[y])?;
            let hits = b.compare(Eq, x.primal, extreme)?;
            let hits = b.convert(hits, ty.dtype)?;
            let beaten = match reduction {
                ReduceOp::Max => b.compare(Lt, x.primal, extreme)?,
                _ => b.compare(Lt, extreme, x.primal)?,
            };
            // The choice keeps out a beaten element's infinite tangent; the product lets a NaN
            // extreme give NaN in both modes.
            let (zero, dx) = (b.full_like(0.0, x.primal)?, tangent_or_zero(b, x)?);
            let dx = b.select(beaten, zero, dx)?;
            let chosen = b.binary(Mul, dx, hits)?;
            let (total, count) = (b.push(sum.clone(), &[chosen])?, b.push(sum, &[hits])?);
            b.binary(Div, total, count)?
        }
        (&Op::Scatter(ScatterOp::Set, dim), &[base, index, Dual { tangent: Some(du), .. }]) => {
            let is_last = b.is_last_update(dim, &b.ty(y).shape[dim].clone(), index.primal)?;
            let (zeros, rest) = (b.full_like(0.0, du)?, tangent_or_zero(b, &base)?);
            let kept = b.select(is_last, du, zeros)?;
            b.push(op.clone(), &[rest, index.primal, kept])?
        }
        (&Op::Scatter(ScatterOp::Max, dim), &[base, index, updates]) => {
            let peaks = b.push(Op::Gather(dim), &[y, index.primal])?;
            let (own, own_hits) = where_equal(b, base, y)?;
            let (others, other_hits) = where_equal(b, updates, peaks)?;
            let total = b.push(Op::ScatterAdd(dim), &[own, index.primal, others])?;
            let count = b.push(Op::ScatterAdd(dim), &[own_hits, index.primal, other_hits])?;
            b.binary(Div, total, count)?
        }
        (Op::ScatterAdd(_), [base, _, Dual { tangent: None, .. }]) => return Ok(base.tangent),
        // The rest are linear in their float operands. Conditions and indices pass through.
        _ => {
            let operand = |x: &Dual| match b.ty(x.primal).dtype.is_float() {
                true => tangent_or_zero(b, x),
                false => Ok(x.primal),
            };
            let operands = operands.iter().map(operand).collect::<Result<Vec<_>>>()?;
            b.push(op.clone(), &operands)?
        }
    };
    Ok(Some(tangent))
}

/// The tangent of `x` where it ties with `peak`, and 1 there. Elsewhere both are 0, but for the tangent
/// where `peak` is NaN.
fn where_equal(b: &mut Builder, x: Dual, peak: Value) -> Result<(Value, Value)> {
    let hits = b.compare(Eq, x.primal, peak)?;
    let hits = b.convert(hits, b.ty(peak).dtype)?;
    let Some(dx) = x.tangent else { return Ok((b.full_like(0.0, peak)?, hits)) };
    let (zero, beaten) = (b.full_like(0.0, peak)?, b.compare(Lt, x.primal, peak)?);
    let dx = b.select(beaten, zero, dx)?;
    Ok((b.binary(Mul, dx, hits)?, hits))
}

fn unary(b: &mut Builder, op: UnaryOp, x: Value, dx: Value, y: Value) -> Result {
    use UnaryOp::*;
    let slope = match op {
        Floor | Ceil | Round | Trunc | Not => unreachable!("{op} is flat"),
        Neg => return b.unary(Neg, dx),
        Log => return b.binary(Div, dx, x),
        Log2 => {
            let scaled = constant_op(b, std::f64::consts::LN_2, Mul, x)?;
            return b.binary(Div, dx, scaled);
        }
        Log1p => {
            let successor = constant_op(b, 1.0, Add, x)?;
            return b.binary(Div, dx, successor);
        }
        Abs => {
            let zero = b.full_like(0.0, x)?;
            let (one, minus_one) = (b.full_like(1.0, x)?, b.full_like(-1.0, x)?);
            let (negative, positive) = (b.compare(Lt, x, zero)?, b.compare(Lt, zero, x)?);
            let otherwise = b.select(negative, minus_one, zero)?;
            b.select(positive, one, otherwise)?
        }
        Sqrt => constant_op(b, 0.5, Div, y)?,
        Exp => y,
        Expm1 => b.unary(Exp, x)?,
        Sin => b.unary(Cos, x)?,
        Cos => b.unary(Sin, x).and_then(|sine| b.unary(Neg, sine))?,
        Tanh => b.binary(Mul, y, y).and_then(|square| constant_op(b, 1.0, Sub, square))?,
        Sigmoid => constant_op(b, 1.0, Sub, y).and_then(|rest| b.binary(Mul, y, rest))?,
        Erf => {
            let square = b.binary(Mul, x, x)?;
            let bell = b.unary(Neg, square).and_then(|exponent| b.unary(Exp, exponent))?;
            constant_op(b, FRAC_2_SQRT_PI, Mul, bell)?
        }
    };
    b.binary(Mul, dx, slope)
}

fn binary(b: &mut Builder, op: BinaryOp, p: Dual, q: Dual, y: Value) -> Result {
    match (op, p.tangent, q.tangent) {
        (Add | Sub, Some(dp), Some(dq)) => b.binary(op, dp, dq),
        (Add | Sub, Some(only), None) | (Add, None, Some(only)) => Ok(only),
        (Sub, None, Some(dq)) => b.unary(UnaryOp::Neg, dq),
        // Doubling last leaves the factor 2 on the cotangent, which is often a broadcast.
        (Mul, Some(dp), _) if p.primal == q.primal && p.tangent == q.tangent => {
            b.binary(Mul, dp, p.primal).and_then(|half| constant_op(b, 2.0, Mul, half))
        }
        (Mul, ..) => sum_of_partials(
            b,
            (p, |b, dp| b.binary(Mul, dp, q.primal)),
            (q, |b, dq| b.binary(Mul, p.primal, dq)),
        ),
        (Div, ..) => sum_of_partials(
            b,
            (p, |b, dp| b.binary(Div, dp, q.primal)),
            (q, |b, dq| by_divisor(b, dq, q.primal, y)),
        ),
        (Rem, ..) => sum_of_partials(
            b,
            (p, |_, dp| Ok(dp)),
            (q, |b, dq| {
                // `p - y` is a whole multiple of `q`, even where `p / q` would round up to the next.
                let multiple =
                    b.binary(Sub, y, p.primal).and_then(|x| b.binary(Div, x, q.primal))?;
                b.unary(UnaryOp::Round, multiple).and_then(|slope| b.binary(Mul, dq, slope))
            }),
        ),
        (Pow, ..) => sum_of_partials(
            b,
            (p, |b, dp| slope_in_base(b, p.primal, q.primal).and_then(|s| b.binary(Mul, dp, s))),
            (q, |b, dq| {
                slope_in_exponent(b, p.primal, q.primal, y).and_then(|s| b.binary(Mul, dq, s))
            }),
        ),
        (BinaryOp::Max, ..) => sum_of_partials(
            b,
            (p, |b, dp| unless_below(b, p.primal, q.primal, dp)),
            (q, |b, dq| unless_below(b, q.primal, p.primal, dq)),
        ),
        (BinaryOp::Min, ..) => sum_of_partials(
            b,
            (p, |b, dp| unless_below(b, q.primal, p.primal, dp)),
            (q, |b, dq| unless_below(b, p.primal, q.primal, dq)),
        ),
        _ => unreachable!("{op} has a float operand with a tangent"),
    }
}

/// Adds up the contributions of those of two operands that have a tangent.
fn sum_of_partials(
    b: &mut Builder,
    (p, by_p): (Dual, impl FnOnce(&mut Builder, Value) -> Result),
    (q, by_q): (Dual, impl FnOnce(&mut Builder, Value) -> Result),
) -> Result {
    let first = p.tangent.map(|dp| by_p(b, dp)).transpose()?;
    let second = q.tangent.map(|dq| by_q(b, dq)).transpose()?;
    match (first, second) {
        (Some(first), Some(second)) => b.binary(Add, first, second),
        _ => Ok(first.or(second).expect("an operand has a tangent")),
    }
}

/// `constant op x`.
fn constant_op(b: &mut Builder, constant: f64, op: BinaryOp, x: Value) -> Result {
    let constant = b.full_like(constant, x)?;
    b.binary(op, constant, x)
}

/// `tangent`, halved where `x == limit` and dropped where `x < limit`.
fn unless_below(b: &mut Builder, x: Value, limit: Value, tangent: Value) -> Result {
    let (zero, half, one) = (b.full_like(0.0, x)?, b.full_like(0.5, x)?, b.full_like(1.0, x)?);
    let (tie, below) = (b.compare(Eq, x, limit)?, b.compare(Lt, x, limit)?);
    let share = b.select(tie, half, one)?;
    let shared = b.binary(Mul, tangent, share)?;
    b.select(below, zero, shared)
}

/// `-dq y / q`, where `y` is a quotient by `q`.
///
/// It multiplies by the slope, unless that has overflowed or underflowed. Then `y` and `1 / q` are
/// both large or both small, so a cotangent can take one after the other.
fn by_divisor(b: &mut Builder, dq: Value, q: Value, y: Value) -> Result {
    let smallest = match b.ty(y).dtype {
        DType::F64 => f64::MIN_POSITIVE,
        _ => f32::MIN_POSITIVE.into(),
    };
    let (smallest, infinity) = (b.full_like(smallest, y)?, b.full_like(f64::INFINITY, y)?);
    let minus_y = b.unary(UnaryOp::Neg, y)?;
    let slope = b.binary(Div, minus_y, q)?;
    let magnitude = b.unary(UnaryOp::Abs, slope)?;
    let (is_full, is_finite) =
        (b.compare(Le, smallest, magnitude)?, b.compare(Lt, magnitude, infinity)?);
    let (zero, one) = (b.full_like(0.0, y)?, b.full_like(1.0, y)?);
    let (is_normal, is_zero) = (b.binary(And, is_full, is_finite)?, b.compare(Eq, y, zero)?);
    let fits = b.binary(Or, is_normal, is_zero)?;
    let (factor, divisor) = (b.select(fits, slope, minus_y)?, b.select(fits, one, q)?);
    let quotient = b.binary(Div, dq, divisor)?;
    b.binary(Mul, quotient, factor)
}

/// `n x^(n - 1)`, which is 0 for `n = 0` even where `1 / x` is not finite.
fn slope_in_base(b: &mut Builder, x: Value, n: Value) -> Result {
    let zero = b.full_like(0.0, x)?;
    let inverse = constant_op(b, 1.0, Div, x)?;
    let nan_unless_finite = b.binary(Sub, inverse, inverse)?;
    let singular = b.compare(Ne, nan_unless_finite, zero)?;
    let flat = b.compare(Eq, n, zero)?;
    let degenerate = b.binary(And, flat, singular)?;
    let lower = constant_op(b, -1.0, Add, n)?;
    let lower = b.select(degenerate, zero, lower)?;
    let power = b.binary(Pow, x, lower)?;
    b.binary(Mul, n, power)
}

/// `y log x`, which is 0 for `x = 0` and `n >= 0`.
fn slope_in_exponent(b: &mut Builder, x: Value, n: Value, y: Value) -> Result {
    let (zero, one) = (b.full_like(0.0, x)?, b.full_like(1.0, x)?);
    let (at_zero, bounded) = (b.compare(Eq, x, zero)?, b.compare(Le, zero, n)?);
    let flat = b.binary(And, at_zero, bounded)?;
    let base = b.select(flat, one, x)?;
    let log = b.unary(UnaryOp::Log, base)?;
    b.binary(Mul, y, log)
}
