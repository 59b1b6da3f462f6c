//! What burn can do to a tensor of any kind: views, joins and masks.

use burn_ir::{BaseOperationIr, PadModeIr, PadOpIr};

use super::{Values, dtype, number, signed};
use crate::{PadMode, Result, Tensor};

impl Values {
    pub(super) fn base(&mut self, operation: &BaseOperationIr) -> Result<Tensor> {
        use BaseOperationIr as Op;
        match operation {
            Op::Reshape(op) => self.get(&op.input)?.reshape(&op.out.shape[..]),
            Op::Expand(op) => self.get(&op.input)?.expand(&op.out.shape[..]),
            Op::SwapDims(op) => self.get(&op.input)?.transpose(op.dim1 as i64, op.dim2 as i64),
            Op::Permute(op) => self.get(&op.input)?.permute(&signed(&op.axes)),
            Op::Flip(op) => self.get(&op.input)?.flip(&signed(&op.axes)),
            Op::Unfold(op) => {
                self.get(&op.input)?.unfold(op.dim as i64, op.size as i64, op.step as i64)
            }
            Op::RepeatDim(op) => {
                let times = |dim| if dim == op.dim { op.times } else { 1 };
                self.get(&op.tensor)?.repeat((0..op.tensor.shape.len()).map(times))
            }
            Op::Cat(op) => {
                let parts = op.tensors.iter().map(|part| self.get(part));
                Tensor::cat(parts.collect::<Result<Vec<_>>>()?, op.dim as i64)
            }
            Op::Cast(op) => self.get(&op.input).cloned(),
            Op::Empty(op) | Op::Zeros(op) => Tensor::zeros(&op.out.shape[..], dtype(&op.out)?),
            Op::Ones(op) => Tensor::ones(&op.out.shape[..], dtype(&op.out)?),
            Op::MaskWhere(op) => {
                self.get(&op.value)?.r#where(self.get(&op.mask)?, self.get(&op.tensor)?)
            }
            Op::MaskFill(op) => {
                let value = Tensor::full([1], number(op.value, &op.tensor), dtype(&op.tensor)?)?;
                value.r#where(self.get(&op.mask)?, self.get(&op.tensor)?)
            }
            Op::Equal(op) => self.binary(op, Tensor::eq),
            Op::EqualElem(op) => self.scalar(op, Tensor::eq),
            Op::NotEqual(op) => self.binary(op, Tensor::ne),
            Op::NotEqualElem(op) => self.scalar(op, Tensor::ne),
            Op::All(op) => self.whole(op, |x, dim| x.all(&[dim], true)),
            Op::AllDim(op) => self.along(op, |x, dim| x.all(&[dim], true)),
            Op::Any(op) => self.whole(op, |x, dim| x.any(&[dim], true)),
            Op::AnyDim(op) => self.along(op, |x, dim| x.any(&[dim], true)),
            Op::Slice(op) => self.slice(op),
            Op::SliceAssign(op) => self.slice_assign(op),
            Op::Select(op) => {
                self.get(&op.tensor)?.index_select(op.dim as i64, &self.indices(&op.indices)?)
            }
            Op::SelectAssign(op) => self.select_assign(op),
            Op::Gather(op) => {
                self.get(&op.tensor)?.gather(op.dim as i64, &self.indices(&op.indices)?)
            }
            Op::Scatter(op) => self.scatter(op),
            Op::GatherNd(op) => self.get(&op.data)?.index(self.coordinates(&op.indices)?),
            Op::ScatterNd(op) => self.scatter_nd(op),
        }
    }

    pub(super) fn pad(&self, op: &PadOpIr) -> Result<Tensor> {
        let x = self.get(&op.input)?;
        match op.mode {
            PadModeIr::Constant(value) => {
                x.pad(last_dim_first(&op.padding), number(value, &op.input))
            }
            PadModeIr::Reflect => mirror_or_repeat(x, &op.padding, PadMode::Reflect),
            PadModeIr::Edge => mirror_or_repeat(x, &op.padding, PadMode::Replicate),
        }
    }
}

/// burn's padding of the last dims, in PyTorch's order.
pub(super) fn last_dim_first(padding: &[(usize, usize)]) -> Vec<usize> {
    padding.iter().rev().flat_map(|&(before, after)| [before, after]).collect()
}

/// Pads one dim at a time, since burn takes any dims of any rank, and PyTorch does not.
fn mirror_or_repeat(x: &Tensor, padding: &[(usize, usize)], mode: PadMode) -> Result<Tensor> {
    let mut padded = x.clone();
    for (dim, &(before, after)) in padding.iter().enumerate().filter(|(_, sides)| **sides != (0, 0))
    {
        let last = padded.transpose(dim as i64, -1)?;
        let mut shape = last.shape();
        let size = shape.pop().unwrap_or(1);
        let rows = last.reshape([shape.iter().product(), size])?.pad_with([before, after], mode)?;
        shape.push(before + size + after);
        padded = rows.reshape(shape)?.transpose(dim as i64, -1)?;
    }
    Ok(padded)
}
