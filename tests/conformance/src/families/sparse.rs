//! FBGEMM's operations.

use cranegrad::{Result, Tensor, sparse};
use serde::Deserialize;

use super::Operation;
use crate::evaluate::Values;
use crate::step::{Operand, Ref};

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Op {
    GroupIndexSelectDim0 {
        inputs: Vec<Ref>,
        indices: Vec<Ref>,
    },
    BatchIndexSelectDim0 {
        input: Ref,
        indices: Ref,
        num_indices: Vec<i64>,
        rows: Vec<i64>,
        columns: Vec<i64>,
        interleave: bool,
    },
    PermutePooledEmbs {
        input: Ref,
        widths: Vec<i64>,
        order: Vec<i64>,
    },
    PackSegments {
        input: Ref,
        lengths: Ref,
        max_length: i64,
        padding: Operand,
    },
    UnpackSegments {
        input: Ref,
        lengths: Ref,
        total_length: i64,
    },
    TableBatchedEmbeddingBag(Bags),
}

#[derive(Deserialize)]
pub struct Bags {
    weights: Vec<Ref>,
    indices: Ref,
    offsets: Ref,
    mode: String,
    per_sample_weights: Option<Ref>,
    optimizer: Option<String>,
    learning_rate: Option<Operand>,
    eps: Option<Operand>,
    state: Option<Vec<Ref>>,
}

impl Bags {
    fn apply(&self, values: &Values) -> Result<Tensor> {
        let mut options = sparse::BagOptions::default()
            .mode(self.mode.parse()?)
            .per_sample_weights(values.optional(&self.per_sample_weights)?)
            .optimizer(self.optimizer.as_deref().map(str::parse).transpose()?)
            .state(owned(values, self.state.as_deref().unwrap_or_default())?);
        if let Some(learning_rate) = &self.learning_rate {
            options = options.learning_rate(values.operand(learning_rate)?);
        }
        if let Some(eps) = &self.eps {
            options = options.eps(values.operand(eps)?);
        }
        let (indices, offsets) = (values.get(&self.indices)?, values.get(&self.offsets)?);
        sparse::table_batched_embedding_bag(
            &owned(values, &self.weights)?,
            indices,
            offsets,
            options,
        )
    }
}

fn owned(values: &Values, list: &[Ref]) -> Result<Vec<Tensor>> {
    list.iter().map(|tensor| values.get(tensor).cloned()).collect()
}

impl Operation for Op {
    fn apply(&self, values: &Values) -> Result<Vec<Tensor>> {
        let get = |tensor| values.get(tensor);
        Ok(vec![match self {
            Op::GroupIndexSelectDim0 { inputs, indices } => {
                let (inputs, indices) = (owned(values, inputs)?, owned(values, indices)?);
                return sparse::group_index_select_dim0(&inputs, &indices);
            }
            Op::BatchIndexSelectDim0 { input, indices, num_indices, rows, columns, interleave } => {
                let (input, indices, select) =
                    (get(input)?, get(indices)?, sparse::batch_index_select_dim0);
                select(input, indices, num_indices, rows, columns, *interleave)?
            }
            Op::PermutePooledEmbs { input, widths, order } => {
                // A negative number becomes a huge one, which the engine must refuse.
                let order: Vec<_> = order.iter().map(|&block| block as usize).collect();
                sparse::permute_pooled_embs(get(input)?, widths, &order)?
            }
            Op::PackSegments { input, lengths, max_length, padding } => {
                let padding = values.operand(padding)?;
                sparse::pack_segments(get(input)?, get(lengths)?, max_length, padding)?
            }
            Op::UnpackSegments { input, lengths, total_length } => {
                sparse::unpack_segments(get(input)?, get(lengths)?, total_length)?
            }
            Op::TableBatchedEmbeddingBag(bags) => bags.apply(values)?,
        }])
    }
}
