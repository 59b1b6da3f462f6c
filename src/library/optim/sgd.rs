//! Stochastic gradient descent.

use super::slots::Slots;
use super::{check_non_negative, checked_rate};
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

    /// The parameters and the optimiser after one step against `grads`.
    pub fn step<T: Tree>(
        &self,
        params: &T,
        grads: &T,
        learning_rate: impl Into<Tensor>,
    ) -> Result<(T, Sgd)> {
        let SgdOptions { momentum, weight_decay, nesterov } = self.options;
        let rate = learning_rate.into();
        named("Sgd::step", [], || {
            let rate = checked_rate(&rate)?;
            let pairs = self.velocities.pairs(params, grads)?;
            let initial = |zeros| Ok(self.options.first_velocity(zeros));
            let rule = |_, param: Tensor, mut grad: Tensor, velocity: &Option<Tensor>| {
                // A decay of 0 is skipped, since an infinite parameter would give NaN.
                if weight_decay > 0.0 {
                    grad = grad.add(param.mul(weight_decay)?)?;
                }
                let advance = |velocity: &Tensor| velocity.mul(momentum)?.add(&grad);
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
}
