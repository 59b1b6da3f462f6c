//! Convolutions, as one matrix product of the filters with the patches of the whole batch.
//!
//! The product reads the patches out of the padded input. Their gradient would have to be stored,
//! so where the filter moves by single steps, the input's gradient is a convolution of its own.

use cranegrad_ir::{Shape, Size as Extent};

use super::broadcast::equal;
use super::dims::{at_most, per_group};
use super::promote::same_dtype;
use super::window::{MAX_SETTING, Sliding, Window};
use crate::error::{Result, ensure};
use crate::tensor::Tensor;
use crate::tensor::trace::op;
use crate::transforms::custom::{Attributes, Context, CustomOp};

/// The options of [`Tensor::conv1d_with`] and [`Tensor::conv2d_with`]. Each list has one entry for
/// each spatial dim, or one for all.
#[derive(Clone, Debug)]
#[must_use]
#[non_exhaustive]
pub struct ConvOptions {
    sliding: Sliding,
    groups: i64,
}

impl Default for ConvOptions {
    fn default() -> Self {
        Self { sliding: Sliding::default(), groups: 1 }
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

    /// Splits the input and output channels into this many groups, each convolved on its own. The
    /// weight then has the input channels of one group. By default 1.
    pub fn groups(self, groups: i64) -> Self {
        Self { groups, ..self }
    }
}

impl Tensor {
    /// The cross-correlation of `[batch, in, length]` with the filters `[out, in, taps]`, plus a
    /// `bias` of `[out]`. The batch dim may be left out. The dtypes must be the same.
    pub fn conv1d(&self, weight: &Tensor, bias: Option<&Tensor>) -> Result<Tensor> {
        self.conv1d_with(weight, bias, ConvOptions::default())
    }

    /// [`conv1d`](Tensor::conv1d), with options.
    pub fn conv1d_with(
        &self,
        weight: &Tensor,
        bias: Option<&Tensor>,
        options: ConvOptions,
    ) -> Result<Tensor> {
        op("conv1d", [self, weight].into_iter().chain(bias), || {
            self.convolve(1, weight, bias, &options)
        })
    }

    /// The cross-correlation of `[batch, in, height, width]` with the filters
    /// `[out, in, rows, columns]`, plus a `bias` of `[out]`. The batch dim may be left out. The
    /// dtypes must be the same.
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
    pub fn conv2d_with(
        &self,
        weight: &Tensor,
        bias: Option<&Tensor>,
        options: ConvOptions,
    ) -> Result<Tensor> {
        op("conv2d", [self, weight].into_iter().chain(bias), || {
            self.convolve(2, weight, bias, &options)
        })
    }

    /// The convolution over `dims` spatial dims.
    fn convolve(
        &self,
        dims: usize,
        weight: &Tensor,
        bias: Option<&Tensor>,
        options: &ConvOptions,
    ) -> Result<Tensor> {
        let rank = dims + 2;
        if self.rank() == rank - 1 {
            return self.with_new_axis(0)?.convolve(dims, weight, bias, options)?.without_axis(0);
        }
        ensure!(self.rank() == rank, Shape, "the input must have rank {} or {rank}", rank - 1);
        ensure!(weight.rank() == rank, Shape, "the weight must have rank {rank}");
        [weight].into_iter().chain(bias).try_for_each(|other| same_dtype(self, other))?;

        let (groups, outputs) = (options.groups, &weight.extents()[0]);
        per_group(outputs, groups)?;
        ensure!(at_most(1, outputs), Shape, "the weight holds no filter");
        let (batch, channels) = (&self.extents()[0], &self.extents()[1]);
        let expected = &weight.extents()[1] * groups;
        let fits = equal(channels, &expected);
        ensure!(fits, Shape, "the weight is for {expected} channels, not {channels}");
        let has_area = self.extents()[2..].iter().all(|len| at_most(1, len));
        ensure!(has_area || equal(batch, 0), Shape, "a spatial dim is empty");
        let windows = options.sliding.windows(self, &weight.extents()[2..])?;

        let (input, filters) = (self.widened()?, weight.widened()?);
        let correlation = Correlation { options: options.clone() };
        let is_custom = has_area
            && windows.iter().all(is_reversible)
            && windows.iter().any(|own| own.taps != 1);
        let mut result = match is_custom {
            true => correlation.call([input, filters])?.remove(0),
            false => correlation.apply(&input, &filters)?,
        };
        if let Some(bias) = bias {
            let bias = bias.with_shape(std::slice::from_ref(outputs), "the bias")?;
            result = result.add(bias.widened()?.along(1, rank)?)?;
        }
        result.to(self.dtype())
    }
}

/// The padding under which the same window, turned round, leads from the output to the input.
fn reverse_padding(window: &Window) -> Option<i64> {
    let reach = (window.taps.as_const()? - 1).checked_mul(window.dilation)?;
    (window.stride == 1 && (window.padding..=MAX_SETTING).contains(&reach))
        .then(|| reach - window.padding)
}

fn is_reversible(window: &Window) -> bool {
    reverse_padding(window).is_some()
}

/// A convolution of checked operands, without its bias.
struct Correlation {
    options: ConvOptions,
}

impl Correlation {
    fn apply(&self, input: &Tensor, weight: &Tensor) -> Result<Tensor> {
        let windows = self.windows(input, weight)?;
        let mut shape = Shape::from(&[weight.extents()[0].clone(), input.extents()[0].clone()][..]);
        shape.extend(windows.iter().map(|window| window.count.clone()));
        self.by_group(weight)?
            .matmul(&self.patches(input, weight)?)?
            .reshape_to(&shape)?
            .transpose(0, 1)
    }

