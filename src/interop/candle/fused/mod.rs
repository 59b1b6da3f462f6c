//! candle-nn's fused ops, with gradients.
//!
//! Each op checks its operands as candle-nn does, where our own ops would broadcast or promote them. It then
//! runs a formula in our ops, whose compiled code the whole process shares.

pub mod attention;
mod call;
mod formula;
pub mod norm;
pub mod rope;
pub mod softmax;

use crate::{Result, Tensor};

/// `x` in at least `f32`, so that a formula rounds only once, at its end.
fn widened(x: &Tensor) -> Result<Tensor> {
    x.to(x.dtype().widened())
}
