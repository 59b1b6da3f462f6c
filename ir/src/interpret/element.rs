//! The elementwise primitives on single elements. Callers round the result to its dtype.

use std::cmp::Ordering;

use crate::Scalar::{Bool, Float, Int};
use crate::{BinaryOp, CompareOp, Op, Scalar, UnaryOp};

/// Applies an elementwise primitive to operands that its type rule accepts.
pub(crate) fn elementwise(op: &Op, operands: &[Scalar]) -> Scalar {
    match (op, operands) {
        (&Op::Unary(op), &[x]) => unary(op, x),
        (&Op::Binary(op), &[a, b]) => binary(op, a, b),
        (&Op::Compare(op), &[a, b]) => Bool(compare(op, a, b)),
        (Op::Select, &[Bool(true), chosen, _] | &[Bool(false), _, chosen]) => chosen,
        (Op::Convert(_) | Op::Copy | Op::Detach | Op::Barrier, &[x]) => x,
        _ => unreachable!("{} is not elementwise on {operands:?}", op.name()),
    }
}

fn unary(op: UnaryOp, x: Scalar) -> Scalar {
    let float = |function: fn(f64) -> f64| Float(function(x.to_f64()));
    match (op, x) {
        (UnaryOp::Neg, Int(x)) => Int(x.wrapping_neg()),
        (UnaryOp::Abs, Int(x)) => Int(x.wrapping_abs()),
        (UnaryOp::Not, Bool(x)) => Bool(!x),
        (UnaryOp::Not, _) => Int(!x.to_i64()),
        (UnaryOp::Neg, _) => float(|x| -x),
        (UnaryOp::Abs, _) => float(f64::abs),
        (UnaryOp::Sqrt, _) => float(f64::sqrt),
        (UnaryOp::Exp, _) => float(libm::exp),
        (UnaryOp::Expm1, _) => float(libm::expm1),
        (UnaryOp::Log, _) => float(libm::log),
        (UnaryOp::Log1p, _) => float(libm::log1p),
        (UnaryOp::Log2, _) => float(libm::log2),
        (UnaryOp::Sin, _) => float(libm::sin),
        (UnaryOp::Cos, _) => float(libm::cos),
        (UnaryOp::Tanh, _) => float(libm::tanh),
        (UnaryOp::Sigmoid, _) => float(|x| libm::exp(x.min(0.0)) / (1.0 + libm::exp(-x.abs()))),
        (UnaryOp::Erf, _) => float(libm::erf),
        (UnaryOp::Floor, _) => float(f64::floor),
        (UnaryOp::Ceil, _) => float(f64::ceil),
        (UnaryOp::Round, _) => float(f64::round_ties_even),
        (UnaryOp::Trunc, _) => float(f64::trunc),
    }
}

pub(super) fn binary(op: BinaryOp, a: Scalar, b: Scalar) -> Scalar {
    let float = |function: fn(f64, f64) -> f64| Float(function(a.to_f64(), b.to_f64()));
    let bitwise = |function: fn(i64, i64) -> i64| Int(function(a.to_i64(), b.to_i64()));
    let second_if = |wanted| match order(a, b) {
        None => Float(f64::NAN),
        Some(order) if order == wanted => b,
        Some(_) => a,
    };
    match (op, a, b) {
        (BinaryOp::Add, Int(a), Int(b)) => Int(a.wrapping_add(b)),
        (BinaryOp::Sub, Int(a), Int(b)) => Int(a.wrapping_sub(b)),
        (BinaryOp::Mul, Int(a), Int(b)) => Int(a.wrapping_mul(b)),
        (BinaryOp::Rem, Int(a), Int(b)) => Int(a.checked_rem(b).unwrap_or(0)),
        (BinaryOp::Add, ..) => float(|a, b| a + b),
        (BinaryOp::Sub, ..) => float(|a, b| a - b),
        (BinaryOp::Mul, ..) => float(|a, b| a * b),
        (BinaryOp::Div, ..) => float(|a, b| a / b),
        (BinaryOp::Rem, ..) => float(libm::fmod),
        (BinaryOp::Pow, ..) => float(f64::powf),
        (BinaryOp::Max, ..) => second_if(Ordering::Less),
        (BinaryOp::Min, ..) => second_if(Ordering::Greater),
        (BinaryOp::And, ..) => bitwise(|a, b| a & b),
        (BinaryOp::Or, ..) => bitwise(|a, b| a | b),
        (BinaryOp::Quot, ..) => bitwise(|a, b| if b == 0 { 0 } else { a.wrapping_div(b) }),
        (BinaryOp::Shl, ..) => bitwise(|a, b| if (0..64).contains(&b) { a << b } else { 0 }),
        (BinaryOp::Shr, ..) => bitwise(|a, b| a >> (b as u64).min(63)),
        (BinaryOp::Threefry, ..) => bitwise(crate::threefry::of_integers),
        (BinaryOp::Xor, ..) => bitwise(|a, b| a ^ b),
    }
}

fn compare(op: CompareOp, a: Scalar, b: Scalar) -> bool {
    let order = order(a, b);
    match op {
        CompareOp::Eq => order.is_some_and(Ordering::is_eq),
        CompareOp::Ne => order.is_none_or(Ordering::is_ne),
        CompareOp::Lt => order.is_some_and(Ordering::is_lt),
        CompareOp::Le => order.is_some_and(Ordering::is_le),
    }
}

/// The order of a sort, in which NaN is the largest.
pub(super) fn rank(a: Scalar, b: Scalar) -> Ordering {
    order(a, b).unwrap_or_else(|| a.to_f64().is_nan().cmp(&b.to_f64().is_nan()))
}

fn order(a: Scalar, b: Scalar) -> Option<Ordering> {
    match (a, b) {
        (Float(a), Float(b)) => a.partial_cmp(&b),
        _ => Some(a.to_i64().cmp(&b.to_i64())),
    }
}
