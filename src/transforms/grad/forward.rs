//! Forward mode, and whole matrices of derivatives.

use super::pullback::no_gradient;
use super::{TracedFunction, grad, vjp};
use crate::error::{Result, ensure};
use crate::tensor::tree::{self, Tree};
use crate::tensor::{Tensor, trace};
use crate::vmap;

/// The value of `function` at `params`, and its derivative in the direction `tangents`.
///
/// `tangents` is a tree like `params`; those of leaves that are frozen, or are no floats, are
/// ignored. Such an output's place in the derivative holds frozen zeros.
///
/// ```
/// use cranegrad::{Tensor, jvp};
///
/// let x = Tensor::from_slice(&[1.0_f32, 2.0], [2])?;
/// let direction = Tensor::from_slice(&[0.0_f32, 10.0], [2])?;
/// let (_, slope) = jvp(&x, &direction, |x| x.square())?;
/// assert_eq!(slope.to_vec::<f32>()?, [0.0, 40.0]);
/// # Ok::<(), cranegrad::Error>(())
/// ```
pub fn jvp<T: Tree, R: Tree>(
    params: &T,
    tangents: &T,
    function: impl FnOnce(&T) -> Result<R>,
) -> Result<(R, R)> {
    let (leaves, seeds) = leaves_and_seeds(params, tangents)?;
    let traced = TracedFunction::new(&leaves, |leaves| {
        Ok((function(&tree::with_leaves(params, leaves)?)?, ()))
    })?;
    push_forward(&traced, &seeds)
}

/// The leaves of `params`, and the tangent of each that is trainable.
fn leaves_and_seeds<T: Tree>(params: &T, tangents: &T) -> Result<(Vec<Tensor>, Vec<Tensor>)> {
    let (primals, tangents) = (tree::flatten(params)?, tree::flatten(tangents)?);
    let seeds = trace::named("jvp", &tangents.leaves, || {
        let alike = tangents.is_like(&primals);
        ensure!(alike, Argument, "the tangents do not have the structure of the parameters");
        let pairs = primals.leaves.iter().zip(&tangents.leaves).filter(|(x, _)| x.is_trainable());
        pairs.map(|(x, tangent)| tangent.with_type(x.ty(), "a tangent")).collect::<Result<Vec<_>>>()
    })?;
    Ok((primals.leaves, seeds))
}

/// Applies `traced`, and gives its output and that output's tangent.
fn push_forward<R: Tree>(traced: &TracedFunction<(R, ())>, seeds: &[Tensor]) -> Result<(R, R)> {
    let TracedFunction { inputs, written, output: (output, ()), outputs, .. } = traced;

    let graph = traced.jvp()?;
    let mut slopes = Vec::new();
    let results = trace::write_back(inputs, written, || {
        let mut results = trace::replay(&graph, &[&inputs[..], seeds].concat())?;
        slopes = results.split_off(traced.graph.results().len());
        results.drain(traced.seeded.clone());
        Ok(results)
    })?;
    let mut slopes = slopes.into_iter();
    let leaves = outputs.rebuild(inputs, Tensor::clone, results, trace::restrided, Clone::clone)?;

    let output = tree::with_leaves(output, leaves)?;
    let slope = |leaf: &Tensor| match leaf.is_trainable() {
        true => Ok(slopes.next().expect("a tangent for each output that is differentiated")),
        false => no_gradient(leaf),
    };
    let derivative = tree::map(&output, slope)?;
    Ok((output, derivative))
}

/// Every first derivative of `function` at `x`, in the output's shape followed by that of `x`.
///
/// It is one backward pass over a batch of cotangents, so its cost follows the output's size.
///
/// ```
/// use cranegrad::{Tensor, jacobian};
///
/// let x = Tensor::from_slice(&[1.0_f32, 2.0], [2])?;
/// assert_eq!(jacobian(&x, |x| x.cumsum(0)?.square())?.to_vec::<f32>()?, [2.0, 0.0, 6.0, 6.0]);
/// # Ok::<(), cranegrad::Error>(())
/// ```
pub fn jacobian(x: &Tensor, function: impl FnOnce(&Tensor) -> Result<Tensor>) -> Result<Tensor> {
    let (y, pullback) = vjp(&x.frozen(false), |x| Ok(function(x)?.frozen(false)))?;
    let basis = trace::op("jacobian", [&y], || {
        ensure!(y.dtype().is_float(), DType, "only a float has a derivative");
        Tensor::eye(y.numel(), y.dtype())?.reshape([y.numel()].into_iter().chain(y.sizes()))
    })?;
    vmap(&basis, |cotangent| pullback.call(cotangent))?.reshape([y.sizes(), x.sizes()].concat())
}

/// Every second derivative of `function`, which gives one float, at `x`: in the shape of `x`, twice.
pub fn hessian(x: &Tensor, function: impl FnOnce(&Tensor) -> Result<Tensor>) -> Result<Tensor> {
    jacobian(x, |x| grad(x, function))
}
