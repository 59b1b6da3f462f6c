//! Stochastic gradient descent.

use super::hyperparameters::{Values, non_negative};
use super::slots::Slots;
use super::{Hyperparameters, check_non_negative, in_place};
use crate::error::{Result, ensure};
use crate::tensor::trace::named;
use crate::{Tensor, Tree};

/// The options of [`Sgd`].
#[derive(Clone, Copy, Debug, Default, Tree)]
#[must_use]
pub struct SgdOptions {
    #[tree(static)]
    momentum: f64,
    #[tree(static)]
    weight_decay: f64,
    nesterov: bool,
}

impl SgdOptions {
    /// The share of the velocity that lasts into the next step. By default 0, which keeps none.
    pub fn momentum(self, momentum: f64) -> Self {
        Self { momentum, ..self }
    }

    /// The multiple of each parameter that is added to its gradient. By default 0.
    pub fn weight_decay(self, weight_decay: f64) -> Self {
        Self { weight_decay, ..self }
    }

    /// Whether to look one step ahead along the velocity. It needs a momentum above 0.
    pub fn nesterov(self, nesterov: bool) -> Self {
        Self { nesterov, ..self }
    }

    fn first_velocity(self, zeros: Tensor) -> Option<Tensor> {
        (self.momentum > 0.0).then_some(zeros)
    }

    /// The learning rate, the momentum and the decay of one group's step.
    fn scalars(self, given: Values) -> Result<[Tensor; 3]> {
        ensure!(
            given.betas.is_none() && given.eps.is_none(),
            Argument,
            "it has no betas and no eps"
        );
        let has_velocity = given.momentum.is_none() || self.momentum > 0.0;
        ensure!(has_velocity, Argument, "it keeps no velocity, since its options had no momentum");
        Ok([
            given.rate()?,
            non_negative("momentum", &given.momentum.unwrap_or(self.momentum.into()))?,
            non_negative("weight_decay", &given.weight_decay.unwrap_or(self.weight_decay.into()))?,
        ])
    }

    fn check(self) -> Result<()> {
        check_non_negative("momentum", self.momentum)?;
        ensure!(!self.nesterov || self.momentum > 0.0, Argument, "nesterov needs a momentum");
        check_non_negative("weight_decay", self.weight_decay)
    }
}

/// Stochastic gradient descent, as `torch.optim.SGD`.
#[derive(Clone, Debug, Tree)]
#[must_use]
pub struct Sgd {
    options: SgdOptions,
    velocities: Slots<Option<Tensor>>,
}

impl Sgd {
    /// An optimiser for the trainable leaves of `params`.
    pub fn new(params: &impl Tree, options: SgdOptions) -> Result<Sgd> {
        named("Sgd::new", [], || {
            options.check()?;
            let velocities = Slots::new(params, |zeros| Ok(options.first_velocity(zeros)))?;
            Ok(Sgd { options, velocities })
        })
    }

    /// The parameters and the optimiser after one step against `grads`, at a learning rate or with other
    /// [`Hyperparameters`].
    pub fn step<'a, T: Tree>(
        &self,
        params: &T,
        grads: &T,
        hyperparameters: impl Into<Hyperparameters<'a>>,
    ) -> Result<(T, Sgd)> {
        let (hyperparameters, nesterov) = (hyperparameters.into(), self.options.nesterov);
        named("Sgd::step", [], || {
            let pairs = self.velocities.pairs(params, grads)?;
            let (groups, group_of) = hyperparameters
                .resolve(params, pairs.len(), |given| self.options.scalars(given))?;
            let initial = |zeros| Ok(self.options.first_velocity(zeros));
            let rule = |number: usize, param: Tensor, grad: Tensor, velocity: &Option<Tensor>| {
                let [rate, momentum, decay] = &groups[group_of[number]];
                // A decay of 0 is skipped, since an infinite parameter would give NaN.
                let decayed = || grad.add(param.mul(decay.to(param.dtype())?)?);
                let grad = match decay.as_number() {
                    Some(number) if number.to_f64() == 0.0 => grad.clone(),
                    Some(_) => decayed()?,
                    None => decayed()?.r#where(&decay.gt(0)?, &grad)?,
                };
                let advance =
                    |velocity: &Tensor| velocity.mul(momentum.to(param.dtype())?)?.add(&grad);
                let velocity = velocity.as_ref().map(advance).transpose()?;
                let direction = match &velocity {
                    Some(velocity) if nesterov => advance(velocity)?,
                    Some(velocity) => velocity.clone(),
                    None => grad,
                };
                Ok((param.sub(direction.mul(rate.to(param.dtype())?)?)?, velocity))
            };
            let (params, velocities) = self.velocities.update(params, &pairs, initial, rule)?;
            Ok((params, Sgd { options: self.options, velocities }))
        })
    }

    /// [`step`](Sgd::step), written into `params` and this optimiser, with no gradient.
    pub fn step_<'a, T: Tree>(
        &self,
        params: &T,
        grads: &T,
        hyperparameters: impl Into<Hyperparameters<'a>>,
    ) -> Result<()> {
        in_place("Sgd::step_", (params, self), || self.step(params, grads, hyperparameters))
    }
}
