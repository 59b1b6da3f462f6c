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
//! The learning rate is a run-time scalar, so a schedule never recompiles. The other options are
//! static. A float narrower than `f32` has its state in `f32`, and is rounded once, after its update.
//!
//! A step leaves a leaf and its state as they are if the leaf is frozen or is no float, or if its
//! gradient is [unreached](Tensor::is_unreached). A gradient that only happens to be zero still steps.
//! By tape, [`take_grads`] gives the gradients.
//!
//! A leaf that is frozen from the start has no state. The first step after it is thawed adds that,
//! so the optimiser which it returns has more leaves, and cannot be copied into the old one.
//!
//! Two trainable leaves that are the same tensor, or overlapping views of one, are an error. To tie
//! weights, hold the tensor once and use it twice. To train them apart, give one
//! [`copied`](Tensor::copied).

mod adamw;
mod sgd;
mod slots;
mod tape;
mod ties;

pub use adamw::{AdamW, AdamWOptions};
pub use sgd::{Sgd, SgdOptions};
pub use tape::take_grads;

use crate::error::{Result, ensure};
use crate::{DType, Tensor};

/// The learning rate in `f64`.
fn checked_rate(rate: &Tensor) -> Result<Tensor> {
    ensure!(rate.rank() == 0, Shape, "the learning rate must have rank 0, not {}", rate.rank());
    ensure!(rate.dtype() != DType::Bool, DType, "the learning rate must be a number, not a bool");
    rate.ensure_within(0.0..=f64::MAX, "the learning rate must be finite and at least 0, not {}")?;
    rate.to(DType::F64)
}

fn check_non_negative(name: &str, value: f64) -> Result<()> {
    let is_legal = value.is_finite() && value >= 0.0;
    ensure!(is_legal, Argument, "{name} must be finite and at least 0, not {value}");
    Ok(())
}
