//! Reading and writing at slices and at indices.

use std::ops::Range;

use burn_backend::Slice;
use burn_backend::tensor::IndexingUpdateOp as Update;
use burn_ir::{ScatterNdOpIr, ScatterOpIr, SelectAssignOpIr, SliceAssignOpIr, SliceOpIr, TensorIr};

use super::Values;
use super::pieces::Pieces;
use crate::error::{Result, error};
use crate::{DType, ScatterReduce, Tensor};

impl Values {
    pub(super) fn slice(&self, op: &SliceOpIr) -> Result<Tensor> {
        if let Some((dim, range)) = Pieces::range_of(&op.ranges, &op.tensor.shape) {
            return self.pieces_of(&op.tensor, dim)?.narrowed(range)?.joined();
        }
        reversed(&ascending(self.get(&op.tensor)?, &op.ranges)?, &op.ranges)
    }

    pub(super) fn slice_assign(&mut self, op: &SliceAssignOpIr) -> Result<Tensor> {
        let value = self.get(&op.value)?;
        if let Some((dim, range)) = Pieces::range_of(&op.ranges, &op.tensor.shape) {
            let pieces = self.pieces_of(&op.tensor, dim)?.assigned(range, value)?;
            return self.pieces.entry(op.out.id).or_insert(pieces).joined();
        }
        let result = self.get(&op.tensor)?.copied()?;
        ascending(&result, &op.ranges)?.copy_(reversed(value, &op.ranges)?)?;
        Ok(result)
    }

    fn pieces_of(&self, tensor: &TensorIr, dim: usize) -> Result<Pieces> {
        match self.pieces.get(&tensor.id) {
            Some(pieces) if pieces.dim == dim => Ok(pieces.clone()),
            _ => Ok(Pieces::whole(self.get(tensor)?, dim)),
        }
    }

    /// burn takes indices of any width.
    pub(super) fn indices(&self, indices: &TensorIr) -> Result<Tensor> {
        let indices = self.get(indices)?;
        if indices.dtype() == DType::I32 { Ok(indices.clone()) } else { indices.to(DType::I64) }
    }

    /// The indices for each dim, from a tensor that has them along its last.
    pub(super) fn coordinates(&self, indices: &TensorIr) -> Result<Vec<Tensor>> {
        self.indices(indices)?.unbind(-1)
    }

    pub(super) fn scatter(&self, op: &ScatterOpIr) -> Result<Tensor> {
        let (base, values) = (self.get(&op.tensor)?, self.get(&op.value)?);
        scattered(base, op.dim as i64, &self.indices(&op.indices)?, values, op.update)
    }

    pub(super) fn select_assign(&self, op: &SelectAssignOpIr) -> Result<Tensor> {
        let (base, values) = (self.get(&op.tensor)?, self.get(&op.value)?);
        let (dim, indices) = (op.dim as i64, self.indices(&op.indices)?);
        if op.update == Update::Add {
            return base.index_add(dim, &indices, values);
        }
        let mut along_dim = vec![1; base.rank()];
        along_dim[op.dim] = op.indices.shape.num_elements();
        scattered(
            base,
            dim,
            &indices.reshape(along_dim)?.expand(values.shape())?,
            values,
            op.update,
        )
    }

    pub(super) fn scatter_nd(&self, op: &ScatterNdOpIr) -> Result<Tensor> {
        let (base, values) = (self.get(&op.data)?, self.get(&op.values)?);
        let coordinates = self.coordinates(&op.indices)?;
        if matches!(op.reduction, Update::Assign | Update::Add) {
            return base.index_put(coordinates, values, op.reduction == Update::Add);
        }
        let positions = Tensor::arange(base.numel())?.reshape(base.shape())?.index(coordinates)?;
        let flat = |x: &Tensor| x.flatten(0, -1);
        scattered(&flat(base)?, 0, &flat(&positions)?, &flat(values)?, op.reduction)?
            .reshape(base.shape())
    }
}

fn scattered(
    base: &Tensor,
    dim: i64,
    indices: &Tensor,
    values: &Tensor,
    update: Update,
) -> Result<Tensor> {
    match update {
        Update::Assign => base.scatter(dim, indices, values),
        Update::Add => base.scatter_add(dim, indices, values),
        Update::Min => base.scatter_reduce(dim, indices, values, ScatterReduce::Amin, true),
        Update::Max => base.scatter_reduce(dim, indices, values, ScatterReduce::Amax, true),
        Update::Mul => Err(error!(Argument, "its update `Mul` has no counterpart in cranegrad")),
    }
}

/// A view of the elements that `slices` pick, in the order that they have in `x`.
fn ascending(x: &Tensor, slices: &[Slice]) -> Result<Tensor> {
    let mut view = x.clone();
    for (dim, (slice, size)) in slices.iter().zip(x.shape()).enumerate() {
        let (Range { mut start, end }, step) = (slice.to_range(size), slice.step.unsigned_abs());
        if slice.is_reversed() && start < end {
            // It counts from the end of its range.
            start += (end - start - 1) % step;
        }
        view = view.slice(dim as i64, start, end, step as i64)?;
    }
    Ok(view)
}

/// `x`, flipped along the dims in which `slices` run backwards.
fn reversed(x: &Tensor, slices: &[Slice]) -> Result<Tensor> {
    let backwards = slices.iter().zip(0..).filter(|(slice, _)| slice.is_reversed());
    let dims: Vec<i64> = backwards.map(|(_, dim)| dim).collect();
    if dims.is_empty() { Ok(x.clone()) } else { x.flip(&dims) }
}
