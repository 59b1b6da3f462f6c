//! The losses of a choice among classes.

use cranegrad_ir::DType;

use super::Reduction;
use super::autocast::Precision;
use crate::error::{Result, ensure, error};
use crate::tensor::Tensor;
use crate::tensor::trace::op;

/// The options of [`Tensor::cross_entropy_with`] and [`Tensor::nll_loss_with`].
#[derive(Clone, Debug)]
#[must_use]
pub struct CrossEntropyOptions {
    weight: Option<Tensor>,
    ignore_index: i64,
    reduction: Reduction,
    label_smoothing: f64,
}

impl Default for CrossEntropyOptions {
    fn default() -> Self {
        Self { weight: None, ignore_index: -100, reduction: Reduction::Mean, label_smoothing: 0.0 }
    }
}

impl CrossEntropyOptions {
    /// A factor for each class. With class indices, the mean is weighted by it too. It has a
    /// gradient, which PyTorch gives only against probabilities.
    pub fn weight<'a>(self, weight: impl Into<Option<&'a Tensor>>) -> Self {
        Self { weight: weight.into().cloned(), ..self }
    }

    /// The target of examples that have no loss and do not count in the mean. By default -100.
    pub fn ignore_index(self, ignore_index: i64) -> Self {
        Self { ignore_index, ..self }
    }

    /// How the losses are combined. By default, into their mean.
    pub fn reduction(self, reduction: Reduction) -> Self {
        Self { reduction, ..self }
    }

    /// The share of each target, from 0 to 1, that is spread evenly over all classes.
    pub fn label_smoothing(self, label_smoothing: f64) -> Self {
        Self { label_smoothing, ..self }
    }
}

impl Tensor {
    /// The mean cross entropy between these logits, `[classes]` or `[batch, classes, ..]`, and
    /// `target`, which holds either probabilities of the same shape, or `i64` class indices and no
    /// dim for the classes.
    #[track_caller]
    pub fn cross_entropy(&self, target: &Tensor) -> Result<Tensor> {
        self.cross_entropy_with(target, CrossEntropyOptions::default())
    }

    /// [`cross_entropy`](Tensor::cross_entropy), with options.
    ///
    /// ```
    /// use cranegrad::{CrossEntropyOptions, DType, Reduction, Tensor};
    ///
    /// let logits = Tensor::zeros([2, 4], DType::F32)?;
    /// let target = Tensor::from_slice(&[3_i64, 0], [2])?;
    /// let options = CrossEntropyOptions::default().ignore_index(0).reduction(Reduction::None);
    /// let losses = logits.cross_entropy_with(&target, options)?.to_vec::<f32>()?;
    /// assert!((losses[0] - 4_f32.ln()).abs() < 1e-6 && losses[1] == 0.0);
    /// # Ok::<(), cranegrad::Error>(())
    /// ```
    #[track_caller]
    pub fn cross_entropy_with(
        &self,
        target: &Tensor,
        options: CrossEntropyOptions,
    ) -> Result<Tensor> {
        let high = Precision::high();
        op("cross_entropy", [self, target].into_iter().chain(&options.weight), || {
            high.of(self)?.in_wide_float(|logits| {
                CrossEntropy::new(logits, &options)?.normalised()?.against(target)
            })
        })
    }

    /// [`cross_entropy`](Tensor::cross_entropy), of log-probabilities in place of logits.
    #[track_caller]
    pub fn nll_loss(&self, target: &Tensor) -> Result<Tensor> {
        self.nll_loss_with(target, CrossEntropyOptions::default())
    }

    /// [`nll_loss`](Tensor::nll_loss), with options.
    #[track_caller]
    pub fn nll_loss_with(&self, target: &Tensor, options: CrossEntropyOptions) -> Result<Tensor> {
        let high = Precision::high();
        op("nll_loss", [self, target].into_iter().chain(&options.weight), || {
            high.of(self)?
                .in_wide_float(|logits| CrossEntropy::new(logits, &options)?.against(target))
        })
    }
}

/// Logits with the statistics of their rows, which keep the dim of the classes with size 1.
struct CrossEntropy<'a> {
    options: &'a CrossEntropyOptions,
    logits: &'a Tensor,
    class_dim: i64,
    class_weights: Option<Tensor>,
    peak: Tensor,
    log_total: Tensor,
}

