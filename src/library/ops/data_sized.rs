//! Operations whose results have a size that [data decides](Tensor::to_size).

use cranegrad_ir::DType;

use super::broadcast::common_shape;
use super::dims::as_size;
use crate::error::{Result, ensure};
use crate::tensor::Tensor;
use crate::tensor::trace::{Size, op};

impl Tensor {
    /// The `i64` coordinates of the elements that are not zero, as `[count, rank]` in row-major order.
    /// [Data decides](Tensor::to_size) the count.
    ///
    /// ```
    /// use cranegrad::Tensor;
    ///
    /// let x = Tensor::from_slice(&[0, 5, 7, 0], [2, 2])?;
    /// assert_eq!(x.nonzero()?.to_vec::<i64>()?, [0, 1, 1, 0]);
    /// # Ok::<(), cranegrad::Error>(())
    /// ```
    #[track_caller]
    pub fn nonzero(&self) -> Result<Tensor> {
        op("nonzero", [self], || {
            let mut rest = self.to(DType::Bool)?.true_positions()?.with_new_axis(1)?;
            let mut columns = Vec::new();
            for len in self.extents().iter().skip(1).rev() {
                let len = as_size(len.at_least(1)).to_tensor()?;
                let quotient = rest.floor_divide(&len)?;
                columns.push(rest.sub(quotient.mul(len)?)?);
                rest = quotient;
            }
            columns.push(rest.span(1, 0, self.rank().min(1) as i64)?);
            Tensor::cat(columns.iter().rev(), 1)
        })
    }

    /// The vector of the elements where the bool `mask` is true. The two broadcast.
    /// [Data decides](Tensor::to_size) its length.
    #[track_caller]
    pub fn masked_select(&self, mask: &Tensor) -> Result<Tensor> {
        op("masked_select", [self, mask], || {
            ensure!(
                mask.dtype() == DType::Bool,
                DType,
                "a mask must be bool, not {}",
                mask.dtype()
            );
            let shape = common_shape(self.extents(), mask.extents())?;
            let positions = mask.broadcast_to(&shape)?.true_positions()?;
            self.broadcast_to(&shape)?.flatten(0, -1)?.gather(0, &positions)
        })
    }

    /// The different values in increasing order; for each element, the position of its value among those;
    /// and how often each value occurs. Each NaN is different. [Data decides](Tensor::to_size) how many
    /// there are. The first element that has a value gets its gradient.
    #[track_caller]
    pub fn unique(&self) -> Result<(Tensor, Tensor, Tensor)> {
        op("unique", [self], || {
            let (sorted, order) = self.flatten(0, -1)?.sort(0, false)?;
            let is_first =
                sorted.ne(sorted.roll(&[1], &[0])?)?.logical_or(sorted.coordinates(0)?.eq(0)?)?;
            let starts = is_first.true_positions()?;
            let count = &starts.extents()[0];
            let ends = starts.extended(0, &(count + 1), sorted.count(&[0])?)?.span(0, 1, count)?;
            let inverse = order.full_like(0)?.scatter(0, &order, is_first.cumsum(0)?.sub(1)?)?;
            Ok((
                sorted.gather(0, &starts)?,
                inverse.reshape_to(self.extents())?,
                ends.sub(&starts)?,
            ))
        })
    }

    /// How often each number from 0 occurs in this vector of integers, or the sum of the `weights` there.
    /// The result reaches the largest number, so [data decides](Tensor::to_size) its length, and has at
    /// least `minlength` elements. Sums are `f32` for weights of that dtype, and otherwise `f64`.
    #[track_caller]
    pub fn bincount(&self, weights: Option<&Tensor>, minlength: impl Into<Size>) -> Result<Tensor> {
        let minlength = minlength.into();
        op("bincount", [self].into_iter().chain(weights), || {
            ensure!(self.dtype().is_int(), DType, "only integers can be counted");
            ensure!(self.rank() == 1, Shape, "the input must be a vector");
            let is_length = minlength >= 0;
            ensure!(is_length, Argument, "the least length must not be negative");
            let index = self.to(DType::I64)?;
            let weights = match weights {
                Some(own) if own.dtype() == DType::F32 => own.clone(),
                Some(own) => own.to(DType::F64)?,
                None => index.full_like(1)?,
            };
            let weights = weights.with_shape(self.extents(), "the weights")?;
            let len = index
                .peak(&[0])?
                .add(1)?
                .maximum(minlength.to_tensor()?)?
                .without_axis(0)?
                .to_size()?;
            Tensor::zeros([len], weights.dtype())?.scatter_add(0, &index, &weights)
        })
    }

    /// Repeats each position of `dim`, one after another. `repeats` is a number, or a vector with one
    /// count or a count for each position. For a tensor, [data decides](Tensor::to_size) the size.
    #[track_caller]
    pub fn repeat_interleave(&self, repeats: impl Into<Tensor>, dim: i64) -> Result<Tensor> {
        const NEGATIVE: &str = "a count of repeats is negative";
        let repeats = repeats.into();
        op("repeat_interleave", [self, &repeats], || {
            ensure!(repeats.rank() <= 1, Shape, "the repeats must be a number or a vector");
            let (x, counts) = (self.with_a_dim()?, repeats.as_index()?);
            let (axis, len) = x.locate(dim)?;
            if repeats.marks().weak {
                let count = repeats.to_size()?.expr()?;
                return x
                    .copies(axis + 1, &count)?
                    .reshape_to(&x.ty().with_size(axis, len * count).shape);
            }
            let counts = counts.ensure(&counts.ge(0)?, NEGATIVE)?.broadcast_to(&[len])?;
            let total = counts.sum_all()?.to_size()?;
            // The source of an element is the number of runs that end at it or before.
            let ends = Tensor::zeros([&total + 1], DType::I64)?.scatter_add(
                0,
                &counts.cumsum(0)?,
                &counts.full_like(1)?,
            )?;
            x.index_select(dim, &ends.cumsum(0)?.span(0, 0, total.expr()?)?)
        })
    }

    /// The vector of the row-major positions at which this bool tensor is true.
    pub(super) fn true_positions(&self) -> Result<Tensor> {
        let mask = self.flatten(0, -1)?;
        let count = mask.sum_all()?.to_size()?;
        // The others all go to a first place, which is then dropped.
        let places = mask.choose(mask.cumsum(0)?, 0)?;
        let positions =
            Tensor::zeros([&count + 1], DType::I64)?.scatter(0, &places, mask.coordinates(0)?)?;
        positions.span(0, 1, count.expr()?)
    }
}
