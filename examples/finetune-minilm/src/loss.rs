//! The loss of sentence-transformers' `MultipleNegativesRankingLoss`.

use cranegrad::onnx::{Model, Tensors};
use cranegrad::{Result, Tensor};

use crate::pairs::MASK;

/// What cosines are multiplied by, to serve as logits.
const SCALE: f64 = 20.0;

/// The cross entropy of finding each first sentence's partner among all the second ones. The rows of `batch`
/// are the first sentences, and then the second.
pub fn ranking_loss(model: &Model, batch: &Tensors) -> Result<Tensor> {
    let states = &model.forward(batch)?[&model.outputs()[0].name];
    // A mean would only differ in length, which is normalised away.
    let pooled = states.mul(batch[MASK].unsqueeze(2)?)?.sum(&[1], false)?;
    let (embeddings, pairs) = (pooled.normalize(2.0, 1, 1e-12)?, pooled.size(0)? / 2);
    let (first, second) = (embeddings.narrow(0, 0, &pairs)?, embeddings.narrow(0, &pairs, &pairs)?);
    first.linear(&second, None)?.mul(SCALE)?.cross_entropy(&Tensor::arange(pairs)?)
}
