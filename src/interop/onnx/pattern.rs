//! Recognising attention where an exporter has written it out.
//!
//! Each node is still applied as it stands, and its result notes which part of attention it may be. The last
//! product then uses the composite, and what led to it is dead code.

use super::known::is_equal;
use super::value::Value;
use crate::error::Result;
use crate::{AttentionOptions, DType, Tensor};

/// A score that is added to a number below this is lost in rounding, as if it had been replaced.
const SWAMPING: f64 = -1e30;

#[derive(Clone)]
pub(super) enum Pattern {
    /// A tensor times a number.
    Scaled(Tensor, f64),
    Scores(Scores),
    /// The softmax of scores.
    Weights(Scores),
    /// Where weights are NaN, as they are for a query that sees no key.
    Blind(Tensor),
}

/// `query · key · scale + mask`, whose keys are columns.
#[derive(Clone)]
pub(super) struct Scores {
    query: Tensor,
    key: Tensor,
    scale: f64,
    mask: Option<Tensor>,
    /// Whether the mask stands for a `Where`, which gives the scores that it replaces no gradient.
    replaces: bool,
}

pub(super) fn noting(result: Tensor, pattern: Option<Pattern>) -> Value {
    Value::Tensor(result, pattern.map(Into::into))
}

pub(super) fn matmul(left: &Value, right: &Value) -> Result<Value> {
    let (a, b) = (left.tensor()?, right.tensor()?);
    let product = a.matmul(&b)?;
    if a.rank() < 3 || b.rank() < 3 || !a.dtype().is_float() {
        return Ok(product.into());
    }
    if let Some(Pattern::Weights(Scores { query, key, scale, mask, replaces })) = left.pattern()
        && query.dtype() == b.dtype()
    {
        // Replaced scores have weight only in a row that has no others.
        let query = match mask.as_ref().filter(|_| *replaces) {
            Some(mask) => query.r#where(&mask.gt(SWAMPING)?.any(&[-1], true)?, 0)?,
            None => query.clone(),
        };
        let options = AttentionOptions::default().scale(*scale).attn_mask(mask.as_ref());
        let key = key.transpose(-2, -1)?;
        return Ok(query.scaled_dot_product_attention_with(&key, &b, options)?.into());
    }
    let unscaled = |value: &Value, tensor: Tensor| match value.pattern() {
        Some(Pattern::Scaled(plain, factor)) => (plain.clone(), *factor),
        _ => (tensor, 1.0),
    };
    let ((query, first), (key, second)) = (unscaled(left, a), unscaled(right, b));
    let scores = Scores { query, key, scale: first * second, mask: None, replaces: false };
    Ok(noting(product, Some(Pattern::Scores(scores))))
}

/// What `x` times `factor` is.
pub(super) fn scaled(x: &Value, factor: f64) -> Option<Pattern> {
    match x {
        _ if !x.dtype().is_float() || x.rank() < 3 || !factor.is_normal() => None,
        Value::Tensor(..) if let Some(Pattern::Scores(scores)) = x.pattern() => {
            let scaled = Scores { scale: scores.scale * factor, ..scores.clone() };
            scores.mask.is_none().then_some(Pattern::Scores(scaled))
        }
        Value::Tensor(tensor, _) => Some(Pattern::Scaled(tensor.clone(), factor)),
        _ => None,
    }
}

/// What `sum` is, which is `x` plus what `term` gives.
pub(super) fn added(
    x: &Value,
    sum: &Tensor,
    term: impl FnOnce() -> Result<Tensor>,
) -> Result<Option<Pattern>> {
    let Some(Pattern::Scores(scores)) = x.pattern() else { return Ok(None) };
    let mut sizes = x.shape().into_iter().zip(sum.sizes());
    let is_alike = x.rank() == sum.rank() && x.dtype() == sum.dtype();
    if !is_alike || !sizes.all(|(own, other)| is_equal(&own, other) == Some(true)) {
        return Ok(None);
    }
    let mask = match &scores.mask {
        Some(earlier) => earlier.add(term()?)?,
        None => term()?,
    };
    Ok(Some(Pattern::Scores(Scores { mask: Some(mask), ..scores.clone() })))
}

/// What `result` is, which has `a` where `condition` is true and `b` elsewhere.
pub(super) fn chosen(
    condition: &Value,
    [a, b]: [&Value; 2],
    result: &Tensor,
) -> Result<Option<Pattern>> {
    if let (Some(Pattern::Blind(weights)), Some(0.0), Value::Tensor(kept, pattern)) =
        (condition.pattern(), a.number(), b)
        && weights.identity() == kept.identity()
        && a.rank() <= b.rank()
    {
        return Ok(pattern.as_deref().cloned());
    }
    let hides = |value: &Value| value.number().filter(|&number| number < SWAMPING);
    let (scores, terms) = match (hides(a), hides(b)) {
        (Some(low), None) => (b, [low, 0.0]),
        (None, Some(low)) => (a, [0.0, low]),
        _ => return Ok(None),
    };
    let mut pattern = added(scores, result, || {
        Tensor::from(terms[0]).to(result.dtype())?.r#where(&condition.tensor()?, terms[1])
    })?;
    if let Some(Pattern::Scores(scores)) = &mut pattern {
        scores.replaces |= terms.iter().all(|term| term.is_finite());
    }
    Ok(pattern)
}

/// What the softmax of `x` along its last dim is.
pub(super) fn softmax(x: &Value) -> Option<Pattern> {
    let Pattern::Scores(scores) = x.pattern()? else { return None };
    Some(Pattern::Weights(scores.clone()))
}

/// What the test of `x` for NaN is.
pub(super) fn tested(x: &Value) -> Option<Pattern> {
    let Value::Tensor(weights, Some(pattern)) = x else { return None };
    matches!(**pattern, Pattern::Weights(_)).then(|| Pattern::Blind(weights.clone()))
}

/// What `x` is in `dtype`. Models in 16 bits take their softmax in `f32`, as the composite does.
pub(super) fn converted(x: &Value, dtype: DType) -> Option<Pattern> {
    let pattern @ (Pattern::Scores(scores) | Pattern::Weights(scores)) = x.pattern()? else {
        return None;
    };
    let own = scores.query.dtype();
    [own, own.widened()].contains(&dtype).then(|| pattern.clone())
}
