//! Bounding the length of a gradient.

use crate::error::{Result, ensure};
use crate::trace::named;
use crate::{DType, Tensor, Tree, tree};

/// `grads`, scaled down if their Euclidean norm, taken as one vector, is above `max_norm`; and that
/// norm before scaling.
///
/// As in PyTorch, the scale is `max_norm / (norm + 1e-6)` and at most 1, so a norm that is not
/// finite gives NaNs. The norm is `f32`, or `f64` if a leaf is. A leaf that is frozen, or is no
/// float, does not count and comes back unchanged.
pub fn clip_grad_norm<T: Tree>(grads: &T, max_norm: f64) -> Result<(T, Tensor)> {
    let leaves = tree::flatten(grads)?.leaves;
    let widened = |leaf: &Tensor| leaf.to(leaf.dtype().widened());
    let (norm, scale) = named("clip_grad_norm", [], || {
        let is_legal = max_norm >= 0.0;
        ensure!(is_legal, Argument, "the largest norm must be at least 0, not {max_norm}");
        let mut squares = Tensor::zeros([0; 0], DType::F32)?;
        for leaf in leaves.iter().filter(|leaf| leaf.is_trainable()) {
            squares = squares.add(widened(leaf)?.square()?.sum_all()?)?;
        }
        let norm = squares.sqrt()?;
        let scale = Tensor::from(max_norm).div(norm.add(1e-6)?)?.clamp_max(1)?;
        Ok((norm, scale))
    })?;
    let clip = |leaf: &Tensor| match leaf.is_trainable() {
        true => widened(leaf)?.mul(&scale)?.to(leaf.dtype()),
        false => Ok(leaf.clone()),
    };
    Ok((tree::map(grads, clip)?, norm))
}
