//! Define-by-run, as users see it.

use std::sync::{Arc, Mutex};

use super::{Hooks, Leaf, Link, Variable};
use crate::error::{Result, ensure, error};
use crate::runtime::lock;
use crate::tensor::trace::{self, Mode};
use crate::tensor::tree::{self, Tree};
use crate::tensor::{Tensor, transaction};

impl Tensor {
    /// A new *leaf* with this float tensor's values: what is computed from it is put on a tape, and
    /// [`backward`](Tensor::backward) adds to its [`grad`](Tensor::grad).
    ///
    /// Any Rust control flow may lie between the two. Forward and backward are each fused, compiled
    /// and cached by their structure; scalars, and sizes that are seen to change, are inputs.
    ///
    /// ```
    /// use cranegrad::{Tensor, no_grad};
    ///
    /// let w = Tensor::from_slice(&[3.0_f32], [1])?.with_grad()?;
    /// loop {
    ///     let loss = w.sub(1)?.square()?.sum_all()?;
    ///     if loss.item::<f32>()? < 1e-6 {
    ///         break;
    ///     }
    ///     loss.backward()?;
    ///     no_grad(|| w.sub_(w.take_grad().unwrap().mul(0.25)?))?;
    /// }
    /// assert!((w.item::<f32>()? - 1.0).abs() < 1e-3);
    /// # Ok::<(), cranegrad::Error>(())
    /// ```
    pub fn with_grad(&self) -> Result<Tensor> {
        trace::named("with_grad", [self], || {
            outside_traces()?;
            ensure!(self.dtype().is_float(), DType, "only a float has a gradient");
            let lazy = self.variable()?.lazy;
            let is_whole = self.ty().numel() == self.root().ty().numel();
            let source = if is_whole { self.root() } else { self }.downgrade();
            let leaf = Leaf { source, grad: Mutex::default(), hooks: Hooks::default() };
            Ok(self.with_variable(Variable { lazy, link: Some(Link::Leaf(leaf.into())) }))
        })
    }

    /// Whether this tensor is on the tape: a leaf, or computed from one. A traced tensor is not.
    pub fn requires_grad(&self) -> bool {
        !self.is_detached() && self.storage().is_some_and(|own| own.variable().link.is_some())
    }

    /// The sum of the gradients that this leaf has had so far, if it has had any. A write to the
    /// result changes that sum.
    pub fn grad(&self) -> Option<Tensor> {
        lock(&self.leaf()?.grad).clone()
    }

    /// Takes this leaf's [`grad`](Tensor::grad) away, so that a new sum starts.
    pub fn take_grad(&self) -> Option<Tensor> {
        lock(&self.leaf()?.grad).take()
    }

    /// Adds the gradient of this one float to each leaf that it was computed from. That frees the tape
    /// behind it, except within [`retain_graph`](crate::retain_graph).
    pub fn backward(&self) -> Result<()> {
        let one = trace::named("backward", [self], || {
            outside_traces()?;
            ensure!(
                self.ty().numel() == 1,
                Shape,
                "there must be one element; or use `cranegrad::backward`"
            );
            self.full_like(1)
        })?;
        backward(self, &one)
    }

