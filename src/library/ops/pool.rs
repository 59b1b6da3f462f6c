//! The largest element or the mean of each window of an image.

use cranegrad_ir::{BinaryOp, Convolution, ConvolutionResult, DType, Op, ReduceOp, Scalar, Shape};
use cranegrad_ir::{Size as Extent, Window, WindowArgmax};

use super::dims::{are_filled, as_size};
use super::promote::elementwise;
use super::window::{WindowOptions, per_dim};
use crate::error::{Result, ensure};
use crate::tensor::Tensor;
use crate::tensor::trace::{apply, op};

/// The options of [`Tensor::max_pool2d_with`]. Each list has an entry for each dim, or one for all.
#[derive(Clone, Debug)]
#[must_use]
#[non_exhaustive]
pub struct MaxPoolOptions {
    sliding: WindowOptions,
}

/// The options of [`Tensor::avg_pool2d_with`]. Each list has an entry for each dim, or one for all.
#[derive(Clone, Debug)]
#[must_use]
#[non_exhaustive]
pub struct AvgPoolOptions {
    sliding: WindowOptions,
    count_include_pad: bool,
}

impl Default for MaxPoolOptions {
    fn default() -> Self {
        Self { sliding: WindowOptions { stride: Vec::new(), ..WindowOptions::default() } }
    }
}

impl Default for AvgPoolOptions {
    fn default() -> Self {
        Self { sliding: MaxPoolOptions::default().sliding, count_include_pad: true }
    }
}

/// Declares the options that both kinds of pooling have.
macro_rules! common_options {
    ($($options:ty),*) => {$(
        impl $options {
            /// How far the window moves from one output to the next. By default, its own size.
            pub fn stride(mut self, stride: &[i64]) -> Self {
                self.sliding.stride = stride.into();
                self
            }

            /// How far windows may pass each edge, at most half the kernel size. By default 0.
            pub fn padding(mut self, padding: &[i64]) -> Self {
                self.sliding.padding = padding.into();
                self
            }

            /// Whether to keep a last window that fits only in part. By default, no.
            pub fn ceil_mode(mut self, ceil_mode: bool) -> Self {
                self.sliding.ceil_mode = ceil_mode;
                self
            }
        }
    )*};
}

common_options!(MaxPoolOptions, AvgPoolOptions);

impl MaxPoolOptions {
    /// The distance between the elements of a window. By default 1.
    pub fn dilation(mut self, dilation: &[i64]) -> Self {
        self.sliding.dilation = dilation.into();
        self
    }
}

impl AvgPoolOptions {
    /// Whether the padding counts in the mean, as zeros. By default it does.
    pub fn count_include_pad(self, count_include_pad: bool) -> Self {
        Self { count_include_pad, ..self }
    }
}

impl Tensor {
    /// The largest element of each tile of `[batch, channels, height, width]`, or NaN if any is.
    /// The first of a tie gets the gradient. The batch dim may be left out, and one `kernel_size`
    /// serves for both dims.
    ///
    /// ```
    /// use cranegrad::Tensor;
    ///
    /// let image = Tensor::arange(8)?.reshape([1, 2, 4])?;
    /// assert_eq!(image.max_pool2d(&[2])?.to_vec::<i64>()?, [5, 7]);
    /// # Ok::<(), cranegrad::Error>(())
    /// ```
    #[track_caller]
    pub fn max_pool2d(&self, kernel_size: &[i64]) -> Result<Tensor> {
        self.max_pool2d_with(kernel_size, MaxPoolOptions::default())
    }

