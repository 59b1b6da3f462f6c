//! Convolution, pooling and resampling. Each backward is our own derivative of the forward.

use burn_backend::ops::{ConvOptions as Convolution, ConvTransposeOptions as Transposed};
use burn_ir::{GridSample2dOpIr, GridSamplePaddingModeIr, InterpolateModeIr, InterpolateOptionsIr};
use burn_ir::{ModuleOperationIr, TensorIr, Unfold4dOpIr};

use super::layers::pulled_back;
use super::shapes::last_dim_first;
use super::{Values, no_counterpart, signed};
use crate::custom::Direction;
use crate::error::{Result, error};
use crate::{AvgPoolOptions, ConvOptions, GridPadding, Interpolation, MaxPoolOptions, Tensor};

/// burn has a struct for each direction and number of dims, with fields of the same names.
macro_rules! convolution {
    ($values:ident, $op:ident, $convolve:ident) => {{
        let (x, weight) = ($values.get(&$op.x)?, $values.get(&$op.weight)?);
        $convolve(x, weight, $values.optional(&$op.bias)?, &$op.options.clone().into())
    }};
    ($values:ident, $op:ident, $convolve:ident, by x) => {{
        let (weight, options) = ($values.get(&$op.weight)?, $op.options.clone().into());
        $values.gradient(&$op.x, &$op.output_grad, |x| $convolve(x, weight, None, &options))
    }};
    ($values:ident, $op:ident, $convolve:ident, by weight) => {{
        let (x, options) = ($values.get(&$op.x)?, $op.options.clone().into());
        $values
            .gradient(&$op.weight, &$op.output_grad, |weight| $convolve(x, weight, None, &options))
    }};
}

macro_rules! max_pool {
    ($op:ident, $pool:ident) => {
        |x: &Tensor| {
            let options = (MaxPoolOptions::default().stride(&$op.stride.per_dim()))
                .padding(&$op.padding.per_dim())
                .dilation(&$op.dilation.per_dim())
                .ceil_mode($op.ceil_mode);
            x.$pool(&$op.kernel_size.per_dim(), options)
        }
    };
}

macro_rules! avg_pool {
    ($op:ident, $pool:ident) => {
        |x: &Tensor| {
            let options = (AvgPoolOptions::default().stride(&$op.stride.per_dim()))
                .padding(&$op.padding.per_dim())
                .count_include_pad($op.count_include_pad)
                .ceil_mode($op.ceil_mode);
            x.$pool(&$op.kernel_size.per_dim(), options)
        }
    };
}

/// A setting of a pool, which for one dim is a bare number.
trait PerDim {
    fn per_dim(&self) -> Vec<i64>;
}

impl PerDim for usize {
    fn per_dim(&self) -> Vec<i64> {
        signed(&[*self])
    }
}

impl PerDim for [usize; 2] {
    fn per_dim(&self) -> Vec<i64> {
        signed(self)
    }
}

