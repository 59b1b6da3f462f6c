//! A layer whose weight alone is quantised.

use cranegrad::custom::named;
use cranegrad::{DType, Result, Tensor, Tree};

use super::require;

/// How many bits a level of a [`Linear`] has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Bits {
    /// From -127 to 127, as `i8`.
    Eight,
    /// From -7 to 7, two in each `u8`.
    Four,
}

/// A linear layer with a weight of small integers, and a scale for each group of a row's. Inputs and
/// results are floats, and gradients pass to the input and the bias, so adapters around it can be trained.
///
/// ```
/// use cranegrad::quantized::{Bits, Linear};
/// use cranegrad::Tensor;
///
/// let weight = Tensor::from_slice(&[7.0_f32, -3.2, 0.5, 3.5], [1, 4])?;
/// let layer = Linear::quantize(&weight, None, Bits::Four, 2)?;
/// assert_eq!(layer.weight()?.to_vec::<f32>()?, [7.0, -3.0, 0.5, 3.5]);
/// assert_eq!(layer.forward(&weight.full_like(1)?)?.to_vec::<f32>()?, [8.0]);
/// # Ok::<(), cranegrad::Error>(())
/// ```
#[derive(Clone, Debug, Tree)]
pub struct Linear {
    /// `i8[out, in]` or `u8[out, in / 2]`, as [`Tensor::quantized_linear`] takes them.
    pub levels: Tensor,
    /// `[out, groups]`.
    #[tree(frozen)]
    pub scales: Tensor,
    /// `[out]`.
    pub bias: Option<Tensor>,
}

impl Linear {
    /// Rounds `weight`, which is `[out, in]` and finite, to the nearest levels. Each `group` of consecutive
    /// elements of a row gets the scale that makes its largest magnitude the highest level. The scales are
    /// `f32`, or `f64` if the weight is. It computes them at once, so it cannot be called inside `jit`.
    pub fn quantize(
        weight: &Tensor,
        bias: Option<&Tensor>,
        bits: Bits,
        group: usize,
    ) -> Result<Linear> {
        named("quantize_weight", [weight].into_iter().chain(bias), || {
            require!(weight.dtype().is_float(), DType, "the weight must be floats");
            require!(weight.rank() == 2, Shape, "the weight must be a matrix");
            let (outputs, inputs) = (weight.shape()[0], weight.shape()[1]);
            let has_outputs = bias.is_none_or(|bias| *bias.shape() == [outputs]);
            require!(
                has_outputs,
                Shape,
                "the bias must have an element for each of {outputs} outputs"
            );
            let divides = group > 0 && inputs.is_multiple_of(group);
            require!(divides, Argument, "{inputs} inputs do not make groups of {group}");
            let is_even = bits == Bits::Eight || inputs.is_multiple_of(2);
            require!(is_even, Shape, "4-bit levels need an even number of inputs, not {inputs}");

            let highest = if bits == Bits::Eight { 127 } else { 7 };
            let wide = weight.detach()?.to(weight.dtype().widened())?;
            let groups = wide.reshape([outputs, inputs / group, group])?;
            let peaks = groups.abs()?.amax(&[2], true)?;
            let peaks = peaks.ensure(&peaks.lt(f64::INFINITY)?, "the weight must be finite")?;
            // Rounded up, the scale of the largest float would make its level infinite.
            let scales = peaks.div(highest)?;
            let epsilon =
                if wide.dtype() == DType::F32 { f32::EPSILON.into() } else { f64::EPSILON };
            let fits = scales.mul(highest)?.lt(f64::INFINITY)?;
            let scales = scales.r#where(&fits, scales.mul(1.0 - epsilon)?)?;
            let levels = groups
                .div(scales.r#where(&scales.gt(0)?, 1)?)?
                .round()?
                .clamp(-highest, highest)?;
            let levels = match bits {
                Bits::Eight => levels.to(DType::I8)?.reshape([outputs, inputs])?,
                Bits::Four => {
                    let pairs = levels.to(DType::I32)?.bitwise_and(15)?.reshape([
                        outputs,
                        inputs / 2,
                        2,
                    ])?;
                    pairs.select(2, 0)?.add(pairs.select(2, 1)?.mul(16)?)?.to(DType::U8)?
                }
            };
            let layer = Linear {
                levels,
                scales: scales.reshape([outputs, inputs / group])?,
                bias: bias.cloned(),
            };
            // Until they are computed, the levels would keep the floats alive.
            cranegrad::eval(&layer).map(|()| layer)
        })
    }

    /// Maps `[..., in]` to `[..., out]`.
    pub fn forward(&self, input: &Tensor) -> Result<Tensor> {
        input.quantized_linear(&self.levels, &self.scales, self.bias.as_ref())
    }

    /// The weight that the levels and the scales stand for, in the scales' dtype.
    pub fn weight(&self) -> Result<Tensor> {
        named("dequantize_weight", [&self.levels, &self.scales], || {
            let has_rows = self.scales.rank() == 2 && self.levels.rank() == 2;
            require!(has_rows, Shape, "the levels and the scales must be matrices");
            let mut levels = self.levels.to(DType::I32)?;
            if self.levels.dtype() == DType::U8 {
                let halves = Tensor::stack([levels.bitwise_and(15)?, levels.floor_divide(16)?], 2)?;
                levels = halves.bitwise_xor(8)?.sub(8)?.flatten(1, 2)?;
            }
            let (outputs, groups) = (self.scales.size(0)?, self.scales.size(1)?);
            let group = levels.size(1)? / groups.clone().max(1);
            let grouped = levels.reshape([outputs, groups, group])?.to(self.scales.dtype())?;
            grouped.mul(self.scales.unsqueeze(2)?)?.flatten(1, 2)
        })
    }
}