    /// [`max_pool2d`](Tensor::max_pool2d), with options.
    #[track_caller]
    pub fn max_pool2d_with(&self, kernel_size: &[i64], options: MaxPoolOptions) -> Result<Tensor> {
        op("max_pool2d", [self], || {
            let windows = self.ordered()?.pooling_windows(kernel_size, options.sliding.clone())?;
            // Widened, so that the gradients of overlapping windows are rounded once.
            let x = self.widened()?;
            let lowest = Tensor::number(ReduceOp::Max.identity(x.dtype()), x.dtype());
            let argmax = WindowArgmax {
                taps: windows.iter().map(|window| window.taps.constant()).collect(),
                sliding: windows.iter().map(|window| window.sliding).collect(),
                places: windows.iter().map(|window| window.places.clone()).collect(),
            };
            let positions = apply(argmax.into_op(), &[&x.detach()?])?;
            let (axis, mut pixels) = (x.rank() - 2, x.flatten(-2, -1)?);
            if windows
                .iter()
                .any(|window| window.sliding.dilation > 1 && window.sliding.padding > 0)
            {
                // Such a window can miss the image altogether.
                pixels = pixels.extended(axis, &(&pixels.extents()[axis] + 1), lowest)?;
            }
            let peaks = pixels.gather(-1, &positions.flatten(-2, -1)?)?;
            peaks.reshape_to(positions.extents())?.to(self.dtype())
        })
    }

    /// The mean of each tile of `[batch, channels, height, width]`. The batch dim may be left out,
    /// and one `kernel_size` serves for both dims. It takes floats, and `i64`, whose means are
    /// rounded towards zero.
    #[track_caller]
    pub fn avg_pool2d(&self, kernel_size: &[i64]) -> Result<Tensor> {
        self.avg_pool2d_with(kernel_size, AvgPoolOptions::default())
    }

    /// [`avg_pool2d`](Tensor::avg_pool2d), with options.
    #[track_caller]
    pub fn avg_pool2d_with(&self, kernel_size: &[i64], options: AvgPoolOptions) -> Result<Tensor> {
        op("avg_pool2d", [self], || {
            let windows = self.pooling_windows(kernel_size, options.sliding.clone())?;
            let counted = |window: &Window, dim: i64| {
                let margin = if options.count_include_pad { window.sliding.padding } else { 0 };
                let starts = Tensor::arange(as_size(&window.places))?.mul(window.sliding.stride)?;
                let starts = starts.sub(window.sliding.padding)?;
                let ends = starts.add(as_size(&window.taps).to_tensor()?)?;
                ends.minimum(self.count(&[dim])?.add(margin)?)?.sub(starts.maximum(-margin)?)
            };
            let counts = counted(&windows[0], -2)?.outer(&counted(&windows[1], -1)?)?;
            let sums = |x: &Tensor| x.window_sums(&options.sliding, &windows);
            match self.dtype() {
                DType::I64 => truncated_quotient(&sums(self)?, &counts),
                _ => self.in_wide_float(|x| sums(x)?.div(&counts)),
            }
        })
    }

    /// [`max_pool2d`](Tensor::max_pool2d) along the last dim of `[batch, channels, length]`.
    #[track_caller]
    pub fn max_pool1d(&self, kernel_size: &[i64]) -> Result<Tensor> {
        self.max_pool1d_with(kernel_size, MaxPoolOptions::default())
    }

    /// [`max_pool1d`](Tensor::max_pool1d), with options.
    #[track_caller]
    pub fn max_pool1d_with(&self, kernel_size: &[i64], options: MaxPoolOptions) -> Result<Tensor> {
        op("max_pool1d", [self], || {
            let options = MaxPoolOptions { sliding: options.sliding.for_one_row()? };
            self.pooled_as_row(kernel_size, |image, kernel| image.max_pool2d_with(kernel, options))
        })
    }

    /// [`avg_pool2d`](Tensor::avg_pool2d) along the last dim of `[batch, channels, length]`.
    #[track_caller]
    pub fn avg_pool1d(&self, kernel_size: &[i64]) -> Result<Tensor> {
        self.avg_pool1d_with(kernel_size, AvgPoolOptions::default())
    }

