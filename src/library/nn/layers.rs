//! Structs that hold the parameters of one operation.

use crate::{DType, Generator, Result, Tensor, Tree};

/// An affine map of the last dim: see [`Tensor::linear`].
#[derive(Clone, Debug, Tree)]
pub struct Linear {
    /// Of the shape `[outputs, inputs]`.
    pub weight: Tensor,
    /// Of the shape `[outputs]`.
    pub bias: Option<Tensor>,
}

impl Linear {
    /// With a weight and a bias that are uniform between `±1 / sqrt(inputs)`, as in PyTorch. With no
    /// inputs, the bias is 0.
    pub fn new(inputs: usize, outputs: usize, dtype: DType, random: &Generator) -> Result<Linear> {
        let bound = if inputs == 0 { 0.0 } else { (inputs as f64).sqrt().recip() };
        // The fractions of a narrow float are so few that their mean is well below a half.
        let draw = |shape: &[usize]| {
            let fractions = random.uniform(shape.iter().copied(), dtype.widened())?;
            fractions.mul(2.0 * bound)?.sub(bound)?.to(dtype)
        };
        Ok(Linear { weight: draw(&[outputs, inputs])?, bias: Some(draw(&[outputs])?) })
    }

    /// Maps `[.., inputs]` to `[.., outputs]`.
    pub fn forward(&self, x: &Tensor) -> Result<Tensor> {
        x.linear(&self.weight, self.bias.as_ref())
    }
}

/// A table of vectors: see [`Tensor::embedding`].
#[derive(Clone, Debug, Tree)]
pub struct Embedding {
    /// Of the shape `[count, width]`.
    pub weight: Tensor,
}

impl Embedding {
    /// With a weight from the standard normal distribution, as in PyTorch.
    pub fn new(count: usize, width: usize, dtype: DType, random: &Generator) -> Result<Embedding> {
        Ok(Embedding { weight: random.normal([count, width], dtype)? })
    }

    /// Maps integers of the shape `[..]` to their rows, `[.., width]`.
    pub fn forward(&self, indices: &Tensor) -> Result<Tensor> {
        indices.embedding(&self.weight, None)
    }
}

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
    pub fn forward(&self, x: &Tensor) -> Result<Tensor> {
        x.rms_norm(self.weight.sizes(), Some(&self.weight), self.eps)
    }
}
