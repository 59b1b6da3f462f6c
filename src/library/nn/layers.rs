//! Linear maps, tables and dropout.

use crate::{DType, Generator, Result, Tensor, Tree, quantized};

/// A map from one tensor to another. It lets [`Lora`](super::Lora) and
/// [`MultiHeadAttention`](super::MultiHeadAttention) take any kind of linear layer.
pub trait Projection: Tree {
    /// Maps `[.., inputs]` to `[.., outputs]`.
    fn project(&self, x: &Tensor) -> Result<Tensor>;
}

impl Projection for Linear {
    fn project(&self, x: &Tensor) -> Result<Tensor> {
        self.forward(x)
    }
}

impl Projection for quantized::Linear {
    fn project(&self, x: &Tensor) -> Result<Tensor> {
        self.forward(x)
    }
}

/// Floats that are uniform between `±1 / sqrt(fan_in)`, or zeros if that is 0.
pub(super) fn within_root(
    shape: &[usize],
    fan_in: usize,
    dtype: DType,
    random: &Generator,
) -> Result<Tensor> {
    let bound = if fan_in == 0 { 0.0 } else { (fan_in as f64).sqrt().recip() };
    // The fractions of a narrow float are so few that their mean is well below a half.
    let fractions = random.uniform(shape.iter().copied(), dtype.widened())?;
    fractions.mul(2.0 * bound)?.sub(bound)?.to(dtype)
}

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
        let draw = |shape: &[usize]| within_root(shape, inputs, dtype, random);
        Ok(Linear { weight: draw(&[outputs, inputs])?, bias: Some(draw(&[outputs])?) })
    }

    /// Maps `[.., inputs]` to `[.., outputs]`.
    #[track_caller]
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
    #[track_caller]
    pub fn forward(&self, indices: &Tensor) -> Result<Tensor> {
        indices.embedding(&self.weight, None)
    }
}

/// Zeroes elements in training: see [`Tensor::dropout`].
#[derive(Clone, Copy, Debug, Tree)]
pub struct Dropout {
    /// The probability of a zero.
    #[tree(static)]
    pub p: f64,
}

impl Dropout {
    /// Draws from `random` in training. With none, it gives `x` as it is.
    #[track_caller]
    pub fn forward(&self, x: &Tensor, random: Option<&Generator>) -> Result<Tensor> {
        random.map_or_else(|| Ok(x.clone()), |random| x.dropout(self.p, random))
    }
}
