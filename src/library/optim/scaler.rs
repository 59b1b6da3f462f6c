//! Loss scaling, which keeps small gradients from vanishing in `f16`.

use crate::error::{Result, ensure};
use crate::tensor::trace::named;
use crate::tensor::tree;
use crate::{DType, Tensor, Tree};

/// A factor for the loss that adapts, as that of `torch.amp.GradScaler` does: it halves when a gradient
/// overflows, and doubles after many steps in which none has.
///
/// ```
/// use cranegrad::optim::{GradScaler, Sgd};
/// use cranegrad::{DType, Tensor, autocast, cond, grad};
///
/// let w = Tensor::ones([1, 1], DType::F32)?;
/// let (optimiser, scaler) = (Sgd::new(&w, Default::default())?, GradScaler::new(65536.0, 2000)?);
/// for _ in 0..3 {
///     let scaled = grad(&w, |w| scaler.scale(&autocast(DType::F16, || w.matmul(w))?))?;
///     let (grads, are_finite) = scaler.unscale_(&scaled)?;
///     cond(&are_finite, || optimiser.step_(&w, &grads, 0.25), || Ok(()))?;
/// }
/// // The first step overflowed, and was skipped.
/// assert_eq!(w.item::<f32>()?, 0.25);
/// # Ok::<(), cranegrad::Error>(())
/// ```
#[derive(Clone, Debug, Tree)]
pub struct GradScaler {
    /// The present factor, an `f32`.
    #[tree(frozen)]
    pub factor: Tensor,
    good_steps: Tensor,
    #[tree(static)]
    growth_interval: i64,
}

impl GradScaler {
    /// Starts at `factor`, and doubles it after each `growth_interval` good steps. PyTorch takes 65536 and 2000.
    pub fn new(factor: f64, growth_interval: u32) -> Result<GradScaler> {
        named("GradScaler::new", [], || {
            ensure!(
                (factor as f32).is_normal() && factor > 0.0,
                Argument,
                "the factor must be a positive f32, not {factor}"
            );
            let (factor, good_steps) =
                (Tensor::from_slice(&[factor as f32], [])?, Tensor::from_slice(&[0_i64], [])?);
            Ok(GradScaler { factor, good_steps, growth_interval: growth_interval.into() })
        })
    }

    /// `loss` times the factor, in at least `f32`.
    pub fn scale(&self, loss: &Tensor) -> Result<Tensor> {
        loss.to(loss.dtype().widened())?.mul(&self.factor)
    }

    /// The gradients of a scaled loss divided by the factor, and whether they are all finite, so that the
    /// step may be taken. It then adapts the factor, so call it once for each step.
    pub fn unscale_<T: Tree>(&self, grads: &T) -> Result<(T, Tensor)> {
        named("GradScaler::unscale_", [], || {
            let mut are_finite = Tensor::from(true).to(DType::Bool)?;
            let unscaled = tree::map(grads, |grad| {
                if !grad.is_trainable() {
                    return Ok(grad.clone());
                }
                ensure!(
                    grad.dtype() != DType::F16,
                    DType,
                    "a gradient would vanish in f16; keep the weights in f32"
                );
                are_finite =
                    are_finite.logical_and(grad.isfinite()?.flatten(0, -1)?.all(&[0], false)?)?;
                grad.div(&self.factor)?.to(grad.dtype())
            })?;
            let good_steps = self.good_steps.add(1)?.mul(&are_finite)?;
            let is_due = good_steps.ge(self.growth_interval)?;
            let grown = self.factor.mul(2)?.r#where(&is_due, &self.factor)?;
            let factor = grown
                .r#where(&are_finite, self.factor.mul(0.5)?)?
                .clamp(f32::MIN_POSITIVE, 2.0_f32.powi(127))?;
            let next = [factor, good_steps.masked_fill(&is_due, 0)?];
            tree::copy_(&[self.factor.clone(), self.good_steps.clone()], &next)
                .map(|()| (unscaled, are_finite))
        })
    }
}
