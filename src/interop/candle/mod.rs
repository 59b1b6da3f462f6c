//! Functions as ops of [candle](candle_core), on its CPU device, and candle-nn's fused ops with gradients.
//! `docs/candle.md` is the guide.

mod fused;
mod graph;
mod storage;

use candle_core::Tensor;

pub use self::fused::attention::sdpa;
pub use self::fused::norm::{layer_norm, rms_norm};
pub use self::fused::rope::{rope, rope_i, rope_thd};
pub use self::fused::softmax::{cross_entropy, softmax_last_dim};
use self::storage::Storages;
use crate::interop::adapter::{self, Filled};
use crate::interop::host::{Function, Saved};

/// The outputs of `function` for `inputs`, which candle's `backward` differentiates.
///
/// The inputs are read where they lie, with any strides. Those in `u32` reach the function as `i64`, and an
/// output in `bool` comes back as `u8`. Only float inputs that candle tracks get gradients, and if there is
/// none, nothing is saved.
///
/// # Errors
/// A [`cranegrad::Error`](crate::Error) inside [`candle_core::Error::WrappedContext`], if the function fails,
/// a tensor is not on the CPU, or one side lacks its dtype. `backward` gives one too if it meets a gradient
/// that came from this op, which has no second derivative.
pub fn apply(function: &Function, inputs: &[&Tensor]) -> candle_core::Result<Vec<Tensor>> {
    let (outputs, saved) = forward(function, inputs).map_err(wrap)?;
    graph::attach(inputs, outputs, saved)
}

fn forward(function: &Function, inputs: &[&Tensor]) -> crate::Result<(Vec<Filled>, Saved)> {
    adapter::forward(function, &Storages::new(inputs.iter().copied()).views()?)
}

/// Whether `tensor` needs a gradient. `track_op` alone also holds for integers computed from a variable.
fn is_tracked(tensor: &Tensor) -> bool {
    tensor.track_op() && tensor.dtype().is_float()
}

/// `error` as candle's, in the variant that keeps its type, which `Error::wrap` would lose.
fn wrap(error: crate::Error) -> candle_core::Error {
    let context = "in a cranegrad function".into();
    candle_core::Error::WrappedContext { wrapped: Box::new(error), context }
}
