//! Adam with decoupled weight decay.

use std::collections::BTreeMap;

use super::slots::{Pair, Slots};
use super::{check_non_negative, checked_rate};
use crate::error::{Result, ensure};
use crate::tensor::deferred::LazyValue;
use crate::tensor::trace::{self, named};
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
///
/// Its first leaf is an `i64` vector that counts the steps of each leaf of the parameters. A single
/// count of rank 0 may take its place, and stands for all that have state. Then come the two
/// moments of each parameter that has state.
#[derive(Clone, Debug, Tree)]
#[must_use]
pub struct AdamW {
    options: AdamWOptions,
    /// A tensor, so that every step runs the same program.
    steps: Tensor,
    moments: Slots<Averages>,
}

/// The running averages of a gradient and of its square.
#[derive(Clone, Debug, Tree)]
struct Averages {
    mean: Tensor,
    square: Tensor,
}

impl Averages {
    fn new(zeros: Tensor) -> Result<Averages> {
        Ok(Averages { mean: zeros.copied()?, square: zeros })
    }
}

impl AdamW {
    /// An optimiser for the trainable leaves of `params`.
    pub fn new(params: &impl Tree, options: AdamWOptions) -> Result<AdamW> {
        named("AdamW::new", [], || {
            options.check()?;
            let moments = Slots::new(params, Averages::new)?;
            let steps = Tensor::zeros([moments.leaf_count()], DType::I64)?;
            Ok(AdamW { options, steps, moments })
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
            let rate = checked_rate(&rate)?;
            let pairs = self.moments.pairs(params, grads)?;
            let steps = self.counted(&pairs)?;
            let bias = |beta| complement(Tensor::from(beta).pow(steps.to(DType::F64)?)?);
            let kept = complement(rate.mul(weight_decay)?)?;
            let (mean_bias, square_bias) = (bias(beta1)?, bias(beta2)?);

            // Each parameter's own scalars are computed ahead. If its kernel read them from a
            // vector, at an offset, parameters of one shape could not share machine code.
            let mut scalars = BTreeMap::new();
            for (number, pair) in pairs.iter().enumerate().filter(|(_, pair)| pair.grad.is_some()) {
                let dtype = pair.param.dtype().widened();
                let own = |all: &Tensor| all.expand([pairs.len()])?.select(0, number);
                let step_size = rate.div(own(&mean_bias)?)?.to(dtype)?;
                let unbias = own(&square_bias)?.rsqrt()?.to(dtype)?;
                scalars.insert(number, (step_size, unbias));
            }

            let rule = |number: usize, param: Tensor, grad: Tensor, old: &Averages| {
                let (dtype, (step_size, unbias)) = (param.dtype(), &scalars[&number]);
                let mean = blend(&old.mean, &grad, beta1)?;
                let square = blend(&old.square, &grad.square()?, beta2)?;
                let spread = square.sqrt()?.mul(unbias)?.add(eps)?;
                let change = mean.mul(step_size)?.div(spread)?;
                Ok((param.mul(kept.to(dtype)?)?.sub(change)?, Averages { mean, square }))
            };
            let (params, moments) = self.moments.update(params, &pairs, Averages::new, rule)?;
            Ok((params, AdamW { options: self.options, steps, moments }))
        })
    }

    /// The counts of steps, after this one. A count of rank 0 keeps that rank for as long as it
    /// can, so that the new state can be written over the old.
    fn counted(&self, pairs: &[Pair]) -> Result<Tensor> {
        let keeps_pace = |pair: &Pair| match pair.has_state {
            true => pair.grad.is_some(),
            false => !pair.param.is_trainable(),
        };
        let counts = match self.steps.rank() {
            0 if pairs.iter().all(keeps_pace) => return self.steps.add(1),
            0 => self.steps.mul(ones_where(pairs, |pair| pair.has_state)?)?,
            _ => self.steps.with_shape(&[(pairs.len() as i64).into()], "the counts of steps")?,
        };
        match pairs.iter().all(|pair| pair.grad.is_some()) {
            true => counts.add(1),
            false => counts.add(ones_where(pairs, |pair| pair.grad.is_some())?),
        }
    }
}

/// A vector with 1 for each of `pairs` that passes `test`, and otherwise 0. It is on no device.
fn ones_where(pairs: &[Pair], test: impl Fn(&Pair) -> bool) -> Result<Tensor> {
    let elements: Vec<i64> = pairs.iter().map(|pair| test(pair).into()).collect();
    let ones = Tensor::from_slice(&elements, [elements.len()])?;
    if trace::is_open() {
        return Ok(ones);
    }
    Ok(Tensor::from_variable(LazyValue::unplaced(ones.variable()?.lazy.array()?).into()))
}

fn complement(share: Tensor) -> Result<Tensor> {
    Tensor::from(1).sub(share)
}

/// One step of an exponential moving average.
fn blend(average: &Tensor, sample: &Tensor, beta: f64) -> Result<Tensor> {
    average.mul(beta)?.add(sample.mul(1.0 - beta)?)
}
