//! Scaled dot-product attention, whose backward computes the weights again.
//!
//! A bool mask hides a key where it is false. A float mask is added to the scores, and hides a key
//! where it is `-inf`. A hidden key and its value may hold anything.
//!
//! A weight of 0 is not enough for that, since `0 * inf` is NaN. So a matmul that sums over hidden keys
//! takes only the finite part of its other operand, and what is not finite is put back for the queries
//! that see it. None of this needs a further matmul.

use super::Result;
use super::broadcast::{keep_or, zip};
use crate::BinaryOp::{Add, Div, Mul, Or, Sub};
use crate::CompareOp::{Eq, Le, Lt, Ne};
use crate::typing::{Rule, ensure};
use crate::{Builder, DType, Op, ReduceOp, Results, Type, TypeError, UnaryOp, Value};

pub(super) fn result_type(rule: &mut Rule, is_causal: bool, operands: &[&Type]) -> Result<Type> {
    let &[query, key, value, scale, ref masks @ ..] = operands else {
        return Err(TypeError::Malformed("attention takes at least 4 operands".into()));
    };
    ensure!(
        masks.len() <= usize::from(!is_causal),
        Malformed,
        "it takes one mask, or none if `is_causal`"
    );
    let (dtype, rank) = (query.dtype, query.rank());
    let has_one_dtype = [key, value, scale].iter().all(|ty| ty.dtype == dtype)
        && masks.iter().all(|mask| [dtype, DType::Bool].contains(&mask.dtype));
    ensure!(dtype.is_float() && has_one_dtype, DType, "{operands:?} lack one float dtype");
    let has_one_rank = rank >= 2 && operands.iter().all(|ty| ty.rank() == rank);
    ensure!(has_one_rank, Shape, "{operands:?} must have one rank, of at least 2");

    let mut transposed = key.clone();
    transposed.shape.swap(rank - 2, rank - 1);
    let scores = rule.result(&Op::Matmul, &[query, &transposed])?;
    rule.legal(&scores)?;
    for operand in &operands[3..] {
        rule.result(&Op::Broadcast(scores.shape.clone()), &[operand])?;
    }
    rule.result(&Op::Matmul, &[&scores, value])
}

pub(super) fn gradient_types(
    rule: &mut Rule,
    is_causal: bool,
    wrt: &[usize],
    operands: &[&Type],
) -> Result<Results<Type>> {
    let (primals, cotangent) = operands.split_at(operands.len().saturating_sub(1));
    let output = result_type(rule, is_causal, primals)?;
    ensure!(cotangent == [&output], Shape, "the cotangent must be {output}, not {cotangent:?}");
    let is_float = |&position: &usize| primals.get(position).is_some_and(|ty| ty.dtype.is_float());
    let is_legal = !wrt.is_empty() && wrt.is_sorted_by(|a, b| a < b) && wrt.iter().all(is_float);
    ensure!(is_legal, Malformed, "`wrt` must list positions of floats, in increasing order");
    Ok(wrt.iter().map(|&position| primals[position].clone()).collect())
}

pub(super) fn gradients_body(
    b: &mut Builder,
    is_causal: bool,
    wrt: &[usize],
    operands: &[Value],
) -> Result<Vec<Value>> {
    let (primals, cotangent) = operands.split_at(operands.len() - 1);
    let forward =
        b.subgraph(&b.types(primals), |b, primals| Ok(vec![body(b, is_causal, primals)?]))?;
    crate::autodiff::recomputed_gradients(b, &forward, wrt, primals, cotangent)
}

