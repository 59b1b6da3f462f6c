//! The settings of an embedding bag, and their checks.

use cranegrad::{BagMode, DType, Error, ErrorKind, Result, Tensor};

use super::float::is_stored;
use super::fused::Update;
use super::{impl_from_str, require, scalar};

/// How backward updates a row whose gradient, summed over the batch, is `G`. It parses from `sgd`
/// and `rowwise_adagrad`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Optimizer {
    /// `row -= learning_rate * G`
    Sgd,
    /// `state[row] += mean(G²)`, and then `row -= learning_rate * G / (√state[row] + eps)`
    RowwiseAdagrad,
}

impl_from_str!(Optimizer, "the optimizer must be `sgd` or `rowwise_adagrad`", {
    "sgd" => Self::Sgd,
    "rowwise_adagrad" => Self::RowwiseAdagrad,
});

/// The options of [`table_batched_embedding_bag`](super::table_batched_embedding_bag).
#[derive(Clone, Debug)]
#[must_use]
#[non_exhaustive]
pub struct BagOptions {
    pub(super) mode: BagMode,
    per_sample_weights: Option<Tensor>,
    optimizer: Option<Optimizer>,
    learning_rate: Option<Tensor>,
    eps: Tensor,
    state: Vec<Tensor>,
}

impl Default for BagOptions {
    fn default() -> Self {
        BagOptions {
            mode: BagMode::Sum,
            per_sample_weights: None,
            optimizer: None,
            learning_rate: None,
            eps: 1e-8.into(),
            state: Vec::new(),
        }
    }
}

impl BagOptions {
    /// Whether a bag is the sum of its rows, as by default, or their mean.
    pub fn mode(self, mode: BagMode) -> Self {
        Self { mode, ..self }
    }

    /// A factor for each index, in the tables' dtype or the one that they are summed in. Only a sum
    /// takes them. Their gradient comes from the rows as they were before any update.
    pub fn per_sample_weights<'a>(self, weights: impl Into<Option<&'a Tensor>>) -> Self {
        Self { per_sample_weights: weights.into().cloned(), ..self }
    }

    /// Has backward update each table that needs a gradient. By default, it does not.
    pub fn optimizer(self, optimizer: impl Into<Option<Optimizer>>) -> Self {
        Self { optimizer: optimizer.into(), ..self }
    }

    /// A number or a tensor of rank 0, which an optimizer needs. It must be finite and at least 0.
    pub fn learning_rate(self, learning_rate: impl Into<Tensor>) -> Self {
        Self { learning_rate: Some(learning_rate.into()), ..self }
    }

    /// What Adagrad adds to its denominator: a number or a tensor of rank 0, which must be finite and
    /// at least 0. By default 1e-8.
    pub fn eps(self, eps: impl Into<Tensor>) -> Self {
        Self { eps: eps.into(), ..self }
    }

    /// For Adagrad, a float vector for each table, with an element for each row. Backward writes them.
    pub fn state(self, state: impl IntoIterator<Item = impl Into<Tensor>>) -> Self {
        Self { state: state.into_iter().map(Into::into).collect(), ..self }
    }

    /// The weight of each of the `indices`, in the dtype that tables of `dtype` are summed in.
    pub(super) fn factors(&self, indices: &Tensor, dtype: DType) -> Result<Tensor> {
        let (is_sum, wide) = (self.mode == BagMode::Sum, dtype.widened());
        require!(is_sum || self.mode == BagMode::Mean, Argument, "the mode must be sum or mean");
        let Some(factors) = &self.per_sample_weights else {
            return Tensor::ones(indices.sizes(), wide);
        };
        require!(is_sum, Argument, "only a sum takes per-sample weights");
        let are_paired = factors.sizes() == indices.sizes();
        require!(are_paired, Shape, "each index needs one per-sample weight");
        let fits = [dtype, wide].contains(&factors.dtype());
        require!(fits, DType, "the per-sample weights must be {dtype}, not {}", factors.dtype());
        factors.to(wide)
    }

    /// The update of each of the `tables`. Without an optimizer there are none.
    pub(super) fn updates(&self, tables: &[Tensor]) -> Result<Vec<Update>> {
        let Some(optimizer) = self.optimizer else { return Ok(Vec::new()) };
        let Some(rate) = &self.learning_rate else {
            return Err(Error::new(ErrorKind::Argument, "an optimizer needs a learning rate"));
        };
        let wide = tables[0].dtype().widened();
        let rate = non_negative(rate, "the learning rate", wide)?;
        let eps = non_negative(&self.eps, "eps", wide)?;
        let update = |state| Update { rate: rate.clone(), eps: eps.clone(), state };
        if optimizer == Optimizer::Sgd {
            return Ok(tables.iter().map(|_| update(None)).collect());
        }
        let is_complete = self.state.len() == tables.len();
        require!(is_complete, Argument, "Adagrad needs a state for each table");
        let with_state = |(table, state): (&Tensor, &Tensor)| {
            let fits = state.sizes() == [table.size(0)?];
            require!(fits, Shape, "a state must have one element for each row of its table");
            require!(is_stored(state.dtype()), DType, "a state must be f16, bf16, f32 or f64");
            Ok(update(Some(state.clone())))
        };
        tables.iter().zip(&self.state).map(with_state).collect()
    }
}

/// The scalar parameter `name` in `dtype`, where it must be finite and at least 0.
fn non_negative(value: &Tensor, name: &str, dtype: DType) -> Result<Tensor> {
    let value = scalar(value, name)?.to(dtype)?;
    let is_legal = value.ge(0)?.logical_and(value.lt(f64::INFINITY)?)?;
    value.ensure(&is_legal, &format!("{name} must be finite and at least 0"))
}