impl Values {
    pub(super) fn window(&self, operation: &ModuleOperationIr) -> Result<Tensor> {
        use ModuleOperationIr as Op;
        // A maximum's backward finds the indices again, so they must be those of its own forward.
        let is_burns_backward = self.direction == Direction::Backward;
        match operation {
            Op::Conv1d(op) => convolution!(self, op, convolve),
            Op::Conv2d(op) => convolution!(self, op, convolve),
            Op::Conv3d(op) => convolution!(self, op, convolve),
            Op::Conv1dXBackward(op) => convolution!(self, op, convolve, by x),
            Op::Conv2dXBackward(op) => convolution!(self, op, convolve, by x),
            Op::Conv3dXBackward(op) => convolution!(self, op, convolve, by x),
            Op::Conv1dWeightBackward(op) => convolution!(self, op, convolve, by weight),
            Op::Conv2dWeightBackward(op) => convolution!(self, op, convolve, by weight),
            Op::Conv3dWeightBackward(op) => convolution!(self, op, convolve, by weight),
            Op::Conv1dBiasBackward(op) => self.sum_per_channel(&op.output_grad),
            Op::Conv2dBiasBackward(op) => self.sum_per_channel(&op.output_grad),
            Op::Conv3dBiasBackward(op) => self.sum_per_channel(&op.output_grad),

            Op::ConvTranspose1d(op) => convolution!(self, op, spread),
            Op::ConvTranspose2d(op) => convolution!(self, op, spread),
            Op::ConvTranspose1dWeightBackward(op) => convolution!(self, op, spread, by weight),
            Op::ConvTranspose2dWeightBackward(op) => convolution!(self, op, spread, by weight),
            Op::ConvTranspose1dBiasBackward(op) => self.sum_per_channel(&op.output_grad),
            Op::ConvTranspose2dBiasBackward(op) => self.sum_per_channel(&op.output_grad),

            Op::MaxPool1d(op) => self.get(&op.x).and_then(max_pool!(op, max_pool1d_with)),
            Op::MaxPool2d(op) => self.get(&op.x).and_then(max_pool!(op, max_pool2d_with)),
            Op::MaxPool1dWithIndices(op) => {
                self.get(&op.x).and_then(max_pool!(op, max_pool1d_with))
            }
            Op::MaxPool2dWithIndices(op) => {
                self.get(&op.x).and_then(max_pool!(op, max_pool2d_with))
            }
            Op::MaxPool1dWithIndicesBackward(op) if is_burns_backward => {
                self.gradient(&op.x, &op.grad, max_pool!(op, max_pool1d_with))
            }
            Op::MaxPool2dWithIndicesBackward(op) if is_burns_backward => {
                self.gradient(&op.x, &op.grad, max_pool!(op, max_pool2d_with))
            }
            Op::AvgPool1d(op) => self.get(&op.x).and_then(avg_pool!(op, avg_pool1d_with)),
            Op::AvgPool2d(op) => self.get(&op.x).and_then(avg_pool!(op, avg_pool2d_with)),
            Op::AvgPool1dBackward(op) => {
                self.gradient(&op.x, &op.grad, avg_pool!(op, avg_pool1d_with))
            }
            Op::AvgPool2dBackward(op) => {
                self.gradient(&op.x, &op.grad, avg_pool!(op, avg_pool2d_with))
            }
            Op::AdaptiveAvgPool1d(op) => adaptive_avg_pool(self.get(&op.x)?, &op.out),
            Op::AdaptiveAvgPool2d(op) => adaptive_avg_pool(self.get(&op.x)?, &op.out),
            Op::AdaptiveAvgPool1dBackward(op) => {
                self.gradient(&op.x, &op.grad, |x| adaptive_avg_pool(x, &op.grad))
            }
            Op::AdaptiveAvgPool2dBackward(op) => {
                self.gradient(&op.x, &op.grad, |x| adaptive_avg_pool(x, &op.grad))
            }

            Op::Interpolate(op) => interpolate(self.get(&op.x)?, op.output_size, &op.options),
            Op::InterpolateBackward(op) => {
                self.gradient(&op.x, &op.grad, |x| interpolate(x, op.output_size, &op.options))
            }
            Op::Unfold4d(op) => self.patches(op),
            _ => Err(no_counterpart()),
        }
    }

    fn gradient(
        &self,
        x: &TensorIr,
        cotangent: &TensorIr,
        function: impl FnOnce(&Tensor) -> Result<Tensor>,
    ) -> Result<Tensor> {
        pulled_back(self.get(x)?, self.get(cotangent)?, function)
    }

    fn sum_per_channel(&self, x: &TensorIr) -> Result<Tensor> {
        let others: Vec<_> = (0..x.shape.len() as i64).filter(|&dim| dim != 1).collect();
        self.get(x)?.sum(&others, false)
    }

