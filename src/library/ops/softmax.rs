//! Softmax and its logarithms.
//!
//! Each subtracts the largest element of a row, so that no exponential overflows. That shift
//! cancels out of the result, so it is detached and costs nothing in the backward pass.

use cranegrad_ir::ReduceOp;

use super::autocast::Precision;
use crate::error::Result;
use crate::tensor::Tensor;
use crate::tensor::trace::op;

impl Tensor {
    /// `exp(self)`, scaled to sum to 1 along `dim`. A row of only `-inf` gives NaN.
    #[track_caller]
    pub fn softmax(&self, dim: i64) -> Result<Tensor> {
        let high = Precision::high();
        op("softmax", [self], || {
            high.of(self)?.in_wide_float(|x| {
                let weights = x.sub(x.peak(&[dim])?)?.exp()?;
                weights.mul(weights.sum(&[dim], true)?.reciprocal()?)
            })
        })
    }

    /// The logarithm of [`softmax`](Tensor::softmax), accurate where that underflows.
    #[track_caller]
    pub fn log_softmax(&self, dim: i64) -> Result<Tensor> {
        let high = Precision::high();
        op("log_softmax", [self], || {
            high.of(self)?.in_wide_float(|x| {
                let shifted = x.sub(x.peak(&[dim])?)?;
                shifted.sub(shifted.log_of_summed_exp(&[dim])?)
            })
        })
    }

    /// `log(sum(exp(self)))` along `dims`, without overflow.
    #[track_caller]
    pub fn logsumexp(&self, dims: &[i64], keepdim: bool) -> Result<Tensor> {
        op("logsumexp", [self], || {
            self.floated()?.in_wide_float(|x| {
                let peak = x.peak(dims)?;
                // An infinite peak is the result, and must not cancel itself into NaN.
                let shift = peak.isinf()?.choose(0, &peak)?;
                let result = x.sub(&shift)?.log_of_summed_exp(dims)?.add(&shift)?;
                result.reduced_shape(&x.axes(dims)?, keepdim)
            })
        })
    }

    /// The largest element along `dims`, which are kept and may be empty, with no gradient.
    pub(super) fn peak(&self, dims: &[i64]) -> Result<Tensor> {
        self.reduce(ReduceOp::Max, &self.axes(dims)?, true)?.detach()
    }

    /// [`logsumexp`](Tensor::logsumexp) of rows that are shifted already. It keeps `dims`.
    pub(super) fn log_of_summed_exp(&self, dims: &[i64]) -> Result<Tensor> {
        self.exp()?.sum(dims, true)?.log()
    }
}
