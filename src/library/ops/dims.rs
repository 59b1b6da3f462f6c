//! Naming dims, and reading their sizes without pinning them.

use cranegrad_ir::{Condition, MAX_ELEMENTS, Shape, Size as Extent};
use smallvec::SmallVec;

use super::broadcast::{agree, meets};
use crate::error::{Result, ensure};
use crate::tensor::Tensor;
use crate::tensor::axis;
use crate::tensor::trace::{Size, current_symbols, holds, is_up_to_data};

/// Whether `a <= b` in this call.
pub(super) fn at_most(a: impl Into<Extent>, b: impl Into<Extent>) -> bool {
    holds(Condition::AtMost(a.into(), b.into()))
}

/// Whether `a <= b`, where it is an error if not: see [`meets`].
pub(super) fn within(a: impl Into<Extent>, b: impl Into<Extent>) -> Result<bool> {
    meets(Condition::AtMost(a.into(), b.into()))
}

/// Whether none of `sizes` is 0, where it is an error if one is: see [`meets`].
pub(super) fn are_filled<'a>(sizes: impl IntoIterator<Item = &'a Extent>) -> Result<bool> {
    sizes.into_iter().try_fold(true, |all, size| Ok(all && within(1, size)?))
}

/// The size of each of `groups` equal groups of `channels`.
pub(super) fn per_group(channels: &Extent, groups: i64) -> Result<Extent> {
    ensure!(groups > 0, Argument, "the number of groups must be positive, not {groups}");
    let each = channels.floor_div(groups);
    let divides = agree(channels, &each * groups)?;
    ensure!(divides, Shape, "{groups} groups do not divide {channels} channels");
    Ok(each)
}

/// Enough doublings to take 1 to `size`. For a dynamic size they come in eights, since each answer
/// needs a program of its own.
pub(super) fn doublings(size: &Extent) -> u32 {
    let most = MAX_ELEMENTS.ilog2();
    let (least, step) = if size.as_const().is_some() { (0, 1) } else { (8, 8) };
    let reaches = |count: &u32| {
        let condition = Condition::AtMost(size.clone(), (1_i64 << count).into());
        !is_up_to_data(&condition) && holds(condition)
    };
    (least..most).step_by(step).find(reaches).unwrap_or(most)
}

/// An expression of the open trace, as the public [`Size`].
pub(super) fn as_size(extent: impl Into<Extent>) -> Size {
    Size::new(extent.into(), current_symbols().as_ref())
}

impl Tensor {
    /// The size of each dim, as an expression.
    pub(super) fn extents(&self) -> &[Extent] {
        &self.ty().shape
    }

    /// `dim` counted from the front, and its size. Unlike [`axis`], this refuses rank 0.
    pub(super) fn locate(&self, dim: i64) -> Result<(usize, Extent)> {
        let extent = self.size(dim)?.expr()?;
        Ok((axis(dim, self.rank())?, extent))
    }

    /// `dims` counted from the front and sorted. For rank 0, the result is empty.
    pub(super) fn axes(&self, dims: &[i64]) -> Result<SmallVec<[usize; 4]>> {
        let axes = dims.iter().map(|&dim| axis(dim, self.rank()));
        let mut axes = axes.collect::<Result<SmallVec<[usize; 4]>>>()?;
        axes.sort_unstable();
        ensure!(axes.is_sorted_by(|a, b| a < b), Argument, "{dims:?} names a dim twice");
        axes.truncate(self.rank());
        Ok(axes)
    }

    pub(super) fn all_dims(&self) -> Vec<i64> {
        (0..self.rank() as i64).collect()
    }

    /// This tensor, as a vector of one element if it has rank 0.
    pub(super) fn with_a_dim(&self) -> Result<Tensor> {
        if self.rank() == 0 { self.with_new_axis(0) } else { Ok(self.clone()) }
    }

    pub(super) fn with_new_axis(&self, axis: usize) -> Result<Tensor> {
        let mut shape = self.ty().shape.clone();
        shape.insert(axis, 1.into());
        self.reshape_to(&shape)
    }

    /// Drops `axis`, whose size is 1.
    pub(super) fn without_axis(&self, axis: usize) -> Result<Tensor> {
        let mut shape = self.ty().shape.clone();
        shape.remove(axis);
        self.reshape_to(&shape)
    }

    /// This vector, shaped to broadcast along `axis` of a tensor that has `rank` dims.
    pub(super) fn along(&self, axis: usize, rank: usize) -> Result<Tensor> {
        let mut shape = Shape::from_elem(1.into(), rank - axis);
        shape[0] = self.ty().numel();
        self.reshape_to(&shape)
    }

    /// The coordinate of each element in `axis`, shaped to broadcast against this tensor.
    pub(super) fn coordinates(&self, axis: usize) -> Result<Tensor> {
        Tensor::arange(as_size(&self.extents()[axis]))?.along(axis, self.rank())
    }
}

pub(super) fn as_dims(axes: &[usize]) -> Vec<i64> {
    axes.iter().map(|&axis| axis as i64).collect()
}

impl Tensor {
    /// The tensor that gives this one if it is permuted by `order`.
    pub(super) fn unpermuted(&self, order: &[usize]) -> Result<Tensor> {
        let mut inverse: Vec<_> = (0..order.len()).collect();
        inverse.sort_unstable_by_key(|&at| order[at]);
        self.permute(&as_dims(&inverse))
    }
}
