//! The losses of single elements, and how losses are combined.

use super::autocast::Precision;
use super::promote::result_dtype;
use crate::error::{Result, ensure};
use crate::library::families::rules::impl_from_str;
use crate::tensor::Tensor;
use crate::tensor::trace::op;

/// How the losses of single examples are combined. It parses from `none`, `mean`, `sum` and `batchmean`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Reduction {
    /// The losses are returned as they are.
    None,
    /// The mean of the losses.
    #[default]
    Mean,
    /// The sum of the losses.
    Sum,
    /// The sum of the losses, divided by the size of their first dim.
    BatchMean,
}

impl_from_str!(Reduction, "the reduction must be `none`, `mean`, `sum` or `batchmean`", {
    "none" => Self::None,
    "mean" => Self::Mean,
    "sum" => Self::Sum,
    "batchmean" => Self::BatchMean,
});

impl Reduction {
    pub(super) fn apply(self, losses: Tensor) -> Result<Tensor> {
        match self {
            Self::None => Ok(losses),
            Self::Mean => losses.mean_all(),
            Self::Sum => losses.sum_all(),
            Self::BatchMean => losses.sum_all()?.div(losses.count(&[0])?),
        }
    }
}

impl Tensor {
    /// The mean of `(self - target)²`.
    #[track_caller]
    pub fn mse_loss(&self, target: &Tensor) -> Result<Tensor> {
        self.mse_loss_with(target, Reduction::Mean)
    }

    /// `(self - target)²`, combined by `reduction`.
    #[track_caller]
    pub fn mse_loss_with(&self, target: &Tensor, reduction: Reduction) -> Result<Tensor> {
        self.loss("mse_loss", target, reduction, |x, target| x.sub(target)?.square())
    }

    /// The mean of `|self - target|`.
    #[track_caller]
    pub fn l1_loss(&self, target: &Tensor) -> Result<Tensor> {
        self.l1_loss_with(target, Reduction::Mean)
    }

    /// `|self - target|`, combined by `reduction`.
    #[track_caller]
    pub fn l1_loss_with(&self, target: &Tensor, reduction: Reduction) -> Result<Tensor> {
        self.loss("l1_loss", target, reduction, |x, target| x.sub(target)?.abs())
    }

    /// The mean of `(self - target)² / 2` up to a distance of 1, and of its tangent beyond.
    #[track_caller]
    pub fn huber_loss(&self, target: &Tensor) -> Result<Tensor> {
        self.huber_loss_with(target, Reduction::Mean, 1.0)
    }

    /// `(self - target)² / 2` up to the distance `delta`, and its tangent beyond, combined by `reduction`.
    #[track_caller]
    pub fn huber_loss_with(
        &self,
        target: &Tensor,
        reduction: Reduction,
        delta: f64,
    ) -> Result<Tensor> {
        self.loss("huber_loss", target, reduction, |x, target| {
            let is_positive = delta > 0.0;
            ensure!(is_positive, Argument, "delta must be positive, not {delta}");
            let error = x.sub(target)?;
            let is_far = error.abs()?.ge(delta)?;
            is_far.choose(
                error.abs()?.sub(0.5 * delta)?.mul(delta)?,
                is_far.choose(0, error)?.square()?.mul(0.5)?,
            )
        })
    }

    /// `p (log(p) - self)`, of these log-probabilities, combined by `reduction`. `p` is `target`, or with
    /// `log_target` its exponential. [`Reduction::BatchMean`] gives the Kullback-Leibler divergence.
    #[track_caller]
    pub fn kl_div(
        &self,
        target: &Tensor,
        reduction: Reduction,
        log_target: bool,
    ) -> Result<Tensor> {
        self.loss("kl_div", target, reduction, |x, target| match log_target {
            true => target.exp()?.mul(target.sub(x)?),
            false => target.xlogy(target)?.sub(target.mul(x)?),
        })
    }

    /// The operation `name`, which combines what `losses` makes of this tensor and `target`, both widened.
    #[track_caller]
    fn loss(
        &self,
        name: &str,
        target: &Tensor,
        reduction: Reduction,
        losses: impl FnOnce(&Tensor, &Tensor) -> Result<Tensor>,
    ) -> Result<Tensor> {
        let high = Precision::high();
        op(name, [self, target], || {
            let dtype = result_dtype(&[&high.of(self)?, &high.of(target)?])?;
            self.to(dtype)?.in_wide_float(|x| reduction.apply(losses(x, &target.to(x.dtype())?)?))
        })
    }
}
