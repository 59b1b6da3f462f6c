//! Normalising layers.

use crate::error::ensure;
use crate::tensor::trace::named;
use crate::{BatchNormOptions, DType, Result, Tensor, Tree};

/// Normalises the last dims to mean 0 and variance 1: see [`Tensor::layer_norm`].
#[derive(Clone, Debug, Tree)]
pub struct LayerNorm {
    /// Scales the result. Its shape is that of the dims that are normalised.
    pub weight: Tensor,
    /// Shifts the result. It has the shape of `weight`.
    pub bias: Option<Tensor>,
    /// Is added to the variance.
    #[tree(static)]
    pub eps: f64,
}

impl LayerNorm {
    /// For a last dim of `size`, with a weight of ones and a bias of zeros.
    pub fn new(size: usize, eps: f64, dtype: DType) -> Result<LayerNorm> {
        let (weight, bias) = (Tensor::ones([size], dtype)?, Tensor::zeros([size], dtype)?);
        Ok(LayerNorm { weight, bias: Some(bias), eps })
    }

    /// Normalises `x`, whose last dims must have the shape of the weight.
    #[track_caller]
    pub fn forward(&self, x: &Tensor) -> Result<Tensor> {
        x.layer_norm(self.weight.sizes(), Some(&self.weight), self.bias.as_ref(), self.eps)
    }
}

/// Normalises the last dims to a mean square of 1: see [`Tensor::rms_norm`].
#[derive(Clone, Debug, Tree)]
pub struct RmsNorm {
    /// Scales the result. Its shape is that of the dims that are normalised.
    pub weight: Tensor,
    /// Is added to the mean square.
    #[tree(static)]
    pub eps: f64,
}

impl RmsNorm {
    /// For a last dim of `size`, with a weight of ones.
    pub fn new(size: usize, eps: f64, dtype: DType) -> Result<RmsNorm> {
        Ok(RmsNorm { weight: Tensor::ones([size], dtype)?, eps })
    }

    /// Normalises `x`, whose last dims must have the shape of the weight.
    #[track_caller]
    pub fn forward(&self, x: &Tensor) -> Result<Tensor> {
        x.rms_norm(self.weight.sizes(), Some(&self.weight), self.eps)
    }
}

/// Normalises groups of channels in each example: see [`Tensor::group_norm`].
#[derive(Clone, Debug, Tree)]
pub struct GroupNorm {
    /// Scales each channel.
    pub weight: Tensor,
    /// Shifts each channel.
    pub bias: Option<Tensor>,
    /// How many groups there are.
    #[tree(static)]
    pub groups: i64,
    /// Is added to the variance.
    #[tree(static)]
    pub eps: f64,
}

impl GroupNorm {
    /// With a weight of ones and a bias of zeros.
    pub fn new(groups: i64, channels: usize, eps: f64, dtype: DType) -> Result<GroupNorm> {
        let LayerNorm { weight, bias, eps } = LayerNorm::new(channels, eps, dtype)?;
        Ok(GroupNorm { weight, bias, groups, eps })
    }

    /// Normalises `[batch, channels, ..]`.
    #[track_caller]
    pub fn forward(&self, x: &Tensor) -> Result<Tensor> {
        x.group_norm(self.groups, Some(&self.weight), self.bias.as_ref(), self.eps)
    }
}

/// Normalises each channel over the batch: see [`Tensor::batch_norm`].
#[derive(Clone, Debug, Tree)]
pub struct BatchNorm {
    /// Scales each channel.
    pub weight: Tensor,
    /// Shifts each channel.
    pub bias: Option<Tensor>,
    /// Training writes it, so it is `f32` or `f64`.
    #[tree(frozen)]
    pub running_mean: Tensor,
    /// Training writes it, so it is `f32` or `f64`.
    #[tree(frozen)]
    pub running_var: Tensor,
    /// The share that a batch gets in the running statistics.
    #[tree(static)]
    pub momentum: f64,
    /// Is added to the variance.
    #[tree(static)]
    pub eps: f64,
}

impl BatchNorm {
    /// With a weight of ones, a bias of zeros, and a momentum of 0.1.
    pub fn new(channels: usize, eps: f64, dtype: DType) -> Result<BatchNorm> {
        let LayerNorm { weight, bias, eps } = LayerNorm::new(channels, eps, dtype)?;
        let (running_mean, running_var) = (
            Tensor::zeros([channels], dtype.widened())?,
            Tensor::ones([channels], dtype.widened())?,
        );
        Ok(BatchNorm { weight, bias, running_mean, running_var, momentum: 0.1, eps })
    }

    /// Normalises `[batch, channels, ..]`. In `training`, that is by the batch's own statistics, and the running
    /// ones move towards those.
    #[track_caller]
    pub fn forward(&self, x: &Tensor, training: bool) -> Result<Tensor> {
        let (mean, variance) = (&self.running_mean, &self.running_var);
        named("batch_norm", [x, mean, variance], || {
            let are_wide = [mean, variance].iter().all(|own| own.dtype().narrow_format().is_none());
            ensure!(
                are_wide || !training,
                DType,
                "the running statistics have been cast, so the model's own would not move; use `autocast` or `tree::cast`"
            );
            let options = BatchNormOptions::default()
                .training(training)
                .momentum(self.momentum)
                .eps(self.eps);
            x.batch_norm_with(
                Some(mean),
                Some(variance),
                Some(&self.weight),
                self.bias.as_ref(),
                options,
            )
        })
    }
}
