//! Linear layers, embeddings, norms and attention.

use burn_ir::{AttentionOpIr, BatchNormOpIr, ModuleOperationIr};

use super::Values;
use crate::{AttentionOptions, DType, Result, Tensor, vjp};

impl Values {
    pub(super) fn layer(&self, operation: &ModuleOperationIr) -> Result<Tensor> {
        use ModuleOperationIr as Op;
        match operation {
            Op::Linear(op) => {
                let weight = self.get(&op.weight)?.transpose(0, 1)?;
                self.get(&op.x)?.linear(&weight, self.optional(&op.bias)?)
            }
            Op::LinearXBackward(op) => {
                self.get(&op.output_grad)?.linear(self.get(&op.weight)?, None)
            }
            Op::LinearWeightBackward(op) => {
                rows(self.get(&op.x)?)?.transpose(0, 1)?.matmul(&rows(self.get(&op.output_grad)?)?)
            }
            Op::LinearBiasBackward(op) => rows(self.get(&op.output_grad)?)?.sum(&[0], false),
            Op::Embedding(op) => self.indices(&op.indices)?.embedding(self.get(&op.weights)?, None),
            Op::EmbeddingBackward(op) => {
                let indices = self.indices(&op.indices)?.flatten(0, -1)?;
                self.get(&op.weights)?.full_like(0)?.index_add(
                    0,
                    &indices,
                    &rows(self.get(&op.out_grad)?)?,
                )
            }
            Op::LayerNorm(op) => {
                let (weight, bias) = (self.get(&op.gamma)?, self.optional(&op.beta)?);
                self.get(&op.input)?.layer_norm(
                    weight.shape(),
                    Some(weight),
                    bias,
                    op.epsilon.elem(),
                )
            }
            Op::BatchNorm(op) => self.batch_norm(op),
            Op::Attention(op) => self.attention(op),
            _ => self.window(operation),
        }
    }

    /// With the statistics given, which in training are the batch's.
    fn batch_norm(&self, op: &BatchNormOpIr) -> Result<Tensor> {
        let mut per_channel = vec![1_i64; op.x.shape.len()];
        per_channel[1] = -1;
        let channels = |tensor| self.get(tensor)?.reshape(&per_channel);
        let deviation = channels(&op.variance)?.add(op.epsilon.elem::<f64>())?.sqrt()?;
        let scale = channels(&op.gamma)?.div(deviation)?;
        self.get(&op.x)?.sub(channels(&op.mean)?)?.mul(scale)?.add(channels(&op.beta)?)
    }

    fn attention(&self, op: &AttentionOpIr) -> Result<Tensor> {
        let (query, key, value) = (self.get(&op.query)?, self.get(&op.key)?, self.get(&op.value)?);
        let (mask, bias) = (self.optional(&op.mask)?, self.optional(&op.attn_bias)?);
        let [queries, keys] = [&op.query, &op.key].map(|x| x.shape[2] as i64);
        let default_scale = 1.0 / (op.query.shape[3] as f64).sqrt();
        let scale = op.options.scale.map_or(default_scale, |scale| scale.elem());
        let softcap = op.options.softcap.map(|cap| cap.elem::<f64>());

        let sees_a_key = keys >= queries || !op.options.is_causal;
        if mask.is_none() && bias.is_none() && softcap.is_none() && sees_a_key {
            let options = AttentionOptions::default().scale(scale);
            let options = if op.options.is_causal { options.causal_from_end() } else { options };
            return query.scaled_dot_product_attention_with(key, value, options);
        }

        let mut scores = query.matmul(&key.transpose(2, 3)?)?.mul(scale)?;
        if let Some(cap) = softcap {
            scores = scores.div(cap)?.tanh()?.mul(cap)?;
        }
        if let Some(mask) = mask {
            scores = scores.masked_fill(mask, f64::NEG_INFINITY)?;
        }
        if op.options.is_causal {
            let future = Tensor::ones([queries, keys], DType::Bool)?.triu(keys - queries + 1)?;
            scores = scores.masked_fill(&future, f64::NEG_INFINITY)?;
        }
        if let Some(bias) = bias {
            scores = scores.add(bias)?;
        }
        // A query that sees no key gets zeros.
        let is_blind = scores.amax(&[3], true)?.eq(f64::NEG_INFINITY)?;
        scores.softmax(3)?.masked_fill(&is_blind, 0)?.matmul(value)
    }
}

/// The gradient at `x`, from that of the result of `function`.
pub(super) fn pulled_back(
    x: &Tensor,
    cotangent: &Tensor,
    function: impl FnOnce(&Tensor) -> Result<Tensor>,
) -> Result<Tensor> {
    vjp(x, function)?.1.call(cotangent)
}

/// `x` as a matrix, with its last dim as the columns.
fn rows(x: &Tensor) -> Result<Tensor> {
    x.unsqueeze(0)?.flatten(0, -2)
}
