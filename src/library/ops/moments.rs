//! Means and variances that hold for equal values, and for values of any magnitude.
//!
//! The data is first shifted to about its mean, and scaled if its squares would overflow or
//! underflow. Both cancel out of the result, so they are detached and need not be accurate.

use cranegrad_ir::{DType, ReduceOp};

use crate::error::Result;
use crate::tensor::Tensor;

/// The statistics of a norm along some dims, which they keep with size 1.
pub(super) struct Moments {
    /// The mean, with no gradient.
    pub mean: Tensor,
    scale: Tensor,
    /// The deviations from the exact mean, times `scale`.
    deviations: Tensor,
    /// The mean of the squares of `deviations`.
    mean_square: Tensor,
    eps: f64,
}

impl Moments {
    /// Takes two passes over `x`, which is `f32` or `f64`.
    pub fn of(x: &Tensor, dims: &[i64], eps: f64) -> Result<Moments> {
        let Spread { centre, radius } = Spread::of(x, dims)?;
        let scale = unit_scale(&radius, eps)?;
        let shifted = x.sub(&centre)?.mul(&scale)?;
        // This is only the rounding error of the centre, so its square cancels little.
        let error = shifted.mean(dims, true)?;
        let mean_square = shifted.square()?.mean(dims, true)?.sub(error.square()?)?;
        let mean_square = mean_square.lt(0)?.choose(0, &mean_square)?;
        Ok(Moments { mean: centre, scale, deviations: shifted.sub(error)?, mean_square, eps })
    }

    /// The biased variance.
    pub fn variance(&self) -> Result<Tensor> {
        self.mean_square.div(&self.scale)?.div(&self.scale)
    }

    /// `(x - mean) / sqrt(variance + eps)`.
    pub fn normalised(&self) -> Result<Tensor> {
        self.deviations.mul(inverse_root(&self.mean_square, &self.scale, self.eps)?)
    }
}

/// `x / sqrt(mean(x²) + eps)`, with the mean along `dims`.
pub(super) fn rms_normalised(x: &Tensor, dims: &[i64], eps: f64) -> Result<Tensor> {
    let largest = x.detach()?.abs()?.reduce(ReduceOp::Max, &x.axes(dims)?, true)?;
    let scale = unit_scale(&largest, eps)?;
    let scaled = x.mul(&scale)?;
    scaled.mul(inverse_root(&scaled.square()?.mean(dims, true)?, &scale, eps)?)
}

/// The variance along `dims`, which it keeps, in `f64`.
pub(super) fn variance(x: &Tensor, dims: &[i64], correction: f64) -> Result<Tensor> {
    // In `f64`, equal narrower floats have an exact sum, and no square is out of range.
    let x = match x.dtype() {
        DType::F64 => x.sub(Spread::of(x, dims)?.centre)?,
        _ => x.to(DType::F64)?,
    };
    two_pass_variance(&x, dims, correction)
}

/// The square root of [`variance`], which may be finite where the variance overflows.
pub(super) fn deviation(x: &Tensor, dims: &[i64], correction: f64) -> Result<Tensor> {
    if x.dtype() != DType::F64 {
        return root(&variance(x, dims, correction)?);
    }
    let Spread { centre, radius } = Spread::of(x, dims)?;
    let scale = unit_scale(&radius, 0.0)?;
    let shifted = x.sub(centre)?.mul(&scale)?;
    root(&two_pass_variance(&shifted, dims, correction)?)?.div(scale)
}

fn two_pass_variance(x: &Tensor, dims: &[i64], correction: f64) -> Result<Tensor> {
    let freedom = x.count(dims)?.sub(correction)?.maximum(0)?;
    x.sub(x.mean(dims, true)?)?.square()?.sum(dims, true)?.div(freedom)
}

/// The square root, with a gradient of 0 at 0.
fn root(variance: &Tensor) -> Result<Tensor> {
    let is_flat = variance.eq(0)?;
    is_flat.choose(0, is_flat.choose(1, variance)?.sqrt()?)
}

/// Where the values along some dims lie. Neither part has a gradient.
struct Spread {
    /// The mean, up to rounding. If the values are equal, it is exactly their value.
    centre: Tensor,
    /// Half the distance from the smallest to the largest.
    radius: Tensor,
}

impl Spread {
    fn of(x: &Tensor, dims: &[i64]) -> Result<Spread> {
        let (x, axes) = (x.detach()?, x.axes(dims)?);
        let mean = x.mean(dims, true)?;
        let low = x.reduce(ReduceOp::Min, &axes, true)?;
        let high = x.reduce(ReduceOp::Max, &axes, true)?;
        let radius = high.mul(0.5)?.sub(low.mul(0.5)?)?;
        // A sum that has rounded or overflowed can put the mean outside.
        let is_inside = mean.ge(&low)?.logical_and(mean.le(&high)?)?;
        Ok(Spread { centre: is_inside.choose(mean, high.sub(&radius)?)?, radius })
    }
}

/// A factor that brings the larger of `magnitude` and `sqrt(eps)` near 1. For ordinary data it is
/// exactly 1, and so rounds nothing.
fn unit_scale(magnitude: &Tensor, eps: f64) -> Result<Tensor> {
    let (smallest, ordinary) = match magnitude.dtype() {
        DType::F64 => (f64::MIN_POSITIVE, 1e50),
        _ => (f32::MIN_POSITIVE.into(), 1e6),
    };
    let magnitude = magnitude.maximum(eps.sqrt().max(smallest))?.minimum(1.0 / smallest)?;
    let is_ordinary = magnitude.gt(0.1 / ordinary)?.logical_and(magnitude.lt(ordinary)?)?;
    is_ordinary.choose(1, magnitude.reciprocal()?)
}

/// `1 / sqrt(mean_square + eps)`, for data that has been multiplied by `scale`.
fn inverse_root(mean_square: &Tensor, scale: &Tensor, eps: f64) -> Result<Tensor> {
    mean_square.add(scale.mul(eps)?.mul(scale)?)?.rsqrt()
}
