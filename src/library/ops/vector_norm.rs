//! The lengths of vectors, and the angles between them.

use cranegrad_ir::ReduceOp;

use super::broadcast::common_shape;
use super::promote::result_dtype;
use crate::error::{Result, ensure};
use crate::tensor::Tensor;
use crate::tensor::trace::op;

impl Tensor {
    /// `sum(|self|^ord)^(1 / ord)` along `dims`, though the powers may be out of range. An `ord` of 0 counts
    /// the elements that are not zero, and an infinite one takes the largest or the smallest magnitude.
    /// An element or a norm that is 0 passes no gradient.
    #[track_caller]
    pub fn vector_norm(&self, ord: f64, dims: &[i64], keepdim: bool) -> Result<Tensor> {
        op("vector_norm", [self], || {
            ensure!(!ord.is_nan(), Argument, "the order is NaN");
            let axes = self.axes(dims)?;
            self.in_wide_float(|x| {
                let norm = match ord {
                    0.0 => x.ne(0)?.to(x.dtype())?.flat_in(x)?.sum(dims, true)?,
                    1.0 => x.abs()?.sum(dims, true)?,
                    f64::INFINITY => x.abs()?.amax(dims, true)?,
                    f64::NEG_INFINITY => x.abs()?.amin(dims, true)?,
                    _ => x.abs()?.power_norm(ord, dims)?,
                };
                norm.reduced_shape(&axes, keepdim)
            })
        })
    }

    /// This tensor, divided by its `p`-[norm](Tensor::vector_norm) along `dim`, or by `eps` if that is larger.
    #[track_caller]
    pub fn normalize(&self, p: f64, dim: i64, eps: f64) -> Result<Tensor> {
        op("normalize", [self], || {
            self.in_wide_float(|x| x.div(x.vector_norm(p, &[dim], true)?.clamp_min(eps)?))
        })
    }

    /// The sum along `dim` of the product of the two, each [normalised](Tensor::normalize) with `eps`. They
    /// broadcast first.
    #[track_caller]
    pub fn cosine_similarity(&self, other: &Tensor, dim: i64, eps: f64) -> Result<Tensor> {
        op("cosine_similarity", [self, other], || {
            ensure!((0.0..).contains(&eps), Argument, "eps must be at least 0, not {eps}");
            let shape = common_shape(self.extents(), other.extents())?;
            self.to(result_dtype(&[self, other])?)?.in_wide_float(|own| {
                let unit =
                    |x: &Tensor| x.to(own.dtype())?.broadcast_to(&shape)?.normalize(2.0, dim, eps);
                unit(own)?.mul(unit(other)?)?.sum(&[dim], false)
            })
        })
    }

    /// The norm of these magnitudes, which keeps `dims`.
    fn power_norm(&self, ord: f64, dims: &[i64]) -> Result<Tensor> {
        // Scaled by the magnitude that counts most, the largest power is 1.
        let leading = if ord > 0.0 { ReduceOp::Max } else { ReduceOp::Min };
        let leading = self.detach()?.reduce(leading, &self.axes(dims)?, true)?;
        let scale = leading.gt(0)?.logical_and(leading.isfinite()?)?.choose(&leading, 1)?;
        let powers = self.div(&scale)?;
        let powers = if ord > 1.0 { powers.pow(ord)? } else { powers.power_off_zero(ord)? };
        powers.sum(dims, true)?.power_off_zero(1.0 / ord)?.mul(scale)
    }

    /// `self^exponent`, with a gradient of 0 at 0.
    fn power_off_zero(&self, exponent: f64) -> Result<Tensor> {
        let is_zero = self.eq(0)?;
        is_zero.choose(0.0_f64.powf(exponent), is_zero.choose(1, self)?.pow(exponent)?)
    }
}
