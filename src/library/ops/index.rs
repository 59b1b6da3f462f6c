//! Reading and adding at positions that a tensor gives.
//!
//! Indices are `i64` or `i32`. One that is negative or too large is an error of the kind `Index`:
//! at the call, or in a trace, when the program runs.

use cranegrad_ir::{DType, Op, Size as Extent};

use super::broadcast::equal;
use super::dims::at_most;
use super::promote::same_dtype;
use crate::error::{Result, ensure};
use crate::tensor::Tensor;
use crate::tensor::axis;
use crate::tensor::trace::{apply, op};

impl Tensor {
    /// The elements whose coordinate in `dim` is given by `index`, and in the other dims by their
    /// own position. `index` has the rank of this tensor, and gives the result its shape.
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

    /// This tensor, with each element of `src` added where [`gather`](Tensor::gather) would read.
    pub fn scatter_add(&self, dim: i64, index: &Tensor, src: &Tensor) -> Result<Tensor> {
        op("scatter_add", [self, index, src], || {
            same_dtype(self, src)?;
            let axis = axis(dim, self.rank())?;
            let scattered = || {
                let index = index.as_index()?.with_a_dim()?;
                let base = self.with_a_dim()?;
                let updates = src.with_a_dim()?.cropped_to(&index, None)?;
                base.check_covers(&index, Some(axis))?;
                base.scatter(axis, &index, &updates)?.reshape_to(self.extents())
            };
            let unchanged = || {
                let base = self.with_a_dim()?;
                let nowhere = base.ty().with_size(axis, 0).with_dtype(DType::I64);
                let updates = src.nothing_as(&nowhere.shape)?;
                let index = Tensor::zeros_of(&nowhere)?;
                base.scatter(axis, &index, &updates)?.reshape_to(self.extents())
            };
            index.unless_empty(scattered, unchanged)
        })
    }

    /// The positions of `dim` that the vector `index` lists, in its order.
    pub fn index_select(&self, dim: i64, index: &Tensor) -> Result<Tensor> {
        op("index_select", [self, index], || {
            let (axis, source) = (axis(dim, self.rank())?, self.with_a_dim()?);
            let selected = source.gather(dim, &index.spread_over(&source, axis)?)?;
            if self.rank() == 0 { selected.reshape_to(&[]) } else { Ok(selected) }
        })
    }

    /// This tensor, with position `i` of `source` along `dim` added to its position `index[i]`.
    pub fn index_add(&self, dim: i64, index: &Tensor, source: &Tensor) -> Result<Tensor> {
        op("index_add", [self, index, source], || {
            ensure!(source.rank() == self.rank(), Shape, "the source must have the same rank");
            let index = index.spread_over(&self.with_a_dim()?, axis(dim, self.rank())?)?;
            let source = source.with_a_dim()?.with_shape(index.extents(), "the source")?;
            self.scatter_add(dim, &index, &source)
        })
    }

    /// The row of the matrix `weight` for each index in this tensor. The row `padding_idx`, which
    /// counts from the end if negative, gets no gradient.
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
    fn unless_empty(
        &self,
        usual: impl FnOnce() -> Result<Tensor>,
        empty: impl FnOnce() -> Result<Tensor>,
    ) -> Result<Tensor> {
        usual().or_else(|error| if equal(&self.ty().numel(), 0) { empty() } else { Err(error) })
    }

    /// A view of this tensor in `shape`, which has no elements. Unlike new zeros, it is on the tape.
    fn nothing_as(&self, shape: &[Extent]) -> Result<Tensor> {
        self.with_a_dim()?.span(0, 0, 0)?.reshape_to(shape)
    }

    pub(super) fn as_index(&self) -> Result<Tensor> {
        let dtype = self.dtype();
        let is_index = matches!(dtype, DType::I64 | DType::I32);
        ensure!(is_index, DType, "an index must be i64 or i32, not {dtype}");
        self.to(DType::I64)
    }

    /// This list of positions along `axis`, repeated over the other dims of `target`.
    fn spread_over(&self, target: &Tensor, axis: usize) -> Result<Tensor> {
        ensure!(self.rank() <= 1, Shape, "the index must be a vector");
        let shape = target.ty().with_size(axis, self.ty().numel()).shape;
        self.as_index()?.along(axis, target.rank())?.broadcast_to(&shape)
    }

    /// Refuses an `index` that is larger than this tensor in any axis but `except`.
    fn check_covers(&self, index: &Tensor, except: Option<usize>) -> Result<()> {
        ensure!(self.rank() == index.rank(), Shape, "the index must have the rank {}", self.rank());
        for axis in (0..self.rank()).filter(|&axis| Some(axis) != except) {
            let covers = at_most(&index.extents()[axis], &self.extents()[axis]);
            ensure!(covers, Shape, "the index is too large in dim {axis}");
        }
        Ok(())
    }

    /// The leading part of this tensor that has the sizes of `index` in every axis but `except`.
    fn cropped_to(&self, index: &Tensor, except: Option<usize>) -> Result<Tensor> {
        self.check_covers(index, except)?;
        let mut axes = (0..self.rank()).filter(|&axis| Some(axis) != except);
        axes.try_fold(self.clone(), |x, axis| x.span(axis, 0, &index.extents()[axis]))
    }

    fn scatter(&self, axis: usize, index: &Tensor, updates: &Tensor) -> Result<Tensor> {
        if self.dtype() == DType::Bool {
            let counts = self.to(DType::I64)?.scatter(axis, index, &updates.to(DType::I64)?)?;
            return counts.to(DType::Bool);
        }
        // The primitive wants equal sizes, so what the index does not reach is set aside.
        let (own, reach) = (self.extents(), index.extents());
        let Some(short) = (0..self.rank()).find(|&d| d != axis && own[d] != reach[d]) else {
            return apply(Op::ScatterAdd(axis), &[self, index, updates]);
        };
        let reached = self.span(short, 0, &reach[short])?.scatter(axis, index, updates)?;
        let rest = self.span(short, &reach[short], &own[short] - &reach[short])?;
        Tensor::cat([reached, rest], short as i64)
    }
}
