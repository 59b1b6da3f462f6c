//! Reading at positions that a tensor gives.
//!
//! Indices are `i64` or `i32`. One that is negative or too large is an error of the kind `Index`:
//! at the call, or in a trace, when the program runs.

use cranegrad_ir::{DType, Op, Size as Extent};

use super::broadcast::{common_shape, equal};
use super::dims::{as_size, at_most, within};
use crate::error::{Result, ensure};
use crate::tensor::Tensor;
use crate::tensor::axis;
use crate::tensor::trace::{Size, apply, op};

impl Tensor {
    /// The elements whose coordinate in `dim` is given by `index`, and in the other dims by their
    /// own position. `index` has the rank of this tensor, and gives the result its shape.
    #[track_caller]
    pub fn gather(&self, dim: i64, index: &Tensor) -> Result<Tensor> {
        op("gather", [self, index], || {
            let axis = axis(dim, self.rank())?;
            let gathered = || {
                let positions = index.as_index()?.with_a_dim()?;
                let source = self.with_a_dim()?.cropped_to(&positions, Some(axis))?;
                apply(Op::Gather(axis), &[&source, &positions])?.reshape_to(index.extents())
            };
            index.unless_empty(gathered, || self.nothing_as(index.extents()))
        })
    }

    /// The positions of `dim` that the vector `index` lists, in its order.
    #[track_caller]
    pub fn index_select(&self, dim: i64, index: &Tensor) -> Result<Tensor> {
        op("index_select", [self, index], || {
            let (axis, source) = (axis(dim, self.rank())?, self.with_a_dim()?);
            let selected = source.gather(dim, &index.spread_over(&source, axis)?)?;
            if self.rank() == 0 { selected.reshape_to(&[]) } else { Ok(selected) }
        })
    }

    /// [`gather`](Tensor::gather), where this tensor and `indices` broadcast in the other dims. A negative
    /// index counts from the end.
    #[track_caller]
    pub fn take_along_dim(&self, indices: &Tensor, dim: i64) -> Result<Tensor> {
        op("take_along_dim", [self, indices], || {
            ensure!(indices.rank() == self.rank(), Shape, "the indices must have the same rank");
            let (source, index) = (self.with_a_dim()?, indices.as_index()?.with_a_dim()?);
            let (axis, len) = source.locate(dim)?;
            let mut shape = common_shape(&source.ty().with_size(axis, 1).shape, index.extents())?;
            let index = index.wrapped(&len)?.broadcast_to(&shape)?;
            shape[axis] = len;
            let taken = source.broadcast_to(&shape)?.gather(dim, &index)?;
            if self.rank() == 0 { taken.reshape_to(&[]) } else { Ok(taken) }
        })
    }

    /// For each of these indices, an `i64` row of `num_classes` zeros with a one at that position.
    #[track_caller]
    pub fn one_hot(&self, num_classes: impl Into<Size>) -> Result<Tensor> {
        let classes = num_classes.into();
        op("one_hot", [self], || {
            let index = self.as_index()?.checked_below(&classes.expr()?)?;
            index.with_new_axis(self.rank())?.eq(Tensor::arange(classes)?)?.to(DType::I64)
        })
    }

    /// The row of the matrix `weight` for each index in this tensor. The row `padding_idx`, which
    /// counts from the end if negative, gets no gradient.
    #[track_caller]
    pub fn embedding(&self, weight: &Tensor, padding_idx: Option<i64>) -> Result<Tensor> {
        op("embedding", [self, weight], || {
            ensure!(weight.rank() == 2, Shape, "the weight must be a matrix");
            let (count, width) = (&weight.extents()[0], &weight.extents()[1]);
            let index = self.as_index()?.flatten(0, -1)?;
            let mut rows = weight.index_select(0, &index)?;
            if let Some(padding) = padding_idx {
                // `!padding` is the number of rows after one that is counted from the end.
                let is_inside = !at_most(count, padding.max(!padding));
                ensure!(is_inside, Index, "padding_idx {padding} is out of range for size {count}");
                let padding = if padding < 0 { weight.size(0)? + padding } else { padding.into() };
                let is_padding = index.eq(padding.to_tensor()?)?.with_new_axis(1)?;
                rows = is_padding.choose(rows.detach()?, &rows)?;
            }
            rows.reshape_to(&[self.extents(), std::slice::from_ref(width)].concat())
        })
    }

    /// Runs `usual`, or `empty` if that fails and this index has no elements: PyTorch then allows any
    /// shape and dtype. In this order, a dynamic size gets a guard only where it matters.
    pub(super) fn unless_empty(
        &self,
        usual: impl FnOnce() -> Result<Tensor>,
        empty: impl FnOnce() -> Result<Tensor>,
    ) -> Result<Tensor> {
        usual().or_else(|error| if equal(&self.ty().numel(), 0) { empty() } else { Err(error) })
    }

    /// A view of this tensor in `shape`, which has no elements. Unlike new zeros, it is on the tape.
    pub(super) fn nothing_as(&self, shape: &[Extent]) -> Result<Tensor> {
        self.with_a_dim()?.span(0, 0, 0)?.reshape_to(shape)
    }

    pub(super) fn as_index(&self) -> Result<Tensor> {
        let dtype = self.dtype();
        let is_index = matches!(dtype, DType::I64 | DType::I32);
        ensure!(is_index, DType, "an index must be i64 or i32, not {dtype}");
        self.to(DType::I64)
    }

    /// This list of positions along `axis`, repeated over the other dims of `target`.
    pub(super) fn spread_over(&self, target: &Tensor, axis: usize) -> Result<Tensor> {
        ensure!(self.rank() <= 1, Shape, "the index must be a vector");
        let shape = target.ty().with_size(axis, self.ty().numel()).shape;
        self.as_index()?.along(axis, target.rank())?.broadcast_to(&shape)
    }

    /// Refuses an `index` that is larger than this tensor in any axis but `except`.
    pub(super) fn check_covers(&self, index: &Tensor, except: Option<usize>) -> Result<()> {
        ensure!(self.rank() == index.rank(), Shape, "the index must have the rank {}", self.rank());
        for axis in (0..self.rank()).filter(|&axis| Some(axis) != except) {
            let covers = within(&index.extents()[axis], &self.extents()[axis])?;
            ensure!(covers, Shape, "the index is too large in dim {axis}");
        }
        Ok(())
    }

    /// The leading part of this tensor that has the sizes of `index` in every axis but `except`.
    pub(super) fn cropped_to(&self, index: &Tensor, except: Option<usize>) -> Result<Tensor> {
        self.check_covers(index, except)?;
        let mut axes = (0..self.rank()).filter(|&axis| Some(axis) != except);
        axes.try_fold(self.clone(), |x, axis| x.span(axis, 0, &index.extents()[axis]))
    }

    /// These `i64` positions in a dim of the size `len`, with the negative ones counted from its end. One
    /// that is out of range stays as it is, for the error to show.
    pub(super) fn wrapped(&self, len: &Extent) -> Result<Tensor> {
        let from_end = self.add(as_size(len).to_tensor()?)?;
        self.lt(0)?.logical_and(from_end.ge(0)?)?.choose(from_end, self)
    }

    /// These `i64` positions. One that is negative, or not below `len`, is an error.
    pub(super) fn checked_below(&self, len: &Extent) -> Result<Tensor> {
        Tensor::arange(as_size(len))?.gather(0, &self.flatten(0, -1)?)?.reshape_to(self.extents())
    }
}