    /// The gradient of this one float by each tensor of `inputs`, as `torch.autograd.grad` with `create_graph`.
    ///
    /// The inputs may be any tensors on the tape, and no leaf's [`grad`](Tensor::grad) changes. The tape stays, and
    /// the gradients are on it, unless under [`no_grad`](crate::no_grad). An input that is frozen, is no float or
    /// is not reached gets [unreached](Tensor::is_unreached) zeros.
    ///
    /// ```
    /// use cranegrad::Tensor;
    ///
    /// let x = Tensor::from_slice(&[3.0_f32], [1])?.with_grad()?;
    /// let square = x.square()?;
    /// let (by_x, by_square) = square.mul(&x)?.gradients(&(x.clone(), square))?;
    /// assert_eq!((by_x.item::<f32>()?, by_square.item::<f32>()?), (27.0, 3.0));
    /// assert_eq!(by_x.gradients(&x)?.item::<f32>()?, 18.0);
    /// # Ok::<(), cranegrad::Error>(())
    /// ```
    pub fn gradients<T: Tree>(&self, inputs: &T) -> Result<T> {
        let (one, targets) = trace::named("gradients", [self], || {
            outside_traces()?;
            ensure!(self.dtype().is_float(), DType, "only a float has a gradient");
            ensure!(self.ty().numel() == 1, Shape, "there must be one element; reduce it first");
            let target = |(path, input): (String, Tensor)| {
                let link = input.variable()?.link;
                link.ok_or_else(|| {
                    let name = if path.is_empty() { String::new() } else { format!("`{path}`: ") };
                    error!(Gradient, "the input {name}{input:?} is not on the tape")
                })
            };
            let trainable =
                tree::named_leaves(inputs)?.into_iter().filter(|(_, input)| input.is_trainable());
            Ok((self.full_like(1)?.variable()?, trainable.map(target).collect::<Result<Vec<_>>>()?))
        })?;
        // A gradient that is constant is off the tape, and its own gradient is zeros.
        let mut found = match self.requires_grad() {
            true => transaction(|| super::backward::gradients(self.variable()?, one, &targets))?
                .into_iter(),
            false => Vec::new().into_iter(),
        };
        tree::map(inputs, |input| {
            match input.is_trainable().then(|| found.next()).flatten().flatten() {
                Some(gradient) => gradient.beside(input),
                None => Ok(input.full_like(0)?.unreached_if(true)),
            }
        })
    }

    /// Has each later backward pass show `hook` this tensor's whole gradient. If it gives a tensor,
    /// that takes the gradient's place. It belongs to the tensor's present value: after a write, or
    /// for a view, a write to its base, it still sees only the gradient of the value that was.
    pub fn register_hook(
        &self,
        hook: impl Fn(&Tensor) -> Result<Option<Tensor>> + Send + Sync + 'static,
    ) -> Result<()> {
        trace::named("register_hook", [self], || {
            outside_traces()?;
            let link = self.variable()?.link.ok_or_else(untracked)?;
            if let Some(view) = self.as_view() {
                view.on_tape.pin();
            }
            match link {
                Link::Leaf(leaf) => leaf.hooks.add(Arc::new(hook)),
                Link::Result(node, number) => node.hooks[number].add(Arc::new(hook)),
            }
            Ok(())
        })
    }

    pub(crate) fn leaf(&self) -> Option<Arc<Leaf>> {
        if let Link::Leaf(leaf) = self.variable().ok()?.link? { Some(leaf) } else { None }
    }
}

/// Adds the gradient of `Σ output · cotangent` to each leaf that the outputs were computed from.
///
/// The two trees must be alike. Outputs that are not on the tape are ignored, but one must be. After
/// an error, no gradient has changed, and whatever backward wrote is as it was. Otherwise the tape behind
/// the outputs is freed, except within [`retain_graph`](crate::retain_graph).
pub fn backward<T: Tree>(outputs: &T, cotangents: &T) -> Result<()> {
    let (outputs, cotangents) = (tree::flatten(outputs)?, tree::flatten(cotangents)?);
    let (outputs, seeds) = trace::named("backward", &outputs.leaves, || {
        outside_traces()?;
        let alike = outputs.is_like(&cotangents);
        ensure!(alike, Argument, "the cotangents do not have the structure of the outputs");
        let pairs =
            outputs.leaves.iter().zip(&cotangents.leaves).filter(|(y, _)| y.requires_grad());
        let seeded = |(output, cotangent): (&Tensor, &Tensor)| {
            let seed = cotangent.with_type(output.ty(), "a cotangent")?.variable()?.lazy;
            Ok((output.variable()?, Variable::from(seed)))
        };
        let (outputs, seeds): (Vec<_>, Vec<_>) = pairs.map(seeded).collect::<Result<_>>()?;
        if outputs.is_empty() { Err(untracked()) } else { Ok((outputs, seeds)) }
    })?;
    let mode = Mode { records_grad: false, ..Mode::current() };
    transaction(|| mode.run(|| super::backward::run(outputs, seeds)))
}

fn untracked() -> crate::Error {
    error!(Gradient, "it was not computed from a tensor that requires a gradient")
}

fn outside_traces() -> Result<()> {
    let is_traced = trace::is_open();
    ensure!(!is_traced, TracedData, "there is no tape in a trace; use `grad`, or a custom op");
    Ok(())
}
