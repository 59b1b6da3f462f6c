//! Choosing, element by element, between tensors.

use cranegrad_ir::{BinaryOp, DType, Op};

use super::promote::{all_numbers, binary_ops, broadcast_and_apply, result_dtype};
use crate::error::{Result, ensure, error};
use crate::tensor::Tensor;
use crate::tensor::trace::{note_row_major, op};

binary_ops! {
    /// The larger of the two, or NaN if either is. A tie splits the gradient evenly.
    maximum = Op::Binary(BinaryOp::Max);
    /// The smaller of the two, or NaN if either is. A tie splits the gradient evenly.
    minimum = Op::Binary(BinaryOp::Min);
}

impl Tensor {
    /// `self` where the bool `condition` is true, and `other` elsewhere.
    ///
    /// A number that the result's dtype cannot hold is an error. But as in PyTorch, one that is too
    /// large for a float narrower than `f32` is only rounded, as [`to`](Tensor::to) would round it.
    ///
    /// ```
    /// use cranegrad::Tensor;
    ///
    /// let x = Tensor::from_slice(&[-2_i32, 3], [2])?;
    /// assert_eq!(x.r#where(&x.gt(0)?, 7)?.to_vec::<i32>()?, [7, 3]);
    /// # Ok::<(), cranegrad::Error>(())
    /// ```
    #[track_caller]
    pub fn r#where(&self, condition: &Tensor, other: impl Into<Tensor>) -> Result<Tensor> {
        let other = other.into();
        op("where", [condition, self, &other], || {
            let dtype = chosen_dtype([self, &other])?;
            let convert = if dtype.narrow_format().is_some() { Tensor::to } else { Tensor::fitted };
            condition.choose(convert(self, dtype)?, convert(&other, dtype)?)
        })
    }

    /// This tensor, with `value` where the bool `mask` is true. `value` is a number or has rank 0.
    #[track_caller]
    pub fn masked_fill(&self, mask: &Tensor, value: impl Into<Tensor>) -> Result<Tensor> {
        let value = value.into();
        op("masked_fill", [self, mask, &value], || {
            ensure!(value.rank() == 0, Shape, "the value must have rank 0");
            note_row_major();
            mask.choose(value.fitted(self.dtype())?, self)
        })
    }

    /// Limits each element to the range from `min` to `max`. Where `min > max` it gives `max`.
    #[track_caller]
    pub fn clamp(&self, min: impl Into<Tensor>, max: impl Into<Tensor>) -> Result<Tensor> {
        let operands = [self, &min.into(), &max.into()];
        op("clamp", operands, || {
            let [x, min, max] = &promoted(operands)?;
            let clamped = x.maximum(min)?.minimum(max)?.detach()?;
            // The selects only say which operand gets the gradient. With a NaN, none does.
            let is_inside = x.ge(min)?.logical_and(x.le(max)?)?;
            let is_below = x.lt(min)?.logical_and(min.lt(max)?)?;
            let is_above = x.gt(max)?.logical_or(max.lt(min)?)?.logical_and(clamped.eq(max)?)?;
            is_inside.choose(x, is_below.choose(min, is_above.choose(max, clamped)?)?)
        })
    }

    /// [`clamp`](Tensor::clamp) with no upper limit.
    #[track_caller]
    pub fn clamp_min(&self, min: impl Into<Tensor>) -> Result<Tensor> {
        let operands = [self, &min.into()];
        op("clamp_min", operands, || {
            let [x, min] = &promoted(operands)?;
            x.ge(min)?.choose(x, x.lt(min)?.choose(min, x.maximum(min)?.detach()?)?)
        })
    }

    /// [`clamp`](Tensor::clamp) with no lower limit.
    #[track_caller]
    pub fn clamp_max(&self, max: impl Into<Tensor>) -> Result<Tensor> {
        let operands = [self, &max.into()];
        op("clamp_max", operands, || {
            let [x, max] = &promoted(operands)?;
            x.le(max)?.choose(x, x.gt(max)?.choose(max, x.minimum(max)?.detach()?)?)
        })
    }

    /// Zeroes what lies above `diagonal` in the last two dims. The main diagonal is 0.
    #[track_caller]
    pub fn tril(&self, diagonal: i64) -> Result<Tensor> {
        op("tril", [self], || self.masked_fill(&self.diagonals()?.gt(diagonal)?, 0))
    }

    /// Zeroes what lies below `diagonal` in the last two dims. The main diagonal is 0.
    #[track_caller]
    pub fn triu(&self, diagonal: i64) -> Result<Tensor> {
        op("triu", [self], || self.masked_fill(&self.diagonals()?.lt(diagonal)?, 0))
    }

    /// The matrix that says which diagonal each position of the last two dims lies on.
    pub(super) fn diagonals(&self) -> Result<Tensor> {
        let rows = self.rank().checked_sub(2).ok_or_else(|| error!(Shape, "it is no matrix"))?;
        self.coordinates(rows + 1)?.sub(self.coordinates(rows)?)
    }

    /// `then` where this bool tensor is true, and `otherwise` elsewhere.
    pub(super) fn choose(
        &self,
        then: impl Into<Tensor>,
        otherwise: impl Into<Tensor>,
    ) -> Result<Tensor> {
        ensure!(self.dtype() == DType::Bool, DType, "a mask must be bool, not {}", self.dtype());
        let branches = [&then.into(), &otherwise.into()];
        let dtype = chosen_dtype(branches)?;
        let operands = [self.clone(), branches[0].to(dtype)?, branches[1].to(dtype)?];
        broadcast_and_apply(Op::Select, &operands)
    }
}

fn chosen_dtype(branches: [&Tensor; 2]) -> Result<DType> {
    Ok(match result_dtype(&branches)? {
        // Two numbers make a tensor here, of the default float dtype.
        DType::F64 if all_numbers(&branches) => DType::F32,
        dtype => dtype,
    })
}

/// `operands`, in their common dtype.
fn promoted<const N: usize>(operands: [&Tensor; N]) -> Result<[Tensor; N]> {
    let dtype = result_dtype(&operands)?;
    let mut promoted = operands.map(Tensor::clone);
    for operand in &mut promoted {
        *operand = operand.fitted(dtype)?;
    }
    Ok(promoted)
}
