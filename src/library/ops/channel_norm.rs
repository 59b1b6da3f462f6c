//! Normalisation of `[batch, channels, ..]`, with a weight and a bias for each channel.

use cranegrad_ir::Size as Extent;

use super::broadcast::is_not_one;
use super::dims::{as_size, per_group};
use super::moments::Moments;
use super::norm::affine;
use crate::error::{Result, ensure, error};
use crate::tensor::trace::{named, op};
use crate::tensor::{Tensor, exclusively};

/// The options of [`Tensor::batch_norm_with`].
#[derive(Clone, Debug)]
#[must_use]
#[non_exhaustive]
pub struct BatchNormOptions {
    training: bool,
    momentum: f64,
    eps: f64,
}

impl Default for BatchNormOptions {
    fn default() -> Self {
        Self { training: false, momentum: 0.1, eps: 1e-5 }
    }
}

impl BatchNormOptions {
    /// Whether to use the batch's own statistics, and update the running ones. By default, no.
    pub fn training(self, training: bool) -> Self {
        Self { training, ..self }
    }

    /// The share that a batch gets in the running statistics. By default 0.1.
    pub fn momentum(self, momentum: f64) -> Self {
        Self { momentum, ..self }
    }

    /// What is added to the variance. It must be positive in training. By default 1e-5.
    pub fn eps(self, eps: f64) -> Self {
        Self { eps, ..self }
    }
}

impl Tensor {
    /// `(self - mean) / sqrt(variance + eps) * weight + bias`, of `[batch, channels, ..]`. The
    /// statistics are those of each example's `num_groups` groups of consecutive channels. `weight`
    /// and `bias` have one element for each channel.
    #[track_caller]
    pub fn group_norm(
        &self,
        num_groups: i64,
        weight: Option<&Tensor>,
        bias: Option<&Tensor>,
        eps: f64,
    ) -> Result<Tensor> {
        op("group_norm", [self].into_iter().chain(weight).chain(bias), || {
            let channels = Channels::of(self)?;
            let each = per_group(channels.count(), num_groups)?;
            let has_several = is_not_one(&(channels.per_channel() * &each))?;
            ensure!(has_several, Shape, "each group must have more than one value in the batch");
            let len = each * self.extents()[2..].iter().product::<Extent>();
            self.in_wide_float(|x| {
                let groups = x.reshape_to(&[x.extents()[0].clone(), num_groups.into(), len])?;
                let unit = Moments::of(&groups, &[2], eps)?.normalised()?;
                channels.affine(unit.reshape_to(x.extents())?, weight, bias)
            })
        })
    }

    /// [`group_norm`](Tensor::group_norm) with a group for each channel.
    #[track_caller]
    pub fn instance_norm(
        &self,
        weight: Option<&Tensor>,
        bias: Option<&Tensor>,
        eps: f64,
    ) -> Result<Tensor> {
        op("instance_norm", [self].into_iter().chain(weight).chain(bias), || {
            let channels = Channels::of(self)?;
            let has_several = is_not_one(&self.extents()[2..].iter().product())?;
            ensure!(has_several, Shape, "each channel must have more than one value in an example");
            self.in_wide_float(|x| {
                channels.affine(
                    Moments::of(x, &x.all_dims()[2..], eps)?.normalised()?,
                    weight,
                    bias,
                )
            })
        })
    }

    /// `(self - mean) / sqrt(variance + 1e-5) * weight + bias`, of `[batch, channels, ..]`. The
    /// other tensors have one element for each channel.
    ///
    /// In `training`, the statistics are those of each channel of this batch. The running ones, if
    /// given, are **written**: they move a tenth of the way to its mean and unbiased variance, with
    /// no gradient. So where they are among what is differentiated, mark them
    /// [`frozen`](Tensor::frozen). Outside training they are the statistics, and must be given.
    ///
    /// ```
    /// use cranegrad::{DType, Tensor};
    ///
    /// let (mean, var) = (Tensor::zeros([1], DType::F32)?, Tensor::ones([1], DType::F32)?);
    /// let x = Tensor::from_slice(&[8.0_f32, 12.0], [2, 1])?;
    /// x.batch_norm(Some(&mean), Some(&var), None, None, true)?;
    /// assert_eq!(mean.to_vec::<f32>()?, [1.0]);
    /// # Ok::<(), cranegrad::Error>(())
    /// ```
    #[track_caller]
    pub fn batch_norm(
        &self,
        running_mean: Option<&Tensor>,
        running_var: Option<&Tensor>,
        weight: Option<&Tensor>,
        bias: Option<&Tensor>,
        training: bool,
    ) -> Result<Tensor> {
        let options = BatchNormOptions::default().training(training);
        self.batch_norm_with(running_mean, running_var, weight, bias, options)
    }

