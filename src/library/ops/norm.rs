//! Normalisation over the last dims.

pub(super) mod moments;

use cranegrad_ir::Size as Extent;

use super::broadcast::equal;
use super::create::shape_of;
use crate::error::{Result, ensure};
use crate::tensor::Tensor;
use crate::tensor::trace::{Size, op};
use moments::{Moments, rms_normalised};

impl Tensor {
    /// `(self - mean) / sqrt(variance + eps) * weight + bias`, with the statistics taken over the
    /// last dims. Those dims, `weight` and `bias` have the shape `normalized_shape`.
    pub fn layer_norm(
        &self,
        normalized_shape: impl IntoIterator<Item = impl Into<Size>>,
        weight: Option<&Tensor>,
        bias: Option<&Tensor>,
        eps: f64,
    ) -> Result<Tensor> {
        let shape = shape_of(normalized_shape);
        op("layer_norm", [self].into_iter().chain(weight).chain(bias), || {
            let norm = Norm::new(self, &shape?)?;
            self.in_wide_float(|x| {
                let unit = Moments::of(x, &norm.dims, eps)?.normalised()?;
                let scaled = norm.weighted(unit, weight)?;
                match bias {
                    Some(bias) => scaled.add(norm.parameter(bias, "the bias")?),
                    None => Ok(scaled),
                }
            })
        })
    }

    /// `self / sqrt(mean(self²) + eps) * weight`, with the mean taken over the last dims. Those
    /// dims and `weight` have the shape `normalized_shape`.
    pub fn rms_norm(
        &self,
        normalized_shape: impl IntoIterator<Item = impl Into<Size>>,
        weight: Option<&Tensor>,
        eps: f64,
    ) -> Result<Tensor> {
        let shape = shape_of(normalized_shape);
        op("rms_norm", [self].into_iter().chain(weight), || {
            let norm = Norm::new(self, &shape?)?;
            self.in_wide_float(|x| norm.weighted(rms_normalised(x, &norm.dims, eps)?, weight))
        })
    }

    /// This parameter of a norm of `input`, checked and widened. That of a narrow input may be `f32`.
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

/// An input, and those of its dims that are normalised.
struct Norm<'a> {
    input: &'a Tensor,
    dims: Vec<i64>,
}

impl<'a> Norm<'a> {
    fn new(input: &'a Tensor, shape: &[Extent]) -> Result<Self> {
        let mut pairs = input.extents().iter().rev().zip(shape.iter().rev());
        let fits = (1..=input.rank()).contains(&shape.len()) && pairs.all(|(a, b)| equal(a, b));
        ensure!(fits, Shape, "the normalized shape {shape:?} is not that of the last dims");
        Ok(Norm { input, dims: (-(shape.len() as i64)..0).collect() })
    }

    fn weighted(&self, unit: Tensor, weight: Option<&Tensor>) -> Result<Tensor> {
        match weight {
            Some(weight) => unit.mul(self.parameter(weight, "the weight")?),
            None => Ok(unit),
        }
    }

    fn parameter(&self, parameter: &Tensor, what: &str) -> Result<Tensor> {
        let shape = &self.input.extents()[self.input.rank() - self.dims.len()..];
        parameter.parameter_of(self.input, shape, what)
    }
}
