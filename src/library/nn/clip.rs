//! Bounding the length of a gradient.

use crate::error::{Result, ensure};
use crate::tensor::trace::named;
use crate::tensor::tree;
use crate::{DType, Tensor, Tree};

/// `grads`, scaled down if their Euclidean norm, taken as one vector, is above `max_norm`; and that
/// norm before scaling.
///
/// As in PyTorch, the scale is `max_norm / (norm + 1e-6)` and at most 1. So an infinite element
/// becomes NaN and makes the finite ones 0, and a NaN makes all of them NaN. Unlike there, squares
/// that overflow or vanish do no harm. The norm is `f32`, or `f64` if a leaf is. A leaf that is
/// frozen, [unreached](Tensor::is_unreached) or no float does not count, and comes back unchanged.
pub fn clip_grad_norm<T: Tree>(grads: &T, max_norm: f64) -> Result<(T, Tensor)> {
    let counts = |leaf: &Tensor| leaf.is_trainable() && !leaf.is_unreached();
    let mut leaves = tree::flatten(grads)?.leaves;
    let has_f64 = leaves.iter().any(|leaf| leaf.is_trainable() && leaf.dtype() == DType::F64);
    leaves.retain(counts);

    let (norm, factors) = named("clip_grad_norm", [], || {
        let is_legal = max_norm >= 0.0;
        ensure!(is_legal, Argument, "the largest norm must be at least 0, not {max_norm}");
        // The square of any narrower float fits `f64`.
        let norm = if has_f64 { rescaled_norm(&leaves)? } else { squares(&leaves, 1)?.sqrt()? };
        let scale = Tensor::from(max_norm).div(norm.add(1e-6)?)?.clamp_max(1)?;
        Ok((norm.to(if has_f64 { DType::F64 } else { DType::F32 })?, two_factors(&scale)?))
    })?;
    let clip = |leaf: &Tensor| {
        if !counts(leaf) {
            return Ok(leaf.clone());
        }
        let wide = leaf.dtype().widened();
        leaf.to(wide)?.mul(factors[0].to(wide)?)?.mul(factors[1].to(wide)?)?.to(leaf.dtype())
    };
    Ok((tree::map(grads, clip)?, norm))
}

/// The sum, in `f64`, of the square of each element times `factor`.
fn squares(leaves: &[Tensor], factor: impl Into<Tensor>) -> Result<Tensor> {
    let factor = factor.into();
    let mut total = Tensor::zeros([0; 0], DType::F64)?;
    for leaf in leaves {
        total = total.add(leaf.to(DType::F64)?.mul(&factor)?.square()?.sum_all()?)?;
    }
    Ok(total)
}

/// The norm, by way of a power of two that brings the squares into the range of `f64`.
fn rescaled_norm(leaves: &[Tensor]) -> Result<Tensor> {
    let plain = squares(leaves, 1)?.detach()?;
    let factor = plain.full_like(1)?.masked_fill(&plain.gt(1e270)?, 2.0_f64.powi(-600))?;
    let factor = factor.masked_fill(&plain.lt(1e-270)?, 2.0_f64.powi(600))?;
    squares(leaves, &factor)?.sqrt()?.div(factor)
}

/// Two numbers whose product is `scale`, and which `f32` holds even where `scale` would underflow.
fn two_factors(scale: &Tensor) -> Result<[Tensor; 2]> {
    let tiny = 2.0_f64.powi(-100);
    let second = scale.full_like(1)?.masked_fill(&scale.lt(tiny)?, tiny)?;
    Ok([scale.div(&second)?, second])
}