    /// [`batch_norm`](Tensor::batch_norm), with options.
    #[track_caller]
    pub fn batch_norm_with(
        &self,
        running_mean: Option<&Tensor>,
        running_var: Option<&Tensor>,
        weight: Option<&Tensor>,
        bias: Option<&Tensor>,
        options: BatchNormOptions,
    ) -> Result<Tensor> {
        let operands = [Some(self), running_mean, running_var, weight, bias].into_iter().flatten();
        let normalise_and_move = || {
            let BatchNormOptions { training, momentum, eps } = options;
            ensure!(eps > 0.0 || (eps == 0.0 && !training), Argument, "eps cannot be {eps}");
            let are_paired = running_mean.is_some() == running_var.is_some();
            ensure!(are_paired, Argument, "the running mean and variance must be given together");
            let (channels, running) = (Channels::of(self)?, running_mean.zip(running_var));

            let mut writes = Vec::new();
            let normalise = |x: &Tensor| {
                if !training {
                    let Some((mean, variance)) = running else {
                        return Err(error!(Argument, "evaluation needs running statistics"));
                    };
                    let mean = channels.parameter(mean, "the running mean")?;
                    let variance = channels.parameter(variance, "the running variance")?;
                    let unit = x.sub(mean)?.mul(variance.add(eps)?.rsqrt()?)?;
                    return channels.affine(unit, weight, bias);
                }
                let moments = channels.moments(x, eps)?;
                if let Some((mean, variance)) = running {
                    let count = as_size(channels.per_channel()).to_tensor()?;
                    let unbiased = moments.variance()?.mul(count.div(count.sub(1)?)?)?;
                    for (running, batch) in [(mean, &moments.mean), (variance, &unbiased)] {
                        writes.push((running, channels.moved(running, batch, momentum)?));
                    }
                }
                channels.affine(moments.normalised()?, weight, bias)
            };
            let result = op("batch_norm", operands.clone(), || self.in_wide_float(normalise))?;
            // Neither statistic may move unless both can.
            writes.iter().try_for_each(|(running, _)| running.check_writable())?;
            for (running, values) in writes {
                running.copy_(values)?;
            }
            Ok(result)
        };
        let moved = [running_mean, running_var].into_iter().flatten().filter(|_| options.training);
        named("batch_norm", operands.clone(), || exclusively(moved, normalise_and_move))
    }
}

/// An input whose dim 1 holds channels.
struct Channels<'a> {
    input: &'a Tensor,
}

impl<'a> Channels<'a> {
    fn of(input: &'a Tensor) -> Result<Self> {
        ensure!(input.rank() >= 2, Shape, "the input needs dims for the batch and the channels");
        Ok(Channels { input })
    }

    fn count(&self) -> &Extent {
        &self.input.extents()[1]
    }

    /// How many values each channel has.
    fn per_channel(&self) -> Extent {
        self.input.ty().with_size(1, 1).numel()
    }

    /// The statistics of each channel of `x`, which is the widened input.
    fn moments(&self, x: &Tensor, eps: f64) -> Result<Moments> {
        ensure!(
            is_not_one(&self.per_channel())?,
            Shape,
            "training needs more than one value a channel"
        );
        let mut dims = x.all_dims();
        dims.remove(1);
        Moments::of(x, &dims, eps)
    }

    /// The next values of a running statistic. An empty batch leaves it as it is.
    fn moved(&self, running: &Tensor, batch: &Tensor, momentum: f64) -> Result<Tensor> {
        let old = self.parameter(running, "a running statistic")?;
        let new = old.mul(1.0 - momentum)?.add(batch.detach()?.mul(momentum)?)?;
        let is_empty = as_size(self.per_channel()).to_tensor()?.eq(0)?;
        is_empty.choose(old, new)?.reshape_to(running.extents())
    }

    fn affine(&self, x: Tensor, weight: Option<&Tensor>, bias: Option<&Tensor>) -> Result<Tensor> {
        affine(x, weight, bias, |parameter, what| self.parameter(parameter, what))
    }

    /// `parameter`, checked, widened and shaped to broadcast against the input.
    fn parameter(&self, parameter: &Tensor, what: &str) -> Result<Tensor> {
        let shape = std::slice::from_ref(self.count());
        parameter.parameter_of(self.input, shape, what)?.along(1, self.input.rank())
    }
}
