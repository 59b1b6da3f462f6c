//! Normalisation over the last dims.

use cranegrad_ir::Size as Extent;

use super::broadcast::agree;
use super::create::shape_of;
use super::moments::{Moments, rms_normalised};
use crate::error::{Result, ensure};
use crate::tensor::Tensor;
use crate::tensor::trace::{Size, op};

impl Tensor {
    /// `(self - mean) / sqrt(variance + eps) * weight + bias`, with the statistics taken over the
    /// last dims. Those dims, `weight` and `bias` have the shape `normalized_shape`.
    #[track_caller]
    pub fn layer_norm(
        &self,
        normalized_shape: impl IntoIterator<Item = impl Into<Size>>,
        weight: Option<&Tensor>,
        bias: Option<&Tensor>,
        eps: f64,
    ) -> Result<Tensor> {
        let shape = shape_of(normalized_shape);
        op("layer_norm", [self].into_iter().chain(weight).chain(bias), || {
            let (dims, shape) = last_dims(self, &shape?)?;
            self.in_wide_float(|x| {
                let unit = Moments::of(x, &dims, eps)?.normalised()?;
                affine(unit, weight, bias, |own, what| own.parameter_of(self, shape, what))
            })
        })
    }

    /// `self / sqrt(mean(self²) + eps) * weight`, with the mean taken over the last dims. Those
    /// dims and `weight` have the shape `normalized_shape`.
    #[track_caller]
    pub fn rms_norm(
        &self,
        normalized_shape: impl IntoIterator<Item = impl Into<Size>>,
        weight: Option<&Tensor>,
        eps: f64,
    ) -> Result<Tensor> {
        let shape = shape_of(normalized_shape);
        op("rms_norm", [self].into_iter().chain(weight), || {
            let (dims, shape) = last_dims(self, &shape?)?;
            self.in_wide_float(|x| {
                let unit = rms_normalised(x, &dims, eps)?;
                affine(unit, weight, None, |own, what| own.parameter_of(self, shape, what))
            })
        })
    }

    /// This parameter of a norm of `input`, checked and widened. It may be `f32` for a narrow input.
    pub(super) fn parameter_of(
        &self,
        input: &Tensor,
        shape: &[Extent],
        what: &str,
    ) -> Result<Tensor> {
        let (own, dtype) = (self.dtype(), input.dtype());
        ensure!(own == dtype || own == dtype.widened(), DType, "{what} must be {dtype}, not {own}");
        self.with_shape(shape, what)?.widened()
    }
}

/// The last dims of `input`, which must have the sizes `shape`, and its own names for those sizes.
fn last_dims<'a>(input: &'a Tensor, shape: &[Extent]) -> Result<(Vec<i64>, &'a [Extent])> {
    let mut pairs = input.extents().iter().rev().zip(shape.iter().rev());
    let has_rank = (1..=input.rank()).contains(&shape.len());
    let fits =
        pairs.try_fold(has_rank, |all, (a, b)| Ok::<_, crate::Error>(all && agree(a, b)?))?;
    ensure!(fits, Shape, "the normalized shape {shape:?} is not that of the last dims");
    Ok(((-(shape.len() as i64)..0).collect(), &input.extents()[input.rank() - shape.len()..]))
}

/// `x * weight + bias`. `prepare` checks and shapes each parameter, and gets its name for errors.
pub(super) fn affine(
    mut x: Tensor,
    weight: Option<&Tensor>,
    bias: Option<&Tensor>,
    prepare: impl Fn(&Tensor, &str) -> Result<Tensor>,
) -> Result<Tensor> {
    if let Some(weight) = weight {
        x = x.mul(prepare(weight, "the weight")?)?;
    }
    if let Some(bias) = bias {
        x = x.add(prepare(bias, "the bias")?)?;
    }
    Ok(x)
}