    /// `[batch, channels × the kernel's elements, positions]`.
    fn patches(&self, op: &Unfold4dOpIr) -> Result<Tensor> {
        let options = &op.options;
        let mut x =
            self.get(&op.x)?.pad(last_dim_first(&options.padding.map(|both| (both, both))), 0)?;
        for axis in 0..2 {
            let [size, stride, dilation] =
                [op.kernel_size, options.stride, options.dilation].map(|pair| pair[axis] as i64);
            let span = dilation * (size - 1) + 1;
            x = x.unfold(axis as i64 + 2, span, stride)?.slice(-1, 0, span, dilation)?;
        }
        x.permute(&[0, 1, 4, 5, 2, 3])?.flatten(4, 5)?.flatten(1, 3)
    }

    pub(super) fn grid_sample(&self, op: &GridSample2dOpIr) -> Result<Tensor> {
        let padding = match op.options.padding_mode {
            GridSamplePaddingModeIr::Zeros => GridPadding::Zeros,
            GridSamplePaddingModeIr::Border => GridPadding::Border,
            GridSamplePaddingModeIr::Reflection => GridPadding::Reflection,
        };
        let mode = interpolation(&op.options.mode)?;
        self.get(&op.tensor)?.grid_sample(
            self.get(&op.grid)?,
            mode,
            padding,
            op.options.align_corners,
        )
    }
}

fn convolve<const N: usize>(
    x: &Tensor,
    weight: &Tensor,
    bias: Option<&Tensor>,
    theirs: &Convolution<N>,
) -> Result<Tensor> {
    let options = (ConvOptions::default().stride(&signed(&theirs.stride)))
        .dilation(&signed(&theirs.dilation))
        .groups(theirs.groups as i64);
    let (x, options) = match theirs.padding.iter().all(|(before, after)| before == after) {
        true => (x.clone(), options.padding(&theirs.padding.map(|(both, _)| both as i64))),
        false => (x.pad(last_dim_first(&theirs.padding), 0)?, options),
    };
    match N {
        1 => x.conv1d_with(weight, bias, options),
        2 => x.conv2d_with(weight, bias, options),
        _ => x.conv3d_with(weight, bias, options),
    }
}

/// A transposed convolution.
fn spread<const N: usize>(
    x: &Tensor,
    weight: &Tensor,
    bias: Option<&Tensor>,
    theirs: &Transposed<N>,
) -> Result<Tensor> {
    let options = (ConvOptions::default().stride(&signed(&theirs.stride)))
        .padding(&signed(&theirs.padding))
        .output_padding(&signed(&theirs.padding_out))
        .dilation(&signed(&theirs.dilation))
        .groups(theirs.groups as i64);
    match N {
        1 => x.conv_transpose1d_with(weight, bias, options),
        _ => x.conv_transpose2d_with(weight, bias, options),
    }
}

/// Pools one or two dims of `x` to the shape of `result`.
fn adaptive_avg_pool(x: &Tensor, result: &TensorIr) -> Result<Tensor> {
    match result.shape[..] {
        [_, _, height, width] => x.adaptive_avg_pool2d([height, width]),
        _ => x.unsqueeze(2)?.adaptive_avg_pool2d([1, result.shape[2]])?.squeeze(2),
    }
}

fn interpolate(x: &Tensor, size: [usize; 2], options: &InterpolateOptionsIr) -> Result<Tensor> {
    let mode = interpolation(&options.mode)?;
    x.interpolate(size, mode, options.align_corners && mode != Interpolation::Nearest)
}

fn interpolation(mode: &InterpolateModeIr) -> Result<Interpolation> {
    match mode {
        InterpolateModeIr::Nearest => Ok(Interpolation::Nearest),
        InterpolateModeIr::Bilinear => Ok(Interpolation::Linear),
        InterpolateModeIr::Bicubic => Ok(Interpolation::Cubic),
        InterpolateModeIr::NearestExact | InterpolateModeIr::Lanczos3 => {
            Err(error!(Argument, "its mode `{mode:?}` has no counterpart in cranegrad"))
        }
    }
}
