//! Linear interpolation.

use super::promote::same_dtype;
use crate::error::Result;
use crate::tensor::Tensor;
use crate::tensor::trace::op;

impl Tensor {
    /// `self + weight * (end - self)`, of floats, which is exactly `end` where `weight` is 1.
    /// `end` has this tensor's dtype, and so has `weight` unless it is a number or has rank 0.
    pub fn lerp(&self, end: &Tensor, weight: impl Into<Tensor>) -> Result<Tensor> {
        let weight = weight.into();
        op("lerp", [self, end, &weight], || {
            same_dtype(self, end)?;
            if weight.rank() > 0 {
                same_dtype(self, &weight)?;
            }
            self.in_wide_float(|start| {
                let (end, weight) = (end.widened()?, weight.to(start.dtype())?);
                // Stepping from the nearer end makes both ends exact.
                let is_near_start = weight.abs()?.lt(0.5)?;
                let step = is_near_start.choose(&weight, weight.sub(1)?)?.mul(end.sub(start)?)?;
                is_near_start.choose(start, &end)?.add(step)
            })
        })
    }
}
