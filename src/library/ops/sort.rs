//! Ordering along a dim. Sorts are stable, and take NaN as the largest.

use cranegrad_ir::{Composite, DType, Size as Extent};

use super::dims::{as_size, doublings, within};
use super::promote::result_dtype;
use crate::error::{Result, ensure};
use crate::tensor::Tensor;
use crate::tensor::trace::{Size, apply, op};

impl Tensor {
    /// The `i64` positions that put `dim` in order.
    #[track_caller]
    pub fn argsort(&self, dim: i64, descending: bool) -> Result<Tensor> {
        op("argsort", [self], || {
            let [axis] = self.axes(&[dim])?[..] else { return Tensor::from(0).to(DType::I64) };
            self.first_in_order(axis, self.extents()[axis].clone(), descending)
        })
    }

    /// The elements in order along `dim`, which get the gradient, and their positions.
    #[track_caller]
    pub fn sort(&self, dim: i64, descending: bool) -> Result<(Tensor, Tensor)> {
        op("sort", [self], || {
            let positions = self.argsort(dim, descending)?;
            Ok((self.gather(dim, &positions)?, positions))
        })
    }

    /// The first `k` of what [`sort`](Tensor::sort) gives: the `largest` elements, or the smallest.
    #[track_caller]
    pub fn topk(&self, k: impl Into<Size>, dim: i64, largest: bool) -> Result<(Tensor, Tensor)> {
        let k = k.into();
        op("topk", [self], || {
            let (k, axis) = (k.expr()?, self.axes(&[dim])?.first().copied());
            let size = axis.map_or(1.into(), |axis| self.extents()[axis].clone());
            ensure!(within(0, &k)? && within(&k, &size)?, Index, "{k} of {size} cannot be taken");
            let positions = match axis {
                Some(axis) => self.first_in_order(axis, k, largest)?,
                None => self.argsort(dim, largest)?,
            };
            Ok((self.gather(dim, &positions)?, positions))
        })
    }

    /// The middle element along `dim`, or the lower of two, and its position. It is NaN if any is.
    #[track_caller]
    pub fn median(&self, dim: i64, keepdim: bool) -> Result<(Tensor, Tensor)> {
        op("median", [self], || {
            let [axis] = self.ordered()?.axes(&[dim])?[..] else { return self.sort(dim, false) };
            let len = &self.extents()[axis];
            ensure!(within(1, len)?, Shape, "dim {axis} is empty");
            let middle =
                self.argsort(dim, false)?.span(axis, (len - 1).at_least(0).floor_div(2), 1)?;
            let (peak, first_nan) = self.detach()?.max(dim, true)?;
            let position = peak.isnan()?.choose(first_nan, middle)?;
            let values = self.gather(dim, &position)?;
            Ok((values.reduced_shape(&[axis], keepdim)?, position.reduced_shape(&[axis], keepdim)?))
        })
    }

    /// For each of `values`, the first `i64` position along the last dim of this sorted tensor at which it
    /// could be inserted, or with `right`, the last. Unless this is a vector, the two agree in their other dims.
    /// A NaN goes at the end.
    #[track_caller]
    pub fn searchsorted(&self, values: impl Into<Tensor>, right: bool) -> Result<Tensor> {
        let values = values.into();
        op("searchsorted", [self, &values], || {
            let (axis, len) = self.locate(-1)?;
            ensure!(
                axis == 0 || values.rank() == self.rank(),
                Shape,
                "the values must have the same rank"
            );
            let dtype = result_dtype(&[self, &values])?;
            let rows = match axis {
                0 => values.flatten(0, -1)?,
                _ => values.with_shape(
                    &self.ty().with_size(axis, &values.extents()[axis]).shape,
                    "the values",
                )?,
            };
            let (sorted, rows) = (self.detach()?.to(dtype)?, rows.detach()?.to(dtype)?);
            let sorted = sorted.extended(axis, &len.at_least(1), 0)?;
            let (mut passed, count) =
                (Tensor::zeros(rows.sizes(), DType::I64)?, as_size(&len).to_tensor()?);
            for bit in (0..doublings(&(&len + 1))).rev() {
                let further = passed.add(1_i64 << bit)?;
                let last = sorted.gather(-1, &further.minimum(&count)?.sub(1)?.maximum(0)?)?;
                let is_before = if right { last.le(&rows)? } else { last.lt(&rows)? };
                let is_passed = is_before.logical_or(rows.isnan()?)?;
                passed = is_passed.logical_and(further.le(&count)?)?.choose(further, passed)?;
            }
            passed.reshape_to(values.extents())
        })
    }

    /// The first `k` positions that put `axis` in order.
    fn first_in_order(&self, axis: usize, k: Extent, is_descending: bool) -> Result<Tensor> {
        let keys = self.detach()?.to(Composite::sort_key(self.dtype()))?;
        let rows = keys.transpose(axis as i64, -1)?;
        apply(Composite::TopK { k, is_descending }.into_op(), &[&rows])?.transpose(axis as i64, -1)
    }
}
