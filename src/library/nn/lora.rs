//! Low-rank adapters.

use super::layers::{Linear, Projection, within_root};
use crate::{DType, Generator, Result, Tensor, Tree};

/// A frozen layer plus a trainable product of two thin matrices: `base(x) + scale · x downᵀ upᵀ`.
#[derive(Clone, Debug, Tree)]
pub struct Lora<P = Linear> {
    /// The layer that is adapted. It may be quantised.
    #[tree(frozen)]
    pub base: P,
    /// Of the shape `[rank, inputs]`. `peft` calls it `lora_A`.
    pub down: Tensor,
    /// Of the shape `[outputs, rank]`. `peft` calls it `lora_B`.
    pub up: Tensor,
    /// `alpha / rank`.
    #[tree(static)]
    pub scale: f64,
}

impl<P: Projection> Lora<P> {
    /// Adapts `base`, whose weight has the shape `[outputs, inputs]`. As in `peft`, the adapter is `f32`, and `up`
    /// starts as zeros, so nothing changes at first.
    pub fn new(
        base: P,
        [outputs, inputs]: [usize; 2],
        rank: usize,
        alpha: f64,
        random: &Generator,
    ) -> Result<Lora<P>> {
        let (down, up) = (
            within_root(&[rank, inputs], inputs, DType::F32, random)?,
            Tensor::zeros([outputs, rank], DType::F32)?,
        );
        Ok(Lora { base, down, up, scale: alpha / rank.max(1) as f64 })
    }

    /// Maps `[.., inputs]` to `[.., outputs]`, in the dtype that the base gives.
    pub fn forward(&self, x: &Tensor) -> Result<Tensor> {
        let (plain, thin) =
            (self.base.project(x)?, x.to(self.down.dtype())?.linear(&self.down, None)?);
        plain.add(thin.mul(self.scale)?.linear(&self.up, None)?)?.to(plain.dtype())
    }
}

impl Lora {
    /// One layer that does the same.
    pub fn merged(&self) -> Result<Linear> {
        let Linear { weight, bias } = self.base.clone();
        Ok(Linear {
            weight: weight.add(self.up.matmul(&self.down)?.mul(self.scale)?)?.to(weight.dtype())?,
            bias,
        })
    }
}

impl<P: Projection> Projection for Lora<P> {
    fn project(&self, x: &Tensor) -> Result<Tensor> {
        self.forward(x)
    }
}