    /// [`avg_pool1d`](Tensor::avg_pool1d), with options.
    #[track_caller]
    pub fn avg_pool1d_with(&self, kernel_size: &[i64], options: AvgPoolOptions) -> Result<Tensor> {
        op("avg_pool1d", [self], || {
            let options = AvgPoolOptions { sliding: options.sliding.for_one_row()?, ..options };
            self.pooled_as_row(kernel_size, |image, kernel| image.avg_pool2d_with(kernel, options))
        })
    }

    fn pooled_as_row(
        &self,
        kernel_size: &[i64],
        pool: impl FnOnce(&Tensor, &[i64]) -> Result<Tensor>,
    ) -> Result<Tensor> {
        ensure!(matches!(self.rank(), 2 | 3), Shape, "the input must have rank 2 or 3");
        let (axis, taps) = (self.rank() - 1, per_dim(kernel_size, 1, 1, "kernel size")?[0]);
        pool(&self.with_new_axis(axis)?, &[1, taps])?.without_axis(axis)
    }

    fn pooling_windows(
        &self,
        kernel_size: &[i64],
        mut sliding: WindowOptions,
    ) -> Result<Vec<Window>> {
        ensure!(matches!(self.rank(), 3 | 4), Shape, "the input must have rank 3 or 4");
        let is_filled = are_filled(&self.extents()[self.rank() - 3..])?;
        ensure!(is_filled, Shape, "only the batch dim may be empty");
        let kernel = per_dim(kernel_size, 2, 1, "kernel size")?;
        if sliding.stride.is_empty() {
            sliding.stride.clone_from(&kernel);
        }
        let windows = sliding.windows(self, &[Extent::from(kernel[0]), kernel[1].into()])?;
        let fits =
            windows.iter().zip(&kernel).all(|(window, taps)| window.sliding.padding <= taps / 2);
        ensure!(fits, Argument, "the padding exceeds half the kernel size {kernel:?}");
        Ok(windows)
    }

    /// The sum of each of `windows`, with zeros as padding.
    fn window_sums(&self, sliding: &WindowOptions, windows: &[Window]) -> Result<Tensor> {
        if !self.dtype().is_float() || windows.iter().all(Window::tiles) {
            return sliding.unfold(self, windows)?.sum(&[0], false);
        }
        // Windows that overlap would have to be stored, so each image meets a filter of ones.
        let mut moves: Vec<_> = windows.iter().map(|window| window.sliding).collect();
        let mut x = self.clone();
        if sliding.ceil_mode {
            x = sliding.padded(&x, windows)?;
            moves.iter_mut().for_each(|own| own.padding = 0);
        }
        let (leading, image) = x.extents().split_at(x.rank() - 2);
        let images = x.reshape_to(&[&[1.into(), leading.iter().product()], image].concat())?;
        let ones = Tensor::number(Scalar::Int(1), x.dtype());
        let filter = ones.broadcast_to(&[
            1.into(),
            1.into(),
            windows[0].taps.clone(),
            windows[1].taps.clone(),
        ])?;
        let extents: Shape = windows.iter().map(|window| window.places.clone()).collect();
        let shape = [leading, &extents].concat();
        let sums = Convolution { result: ConvolutionResult::Output, sliding: moves, extents };
        apply(sums.into_op(), &[&images, &filter])?.reshape_to(&shape)
    }
}

/// `sums / counts` of `i64`s, rounded towards zero. No primitive divides integers, so a quotient
/// of floats is corrected by that of what it leaves over.
fn truncated_quotient(sums: &Tensor, counts: &Tensor) -> Result<Tensor> {
    let multiple =
        sums.sub(elementwise(Op::Binary(BinaryOp::Rem), &[sums, counts], DType::I64)?)?;
    let estimate = |x: &Tensor| x.to(DType::F64)?.div(counts)?.round()?.to(DType::I64);
    let rough = estimate(&multiple)?;
    rough.add(estimate(&multiple.sub(rough.mul(counts)?)?)?)
}
