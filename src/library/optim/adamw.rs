//! Adam with decoupled weight decay.

use std::collections::BTreeMap;

use super::hyperparameters::{Values, checked, non_negative};
use super::slots::{Pair, Slots};
use super::{Hyperparameters, check_non_negative, in_place};
use crate::error::{Result, ensure};
use crate::tensor::deferred::LazyValue;
use crate::tensor::trace::{self, named};
use crate::tensor::tree::{Leaves, Visitor};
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
#[derive(Clone, Debug)]
#[must_use]
pub struct AdamW {
    options: AdamWOptions,
    /// A tensor, so that every step runs the same program.
    steps: Tensor,
    moments: Slots<Averages>,
}

impl Tree for AdamW {
    fn visit(&self, visitor: &mut Visitor) {
        visitor.field(&".options", |visitor| self.options.visit(visitor));
        visitor
            .field(&".steps", |visitor| visitor.named_elements(&self.steps, &self.moments.paths));
        visitor.field(&".moments", |visitor| self.moments.visit(visitor));
    }

    fn rebuild(&self, leaves: &mut Leaves) -> AdamW {
        AdamW {
            options: self.options,
            steps: self.steps.rebuild(leaves),
            moments: self.moments.rebuild(leaves),
        }
    }
}

/// The scalars of one group's step. They are in `f64`: in `f32`, `1 - 0.999` keeps only five digits.
struct Scalars {
    rate: Tensor,
    /// The share of each parameter that its decay leaves.
    kept: Tensor,
    eps: Tensor,
    /// For the mean and for the square: the beta, its complement, and the bias for each count of steps.
    averages: [[Tensor; 3]; 2],
}

impl Scalars {
    fn new(given: Values, options: AdamWOptions, steps: &Tensor) -> Result<Scalars> {
        ensure!(given.momentum.is_none(), Argument, "it has betas, and no momentum");
        let (rate, [beta1, beta2]) = (
            given.rate()?,
            given.betas.unwrap_or([options.betas.0.into(), options.betas.1.into()]),
        );
        let decay = non_negative(
            "weight_decay",
            &given.weight_decay.unwrap_or(options.weight_decay.into()),
        )?;
        let average = |beta: Tensor| -> Result<_> {
            let beta = checked("betas", &beta, 1.0_f64.next_down(), "in [0, 1)")?;
            let bias = complement(&beta.pow(steps.to(DType::F64)?)?)?;
            Ok([beta.clone(), complement(&beta)?, bias])
        };
        Ok(Scalars {
            kept: complement(&rate.mul(decay)?)?,
            eps: non_negative("eps", &given.eps.unwrap_or(options.eps.into()))?,
            averages: [average(beta1)?, average(beta2)?],
            rate,
        })
    }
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

    /// The parameters and the optimiser after one step against `grads`, at a learning rate or with other
    /// [`Hyperparameters`].
    pub fn step<'a, T: Tree>(
        &self,
        params: &T,
        grads: &T,
        hyperparameters: impl Into<Hyperparameters<'a>>,
    ) -> Result<(T, AdamW)> {
        let hyperparameters = hyperparameters.into();
        named("AdamW::step", [], || {
            let pairs = self.moments.pairs(params, grads)?;
            let steps = self.counted(&pairs)?;
            let (groups, group_of) = hyperparameters
                .resolve(params, pairs.len(), |given| Scalars::new(given, self.options, &steps))?;

            // Each parameter's own scalars are computed ahead. If its kernel read them from a
            // vector, at an offset, parameters of one shape could not share machine code.
            let mut scalars = BTreeMap::new();
            for (number, pair) in pairs.iter().enumerate().filter(|(_, pair)| pair.grad.is_some()) {
                let Scalars { rate, averages: [[.., mean_bias], [.., square_bias]], .. } =
                    &groups[group_of[number]];
                let dtype = pair.param.dtype().widened();
                let own = |all: &Tensor| all.expand([pairs.len()])?.select(0, number);
                let step_size = rate.div(own(mean_bias)?)?.to(dtype)?;
                let unbias = own(square_bias)?.rsqrt()?.to(dtype)?;
                scalars.insert(number, (step_size, unbias));
            }

            let rule = |number: usize, param: Tensor, grad: Tensor, old: &Averages| {
                let (dtype, (step_size, unbias)) = (param.dtype(), &scalars[&number]);
                let Scalars { kept, eps, averages, .. } = &groups[group_of[number]];
                let mean = blend(&old.mean, &grad, &averages[0])?;
                let square = blend(&old.square, &grad.square()?, &averages[1])?;
                let spread = square.sqrt()?.mul(unbias)?.add(eps.to(dtype)?)?;
                let change = mean.mul(step_size)?.div(spread)?;
                Ok((param.mul(kept.to(dtype)?)?.sub(change)?, Averages { mean, square }))
            };
            let (params, moments) = self.moments.update(params, &pairs, Averages::new, rule)?;
            Ok((params, AdamW { options: self.options, steps, moments }))
        })
    }

    /// [`step`](AdamW::step), written into `params` and this optimiser, with no gradient.
    pub fn step_<'a, T: Tree>(
        &self,
        params: &T,
        grads: &T,
        hyperparameters: impl Into<Hyperparameters<'a>>,
    ) -> Result<()> {
        in_place("AdamW::step_", (params, self), || self.step(params, grads, hyperparameters))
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

fn complement(share: &Tensor) -> Result<Tensor> {
    match share.as_number() {
        Some(number) => Tensor::from(1.0 - number.to_f64()).to(DType::F64),
        None => Tensor::from(1).sub(share),
    }
}

/// One step of an exponential moving average.
fn blend(average: &Tensor, sample: &Tensor, [beta, rest, _]: &[Tensor; 3]) -> Result<Tensor> {
    average.mul(beta.to(average.dtype())?)?.add(sample.mul(rest.to(average.dtype())?)?)
}
