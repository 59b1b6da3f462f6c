//! Gradients of functions over trees.
//!
//! The function is traced into a graph of its own, `cranegrad_ir` differentiates that, and both
//! halves are replayed where the call was made: into the enclosing trace, or as deferred work.

use std::sync::Arc;

use cranegrad_ir::{Graph, Op, Scalar, Type, autodiff};

use crate::error::{IrResult, Result, ensure};
use crate::memory::Array;
use crate::tensor::{Source, Tensor};
use crate::trace::{self, Recording, Symbols};
use crate::tree::{self, Structure, Tree};

/// The gradient of `function`, which gives one float, at `params`.
///
/// The result is a tree like `params`. A leaf that is frozen, or is no float, is not differentiated:
/// its place holds frozen zeros that take no memory. Calls nest, for gradients of higher order.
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
    let ((value, aux), pullback) = vjp_with_aux(params, function)?;
    let one = trace::op("grad", [&value], || {
        ensure!(value.dtype().is_float(), DType, "only a float has a gradient");
        let is_single = trace::holds(cranegrad_ir::Condition::Equal(value.ty().numel(), 1.into()));
        ensure!(is_single, Shape, "the function must give one element; reduce it, or use `vjp`");
        value.full_like(1)
    })?;
    Ok(((value, aux), pullback.call(&one)?))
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
    let leaves = tree::leaves(params);
    trace::op("grad", &leaves, || {
        let has_float = leaves.is_empty() || leaves.iter().any(|leaf| leaf.dtype().is_float());
        ensure!(has_float, DType, "only floats have gradients, and no leaf is one");
        Ok(())
    })?;

    let symbols = trace::current_symbols();
    let types = leaves.iter().map(|leaf| leaf.ty().clone());
    let recording = trace::record(symbols.clone().unwrap_or_default(), types, |traced| {
        let output = function(&tree::with_leaves(params, tree::marked_like(traced, &leaves))?)?;
        let results = tree::leaves(&output);
        Ok((results.clone(), (output, results)))
    });
    let Recording { graph, captures, output: (output, results) } = recording?;

    let primary = tree::flatten(&output.0);
    let mut wrt: Vec<_> = leaves.iter().map(Tensor::is_trainable).collect();
    let mut of: Vec<_> = primary.leaves.iter().map(|leaf| leaf.dtype().is_float()).collect();
    wrt.resize(graph.params().len(), false);
    of.resize(results.len(), false);
    let halves = autodiff::vjp(&graph, &wrt, &of).lift()?;

    let mut values = trace::replay(&halves.forward, leaves.iter().cloned().chain(captures))?;
    let pullback = Pullback {
        backward: halves.backward,
        residuals: values.split_off(results.len()),
        symbols,
        params: tree::with_leaves(params, leaves)?,
        output_structure: primary.structure,
        output_types: primary.leaves.iter().map(|leaf| leaf.ty().clone()).collect(),
        output: std::marker::PhantomData,
    };
    Ok((tree::with_leaves(&output, tree::marked_like(values, &results))?, pullback))
}

/// The backward half of a [`vjp`]. It can be called any number of times.
pub struct Pullback<T, R> {
    backward: Graph,
    residuals: Vec<Tensor>,
    /// Those of the trace that the `vjp` was made in, which `backward` may mention.
    symbols: Option<Arc<Symbols>>,
    params: T,
    output_structure: Structure,
    output_types: Vec<Type>,
    output: std::marker::PhantomData<fn(&R)>,
}

impl<T: Tree, R: Tree> Pullback<T, R> {
    /// The gradient of `Σ output · cotangent`, as [`grad`] gives it. `cotangents` must have the
    /// output's structure, shapes and dtypes. Those of outputs that are no floats are ignored.
    pub fn call(&self, cotangents: &R) -> Result<T> {
        let cotangents = tree::flatten(cotangents);
        let seeds = trace::op("vjp", &cotangents.leaves, || self.seeds(&cotangents))?;
        let args = seeds.into_iter().chain(self.residuals.iter().cloned());
        let mut gradients = trace::replay(&self.backward, args)?.into_iter();
        tree::map(&self.params, |param| match param.is_trainable() {
            true => Ok(gradients.next().expect("a gradient for each trainable leaf")),
            false => Ok(no_gradient(param.ty())?.frozen(true)),
        })
    }

    fn seeds(&self, cotangents: &tree::Visitor) -> Result<Vec<Tensor>> {
        let is_open = |own| trace::current_symbols().is_some_and(|open| Arc::ptr_eq(&open, own));
        let is_live = self.symbols.as_ref().is_none_or(is_open);
        ensure!(is_live, TraceEnded, "a pullback was used after its trace had ended");
        let alike = cotangents.structure == self.output_structure
            && cotangents.leaves.len() == self.output_types.len();
        ensure!(alike, Argument, "the cotangents do not have the structure of the output");

        let pairs = cotangents.leaves.iter().zip(&self.output_types);
        let seed = |(cotangent, ty): (&Tensor, &Type)| {
            let fits = cotangent.dtype() == ty.dtype || cotangent.marks().weak;
            ensure!(fits, DType, "the cotangent of {ty} has the dtype {}", cotangent.dtype());
            cotangent.to(ty.dtype)?.with_shape(&ty.shape, "a cotangent")
        };
        pairs.filter(|(_, ty)| ty.dtype.is_float()).map(seed).collect()
    }
}

/// Zeros of type `ty`, all in one element where the shape is static.
fn no_gradient(ty: &Type) -> Result<Tensor> {
    let zero = Scalar::Int(0).convert(ty.dtype);
    let Some(dims) = ty.dims_at(&[]) else { return trace::apply(Op::Const(zero, ty.clone()), &[]) };
    let zeros = Array::scalar(zero, ty.dtype)?.restride(&dims, &vec![0; dims.len()], 0)?;
    Ok(Tensor::from_source(ty.clone(), Source::Stored(zeros)))
}
