//! Ordering along a dim. Sorts are stable, and take NaN as the largest.

use cranegrad_ir::{Composite, DType, Size as Extent};

use super::dims::at_most;
use crate::error::{Result, ensure};
use crate::tensor::Tensor;
use crate::tensor::trace::{Size, apply, op};

impl Tensor {
    /// The `i64` positions that put `dim` in order.
    pub fn argsort(&self, dim: i64, descending: bool) -> Result<Tensor> {
        op("argsort", [self], || {
            let [axis] = self.axes(&[dim])?[..] else { return Tensor::from(0).to(DType::I64) };
            self.first_in_order(axis, self.extents()[axis].clone(), descending)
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
            let positions = match axis {
                Some(axis) => self.first_in_order(axis, k, largest)?,
                None => self.argsort(dim, largest)?,
            };
            Ok((self.gather(dim, &positions)?, positions))
        })
    }

    /// The first `k` positions that put `axis` in order.
    fn first_in_order(&self, axis: usize, k: Extent, is_descending: bool) -> Result<Tensor> {
        let keys = self.detach()?.to(Composite::sort_key(self.dtype()))?;
        let rows = keys.transpose(axis as i64, -1)?;
        apply(Composite::TopK { k, is_descending }.into_op(), &[&rows])?.transpose(axis as i64, -1)
    }
}
