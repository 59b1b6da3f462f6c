//! Reshaping, reordering and repeating. All but `repeat`, `flip` and `copied` give views.

use cranegrad_ir::{Op, Shape, Size as Extent};

use super::broadcast::equal;
use super::create::shape_of;
use super::dims::at_most;
use crate::error::{Result, ensure};
use crate::tensor::axis;
use crate::tensor::trace::{Mode, Size, apply, named, note_row_major, op, read_only, show_sharing};
use crate::tensor::{Marks, Tensor};

impl Tensor {
    /// This tensor's elements, in row-major order, in another shape. One size may be -1, to be inferred.
    /// It is a view if [`view`](Tensor::view) would give one, and otherwise a copy.
    #[track_caller]
    pub fn reshape(&self, shape: impl IntoIterator<Item = impl Into<Size>>) -> Result<Tensor> {
        let shape = shape_of(shape);
        named("reshape", [self], || self.reshape_to(&self.inferred(shape?)?))
    }

    /// A [`reshape`](Tensor::reshape) that fails where the strides allow no view. A
    /// traceable custom op gets a read-only copy there, so that it need not know its inputs' strides.
    #[track_caller]
    pub fn view(&self, shape: impl IntoIterator<Item = impl Into<Size>>) -> Result<Tensor> {
        let shape = shape_of(shape);
        named("view", [self], || {
            let shape = self.inferred(shape?)?;
            show_sharing();
            let reshaped = self.reshape_to(&shape)?;
            if reshaped.root().identity() == self.root().identity() {
                return Ok(reshaped);
            }
            let (strides, may_copy) = (self.strides(), Mode::current().in_custom_op);
            ensure!(
                may_copy,
                Shape,
                "the strides {strides:?} allow no view as {shape:?}; use `reshape`"
            );
            read_only(&reshaped, "its base had strides that allowed no such view, so it is a copy")
        })
    }

    /// This very tensor if it [is contiguous](Tensor::is_contiguous), and otherwise a copy that is.
    /// No operation needs that: in a program, the compiler chooses the layouts.
    #[track_caller]
    pub fn contiguous(&self) -> Result<Tensor> {
        named("contiguous", [self], || {
            if self.is_row_major() { Ok(self.clone()) } else { apply(Op::Copy, &[self]) }
        })
    }

    /// PyTorch's `clone`: the same values in storage of their own. No data is copied before one of
    /// the two is written.
    #[track_caller]
    pub fn copied(&self) -> Result<Tensor> {
        op("copied", [self], || Ok(self.clone().with_marks(Marks::default())))
    }

    /// `shape`, with its -1 replaced.
    fn inferred(&self, mut shape: Shape) -> Result<Shape> {
        let open: Vec<_> = (0..shape.len()).filter(|&dim| shape[dim] == -1).collect();
        ensure!(open.len() <= 1, Shape, "only one size of {shape:?} can be inferred");
        if let [dim] = open[..] {
            let count = self.ty().numel();
            let known: Extent = shape.iter().filter(|size| **size != -1).product();
            ensure!(at_most(1, &known), Shape, "the -1 of {shape:?} cannot be inferred");
            shape[dim] = count.exact_div(&known).unwrap_or_else(|| count.floor_div(known));
        }
        Ok(shape)
    }

    /// Merges the dims from `start_dim` to `end_dim`, both included. Rank 0 becomes rank 1.
    #[track_caller]
    pub fn flatten(&self, start_dim: i64, end_dim: i64) -> Result<Tensor> {
        named("flatten", [self], || {
            let (first, last) = (axis(start_dim, self.rank())?, axis(end_dim, self.rank())?);
            ensure!(first <= last, Argument, "dim {start_dim} comes after dim {end_dim}");
            let mut shape = self.with_a_dim()?.ty().shape.clone();
            let merged = shape.drain(first..=last).product();
            shape.insert(first, merged);
            self.reshape_to(&shape)
        })
    }

    /// Removes `dim` if its size is 1.
    #[track_caller]
    pub fn squeeze(&self, dim: i64) -> Result<Tensor> {
        named("squeeze", [self], || {
            let axis = axis(dim, self.rank())?;
            match self.extents().get(axis) {
                Some(size) if equal(size, 1) => self.without_axis(axis),
                _ => Ok(self.clone()),
            }
        })
    }

    /// Inserts a dim of size 1, which is `dim` of the result.
    #[track_caller]
    pub fn unsqueeze(&self, dim: i64) -> Result<Tensor> {
        named("unsqueeze", [self], || self.with_new_axis(axis(dim, self.rank() + 1)?))
    }

    /// Repeats along new leading dims and along dims of size 1. A size of -1 keeps a dim as it is.
    #[track_caller]
    pub fn expand(&self, shape: impl IntoIterator<Item = impl Into<Size>>) -> Result<Tensor> {
        let shape = shape_of(shape);
        named("expand", [self], || {
            let mut shape = shape?;
            let pairs = shape.iter_mut().rev().zip(self.extents().iter().rev());
            pairs.filter(|(size, _)| **size == -1).for_each(|(size, own)| *size = own.clone());
            self.broadcast_to(&shape)
        })
    }

    /// Tiles this tensor `repeats[i]` times along dim `i`. Extra counts add leading dims.
    #[track_caller]
    pub fn repeat(&self, repeats: impl IntoIterator<Item = impl Into<Size>>) -> Result<Tensor> {
        let repeats = shape_of(repeats);
        op("repeat", [self], || {
            let repeats = repeats?;
            note_row_major();
            ensure!(repeats.len() >= self.rank(), Shape, "{repeats:?} lacks a count for some dim");
            let mut shape = Shape::from_elem(1.into(), repeats.len() - self.rank());
            shape.extend(self.extents().iter().cloned());
            let mut counts = repeats.iter().enumerate().filter(|(_, count)| **count != 1);
            counts.try_fold(self.reshape_to(&shape)?, |tiled, (axis, count)| {
                tiled.copies(axis, count)?.flatten(axis as i64, axis as i64 + 1)
            })
        })
    }

    /// Reorders the dims: dim `i` of the result is dim `dims[i]` of this tensor.
    #[track_caller]
    pub fn permute(&self, dims: &[i64]) -> Result<Tensor> {
        named("permute", [self], || {
            let order = dims.iter().map(|&dim| axis(dim, self.rank()));
            apply(Op::Permute(order.collect::<Result<_>>()?), &[self])
        })
    }

    /// Swaps two dims.
    #[track_caller]
    pub fn transpose(&self, dim0: i64, dim1: i64) -> Result<Tensor> {
        named("transpose", [self], || {
            let (a, b) = (axis(dim0, self.rank())?, axis(dim1, self.rank())?);
            if a == b {
                return Ok(self.clone());
            }
            let mut order = self.all_dims();
            order.swap(a, b);
            self.permute(&order)
        })
    }

    /// Reverses the order of the elements along each of `dims`.
    #[track_caller]
    pub fn flip(&self, dims: &[i64]) -> Result<Tensor> {
        op("flip", [self], || {
            let mut axes = self.axes(dims)?.into_iter();
            axes.try_fold(self.clone(), |x, axis| apply(Op::Flip(axis), &[&x]))
        })
    }

    /// `count` copies of this tensor, along a new dim at `axis`.
    pub(super) fn copies(&self, axis: usize, count: &Extent) -> Result<Tensor> {
        let single = self.with_new_axis(axis)?;
        single.broadcast_to(&single.ty().with_size(axis, count).shape)
    }
}