impl<'a> CrossEntropy<'a> {
    fn new(logits: &'a Tensor, options: &'a CrossEntropyOptions) -> Result<Self> {
        let smoothing = options.label_smoothing;
        ensure!((0.0..=1.0).contains(&smoothing), Argument, "{smoothing} is no share to smooth by");
        ensure!(logits.rank() > 0, Shape, "the logits need a dim for the classes");
        let class_dim = i64::from(logits.rank() > 1);
        let classes = [logits.size(class_dim)?.expr()?];
        let checked = |w: &Tensor| w.with_shape(&classes, "the weight")?.to(logits.dtype());
        let class_weights = options.weight.as_ref().map(checked).transpose()?;
        Ok(CrossEntropy {
            options,
            logits,
            class_dim,
            class_weights,
            peak: 0.into(),
            log_total: 0.into(),
        })
    }

    /// The same, for logits that are not yet log-probabilities.
    fn normalised(self) -> Result<Self> {
        let peak = self.logits.peak(&[self.class_dim])?;
        let log_total = self.logits.sub(&peak)?.log_of_summed_exp(&[self.class_dim])?;
        Ok(CrossEntropy { peak, log_total, ..self })
    }

    fn against(&self, target: &Tensor) -> Result<Tensor> {
        match target.dtype() {
            DType::I64 | DType::U8 => self.against_indices(&target.to(DType::I64)?),
            dtype if dtype.is_float() => self.against_probabilities(target),
            dtype => Err(error!(DType, "the target must be i64 or a float, not {dtype}")),
        }
    }

    /// `-log_softmax` of some logits of each row. The peak goes first, so large logits cancel.
    fn nll(&self, logits: &Tensor) -> Result<Tensor> {
        self.log_total.sub(logits.sub(&self.peak)?)
    }

    /// The weighted negative log-likelihood of every class.
    fn class_losses(&self) -> Result<Tensor> {
        let nll = self.nll(self.logits)?;
        match &self.class_weights {
            Some(weights) => nll.mul(weights.along(self.class_dim as usize, nll.rank())?),
            None => Ok(nll),
        }
    }

    /// Label smoothing: mixes `sharp` with `even`, which is first divided by the number of classes.
    fn smoothed(&self, sharp: Tensor, even: impl FnOnce() -> Result<Tensor>) -> Result<Tensor> {
        let share = self.options.label_smoothing;
        if share == 0.0 {
            return Ok(sharp);
        }
        let each = Tensor::from(share).div(self.logits.count(&[self.class_dim])?)?;
        sharp.mul(1.0 - share)?.add(even()?.mul(each)?)
    }

    fn against_probabilities(&self, target: &Tensor) -> Result<Tensor> {
        ensure!(self.options.ignore_index < 0, Argument, "probabilities have no index to ignore");
        let target = target.with_shape(self.logits.extents(), "a target of probabilities")?;
        let target = self.smoothed(target.to(self.logits.dtype())?, || Ok(1.into()))?;
        let losses = self.class_losses()?.mul(target)?.sum(&[self.class_dim], false)?;
        self.options.reduction.apply(losses)
    }

    fn against_indices(&self, target: &Tensor) -> Result<Tensor> {
        let (dim, axis) = (self.class_dim, self.class_dim as usize);
        let mut shape = self.logits.ty().shape.clone();
        shape.remove(axis);
        let target = target.with_shape(&shape, "a target of class indices")?;
        let is_ignored = target.eq(self.options.ignore_index)?;
        let class = is_ignored.choose(0, target)?;

        let picked = self.logits.gather(dim, &class.with_new_axis(axis)?)?;
        let nll = self.nll(&picked)?.without_axis(axis)?;
        let weight = match &self.class_weights {
            Some(weights) => weights.gather(0, &class.flatten(0, -1)?)?.reshape_to(&shape)?,
            None => nll.full_like(1)?,
        };
        let losses =
            self.smoothed(nll.mul(&weight)?, || self.class_losses()?.sum(&[dim], false))?;
        let losses = is_ignored.choose(0, losses)?;
        match self.options.reduction {
            Reduction::Mean => losses.sum_all()?.div(is_ignored.choose(0, weight)?.sum_all()?),
            reduction => reduction.apply(losses),
        }
    }
}
