//! The loss of independent yes-or-no predictions.

use super::Reduction;
use super::autocast::Precision;
use super::promote::join;
use crate::error::{Result, ensure};
use crate::tensor::Tensor;
use crate::tensor::trace::op;

/// The options of [`Tensor::binary_cross_entropy_with_logits_with`].
#[derive(Clone, Debug, Default)]
#[must_use]
#[non_exhaustive]
pub struct BinaryCrossEntropyOptions {
    weight: Option<Tensor>,
    pos_weight: Option<Tensor>,
    reduction: Reduction,
}

impl BinaryCrossEntropyOptions {
    /// A factor for each loss, which broadcasts to the logits. The mean is not weighted by it.
    pub fn weight<'a>(self, weight: impl Into<Option<&'a Tensor>>) -> Self {
        Self { weight: weight.into().cloned(), ..self }
    }

    /// A factor for the positive term of each loss, which broadcasts to the logits.
    pub fn pos_weight<'a>(self, pos_weight: impl Into<Option<&'a Tensor>>) -> Self {
        Self { pos_weight: pos_weight.into().cloned(), ..self }
    }

    /// How the losses are combined. By default, into their mean.
    pub fn reduction(self, reduction: Reduction) -> Self {
        Self { reduction, ..self }
    }
}

impl Tensor {
    /// The mean of `-target log(p) - (1 - target) log(1 - p)`, where `p` is the sigmoid of these
    /// logits. It does not overflow. `target` has the same shape, and gives the result its dtype.
    #[track_caller]
    pub fn binary_cross_entropy_with_logits(&self, target: &Tensor) -> Result<Tensor> {
        self.binary_cross_entropy_with_logits_with(target, BinaryCrossEntropyOptions::default())
    }

    /// [`binary_cross_entropy_with_logits`](Tensor::binary_cross_entropy_with_logits), with options.
    #[track_caller]
    pub fn binary_cross_entropy_with_logits_with(
        &self,
        target: &Tensor,
        options: BinaryCrossEntropyOptions,
    ) -> Result<Tensor> {
        let BinaryCrossEntropyOptions { weight, pos_weight, reduction } = &options;
        let operands = [self, target].into_iter().chain(weight).chain(pos_weight);
        let high = Precision::high();
        op("binary_cross_entropy_with_logits", operands, || {
            let target = &high.of(target)?;
            let are_floats = self.dtype().is_float() && target.dtype().is_float();
            ensure!(are_floats, DType, "the logits and the target must be floats");
            let dtype = join(self.dtype().widened(), target.dtype().widened())?;
            let logits = self.to(dtype)?;
            let share = target.with_shape(self.extents(), "the target")?.to(dtype)?;
            let factor = |weight: &Tensor| weight.to(dtype)?.broadcast_to(self.extents());

            let mut log_p = logits.logsigmoid()?;
            if let Some(pos_weight) = pos_weight {
                log_p = log_p.mul(factor(pos_weight)?.sub(1)?.mul(&share)?.add(1)?)?;
            }
            let mut losses = Tensor::from(1).sub(&share)?.mul(&logits)?.sub(log_p)?;
            if let Some(weight) = weight {
                losses = losses.mul(factor(weight)?)?;
            }
            reduction.apply(losses)?.to(target.dtype())
        })
    }
}
