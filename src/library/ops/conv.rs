//! Convolutions. Each is a composite, whose body and gradients `cranegrad-ir` has.

use cranegrad_ir::{Convolution, ConvolutionResult, Window};

use super::autocast::layer_op;
use super::broadcast::{agree, equal};
use super::dims::{are_filled, per_group, within};
use super::promote::same_dtype;
use super::window::WindowOptions;
use crate::error::{Result, ensure};
use crate::tensor::Tensor;
use crate::tensor::trace::apply;
use crate::tensor::tree::{Static, Visitor};

/// The options of [`Tensor::conv2d_with`] and the other convolutions. Each list has one entry for
/// each spatial dim, or one for all.
#[derive(Clone, Debug)]
#[must_use]
#[non_exhaustive]
pub struct ConvOptions {
    pub(super) sliding: WindowOptions,
    pub(crate) groups: i64,
    pub(super) output_padding: Vec<i64>,
}

impl Default for ConvOptions {
    fn default() -> Self {
        Self { sliding: WindowOptions::default(), groups: 1, output_padding: vec![0] }
    }
}

impl Static for ConvOptions {
    fn visit_static(&self, visitor: &mut Visitor) {
        let WindowOptions { stride, padding, dilation, .. } = &self.sliding;
        for (step, list) in [
            (".stride", stride),
            (".padding", padding),
            (".dilation", dilation),
            (".output_padding", &self.output_padding),
        ] {
            visitor.field(&step, |visitor| list.visit_static(visitor));
        }
        visitor.field(&".groups", |visitor| self.groups.visit_static(visitor));
    }
}

impl ConvOptions {
    /// How far the filter moves from one output to the next. By default 1.
    pub fn stride(mut self, stride: &[i64]) -> Self {
        self.sliding.stride = stride.into();
        self
    }

    /// How many zeros are added at each end of the input. By default 0.
    pub fn padding(mut self, padding: &[i64]) -> Self {
        self.sliding.padding = padding.into();
        self
    }

    /// The distance between the elements that the filter reads. By default 1.
    pub fn dilation(mut self, dilation: &[i64]) -> Self {
        self.sliding.dilation = dilation.into();
        self
    }

    /// For a transposed convolution, how much longer its result is at the end. It must be below the stride
    /// or the dilation. By default 0.
    pub fn output_padding(self, output_padding: &[i64]) -> Self {
        Self { output_padding: output_padding.into(), ..self }
    }

    /// Splits the input and output channels into this many groups, each convolved on its own. The
    /// weight then has the input channels of one group. By default 1.
    pub fn groups(self, groups: i64) -> Self {
        Self { groups, ..self }
    }
}

impl Tensor {
    /// The cross-correlation of `[batch, in, length]` with the filters `[out, in, taps]`, plus a
    /// `bias` of `[out]`. The batch dim may be left out. The dtypes must be the same.
    #[track_caller]
    pub fn conv1d(&self, weight: &Tensor, bias: Option<&Tensor>) -> Result<Tensor> {
        self.conv1d_with(weight, bias, ConvOptions::default())
    }

    /// [`conv1d`](Tensor::conv1d), with options.
    #[track_caller]
    pub fn conv1d_with(
        &self,
        weight: &Tensor,
        bias: Option<&Tensor>,
        options: ConvOptions,
    ) -> Result<Tensor> {
        layer_op("conv1d", (self, weight, bias), |x, weight, bias| {
            x.convolve(1, weight, bias, &options)
        })
    }

    /// The cross-correlation of `[batch, in, height, width]` with the filters
    /// `[out, in, rows, columns]`, plus a `bias` of `[out]`. The batch dim may be left out. The
    /// dtypes must be the same.
    #[track_caller]
    pub fn conv2d(&self, weight: &Tensor, bias: Option<&Tensor>) -> Result<Tensor> {
        self.conv2d_with(weight, bias, ConvOptions::default())
    }

    /// [`conv2d`](Tensor::conv2d), with options.
    ///
    /// ```
    /// use cranegrad::{ConvOptions, DType, Tensor};
    ///
    /// let images = Tensor::ones([8, 3, 32, 32], DType::F32)?;
    /// let filters = Tensor::ones([16, 3, 3, 3], DType::F32)?;
    /// let options = ConvOptions::default().stride(&[2]).padding(&[1]);
    /// assert_eq!(images.conv2d_with(&filters, None, options)?.shape(), [8, 16, 16, 16]);
    /// # Ok::<(), cranegrad::Error>(())
    /// ```
    #[track_caller]
    pub fn conv2d_with(
        &self,
        weight: &Tensor,
        bias: Option<&Tensor>,
        options: ConvOptions,
    ) -> Result<Tensor> {
        layer_op("conv2d", (self, weight, bias), |x, weight, bias| {
            x.convolve(2, weight, bias, &options)
        })
    }

    /// The cross-correlation of `[batch, in, depth, height, width]` with the filters
    /// `[out, in, layers, rows, columns]`, plus a `bias` of `[out]`. The batch dim may be left out.
    #[track_caller]
    pub fn conv3d(&self, weight: &Tensor, bias: Option<&Tensor>) -> Result<Tensor> {
        self.conv3d_with(weight, bias, ConvOptions::default())
    }

