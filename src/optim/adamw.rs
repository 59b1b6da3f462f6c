//! Adam with decoupled weight decay.

use super::slots::Slots;
use super::{check_non_negative, checked_rate};
use crate::error::{Result, ensure};
use crate::trace::named;
use crate::{DType, Tensor, Tree};

/// The options of [`AdamW`].
#[derive(Clone, Copy, Debug, Tree)]
#[must_use]
pub struct AdamWOptions {
    #[tree(static)]
    betas: (f64, f64),
    #[tree(static)]
    eps: f64,
    #[tree(static)]
    weight_decay: f64,
}

impl Default for AdamWOptions {
    fn default() -> Self {
        Self { betas: (0.9, 0.999), eps: 1e-8, weight_decay: 0.01 }
    }
}

impl AdamWOptions {
    /// How slowly the averages of the gradient and of its square forget. By default 0.9 and 0.999.
    pub fn betas(self, beta1: f64, beta2: f64) -> Self {
        Self { betas: (beta1, beta2), ..self }
    }

    /// What is added to the denominator of the update. By default 1e-8.
    pub fn eps(self, eps: f64) -> Self {
        Self { eps, ..self }
    }

    /// The share that each parameter loses in a step, per unit of learning rate. By default 0.01.
    pub fn weight_decay(self, weight_decay: f64) -> Self {
        Self { weight_decay, ..self }
    }

    fn check(self) -> Result<()> {
        for beta in <[f64; 2]>::from(self.betas) {
            ensure!((0.0..1.0).contains(&beta), Argument, "betas must be in [0, 1), not {beta}");
        }
        check_non_negative("eps", self.eps)?;
        check_non_negative("weight_decay", self.weight_decay)
    }
}

/// Adam with decoupled weight decay, as `torch.optim.AdamW`.
#[derive(Clone, Debug, Tree)]
#[must_use]
pub struct AdamW {
    options: AdamWOptions,
    /// A tensor, so that every step runs the same program.
    steps: Tensor,
    moments: Slots<Moments>,
}

/// The running averages of a gradient and of its square.
#[derive(Clone, Debug, Tree)]
struct Moments {
    mean: Tensor,
    square: Tensor,
}

impl AdamW {
    /// An optimiser for the trainable leaves of `params`.
    pub fn new(params: &impl Tree, options: AdamWOptions) -> Result<AdamW> {
        named("AdamW::new", [], || {
            options.check()?;
            let moments =
                Slots::new(params, |zeros| Ok(Moments { mean: zeros.copied()?, square: zeros }))?;
            Ok(AdamW { options, steps: Tensor::from(0).to(DType::I64)?, moments })
        })
    }

    /// The parameters and the optimiser after one step against `grads`.
    pub fn step<T: Tree>(
        &self,
        params: &T,
        grads: &T,
        learning_rate: impl Into<Tensor>,
    ) -> Result<(T, AdamW)> {
        let AdamWOptions { betas: (beta1, beta2), eps, weight_decay } = self.options;
        let rate = learning_rate.into();
        named("AdamW::step", [], || {
            // The scalars are computed in f64: in f32, `1 - 0.999` keeps only five digits.
            let (rate, steps) = (checked_rate(&rate)?, self.steps.add(1)?);
            let bias = |beta| complement(Tensor::from(beta).pow(steps.to(DType::F64)?)?);
            let kept = complement(rate.mul(weight_decay)?)?;
            let step_size = rate.div(bias(beta1)?)?;
            let unbias = bias(beta2)?.rsqrt()?;

            let (params, moments) = self.moments.update(params, grads, |param, grad, old| {
                let dtype = param.dtype();
                let mean = blend(&old.mean, &grad, beta1)?;
                let square = blend(&old.square, &grad.square()?, beta2)?;
                let spread = square.sqrt()?.mul(unbias.to(dtype)?)?.add(eps)?;
                let change = mean.mul(step_size.to(dtype)?)?.div(spread)?;
                Ok((param.mul(kept.to(dtype)?)?.sub(change)?, Moments { mean, square }))
            })?;
            Ok((params, AdamW { options: self.options, steps, moments }))
        })
    }
}

fn complement(share: Tensor) -> Result<Tensor> {
    Tensor::from(1).sub(share)
}

/// One step of an exponential moving average.
fn blend(average: &Tensor, sample: &Tensor, beta: f64) -> Result<Tensor> {
    average.mul(beta)?.add(sample.mul(1.0 - beta)?)
}
