//! The linear layer with dynamic scaling: each cast measures its own operand.

use cranegrad::custom::{Context, CustomOp, named};
use cranegrad::{Result, Tensor};

use super::Cast::{self, Axiswise, Tensorwise};
use super::Format::{E4M3, E5M2};
use super::layer::{Gemm, Scaled, gradients, on_rows};
use super::scale::{amax, scale_for};

/// The casts of each matmul of [`linear_with`]. `None` leaves a matmul unquantised, and `g` is
/// the output's gradient.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[must_use]
#[non_exhaustive]
pub struct LinearOptions {
    output_gemm: Option<[Cast; 2]>,
    grad_input_gemm: Option<[Cast; 2]>,
    grad_weight_gemm: Option<[Cast; 2]>,
    pow2_scales: bool,
}

impl Default for LinearOptions {
    fn default() -> Self {
        LinearOptions {
            output_gemm: Some([E4M3, E4M3].map(Tensorwise)),
            grad_input_gemm: Some([E5M2, E4M3].map(Tensorwise)),
            grad_weight_gemm: Some([E5M2, E4M3].map(Tensorwise)),
            pow2_scales: false,
        }
    }
}

impl LinearOptions {
    /// The casts in `input · weightᵀ`. By default both are tensorwise `E4M3`.
    pub fn output_gemm(self, casts: impl Into<Option<[Cast; 2]>>) -> Self {
        Self { output_gemm: casts.into(), ..self }
    }

    /// The casts in `g · weight`. By default tensorwise `E5M2` and `E4M3`.
    pub fn grad_input_gemm(self, casts: impl Into<Option<[Cast; 2]>>) -> Self {
        Self { grad_input_gemm: casts.into(), ..self }
    }

    /// The casts in `gᵀ · input`. By default tensorwise `E5M2` and `E4M3`.
    pub fn grad_weight_gemm(self, casts: impl Into<Option<[Cast; 2]>>) -> Self {
        Self { grad_weight_gemm: casts.into(), ..self }
    }

    /// Whether scales are rounded down to powers of two. By default they are not.
    pub fn pow2_scales(self, pow2_scales: bool) -> Self {
        Self { pow2_scales, ..self }
    }
}

/// `input · weightᵀ + bias`, with the operands of this matmul and of the two in backward cast to
/// float8. The shapes are `[.., in]`, `[out, in]` and `[out]`, and the dtype is one of `f16`, `bf16`
/// and `f32`.
pub fn linear(input: &Tensor, weight: &Tensor, bias: Option<&Tensor>) -> Result<Tensor> {
    linear_with(input, weight, bias, LinearOptions::default())
}

/// [`linear`], with a choice of casts for each matmul.
pub fn linear_with(
    input: &Tensor,
    weight: &Tensor,
    bias: Option<&Tensor>,
    options: LinearOptions,
) -> Result<Tensor> {
    named("float8_linear", [input, weight].into_iter().chain(bias), || {
        on_rows([input, weight], bias, |operands| Dynamic(options).call(operands))
    })
}

/// An axiswise scale does not survive a transpose, so backward casts the original operands itself.
struct Dynamic(LinearOptions);

impl Dynamic {
    fn multiply(&self, gemm: Gemm, operands: [&Tensor; 2]) -> Result<Tensor> {
        let casts = match gemm {
            Gemm::Output => self.0.output_gemm,
            Gemm::GradInput => self.0.grad_input_gemm,
            Gemm::GradWeight => self.0.grad_weight_gemm,
        };
        let scaled = |side: usize| {
            let x = operands[side];
            let (format, dim) = match casts.map(|casts| casts[side]) {
                Some(Tensorwise(format)) => (format, None),
                Some(Axiswise(format)) => (format, Some(gemm.summed()[side])),
                None => return Ok(Scaled::uncast(x)),
            };
            Scaled::new(x, scale_for(&amax(x, dim)?, format, self.0.pow2_scales)?, format)
        };
        gemm.multiply(&scaled(0)?, &scaled(1)?, operands[0].dtype())
    }
}

impl CustomOp for Dynamic {
    fn forward(&self, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        Ok(vec![self.multiply(Gemm::Output, [&inputs[0], &inputs[1]])?.add(&inputs[2])?])
    }

    fn backward(&self, context: &Context, grads: &[Tensor]) -> Result<Vec<Option<Tensor>>> {
        let g = &grads[0];
        gradients(context, g, |gemm, other| self.multiply(gemm, [g, &context.saved()[other]]))
    }

    fn name(&self) -> &str {
        "float8_linear"
    }
}
