//! The numbers of one step, which may differ from step to step, and from one group of parameters to another.

use std::collections::BTreeMap;
use std::fmt;

use indexmap::IndexSet;

use crate::error::{Result, ensure, error};
use crate::tensor::tree;
use crate::{DType, Tensor, Tree};

/// What an optimiser's step takes beside the gradients. A learning rate converts into it.
///
/// Each value is a number or a tensor of rank 0, so one that is an argument of a [`jit`](crate::jit) function
/// can change with no recompile. One that is not given is that of the optimiser's options.
///
/// ```
/// use cranegrad::nn::Linear;
/// use cranegrad::optim::{Hyperparameters, Sgd};
/// use cranegrad::{DType, Tensor, tree};
///
/// let ones = Tensor::ones([1, 1], DType::F32)?;
/// let layer = Linear { weight: ones.copied()?, bias: Some(ones.i(0)?.copied()?) };
/// let no_decay = Hyperparameters::default().weight_decay(0);
/// let step = Hyperparameters::from(0.5).weight_decay(1).group(|path| path.ends_with("bias"), no_decay);
/// let zeros = tree::map(&layer, |leaf| leaf.full_like(0))?;
/// let (layer, _) = Sgd::new(&layer, Default::default())?.step(&layer, &zeros, step)?;
/// assert_eq!((layer.weight.item::<f32>()?, layer.bias.unwrap().item::<f32>()?), (0.5, 1.0));
/// # Ok::<(), cranegrad::Error>(())
/// ```
#[derive(Default)]
#[must_use]
pub struct Hyperparameters<'a> {
    values: Values,
    groups: Vec<(IsChosen<'a>, Hyperparameters<'a>)>,
}

type IsChosen<'a> = Box<dyn Fn(&str) -> bool + 'a>;

/// Those of one group.
#[derive(Clone, Debug, Default)]
pub(super) struct Values {
    pub rate: Option<Tensor>,
    pub weight_decay: Option<Tensor>,
    pub momentum: Option<Tensor>,
    pub betas: Option<[Tensor; 2]>,
    pub eps: Option<Tensor>,
}

impl<T: Into<Tensor>> From<T> for Hyperparameters<'_> {
    fn from(learning_rate: T) -> Self {
        Self::default().learning_rate(learning_rate)
    }
}

impl<'a> Hyperparameters<'a> {
    /// The learning rate. Each parameter must get one.
    pub fn learning_rate(mut self, rate: impl Into<Tensor>) -> Self {
        self.values.rate = Some(rate.into());
        self
    }

    /// The weight decay.
    pub fn weight_decay(mut self, weight_decay: impl Into<Tensor>) -> Self {
        self.values.weight_decay = Some(weight_decay.into());
        self
    }

    /// The momentum of an [`Sgd`](super::Sgd) that was made with one.
    pub fn momentum(mut self, momentum: impl Into<Tensor>) -> Self {
        self.values.momentum = Some(momentum.into());
        self
    }

    /// The betas of [`AdamW`](super::AdamW).
    pub fn betas(mut self, beta1: impl Into<Tensor>, beta2: impl Into<Tensor>) -> Self {
        self.values.betas = Some([beta1.into(), beta2.into()]);
        self
    }

    /// The eps of [`AdamW`](super::AdamW).
    pub fn eps(mut self, eps: impl Into<Tensor>) -> Self {
        self.values.eps = Some(eps.into());
        self
    }

    /// Gives the parameters whose [path](crate::tree) `is_chosen` accepts the values that `own` has. They
    /// keep the rest, and a later group goes over an earlier one. To choose none is an error.
    pub fn group(
        mut self,
        is_chosen: impl Fn(&str) -> bool + 'a,
        own: impl Into<Hyperparameters<'a>>,
    ) -> Self {
        self.groups.push((Box::new(is_chosen), own.into()));
        self
    }

    /// What `prepare` makes of each different set of values, and for each of the `count` leaves of `params`, the
    /// position of its set.
    pub(super) fn resolve<S>(
        &self,
        params: &impl Tree,
        count: usize,
        prepare: impl Fn(Values) -> Result<S>,
    ) -> Result<(Vec<S>, Vec<usize>)> {
        if self.groups.is_empty() {
            return Ok((vec![prepare(self.values.clone())?], vec![0; count]));
        }
        let (mut sets, mut positions) = (vec![self.values.clone()], vec![0; count]);
        self.refine(&tree::paths(params)?, &Vec::from_iter(0..count), &mut sets, &mut positions)?;
        // A set that every parameter has left need not be complete.
        let used = IndexSet::<usize>::from_iter(positions.iter().copied());
        let prepared = used.iter().map(|&set| prepare(sets[set].clone())).collect::<Result<_>>()?;
        Ok((prepared, positions.iter().filter_map(|set| used.get_index_of(set)).collect()))
    }

    /// Moves those of the `leaves` that each group chooses to sets with its values.
    fn refine(
        &self,
        paths: &[String],
        leaves: &[usize],
        sets: &mut Vec<Values>,
        positions: &mut [usize],
    ) -> Result<()> {
        for (number, (is_chosen, own)) in self.groups.iter().enumerate() {
            let chosen: Vec<_> =
                leaves.iter().copied().filter(|&leaf| is_chosen(&paths[leaf])).collect();
            ensure!(
                !chosen.is_empty(),
                Argument,
                "group {number} chooses none of {} parameters",
                leaves.len()
            );
            let mut successors = BTreeMap::new();
            for &leaf in &chosen {
                positions[leaf] = *successors.entry(positions[leaf]).or_insert_with_key(|&old| {
                    sets.push(own.values.clone().or(&sets[old]));
                    sets.len() - 1
                });
            }
            own.refine(paths, &chosen, sets, positions)?;
        }
        Ok(())
    }
}

impl fmt::Debug for Hyperparameters<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Hyperparameters").field("values", &self.values).finish_non_exhaustive()
    }
}

impl Values {
    fn or(self, other: &Values) -> Values {
        let other = other.clone();
        Values {
            rate: self.rate.or(other.rate),
            weight_decay: self.weight_decay.or(other.weight_decay),
            momentum: self.momentum.or(other.momentum),
            betas: self.betas.or(other.betas),
            eps: self.eps.or(other.eps),
        }
    }

    /// The learning rate in `f64`.
    pub fn rate(&self) -> Result<Tensor> {
        let rate = self
            .rate
            .as_ref()
            .ok_or_else(|| error!(Argument, "a parameter has no learning rate"))?;
        non_negative("the learning rate", rate)
    }
}

/// `value` in `f64`, if it is one finite number of at least 0.
pub(super) fn non_negative(name: &str, value: &Tensor) -> Result<Tensor> {
    checked(name, value, f64::MAX, "finite and at least 0")
}

/// `value` in `f64`, if it is one number from 0 to `most`, as `rule` says.
pub(super) fn checked(name: &str, value: &Tensor, most: f64, rule: &str) -> Result<Tensor> {
    ensure!(value.rank() == 0, Shape, "{name} must have rank 0, not {}", value.rank());
    ensure!(value.dtype() != DType::Bool, DType, "{name} must be a number, not a bool");
    value.ensure_within(0.0..=most, &format!("{name} must be {rule}, not {{}}"))?;
    value.to(DType::F64)
}
