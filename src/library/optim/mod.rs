//! Optimisers, with PyTorch's update rules and defaults.
//!
//! An optimiser is a value: `step` returns the new parameters and the new optimiser. It is also a
//! [`Tree`](crate::Tree), so forward, backward and the update compile as one program.
//!
//! ```
//! use cranegrad::optim::{AdamW, AdamWOptions};
//! use cranegrad::{Tensor, grad, jit};
//!
//! let step = jit(|(w, optimiser, rate): (&Tensor, &AdamW, &Tensor)| {
//!     let gradient = grad(w, |w| w.sub(3)?.square()?.sum_all())?;
//!     optimiser.step(w, &gradient, rate)
//! });
//! let mut w = Tensor::from_slice(&[0.0_f32], [1])?;
//! let mut optimiser = AdamW::new(&w, AdamWOptions::default().weight_decay(0.0))?;
//! for n in 0..200 {
//!     (w, optimiser) = step.call((&w, &optimiser, 0.1 * 0.995_f64.powi(n)))?;
//! }
//! assert!((w.item::<f32>()? - 3.0).abs() < 0.01);
//! assert_eq!(step.compiles(), 1);
//! # Ok::<(), cranegrad::Error>(())
//! ```
//!
//! `step_` writes in place instead. The learning rate and the other [`Hyperparameters`] of a step are
//! run-time scalars, so a [schedule] never recompiles. A float narrower than `f32` has its state in `f32`, and is rounded once, after its update.
//!
//! A step leaves a leaf and its state as they are if the leaf is frozen or is no float, or if its
//! gradient is [unreached](Tensor::is_unreached). A gradient that only happens to be zero still steps.
//! By tape, a step is `optimiser.step_(&params, &take_grads(&params)?, rate)`.
//!
//! A leaf that is frozen from the start has no state. The first step after it is thawed adds that,
//! so the optimiser which it returns has more leaves, and cannot be copied into the old one.
//!
//! Two trainable leaves that are the same tensor, or overlapping views of one, are an error. To tie
//! weights, hold the tensor once and use it twice. To train them apart, give one
//! [`copied`](Tensor::copied).

mod adamw;
mod hyperparameters;
mod scaler;
pub mod schedule;
mod sgd;
mod slots;
mod tape;
mod ties;

pub use adamw::{AdamW, AdamWOptions};
pub use hyperparameters::Hyperparameters;
pub use scaler::GradScaler;
pub use sgd::{Sgd, SgdOptions};
pub use tape::take_grads;

use crate::error::{Result, ensure};
use crate::tensor::trace::{named, no_grad};
use crate::tensor::{exclusively, tree};
use crate::{Tensor, Tree};

/// Writes what `step` gives over the `old` parameters and optimiser.
fn in_place<T: Tree, O: Tree>(
    name: &str,
    old: (&T, &O),
    step: impl FnOnce() -> Result<(T, O)>,
) -> Result<()> {
    let targets = [tree::flatten(old.0)?.leaves, tree::flatten(old.1)?.leaves].concat();
    named(name, [], || {
        exclusively(&targets, || {
            let new = tree::flatten(&no_grad(step)?)?.leaves;
            ensure!(
                new.len() == targets.len(),
                Argument,
                "a parameter has been thawed, and only `step` can add its state"
            );
            tree::copy_(&targets, &new)
        })
    })
}

/// `sum` plus `weight` times `grads`: the gradient of several batches, for one step. A leaf stays
/// [unreached](Tensor::is_unreached) if it is in both. By tape, `backward` adds up by itself.
pub fn accumulate<T: Tree>(sum: Option<&T>, grads: &T, weight: impl Into<Tensor>) -> Result<T> {
    let weight = weight.into();
    let weighted = tree::map(grads, |grad| {
        if grad.is_trainable() { grad.mul(&weight)?.to(grad.dtype()) } else { Ok(grad.clone()) }
    })?;
    let Some(sum) = sum else { return Ok(weighted) };
    tree::zip(
        sum,
        &weighted,
        |sum, grad| if grad.is_trainable() { sum.add(grad) } else { Ok(sum.clone()) },
    )
}

fn check_non_negative(name: &str, value: f64) -> Result<()> {
    let is_legal = value.is_finite() && value >= 0.0;
    ensure!(is_legal, Argument, "{name} must be finite and at least 0, not {value}");
    Ok(())
}
