//! Indexing the leading dims by a list of tensors, as NumPy does.

use cranegrad_ir::{DType, Shape, Size as Extent};

use super::dims::as_size;
use super::promote::same_dtype;
use super::scatter::{ADD, SET};
use crate::error::{Result, ensure};
use crate::tensor::Tensor;
use crate::tensor::trace::op;

impl Tensor {
    /// Python's `self[indices[0], indices[1], ..]`, in a tensor of its own.
    ///
    /// Integers index one dim each, count from the end if negative, and broadcast together. A `bool` mask
    /// stands for its [`nonzero`](Tensor::nonzero) positions in as many dims as it has, so
    /// [data decides](Tensor::to_size) a size.
    ///
    /// ```
    /// use cranegrad::Tensor;
    ///
    /// let x = Tensor::arange(6)?.reshape([2, 3])?;
    /// let (rows, columns) = (Tensor::from_slice(&[1_i64], [1])?, Tensor::from_slice(&[0_i64, -1], [2])?);
    /// assert_eq!(x.index([rows, columns])?.to_vec::<i64>()?, [3, 5]);
    /// assert_eq!(x.index([x.gt(3)?])?.to_vec::<i64>()?, [4, 5]);
    /// # Ok::<(), cranegrad::Error>(())
    /// ```
    #[track_caller]
    pub fn index(&self, indices: impl IntoIterator<Item = impl Into<Tensor>>) -> Result<Tensor> {
        let indices: Vec<Tensor> = indices.into_iter().map(Into::into).collect();
        op("index", [self].into_iter().chain(&indices), || {
            let picked = Picked::of(self, &indices)?;
            picked.rows.index_select(0, &picked.positions)?.reshape_to(&picked.shape)
        })
    }

    /// This tensor, with `values` put where [`index`](Tensor::index) would read, or with `accumulate`, added
    /// there. They broadcast to what it would give. Of several that are put in one place, the last stays.
    #[track_caller]
    pub fn index_put(
        &self,
        indices: impl IntoIterator<Item = impl Into<Tensor>>,
        values: impl Into<Tensor>,
        accumulate: bool,
    ) -> Result<Tensor> {
        let (indices, values): (Vec<Tensor>, _) =
            (indices.into_iter().map(Into::into).collect(), values.into());
        op("index_put", [self].into_iter().chain(&indices).chain([&values]), || {
            let mut values =
                if values.marks().weak { values.fitted(self.dtype())? } else { values.clone() };
            same_dtype(self, &values)?;
            if let ([mask], false, 0) = (&indices[..], accumulate, values.rank())
                && mask.dtype() == DType::Bool
            {
                // No size depends on the mask.
                return self.masked_fill(
                    &self.mask_from(0, mask)?.with_trailing_ones(self.rank())?,
                    values,
                );
            }
            let Picked { rows, positions, shape } = Picked::of(self, &indices)?;
            while values.rank() > shape.len() && values.extents()[0] == 1 {
                values = values.without_axis(0)?;
            }
            let index = positions.spread_over(&rows, 0)?;
            let updates = values.broadcast_to(&shape)?.reshape_to(index.extents())?;
            rows.scattered(if accumulate { ADD } else { SET }, 0, &index, &updates)?
                .reshape_to(self.extents())
        })
    }

    /// `mask`, checked against the dims of this tensor from `axis` on.
    fn mask_from(&self, axis: usize, mask: &Tensor) -> Result<Tensor> {
        let (end, rank) = (axis + mask.rank(), self.rank());
        ensure!(end <= rank, Index, "{end} indices for rank {rank}");
        mask.with_shape(&self.extents()[axis..end], "the mask")
    }

    fn with_trailing_ones(&self, rank: usize) -> Result<Tensor> {
        let mut shape = self.ty().shape.clone();
        shape.resize(rank, 1.into());
        self.reshape_to(&shape)
    }
}

/// What some indices pick from a tensor.
struct Picked {
    /// The tensor, with its indexed dims joined into one, and the rest into another.
    rows: Tensor,
    /// The vector of the rows that are picked.
    positions: Tensor,
    /// The shape of the picked elements.
    shape: Shape,
}

impl Picked {
    fn of(x: &Tensor, indices: &[Tensor]) -> Result<Picked> {
        ensure!(!indices.is_empty(), Argument, "there are no indices");
        let (mut positions, mut axis): (Option<Tensor>, _) = (None, 0);
        for index in indices {
            let (own, dims) = match index.dtype() {
                DType::Bool => (x.mask_from(axis, index)?.true_positions()?, index.rank()),
                _ => {
                    ensure!(axis < x.rank(), Index, "{} indices for rank {axis}", axis + 1);
                    let len = &x.extents()[axis];
                    (index.as_index()?.wrapped(len)?.checked_below(len)?, 1)
                }
            };
            let count = as_size(x.extents()[axis..axis + dims].iter().product::<Extent>());
            positions = Some(match positions {
                Some(outer) => outer.mul(count.to_tensor()?)?.add(own)?,
                None => own,
            });
            axis += dims;
        }
        let (positions, (indexed, rest)) =
            (positions.expect("there is an index"), x.extents().split_at(axis));
        Ok(Picked {
            rows: x.reshape_to(&[indexed.iter().product(), rest.iter().product()])?,
            shape: positions.extents().iter().chain(rest).cloned().collect(),
            positions: positions.flatten(0, -1)?,
        })
    }
}
