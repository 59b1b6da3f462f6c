//! A decoder-only transformer in the manner of GPT-2.
//!
//! Layers are plain structs. Deriving `Tree` is all that `jit`, `grad` and the optimiser need.

use std::fmt;

use cranegrad::nn::{LayerNorm, Linear};
use cranegrad::{AttentionOptions, DType, Device, Generator, Result, Tensor, Tree, sizes, tree};

use crate::corpus::Batch;

/// How many tokens the model sees at once.
pub const CONTEXT: usize = 64;
const WIDTH: usize = 96;
const HEADS: usize = 4;
const LAYERS: usize = 3;

#[derive(Tree)]
pub struct Gpt {
    token_embedding: Tensor,
    position_embedding: Tensor,
    blocks: Vec<Block>,
    norm: LayerNorm,
    head: Linear,
}

impl Gpt {
    pub fn new(vocabulary: usize, random: &Generator) -> Result<Gpt> {
        Ok(Gpt {
            token_embedding: normal([vocabulary, WIDTH], random)?,
            position_embedding: normal([CONTEXT, WIDTH], random)?,
            blocks: (0..LAYERS).map(|_| Block::new(random)).collect::<Result<_>>()?,
            norm: layer_norm()?,
            head: linear(WIDTH, vocabulary, random)?,
        })
    }

    pub fn vocabulary(&self) -> usize {
        self.token_embedding.shape()[0]
    }

    pub fn device(&self) -> Device {
        self.token_embedding.device()
    }

    /// The logits `[batch, time, vocabulary]` of what follows each of `tokens`, `[batch, time]`.
    pub fn forward(&self, tokens: &Tensor) -> Result<Tensor> {
        let positions = self.position_embedding.narrow(0, 0, tokens.size(1)?)?;
        let mut x = tokens.embedding(&self.token_embedding, None)?.add(positions)?;
        for block in &self.blocks {
            x = block.forward(&x)?;
        }
        self.head.forward(&self.norm.forward(&x)?)
    }

    pub fn loss(&self, batch: &Batch) -> Result<Tensor> {
        self.forward(&batch.inputs)?.flatten(0, 1)?.cross_entropy(&batch.targets.flatten(0, 1)?)
    }
}

impl fmt::Display for Gpt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parameters: i64 = tree::leaves(self).iter().map(|leaf| leaf.numel().get()).sum();
        write!(f, "GPT: {LAYERS} layers, width {WIDTH}, context {CONTEXT}, {parameters} parameters")
    }
}

#[derive(Tree)]
struct Block {
    attention_norm: LayerNorm,
    attention: Attention,
    mlp_norm: LayerNorm,
    mlp: Mlp,
}

impl Block {
    fn new(random: &Generator) -> Result<Block> {
        Ok(Block {
            attention_norm: layer_norm()?,
            attention: Attention::new(random)?,
            mlp_norm: layer_norm()?,
            mlp: Mlp::new(random)?,
        })
    }

    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        let x = x.add(self.attention.forward(&self.attention_norm.forward(x)?)?)?;
        x.add(self.mlp.forward(&self.mlp_norm.forward(&x)?)?)
    }
}

#[derive(Tree)]
struct Attention {
    query: Linear,
    key: Linear,
    value: Linear,
    output: Linear,
}

impl Attention {
    fn new(random: &Generator) -> Result<Attention> {
        let square = || linear(WIDTH, WIDTH, random);
        Ok(Attention { query: square()?, key: square()?, value: square()?, output: square()? })
    }

    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        let by_head = sizes![x.size(0)?, x.size(1)?, HEADS, WIDTH / HEADS];
        let heads = |linear: &Linear| linear.forward(x)?.reshape(&by_head)?.transpose(1, 2);
        let (q, k, v) = (heads(&self.query)?, heads(&self.key)?, heads(&self.value)?);
        let causal = AttentionOptions::default().is_causal(true);
        let y = q.scaled_dot_product_attention_with(&k, &v, causal)?;
        self.output.forward(&y.transpose(1, 2)?.flatten(2, 3)?)
    }
}

#[derive(Tree)]
struct Mlp {
    up: Linear,
    down: Linear,
}

impl Mlp {
    fn new(random: &Generator) -> Result<Mlp> {
        Ok(Mlp { up: linear(WIDTH, 4 * WIDTH, random)?, down: linear(4 * WIDTH, WIDTH, random)? })
    }

    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        self.down.forward(&self.up.forward(x)?.gelu()?)
    }
}

fn layer_norm() -> Result<LayerNorm> {
    LayerNorm::new(WIDTH, 1e-5, DType::F32)
}

/// As in GPT-2, and unlike in `Linear::new`, the weights start normal and the biases at 0.
fn linear(inputs: usize, outputs: usize, random: &Generator) -> Result<Linear> {
    let bias = Some(Tensor::zeros([outputs], DType::F32)?);
    Ok(Linear { weight: normal([outputs, inputs], random)?, bias })
}

/// A matrix of initial weights.
fn normal(shape: [usize; 2], random: &Generator) -> Result<Tensor> {
    const STD: f64 = 0.04;
    random.normal(shape, DType::F32)?.mul(STD)
}
