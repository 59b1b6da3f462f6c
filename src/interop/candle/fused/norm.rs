//! The norms over the last dim. Their setting is the bits of `eps`, so that even a NaN equals itself.

use candle_core::{Result, Tensor};

use super::call::Call;
use super::formula::Formula;

static RMS_NORM: Formula<u32> = Formula::new(|eps, inputs| {
    let (xs, alpha) = (&inputs[0], &inputs[1]);
    xs.rms_norm([xs.size(-1)?], Some(alpha), f32::from_bits(eps).into())
});

static LAYER_NORM: Formula<u32> = Formula::new(|eps, inputs| {
    let (xs, alpha, beta) = (&inputs[0], &inputs[1], &inputs[2]);
    xs.layer_norm([xs.size(-1)?], Some(alpha), Some(beta), f32::from_bits(eps).into())
});

/// `candle_nn::ops::rms_norm`, with gradients: `xs / sqrt(mean(xs²) + eps) * alpha`, over the last dim.
///
/// # Errors
/// As for [`apply`](crate::candle::apply). Both must have one float dtype, and `alpha` must be a vector as
/// long as the last dim of `xs`.
pub fn rms_norm(xs: &Tensor, alpha: &Tensor, eps: f32) -> Result<Tensor> {
    normalise("rms_norm", &RMS_NORM, &[xs, alpha], eps)
}

/// `candle_nn::ops::layer_norm`, with gradients: `(xs - mean) / sqrt(variance + eps) * alpha + beta`, over
/// the last dim.
///
/// # Errors
/// As for [`rms_norm`], with `beta` like `alpha`.
pub fn layer_norm(xs: &Tensor, alpha: &Tensor, beta: &Tensor, eps: f32) -> Result<Tensor> {
    normalise("layer_norm", &LAYER_NORM, &[xs, alpha, beta], eps)
}

fn normalise(
    op: &'static str,
    formula: &Formula<u32>,
    operands: &[&Tensor],
    eps: f32,
) -> Result<Tensor> {
    let call = Call::of_floats(op, operands)?;
    let width = call.width()?;
    let fits = operands[1..].iter().all(|parameter| parameter.dims() == [width]);
    call.check_shape(fits, "each parameter must be a vector as long as the last dim of `xs`")?;
    call.run(&formula.with(eps.to_bits()), operands)
}
