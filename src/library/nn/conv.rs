//! Convolutions. The rank of the weight says how many spatial dims there are.

use super::layers::within_root;
use crate::error::{ensure, error};
use crate::tensor::trace::named;
use crate::{ConvOptions, DType, Generator, Result, Tensor, Tree};

/// A convolution over 1, 2 or 3 dims: see [`Tensor::conv2d`].
#[derive(Clone, Debug, Tree)]
pub struct Conv {
    /// Of the shape `[outputs, inputs / groups, kernel..]`.
    pub weight: Tensor,
    /// Of the shape `[outputs]`.
    pub bias: Option<Tensor>,
    /// The stride, the padding and the rest.
    #[tree(static)]
    pub options: ConvOptions,
}

impl Conv {
    /// With a size in `kernel` for each dim, and initialised as in PyTorch.
    pub fn new(
        inputs: usize,
        outputs: usize,
        kernel: &[usize],
        options: ConvOptions,
        dtype: DType,
        random: &Generator,
    ) -> Result<Conv> {
        let [weight, bias] = drawn([outputs, inputs], kernel, outputs, &options, dtype, random)?;
        Ok(Conv { weight, bias: Some(bias), options })
    }

    /// Maps `[batch, inputs, ..]` to `[batch, outputs, ..]`.
    #[track_caller]
    pub fn forward(&self, x: &Tensor) -> Result<Tensor> {
        let (weight, bias, options) = (&self.weight, self.bias.as_ref(), self.options.clone());
        match weight.rank() {
            3 => x.conv1d_with(weight, bias, options),
            5 => x.conv3d_with(weight, bias, options),
            _ => x.conv2d_with(weight, bias, options),
        }
    }
}

/// A transposed convolution over 1 or 2 dims: see [`Tensor::conv_transpose2d`].
#[derive(Clone, Debug, Tree)]
pub struct ConvTranspose {
    /// Of the shape `[inputs, outputs / groups, kernel..]`.
    pub weight: Tensor,
    /// Of the shape `[outputs]`.
    pub bias: Option<Tensor>,
    /// The stride, the padding and the rest.
    #[tree(static)]
    pub options: ConvOptions,
}

impl ConvTranspose {
    /// With a size in `kernel` for each dim, and initialised as in PyTorch.
    pub fn new(
        inputs: usize,
        outputs: usize,
        kernel: &[usize],
        options: ConvOptions,
        dtype: DType,
        random: &Generator,
    ) -> Result<ConvTranspose> {
        let [weight, bias] = drawn([inputs, outputs], kernel, outputs, &options, dtype, random)?;
        Ok(ConvTranspose { weight, bias: Some(bias), options })
    }

    /// Maps `[batch, inputs, ..]` to `[batch, outputs, ..]`.
    #[track_caller]
    pub fn forward(&self, x: &Tensor) -> Result<Tensor> {
        let (weight, bias, options) = (&self.weight, self.bias.as_ref(), self.options.clone());
        match weight.rank() {
            3 => x.conv_transpose1d_with(weight, bias, options),
            _ => x.conv_transpose2d_with(weight, bias, options),
        }
    }
}

/// A weight whose first dims are these `channels`, the second for one group, and a bias of `outputs`.
fn drawn(
    channels: [usize; 2],
    kernel: &[usize],
    outputs: usize,
    options: &ConvOptions,
    dtype: DType,
    random: &Generator,
) -> Result<[Tensor; 2]> {
    named("Conv::new", [], || {
        ensure!(
            (1..=3).contains(&kernel.len()),
            Argument,
            "the kernel {kernel:?} must have 1, 2 or 3 sizes"
        );
        let divides = |&groups: &usize| {
            groups > 0 && channels.iter().all(|count| count.is_multiple_of(groups))
        };
        let groups = usize::try_from(options.groups).ok().filter(divides);
        let groups = groups.ok_or_else(|| {
            error!(Argument, "{} groups do not divide the channels {channels:?}", options.groups)
        })?;
        let shape = [&[channels[0], channels[1] / groups], kernel].concat();
        let fan_in = shape[1..].iter().copied().fold(1, usize::saturating_mul);
        Ok([
            within_root(&shape, fan_in, dtype, random)?,
            within_root(&[outputs], fan_in, dtype, random)?,
        ])
    })
}
