//! Diagonals, windows and sub-pixels. Where PyTorch gives a view, these give a tensor of their own.

use cranegrad_ir::{MAX_ELEMENTS, Size as Extent};

use super::dims::{as_dims, as_size, per_group, within};
use crate::error::{Result, ensure};
use crate::tensor::trace::op;
use crate::tensor::{Tensor, axis};

impl Tensor {
    /// The elements whose coordinate in `dim2` is that in `dim1` plus `offset`. They are in a last dim,
    /// which takes the place of those two. Unlike PyTorch's, it is no view.
    #[track_caller]
    pub fn diagonal(&self, offset: i64, dim1: i64, dim2: i64) -> Result<Tensor> {
        op("diagonal", [self], || {
            let matrices = self.permute(&as_dims(&ending_in(self.rank(), dim1, dim2)?))?;
            let (batch, sides) = matrices.extents().split_at(self.rank() - 2);
            let [row, column] = first_on_diagonal(offset);
            let len = (&sides[0] - row).at_most(&sides[1] - column).at_least(0);
            let first = as_size(&sides[1]).to_tensor()?.mul(row)?.add(column)?;
            let positions = Tensor::arange(as_size(len))?
                .mul(as_size(&sides[1] + 1).to_tensor()?)?
                .add(first)?;
            matrices.flatten(-2, -1)?.index_select(batch.len() as i64, &positions)
        })
    }

    /// Square matrices in `dim1` and `dim2` of the result, whose [`diagonal`](Tensor::diagonal) at `offset` is
    /// the last dim of this tensor. The rest is zeros.
    #[track_caller]
    pub fn diag_embed(&self, offset: i64, dim1: i64, dim2: i64) -> Result<Tensor> {
        op("diag_embed", [self], || {
            let (axis, order) = (self.locate(-1)?.0, ending_in(self.rank() + 1, dim1, dim2)?);
            let margins = first_on_diagonal(offset).map(Extent::from);
            let rows = self.pad_axis(axis, &margins, &0.into())?;
            let square = rows.copies(axis + 1, &rows.extents()[axis])?;
            square.masked_fill(&square.diagonals()?.ne(offset)?, 0)?.unpermuted(&order)
        })
    }

    /// The windows of `size` elements that start every `step` along `dim`. That dim then counts the windows,
    /// and a new last dim their elements. Unlike PyTorch's, it is no view.
    #[track_caller]
    pub fn unfold(&self, dim: i64, size: i64, step: i64) -> Result<Tensor> {
        op("unfold", [self], || {
            ensure!(size >= 0 && step > 0, Argument, "there are no windows of {size} every {step}");
            if self.rank() == 0 {
                return self.with_a_dim()?.unfold(dim, size, step)?.select(0, 0);
            }
            let (axis, len) = self.locate(dim)?;
            ensure!(within(size, &len)?, Shape, "a window of {size} exceeds the size {len}");
            let step = step.min(MAX_ELEMENTS);
            let starts = Tensor::arange(as_size((len - size).floor_div(step) + 1))?.mul(step)?;
            let positions = starts.with_new_axis(1)?.add(Tensor::arange(size)?)?;
            let shape = [&self.extents()[..axis], positions.extents(), &self.extents()[axis + 1..]]
                .concat();
            let mut order: Vec<_> = (0..shape.len()).collect();
            order[axis + 1..].rotate_left(1);
            self.index_select(dim, &positions.flatten(0, 1)?)?
                .reshape_to(&shape)?
                .permute(&as_dims(&order))
        })
    }

    /// Makes `[.., channels · r², height, width]` into `[.., channels, height · r, width · r]`, where `r` is
    /// `upscale_factor`: each `r²` channels become the rows of a square of pixels.
    #[track_caller]
    pub fn pixel_shuffle(&self, upscale_factor: i64) -> Result<Tensor> {
        op("pixel_shuffle", [self], || {
            let r = upscale_factor;
            ensure!(
                (1..1 << 24).contains(&r),
                Argument,
                "the factor must be from 1 to 2^24, not {r}"
            );
            ensure!(self.rank() >= 3, Shape, "the input must have rank 3 or more");
            let (batch, image) = self.extents().split_at(self.rank() - 3);
            let (channels, height, width) =
                (per_group(&image[0], r * r)?, image[1].clone(), image[2].clone());
            let split = [
                batch.iter().product::<Extent>() * &channels,
                r.into(),
                r.into(),
                height.clone(),
                width.clone(),
            ];
            let pixels = self.reshape_to(&split)?.permute(&[0, 3, 1, 4, 2])?;
            pixels.reshape_to(&[batch, &[channels, height * r, width * r]].concat())
        })
    }
}

/// The axes of `rank` in order, but with the two dims last.
fn ending_in(rank: usize, dim1: i64, dim2: i64) -> Result<Vec<usize>> {
    let last = [axis(dim1, rank)?, axis(dim2, rank)?];
    ensure!(last[0] != last[1], Argument, "the dims {dim1} and {dim2} are the same");
    Ok((0..rank).filter(|axis| !last.contains(axis)).chain(last).collect())
}

/// The row and the column at which the diagonal with this `offset` starts.
fn first_on_diagonal(offset: i64) -> [i64; 2] {
    let offset = offset.clamp(-MAX_ELEMENTS, MAX_ELEMENTS);
    [(-offset).max(0), offset.max(0)]
}
