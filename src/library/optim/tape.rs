//! The gradients that the tape has left on a tree of parameters.

use crate::Tree;
use crate::error::{Result, ensure};
use crate::tensor::trace::named;
use crate::tensor::tree;
use crate::transforms::grad::no_gradient;

/// [`take_grad`](crate::Tensor::take_grad) of each leaf of `params`, as a tree for an optimiser's step.
///
/// Where a leaf has had no gradient, there are [unreached](crate::Tensor::is_unreached) zeros. It is an
/// error if a float is neither frozen nor a leaf of the tape, since it could never get one.
///
/// ```
/// use cranegrad::optim::take_grads;
/// use cranegrad::Tensor;
///
/// let one = Tensor::from_slice(&[1.0_f32], [1])?;
/// let params = [one.with_grad()?, one.with_grad()?];
/// params[0].mul(3)?.backward()?;
/// let [used, unused] = take_grads(&params)?;
/// assert!(used.item::<f32>()? == 3.0 && unused.is_unreached());
/// # Ok::<(), cranegrad::Error>(())
/// ```
pub fn take_grads<T: Tree>(params: &T) -> Result<T> {
    named("take_grads", [], || {
        for (number, leaf) in tree::flatten(params)?.leaves.iter().enumerate() {
            let is_ready = leaf.leaf().is_some() || !leaf.is_trainable();
            ensure!(
                is_ready,
                Gradient,
                "parameter {number} needs `with_grad`, or to be frozen; so does each that a step returns"
            );
        }
        Ok(())
    })?;
    tree::map(params, |leaf| match leaf.take_grad() {
        _ if !leaf.is_trainable() => no_gradient(leaf),
        Some(grad) => Ok(grad),
        None => Ok(leaf.full_like(0)?.unreached_if(true)),
    })
}