pub(super) fn body(b: &mut Builder, is_causal: bool, operands: &[Value]) -> Result {
    let (query, key, value, scale) = (operands[0], operands[1], operands[2], operands[3]);
    let dots = dot_products(b, query, key)?;
    let mask = match operands.get(4) {
        Some(&given) => Mask::given(b, given, dots)?,
        None if is_causal => Mask::causal(b, dots)?,
        None => {
            let scores = zip(b, Op::Binary(Mul), &[dots, scale])?;
            let weights = softmax_or_zeros(b, scores)?;
            return b.push(Op::Matmul, &[weights, value]);
        }
    };

    // In backward, a hidden pair must add nothing. A causal query always sees a key, so it is never
    // mere padding.
    let query = if is_causal { query } else { finite_part(b, query)? };
    let key = finite_part(b, key)?;
    let finite_dots = dot_products(b, query, key)?;
    let dots = with_derivative_of(b, dots, finite_dots)?;

    let mut scores = zip(b, Op::Binary(Mul), &[dots, scale])?;
    if let Some(bias) = mask.bias {
        scores = zip(b, Op::Binary(Add), &[scores, bias])?;
    }
    let scores = keep_or(b, mask.visible, scores, f64::NEG_INFINITY)?;
    let weights = softmax_or_zeros(b, scores)?;
    match has_one_row(b, mask.visible) {
        true => mask.mix_same_keys(b, weights, value),
        false => mask.mix_own_keys(b, weights, value),
    }
}

/// Which keys each query sees.
struct Mask {
    /// Bools, `[.., queries, keys]` or `[.., 1, keys]`.
    visible: Value,
    /// What is added to the scores.
    bias: Option<Value>,
    is_causal: bool,
}

impl Mask {
    fn causal(b: &mut Builder, scores: Value) -> Result<Mask> {
        let rank = b.ty(scores).rank();
        let queries = coordinates(b, scores, rank - 2, DType::I64)?;
        let keys = coordinates(b, scores, rank - 1, DType::I64)?;
        let visible = zip(b, Op::Compare(Le), &[keys, queries])?;
        Ok(Mask { visible, bias: None, is_causal: true })
    }

    fn given(b: &mut Builder, mask: Value, scores: Value) -> Result<Mask> {
        let bias = b.ty(mask).dtype.is_float().then_some(mask);
        let visible =
            if bias.is_some() { b.compare_with(Ne, mask, f64::NEG_INFINITY)? } else { mask };
        let keys = b.ty(scores).rank() - 1;
        let shape = b.ty(mask).with_size(keys, &b.ty(scores).shape[keys]).shape;
        Ok(Mask { visible: b.push(Op::Broadcast(shape), &[visible])?, bias, is_causal: false })
    }

    /// All queries see the same keys, so the values of the others can simply be zeroed.
    fn mix_same_keys(&self, b: &mut Builder, weights: Value, value: Value) -> Result {
        let visible = b.transpose(self.visible)?;
        let value = keep_or(b, visible, value, 0.0)?;
        if !has_one_row(b, weights) {
            return b.push(Op::Matmul, &[weights, value]);
        }
        // A sum reads a cache where it lies, while a matmul would need the zeroed copy.
        let weights = b.transpose(weights)?;
        let weighted = zip(b, Op::Binary(Mul), &[weights, value])?;
        b.reduce(ReduceOp::Sum, weighted, &[b.ty(value).rank() - 2])
    }

    fn mix_own_keys(&self, b: &mut Builder, weights: Value, value: Value) -> Result {
        let finite = finite_part(b, value)?;
        let mut output = b.push(Op::Matmul, &[weights, finite])?;
        let is_nan = b.compare(Ne, value, value)?;
        for infinity in [f64::INFINITY, f64::NEG_INFINITY] {
            // A NaN counts as both infinities, whose sum it is.
            let is_infinite = b.compare_with(Eq, value, infinity)?;
            let marked = b.binary(Or, is_infinite, is_nan)?;
            let reached = self.reached_by(b, marked)?;
            let infinities = b.full_like(infinity, output)?;
            let put_back = keep_or(b, reached, infinities, 0.0)?;
            output = b.binary(Add, output, put_back)?;
        }
        // Backward has a number for each pair of query and value, so it can just drop the hidden ones.
        let visible_weights = keep_or(b, self.visible, weights, 0.0)?;
        let plain = b.push(Op::Matmul, &[visible_weights, value])?;
        with_derivative_of(b, output, plain)
    }

