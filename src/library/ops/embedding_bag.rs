//! Rows of a table, combined by bags.

use cranegrad_ir::{Composite, Type};

use super::dims::at_most;
use crate::error::{Result, ensure, error};
use crate::library::families::rules::impl_from_str;
use crate::tensor::Tensor;
use crate::tensor::trace::{apply, op};

/// How the rows of a bag are combined. It parses from `sum`, `mean` and `max`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum BagMode {
    /// The sum of the rows.
    Sum,
    /// The mean of the rows.
    #[default]
    Mean,
    /// The largest of each column. The first of a tie gets the gradient, and a NaN counts only in
    /// the bag's first row.
    Max,
}

impl_from_str!(BagMode, "the mode must be `sum`, `mean` or `max`", {
    "sum" => Self::Sum,
    "mean" => Self::Mean,
    "max" => Self::Max,
});

/// The options of [`Tensor::embedding_bag_with`].
#[derive(Clone, Debug, Default)]
#[must_use]
#[non_exhaustive]
pub struct EmbeddingBagOptions {
    mode: BagMode,
    per_sample_weights: Option<Tensor>,
}

impl EmbeddingBagOptions {
    /// How the rows of a bag are combined. By default, into their mean.
    pub fn mode(self, mode: BagMode) -> Self {
        Self { mode, ..self }
    }

    /// A factor for each index, in the dtype of the table. Only [`BagMode::Sum`] takes them.
    pub fn per_sample_weights<'a>(self, weights: impl Into<Option<&'a Tensor>>) -> Self {
        Self { per_sample_weights: weights.into().cloned(), ..self }
    }
}

impl Tensor {
    /// For each bag of these indices, the mean of the rows that they pick from the matrix `weight`.
    /// An empty bag gives zeros.
    ///
    /// Each row of a matrix of indices is a bag. A vector of them needs `offsets`, the position
    /// where each bag starts. Offsets that do not start at 0, decrease or pass the end are an error
    /// of the kind `Index` when the program runs.
    ///
    /// ```
    /// use cranegrad::Tensor;
    ///
    /// let table = Tensor::from_slice(&[1.0_f32, 2.0, 4.0], [3, 1])?;
    /// let indices = Tensor::from_slice(&[0_i64, 1, 2], [3])?;
    /// let offsets = Tensor::from_slice(&[0_i64, 2], [2])?;
    /// assert_eq!(indices.embedding_bag(&table, Some(&offsets))?.to_vec::<f32>()?, [1.5, 4.0]);
    /// # Ok::<(), cranegrad::Error>(())
    /// ```
    #[track_caller]
    pub fn embedding_bag(&self, weight: &Tensor, offsets: Option<&Tensor>) -> Result<Tensor> {
        self.embedding_bag_with(weight, offsets, EmbeddingBagOptions::default())
    }

    /// [`embedding_bag`](Tensor::embedding_bag), with options.
    #[track_caller]
    pub fn embedding_bag_with(
        &self,
        weight: &Tensor,
        offsets: Option<&Tensor>,
        options: EmbeddingBagOptions,
    ) -> Result<Tensor> {
        let EmbeddingBagOptions { mode, per_sample_weights } = &options;
        let operands = [self, weight].into_iter().chain(offsets).chain(per_sample_weights);
        op("embedding_bag", operands, || {
            ensure!(weight.rank() == 2, Shape, "the weight must be a matrix");
            let indices = self.as_index()?;
            weight.in_wide_float(|table| {
                let widened = |factors: &Tensor| {
                    ensure!(*mode == BagMode::Sum, Argument, "only a sum takes per-sample weights");
                    let ty = Type::new(weight.dtype(), self.extents());
                    factors.with_type(&ty, "the per-sample weights")?.widened()
                };
                let factors = per_sample_weights.as_ref().map(widened).transpose()?;
                match (self.rank(), offsets) {
                    (1, Some(offsets)) => ragged(table, &indices, offsets, factors, *mode),
                    (2, None) => even(table, &indices, factors, *mode),
                    _ => Err(error!(
                        Shape,
                        "the indices must be a vector with offsets, or a matrix without"
                    )),
                }
            })
        })
    }
}

/// Combines the bags that are the rows of `indices`.
fn even(
    table: &Tensor,
    indices: &Tensor,
    factors: Option<Tensor>,
    mode: BagMode,
) -> Result<Tensor> {
    let len = indices.count(&[1])?;
    if mode == BagMode::Max {
        let offsets = Tensor::arange(indices.size(0)?)?.mul(len)?;
        return ragged(table, &indices.flatten(0, 1)?, &offsets, None, mode);
    }
    let mut rows = indices.embedding(table, None)?;
    if let Some(factors) = factors {
        rows = rows.mul(factors.with_new_axis(2)?)?;
    }
    let sums = rows.sum(&[1], false)?;
    if mode == BagMode::Mean { sums.div(len.maximum(1)?) } else { Ok(sums) }
}

/// Combines the bags of the vector `indices` that start at `offsets`.
fn ragged(
    table: &Tensor,
    indices: &Tensor,
    offsets: &Tensor,
    factors: Option<Tensor>,
    mode: BagMode,
) -> Result<Tensor> {
    ensure!(offsets.rank() == 1, Shape, "the offsets must be a vector");
    let (starts, count) = (offsets.as_index()?, &offsets.extents()[0]);
    let ends = starts.extended(0, &(count + 1), indices.count(&[0])?)?.span(0, 1, count)?;
    let lengths = ends.sub(&starts)?.with_new_axis(1)?;

    // The composites clamp a bad position, and a gather refuses it. A bad offset becomes one.
    let starts_right = Tensor::arange(offsets.size(0)?)?.gt(0)?.logical_or(starts.eq(0)?)?;
    let starts = starts.le(&ends)?.logical_and(starts_right)?.choose(&starts, -1)?;
    let starts = Tensor::arange(indices.size(0)? + 1)?.gather(0, &starts)?;
    let indices = Tensor::arange(table.size(0)?)?.gather(0, indices)?;
    let table = match at_most(1, &table.extents()[0]) {
        true => table.clone(),
        false => table.extended(0, &1.into(), 0)?,
    };

    if mode == BagMode::Max {
        let winners =
            apply(Composite::BagArgmax.into_op(), &[&table.detach()?, &indices, &starts])?;
        return lengths.gt(0)?.choose(table.gather(0, &winners)?, 0);
    }
    let operands: Vec<_> = [&table, &indices, &starts].into_iter().chain(&factors).collect();
    let sums = apply(Composite::BagSum.into_op(), &operands)?;
    if mode == BagMode::Mean { sums.div(lengths.maximum(1)?) } else { Ok(sums) }
}
