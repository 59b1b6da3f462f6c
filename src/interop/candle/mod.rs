//! Functions as ops of [candle](candle_core), on its CPU device. `docs/candle.md` is the guide.

mod graph;
mod storage;

use candle_core::Tensor;

use self::storage::Storages;
use crate::interop::adapter;
use crate::interop::host::Function;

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
    let run = || adapter::forward(function, &Storages::new(inputs.iter().copied()).views()?);
    let (outputs, saved) = run().map_err(wrap)?;
    graph::attach(inputs, outputs, saved)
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
