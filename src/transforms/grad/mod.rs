//! Gradients of functions over trees.
//!
//! The function is traced into a graph of its own, `cranegrad_ir` differentiates that, and both
//! halves are replayed where the call was made: into the enclosing trace, or as deferred work.

mod forward;
mod pullback;
mod reach;
mod traced;

pub use forward::{hessian, jacobian, jvp};
pub use pullback::Pullback;
pub(crate) use pullback::no_gradient;
pub(crate) use traced::{Cotangents, TracedFunction, replacing_trainable};

use crate::error::{Result, ensure};
use crate::tensor::tree::{self, Tree};
use crate::tensor::{Tensor, trace, transaction};

/// The gradient of `function`, which gives one float, at `params`.
///
/// The result is a tree like `params`. A leaf that is frozen, or is no float, is not differentiated:
/// its place holds frozen zeros that take no memory. The function may write to such a leaf, and to
/// the others under [`no_grad`](crate::no_grad). A leaf that the function's value does not reach
/// gets [unreached](Tensor::is_unreached) zeros. Leaves that are the same tensor each get their own
/// partial derivative. Calls nest, for gradients of higher order.
///
/// ```
/// use cranegrad::{Tensor, grad};
///
/// let x = Tensor::from_slice(&[3.0_f64], [1])?;
/// let cube = |x: &Tensor| x.mul(x)?.mul(x);
/// assert_eq!(grad(&x, cube)?.item::<f64>()?, 27.0);
/// assert_eq!(grad(&x, |x| grad(x, cube))?.item::<f64>()?, 18.0);
/// # Ok::<(), cranegrad::Error>(())
/// ```
pub fn grad<T: Tree>(params: &T, function: impl FnOnce(&T) -> Result<Tensor>) -> Result<T> {
    Ok(value_and_grad(params, function)?.1)
}

/// The value of `function` at `params`, and its [`grad`].
pub fn value_and_grad<T: Tree>(
    params: &T,
    function: impl FnOnce(&T) -> Result<Tensor>,
) -> Result<(Tensor, T)> {
    let ((value, ()), gradients) = value_and_grad_with_aux(params, |p| Ok((function(p)?, ())))?;
    Ok((value, gradients))
}

/// [`value_and_grad`], for a function that also returns a tree that is not differentiated.
pub fn value_and_grad_with_aux<T: Tree, Aux: Tree>(
    params: &T,
    function: impl FnOnce(&T) -> Result<(Tensor, Aux)>,
) -> Result<((Tensor, Aux), T)> {
    transaction(|| {
        // A frozen output would get no cotangent.
        let thawed = |params: &T| function(params).map(|(value, aux)| (value.frozen(false), aux));
        let ((value, aux), pullback) = vjp_with_aux(params, thawed)?;
        let one = trace::op("grad", [&value], || {
            ensure!(value.dtype().is_float(), DType, "only a float has a gradient");
            let is_single =
                trace::holds(cranegrad_ir::Condition::Equal(value.ty().numel(), 1.into()));
            ensure!(
                is_single,
                Shape,
                "the function must give one element; reduce it, or use `vjp`"
            );
            value.full_like(1)
        })?;
        Ok(((value, aux), pullback.call(&one)?))
    })
}

/// The value of `function` at `params`, and the map from its cotangents to gradients.
///
/// ```
/// use cranegrad::{Tensor, vjp};
///
/// let x = Tensor::from_slice(&[1.0_f32, 2.0], [2])?;
/// let (y, pullback) = vjp(&x, |x| x.square())?;
/// assert_eq!(pullback.call(&y)?.to_vec::<f32>()?, [2.0, 16.0]);
/// # Ok::<(), cranegrad::Error>(())
/// ```
pub fn vjp<T: Tree, R: Tree>(
    params: &T,
    function: impl FnOnce(&T) -> Result<R>,
) -> Result<(R, Pullback<T, R>)> {
    let ((output, ()), pullback) = vjp_with_aux(params, |params| Ok((function(params)?, ())))?;
    Ok((output, pullback))
}

/// [`vjp`], for a function that also returns a tree that is not differentiated.
pub fn vjp_with_aux<T: Tree, R: Tree, Aux: Tree>(
    params: &T,
    function: impl FnOnce(&T) -> Result<(R, Aux)>,
) -> Result<((R, Aux), Pullback<T, R>)> {
    let leaves = differentiable_leaves(params)?;
    let traced =
        TracedFunction::new(&leaves, |leaves| function(&tree::with_leaves(params, leaves)?))?;
    run_forward(params, leaves, traced)
}

fn differentiable_leaves(params: &impl Tree) -> Result<Vec<Tensor>> {
    let leaves = tree::flatten(params)?.leaves;
    trace::named("grad", &leaves, || {
        let has_float = leaves.is_empty() || leaves.iter().any(|leaf| leaf.dtype().is_float());
        ensure!(has_float, DType, "only floats have gradients, and no leaf is one");
        Ok(())
    })?;
    Ok(leaves)
}

/// Applies the forward half of `traced`, and keeps the other.
#[allow(clippy::boxed_local, reason = "unboxing it would enlarge the caller, which recurses")]
fn run_forward<T: Tree, R: Tree, Aux: Tree>(
    params: &T,
    leaves: Vec<Tensor>,
    traced: Box<TracedFunction<(R, Aux)>>,
) -> Result<((R, Aux), Pullback<T, R>)> {
    let halves = traced.vjp()?;
    let TracedFunction { inputs, written, output, outputs, cotangents, .. } = *traced;
    let mut residuals = Vec::new();
    let results = trace::write_back(&inputs, &written, || {
        let mut results = trace::replay(&halves.forward, &inputs)?;
        residuals = results.split_off(results.len() - halves.residuals);
        Ok(results)
    })?;
    let backward = move |seeds: Vec<Tensor>| {
        transaction(|| trace::replay(&halves.backward, &[&seeds[..], &residuals].concat()))
    };

    let outputs =
        outputs.rebuild(&inputs, Tensor::clone, results, trace::restrided, Clone::clone)?;
    let pullback =
        Pullback::new(tree::with_leaves(params, leaves)?, cotangents, Box::new(backward));
    Ok((tree::with_leaves(&output, outputs)?, pullback))
}
