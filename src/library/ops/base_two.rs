//! Powers and logarithms of two, which are exact where the exponent is whole.

use std::f64::consts::LOG2_E;

use cranegrad_ir::DType;

use crate::error::Result;
use crate::tensor::Tensor;
use crate::tensor::trace::op;

impl Tensor {
    /// 2 to the power of each element.
    pub fn exp2(&self) -> Result<Tensor> {
        op("exp2", [self], || self.floated()?.in_wide_float(|x| Tensor::from(2).pow(x)))
    }

    /// The logarithm to base 2. That of a power of two is exact.
    pub fn log2(&self) -> Result<Tensor> {
        op("log2", [self], || {
            let x = self.floated()?;
            let log = x.to(DType::F64)?.log()?.mul(LOG2_E)?;
            if x.dtype() != DType::F64 {
                // The spare bits absorb the rounding of the product.
                return log.to(x.dtype());
            }
            let whole = log.detach()?.round()?;
            let is_off = whole.exp2()?.eq(&x)?.logical_and(whole.ne(&log)?)?;
            log.add(is_off.choose(whole.sub(log.detach()?)?, 0)?)
        })
    }
}
