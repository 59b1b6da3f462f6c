//! Transposed convolutions. Each is the composite for the gradient of a convolution's input.

use cranegrad_ir::{Convolution, ConvolutionResult, Shape, Sliding};

use super::ConvOptions;
use super::autocast::layer_op;
use super::broadcast::agree;
use super::dims::{per_group, within};
use super::window::per_dim;
use crate::error::{Result, ensure};
use crate::tensor::Tensor;
use crate::tensor::trace::apply;

impl Tensor {
    /// The transpose of [`conv1d`](Tensor::conv1d), of `[batch, in, length]` with the filters `[in, out, taps]`.
    #[track_caller]
    pub fn conv_transpose1d(&self, weight: &Tensor, bias: Option<&Tensor>) -> Result<Tensor> {
        self.conv_transpose1d_with(weight, bias, ConvOptions::default())
    }

    /// [`conv_transpose1d`](Tensor::conv_transpose1d), with options. They are those of the convolution that
    /// it is the transpose of.
    #[track_caller]
    pub fn conv_transpose1d_with(
        &self,
        weight: &Tensor,
        bias: Option<&Tensor>,
        options: ConvOptions,
    ) -> Result<Tensor> {
        layer_op("conv_transpose1d", (self, weight, bias), |x, weight, bias| {
            x.spread(1, weight, bias, &options)
        })
    }

    /// The transpose of [`conv2d`](Tensor::conv2d), of `[batch, in, height, width]` with the filters
    /// `[in, out, rows, columns]`.
    #[track_caller]
    pub fn conv_transpose2d(&self, weight: &Tensor, bias: Option<&Tensor>) -> Result<Tensor> {
        self.conv_transpose2d_with(weight, bias, ConvOptions::default())
    }

    /// [`conv_transpose2d`](Tensor::conv_transpose2d), with options. They are those of the convolution that
    /// it is the transpose of.
    ///
    /// ```
    /// use cranegrad::{ConvOptions, DType, Tensor};
    ///
    /// let (images, filters) = (Tensor::ones([8, 16, 4, 4], DType::F32)?, Tensor::ones([16, 3, 2, 2], DType::F32)?);
    /// let doubled = images.conv_transpose2d_with(&filters, None, ConvOptions::default().stride(&[2]))?;
    /// assert_eq!(doubled.shape(), [8, 3, 8, 8]);
    /// # Ok::<(), cranegrad::Error>(())
    /// ```
    #[track_caller]
    pub fn conv_transpose2d_with(
        &self,
        weight: &Tensor,
        bias: Option<&Tensor>,
        options: ConvOptions,
    ) -> Result<Tensor> {
        layer_op("conv_transpose2d", (self, weight, bias), |x, weight, bias| {
            x.spread(2, weight, bias, &options)
        })
    }

    /// The transposed convolution over `dims` spatial dims.
    fn spread(
        &self,
        dims: usize,
        weight: &Tensor,
        bias: Option<&Tensor>,
        options: &ConvOptions,
    ) -> Result<Tensor> {
        if self.is_unbatched(dims, weight, bias)? {
            return self.with_new_axis(0)?.spread(dims, weight, bias, options)?.without_axis(0);
        }
        let (batch, channels, expected) =
            (&self.extents()[0], &self.extents()[1], &weight.extents()[0]);
        ensure!(
            agree(channels, expected)?,
            Shape,
            "the weight is for {expected} channels, not {channels}"
        );
        let (groups, filters) = (options.groups, per_group(expected, options.groups)?);
        let sliding = options.sliding.sliding(dims)?;
        let extras = per_dim(&options.output_padding, dims, 0, "output padding")?;

        self.in_wide_float(|x| {
            let (mut x, mut extents) = (x.transpose(0, 1)?, Shape::new());
            for (axis, (&Sliding { stride, padding, dilation }, extra)) in
                (2..).zip(sliding.iter().zip(extras))
            {
                let (places, taps) = (&self.extents()[axis], &weight.extents()[axis]);
                let is_legal = extra < stride.max(dilation);
                ensure!(
                    is_legal,
                    Argument,
                    "the output padding {extra} must be below the stride or the dilation"
                );
                let len = (places - 1) * stride + (taps - 1) * dilation + (1 + extra - 2 * padding);
                ensure!(within(1, places)? && within(1, &len)?, Shape, "dim {axis} would be empty");
                extents.push(len);
                if extra >= stride {
                    // A convolution of the result would have more places.
                    x = x.extended(axis, &(places + extra / stride), 0)?;
                }
            }
            let shape = [&[&weight.extents()[1] * groups, batch.clone()], &extents[..]].concat();
            let by_group = |x: &Tensor| {
                x.reshape_to(&[&[groups.into(), filters.clone()], &x.extents()[1..]].concat())
            };
            let transposed = Convolution { result: ConvolutionResult::Input, sliding, extents };
            let output =
                apply(transposed.into_op(), &[&by_group(&weight.widened()?)?, &by_group(&x)?])?;
            output.reshape_to(&shape)?.transpose(0, 1)?.with_channel_bias(bias)
        })
    }
}
