//! Ordering along a dim. Sorts are stable, and take NaN as the largest.

use cranegrad_ir::{DType, Op};

use super::dims::{as_size, at_most};
use crate::error::{Result, ensure};
use crate::tensor::Tensor;
use crate::tensor::trace::{Size, apply, op};

impl Tensor {
    /// The `i64` positions that put `dim` in order.
    pub fn argsort(&self, dim: i64, descending: bool) -> Result<Tensor> {
        op("argsort", [self], || {
            let [axis] = self.axes(&[dim])?[..] else { return Tensor::from(0).to(DType::I64) };
            if !descending {
                return apply(Op::Argsort(axis), &[self]);
            }
            // Reversed before and after, equal elements keep their order.
            let last = as_size(&self.extents()[axis] - 1).to_tensor()?;
            last.sub(apply(Op::Argsort(axis), &[&self.flip(&[dim])?])?.flip(&[dim])?)
        })
    }

    /// The elements in order along `dim`, which get the gradient, and their positions.
    pub fn sort(&self, dim: i64, descending: bool) -> Result<(Tensor, Tensor)> {
        op("sort", [self], || {
            let positions = self.argsort(dim, descending)?;
            Ok((self.gather(dim, &positions)?, positions))
        })
    }

    /// The first `k` of what [`sort`](Tensor::sort) gives: the `largest` elements, or the smallest.
    pub fn topk(&self, k: impl Into<Size>, dim: i64, largest: bool) -> Result<(Tensor, Tensor)> {
        let k = k.into();
        op("topk", [self], || {
            let (k, axis) = (k.expr()?, self.axes(&[dim])?.first().copied());
            let size = axis.map_or(1.into(), |axis| self.extents()[axis].clone());
            ensure!(at_most(0, &k) && at_most(&k, &size), Index, "{k} of {size} cannot be taken");
            let all = self.argsort(dim, largest)?;
            let positions = axis.map_or(Ok(all.clone()), |axis| all.span(axis, 0, k))?;
            Ok((self.gather(dim, &positions)?, positions))
        })
    }
}