    fn windows(&self, input: &Tensor, weight: &Tensor) -> Result<Vec<Window>> {
        self.options.sliding.windows(input, &weight.extents()[2..])
    }

    /// `[groups, the rest of dim 0, all other dims]`.
    fn by_group(&self, x: &Tensor) -> Result<Tensor> {
        let (groups, extents) = (self.options.groups, x.extents());
        x.reshape_to(&[
            groups.into(),
            per_group(&extents[0], groups)?,
            extents[1..].iter().product(),
        ])
    }

    /// `[groups, what one filter sees, places]`. With the channels first, the batch joins the places.
    fn patches(&self, input: &Tensor, weight: &Tensor) -> Result<Tensor> {
        let patches = input.transpose(0, 1)?.patches(&self.windows(input, weight)?, 1, 0)?;
        let seen: Extent = weight.extents()[1..].iter().product();
        patches.reshape_to(&[
            self.options.groups.into(),
            seen,
            patches.extents()[2..].iter().product(),
        ])
    }

    fn input_gradient(&self, input: &Tensor, weight: &Tensor, gradient: &Tensor) -> Result<Tensor> {
        let (groups, extents) = (self.options.groups, weight.extents());
        let grouped = [&[groups.into(), per_group(&extents[0], groups)?], &extents[1..]].concat();
        let spatial: Vec<_> = (2..weight.rank() as i64).collect();
        let turned = weight.reshape_to(&grouped)?.transpose(1, 2)?.flatten(0, 1)?.flip(&spatial)?;
        let padding: Vec<_> =
            self.windows(input, weight)?.iter().filter_map(reverse_padding).collect();
        let reverse = Correlation { options: self.options.clone().padding(&padding) };
        reverse.call([gradient, &turned])?[0].reshape_to(input.extents())
    }
}

impl CustomOp for Correlation {
    fn forward(&self, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        Ok(vec![self.apply(&inputs[0], &inputs[1])?])
    }

    fn backward(&self, context: &Context, grads: &[Tensor]) -> Result<Vec<Option<Tensor>>> {
        let ([input, weight], gradient) = ([0, 1].map(|at| &context.saved()[at]), &grads[0]);
        let by_weight = || {
            let patches = self.patches(input, weight)?.transpose(1, 2)?;
            self.by_group(&gradient.transpose(0, 1)?)?
                .matmul(&patches)?
                .reshape_to(weight.extents())
        };
        let by_input = context.needs_grad(0).then(|| self.input_gradient(input, weight, gradient));
        Ok(vec![by_input.transpose()?, context.needs_grad(1).then(by_weight).transpose()?])
    }

    fn jvp(&self, context: &Context, tangents: &[Tensor]) -> Result<Option<Vec<Tensor>>> {
        let [input, weight] = [0, 1].map(|at| &context.saved()[at]);
        // An input with no tangent adds nothing, even where the other is infinite.
        let terms = [(&tangents[0], weight), (input, &tangents[1])].into_iter().enumerate();
        let terms =
            terms.filter(|(at, _)| context.needs_grad(*at)).map(|(_, (x, w))| self.apply(x, w));
        terms.reduce(|sum, term| sum?.add(term?)).map(|sum| Ok(vec![sum?])).transpose()
    }

    fn name(&self) -> &str {
        "convolution"
    }

    fn attributes(&self) -> Attributes {
        let ConvOptions { sliding, groups } = &self.options;
        let attributes = Attributes::default().with("groups", *groups);
        attributes
            .with("padding", sliding.padding.clone())
            .with("dilation", sliding.dilation.clone())
    }
}