    /// [`conv3d`](Tensor::conv3d), with options.
    #[track_caller]
    pub fn conv3d_with(
        &self,
        weight: &Tensor,
        bias: Option<&Tensor>,
        options: ConvOptions,
    ) -> Result<Tensor> {
        layer_op("conv3d", (self, weight, bias), |x, weight, bias| {
            x.convolve(3, weight, bias, &options)
        })
    }

    /// A convolution of volumes as one of images, for which there are kernels: the layers that a filter
    /// meets become channels, and its places among them examples.
    fn convolve_volumes(
        &self,
        weight: &Tensor,
        bias: Option<&Tensor>,
        options: &ConvOptions,
        windows: &[Window],
    ) -> Result<Tensor> {
        let (batch, depth) = (&self.extents()[0], &windows[0].places);
        let layers =
            options.sliding.unfold(&self.widened()?.permute(&[0, 1, 3, 4, 2])?, &windows[..1])?;
        let images = layers.permute(&[1, 5, 2, 0, 3, 4])?.flatten(2, 3)?.flatten(0, 1)?;
        let flat = ConvOptions {
            sliding: WindowOptions::of(&windows[1..]),
            groups: options.groups,
            ..ConvOptions::default()
        };
        let bias = bias.map(Tensor::widened).transpose()?;
        let output = images.convolve(2, &weight.widened()?.flatten(1, 2)?, bias.as_ref(), &flat)?;
        let shape = [&[batch.clone(), depth.clone()], &output.extents()[1..]].concat();
        output.reshape_to(&shape)?.transpose(1, 2)?.to(self.dtype())
    }

    /// The convolution over `dims` spatial dims.
    fn convolve(
        &self,
        dims: usize,
        weight: &Tensor,
        bias: Option<&Tensor>,
        options: &ConvOptions,
    ) -> Result<Tensor> {
        if self.is_unbatched(dims, weight, bias)? {
            return self.with_new_axis(0)?.convolve(dims, weight, bias, options)?.without_axis(0);
        }
        let (groups, outputs) = (options.groups, &weight.extents()[0]);
        let filters = per_group(outputs, groups)?;
        ensure!(within(1, outputs)?, Shape, "the weight holds no filter");
        let (batch, channels) = (&self.extents()[0], &self.extents()[1]);
        let expected = &weight.extents()[1] * groups;
        let fits = agree(channels, &expected)?;
        ensure!(fits, Shape, "the weight is for {expected} channels, not {channels}");
        let has_area = are_filled(&self.extents()[2..])?;
        ensure!(has_area || equal(batch, 0), Shape, "a spatial dim is empty");
        let windows = options.sliding.windows(self, &weight.extents()[2..])?;

        let is_plain = options.output_padding.iter().all(|&amount| amount == 0);
        ensure!(is_plain, Argument, "only a transposed convolution takes an output padding");
        if dims == 3 {
            return self.convolve_volumes(weight, bias, options, &windows);
        }
        let convolution = Convolution {
            result: ConvolutionResult::Output,
            sliding: windows.iter().map(|window| window.sliding).collect(),
            extents: windows.into_iter().map(|window| window.places).collect(),
        };
        let shape = [&[outputs.clone(), batch.clone()], &convolution.extents[..]].concat();
        // The groups become a batch dim, and the channels go before the examples.
        let group = [groups.into(), weight.extents()[1].clone(), batch.clone()];
        let input = self.widened()?.transpose(0, 1)?;
        let input = input.reshape_to(&[&group, &self.extents()[2..]].concat())?;
        let grouped = [&[groups.into(), filters], &weight.extents()[1..]].concat();
        let weight = weight.widened()?.reshape_to(&grouped)?;
        let output = apply(convolution.into_op(), &[&input, &weight])?;

        output.reshape_to(&shape)?.transpose(0, 1)?.with_channel_bias(bias)?.to(self.dtype())
    }

    /// Checks the ranks and the dtypes of a convolution's operands, and says whether this input lacks its batch dim.
    pub(super) fn is_unbatched(
        &self,
        dims: usize,
        weight: &Tensor,
        bias: Option<&Tensor>,
    ) -> Result<bool> {
        let rank = dims + 2;
        let has_rank = [rank - 1, rank].contains(&self.rank());
        ensure!(has_rank, Shape, "the input must have rank {} or {rank}", rank - 1);
        ensure!(weight.rank() == rank, Shape, "the weight must have rank {rank}");
        [weight].into_iter().chain(bias).try_for_each(|other| same_dtype(self, other))?;
        Ok(self.rank() < rank)
    }

    /// These widened `[batch, channels, ..]`, plus any `bias` for each channel.
    pub(super) fn with_channel_bias(self, bias: Option<&Tensor>) -> Result<Tensor> {
        let Some(bias) = bias else { return Ok(self) };
        self.add(
            bias.with_shape(&self.extents()[1..2], "the bias")?.widened()?.along(1, self.rank())?,
        )
    }
}