    /// The elements of the output that the `marked` ones of the values, `[.., keys, columns]`, reach.
    ///
    /// A query that sees no marked key has none. Any other has each column that is marked in a key up
    /// to the last marked one that it sees, which is exact if it sees all of those.
    fn reached_by(&self, b: &mut Builder, marked: Value) -> Result {
        let last = b.ty(marked).rank() - 1;
        // A vector holds twice as many of `i32` as of `i64`.
        let keys = coordinates(b, marked, last - 1, DType::I32)?;
        let last_seen = if self.is_causal {
            coordinates(b, self.visible, last - 1, DType::I32)?
        } else {
            let marks = keep_or(b, marked, keys, -1.0)?;
            let marked_keys = b.reduce(ReduceOp::Max, marks, &[last])?;
            let marked_keys = b.transpose(marked_keys)?;
            let seen = keep_or(b, self.visible, marked_keys, -1.0)?;
            b.reduce(ReduceOp::Max, seen, &[last])?
        };
        let marked_keys = keep_or(b, marked, keys, i32::MAX.into())?;
        let first_marked = b.reduce(ReduceOp::Min, marked_keys, &[last - 1])?;
        zip(b, Op::Compare(Le), &[first_marked, last_seen])
    }
}

fn dot_products(b: &mut Builder, query: Value, key: Value) -> Result {
    let columns = b.transpose(key)?;
    b.push(Op::Matmul, &[query, columns])
}

/// The softmax along the last dim, but a row of only `-inf` gives zeros.
fn softmax_or_zeros(b: &mut Builder, scores: Value) -> Result {
    let last = b.ty(scores).rank() - 1;
    let peak = b.reduce(ReduceOp::Max, scores, &[last])?;
    let peak = b.push(Op::Detach, &[peak])?;
    let is_empty = b.compare_with(Eq, peak, f64::NEG_INFINITY)?;
    let (zeros, ones) = (b.full_like(0.0, peak)?, b.full_like(1.0, peak)?);

    let shift = b.select(is_empty, zeros, peak)?;
    let shifted = zip(b, Op::Binary(Sub), &[scores, shift])?;
    let weights = b.unary(UnaryOp::Exp, shifted)?;
    let total = b.reduce(ReduceOp::Sum, weights, &[last])?;
    let total = b.select(is_empty, ones, total)?;
    let reciprocal = b.binary(Div, ones, total)?;
    zip(b, Op::Binary(Mul), &[weights, reciprocal])
}

/// `x` with 0 for each infinity and NaN, and with its derivative unchanged.
fn finite_part(b: &mut Builder, x: Value) -> Result {
    let magnitude = b.unary(UnaryOp::Abs, x)?;
    let is_finite = b.compare_with(Lt, magnitude, f64::INFINITY)?;
    let finite = keep_or(b, is_finite, x, 0.0)?;
    with_derivative_of(b, finite, x)
}

/// `values`, with the derivative of `other`, whose own values are not computed for it.
fn with_derivative_of(b: &mut Builder, values: Value, other: Value) -> Result {
    let values = b.push(Op::Detach, &[values])?;
    b.push(Op::Update(vec![Op::Detach]), &[other, values])
}

fn has_one_row(b: &Builder, matrices: Value) -> bool {
    let ty = b.ty(matrices);
    ty.shape[ty.rank() - 2] == 1
}

/// The coordinates of `x` along `dim`, with size 1 in its other dims.
fn coordinates(b: &mut Builder, x: Value, dim: usize, dtype: DType) -> Result {
    let iota = b.push(Op::Iota(b.ty(x).shape[dim].clone()), &[])?;
    let coordinates = b.along(iota, dim, b.ty(x).rank())?;
    b.convert(coordinates, dtype)
}
