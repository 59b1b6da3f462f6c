//! Rows of a table, combined by bags.

use cranegrad_ir::{DType, Size as Extent, Type};

use super::dims::{as_size, doublings};
use crate::error::{Result, ensure, error};
use crate::library::families::rules::impl_from_str;
use crate::tensor::Tensor;
use crate::tensor::trace::op;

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
    /// the bag's first row. If the indices' last dim is dynamic, one program serves the sizes up to
    /// 2⁸, another those up to 2¹⁶, and so on.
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
    pub fn embedding_bag(&self, weight: &Tensor, offsets: Option<&Tensor>) -> Result<Tensor> {
        self.embedding_bag_with(weight, offsets, EmbeddingBagOptions::default())
    }

    /// [`embedding_bag`](Tensor::embedding_bag), with options.
    pub fn embedding_bag_with(
        &self,
        weight: &Tensor,
        offsets: Option<&Tensor>,
        options: EmbeddingBagOptions,
    ) -> Result<Tensor> {
        let EmbeddingBagOptions { mode, per_sample_weights } = &options;
        let operands = [self, weight].into_iter().chain(offsets).chain(per_sample_weights);
        op("embedding_bag", operands, || {
            self.embedding(weight, None)?.in_wide_float(|rows| {
                let mut rows = rows.clone();
                if let Some(factors) = per_sample_weights {
                    ensure!(*mode == BagMode::Sum, Argument, "only a sum takes per-sample weights");
                    let ty = Type::new(weight.dtype(), self.extents());
                    let factors = factors.with_type(&ty, "the per-sample weights")?;
                    rows = rows.mul(factors.widened()?.with_new_axis(self.rank())?)?;
                }
                match (self.rank(), offsets) {
                    (1, Some(offsets)) => ragged(&rows, offsets, *mode),
                    (2, None) => even(&rows, *mode),
                    _ => Err(error!(
                        Shape,
                        "the indices must be a vector with offsets, or a matrix without"
                    )),
                }
            })
        })
    }
}

/// Combines `[bags, len, width]` along its middle dim.
fn even(rows: &Tensor, mode: BagMode) -> Result<Tensor> {
    match mode {
        BagMode::Sum => rows.sum(&[1], false),
        BagMode::Mean => rows.sum(&[1], false)?.div(rows.count(&[1])?.maximum(1)?),
        BagMode::Max => {
            let offsets = Tensor::arange(rows.size(0)?)?.mul(rows.count(&[1])?)?;
            Segments::new(rows.flatten(0, 1)?, &offsets)?.max(&rows.extents()[1])
        }
    }
}

/// Combines the bags of `[len, width]` that start at `offsets`.
fn ragged(rows: &Tensor, offsets: &Tensor, mode: BagMode) -> Result<Tensor> {
    ensure!(offsets.rank() == 1, Shape, "the offsets must be a vector");
    // With no bag, no row belongs to one.
    let len = &rows.extents()[0];
    let used = match offsets.extents()[0].as_const() {
        Some(1..) => len.clone(),
        _ => len.at_most(len * &offsets.extents()[0]),
    };
    let bags = Segments::new(rows.span(0, 0, used)?, &offsets.as_index()?)?;
    match mode {
        BagMode::Sum => bags.sum(),
        BagMode::Mean => bags.sum()?.div(bags.lengths()?.maximum(1)?.with_new_axis(1)?),
        BagMode::Max => bags.max(len),
    }
}

/// The rows of a matrix, cut into consecutive bags.
struct Segments {
    rows: Tensor,
    starts: Tensor,
    ends: Tensor,
    /// The bag of each row.
    owners: Tensor,
}

impl Segments {
    fn new(rows: Tensor, starts: &Tensor) -> Result<Segments> {
        let (len, count) = (&rows.extents()[0], &starts.extents()[0]);
        let ends = starts.extended(0, &(count + 1), rows.count(&[0])?)?.span(0, 1, count)?;
        // Bad offsets become bad indices, which the program refuses. So does the owner -1, which
        // a row before the first bag gets.
        let checked = starts.le(&ends)?.choose(starts, -1)?;
        let marks = Tensor::zeros([as_size(len + 1)], DType::I64)?;
        let marks = marks.scatter_add(0, &checked, &checked.full_like(1)?)?;
        let owners = marks.cumsum(0)?.span(0, 0, len)?.sub(1)?;
        Ok(Segments { rows, starts: starts.clone(), ends, owners })
    }

    fn lengths(&self) -> Result<Tensor> {
        self.ends.sub(&self.starts)
    }

    fn sum(&self) -> Result<Tensor> {
        let zeros = Tensor::zeros([self.starts.size(0)?, self.rows.size(1)?], self.rows.dtype())?;
        zeros.index_add(0, &self.owners, &self.rows)
    }

    /// The largest of each column of each bag, none of which is longer than `longest`.
    fn max(&self, longest: &Extent) -> Result<Tensor> {
        // Empty bags read one more row, of zeros.
        let (spare, padded) = (self.rows.count(&[0])?, &self.rows.extents()[0] + 1);
        let last = self.lengths()?.eq(0)?.choose(&spare, self.ends.sub(1)?)?;
        let winners = self.argmax(longest)?.extended(0, &padded, spare)?.index_select(0, &last)?;
        self.rows.extended(0, &padded, 0)?.gather(0, &winners)
    }

    /// The running argmax down each column of each bag, where the first of a tie wins.
    /// No primitive scatters maxima, so each round doubles how far back an element has looked.
    fn argmax(&self, longest: &Extent) -> Result<Tensor> {
        let own = Tensor::arange(self.rows.size(0)?)?;
        let first = self.starts.gather(0, &self.owners)?;
        let rows = self.rows.detach()?;
        let for_nan = own.eq(&first)?.choose(f64::INFINITY, f64::NEG_INFINITY)?.with_new_axis(1)?;
        let mut best = rows.isnan()?.choose(for_nan, &rows)?;
        // The maximum changes nothing, but has the offsets checked even if there is no round.
        let mut argmax = own.maximum(&first)?.with_new_axis(1)?.broadcast_to(rows.extents())?;
        for round in 0..doublings(longest) {
            let earlier = own.sub(1_i64 << round)?.maximum(&first)?;
            let rival = best.index_select(0, &earlier)?;
            let wins = best.gt(&rival)?;
            argmax = wins.choose(&argmax, argmax.index_select(0, &earlier)?)?;
            best = wins.choose(&best, rival)?;
        }
        Ok(argmax)
    }
}
