//! The backward half of a derivative, as users hold it.

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use cranegrad_ir::{Op, Scalar};

use super::Cotangents;
use crate::error::{Result, ensure};
use crate::tensor::Tensor;
use crate::tensor::trace::{self, Symbols};
use crate::tensor::tree::{self, Tree};

/// From a cotangent for each output that is differentiated, to a gradient for each trainable leaf.
type BackwardFn = dyn Fn(Vec<Tensor>) -> Result<Vec<Tensor>> + Send + Sync;

/// The backward half of a [`vjp`](super::vjp) or a [`Jit::vjp`](crate::Jit::vjp). It holds what
/// forward saved, and can be called any number of times.
pub struct Pullback<T, R> {
    backward: Box<BackwardFn>,
    /// The symbols of the trace that the pullback was made in, if any.
    symbols: Option<Arc<Symbols>>,
    params: T,
    cotangents: Cotangents,
    output: PhantomData<fn(&R)>,
}

impl<T, R> fmt::Debug for Pullback<T, R> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Pullback").finish_non_exhaustive()
    }
}

impl<T: Tree, R: Tree> Pullback<T, R> {
    pub(crate) fn new(params: T, cotangents: Cotangents, backward: Box<BackwardFn>) -> Self {
        let symbols = trace::current_symbols();
        Pullback { backward, symbols, params, cotangents, output: PhantomData }
    }

    /// The gradient of `Σ output · cotangent`, as [`grad`](super::grad) gives it. `cotangents` must
    /// have the output's structure, shapes and dtypes. Those of outputs that are frozen, or are no
    /// floats, are ignored.
    pub fn call(&self, cotangents: &R) -> Result<T> {
        let cotangents = tree::flatten(cotangents)?;
        let seeds: Vec<_> = trace::named("vjp", &cotangents.leaves, || {
            let is_live = self.symbols.as_ref().is_none_or(|symbols| symbols.is_open());
            ensure!(is_live, TraceEnded, "a pullback was used after its trace had ended");
            let Cotangents { structure, sizes, types, .. } = &self.cotangents;
            let alike = cotangents.structure == *structure
                && cotangents.sizes == *sizes
                && cotangents.leaves.len() == types.len();
            ensure!(alike, Argument, "the cotangents do not have the structure of the output");
            let pairs = cotangents.leaves.iter().zip(types);
            pairs
                .filter_map(|(seed, ty)| Some(seed.with_type(ty.as_ref()?, "a cotangent")))
                .collect()
        })?;
        let reached = self.cotangents.reach.of(&seeds);
        let mut gradients = (self.backward)(seeds)?.into_iter().zip(reached.iter());
        tree::map(&self.params, |param| {
            if !param.is_trainable() {
                return no_gradient(param);
            }
            let (gradient, is_reached) = gradients.next().expect("one for each trainable leaf");
            Ok(gradient.beside(param)?.unreached_if(!is_reached))
        })
    }
}

/// Frozen, unreached zeros like `leaf`, all in one element.
pub(crate) fn no_gradient(leaf: &Tensor) -> Result<Tensor> {
    let zero = Tensor::number(Scalar::Int(0), leaf.dtype()).unreached_if(true);
    Ok(zero.take_view(Op::Broadcast(leaf.ty().shape.clone()))?.frozen(true))
}
