//! A decoder-only transformer in the manner of GPT-2.
//!
//! Layers are plain structs. Deriving `Tree` is all that `jit`, `grad` and the optimiser need.

use std::fmt;

use cranegrad::{AttentionOptions, DType, Result, Tensor, Tree, sizes, tree};

use crate::corpus::Batch;
use crate::random::Random;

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
    pub fn new(vocabulary: usize, random: &mut Random) -> Result<Gpt> {
        Ok(Gpt {
            token_embedding: normal([vocabulary, WIDTH], random)?,
            position_embedding: normal([CONTEXT, WIDTH], random)?,
            blocks: (0..LAYERS).map(|_| Block::new(random)).collect::<Result<_>>()?,
            norm: LayerNorm::new()?,
            head: Linear::new(WIDTH, vocabulary, random)?,
        })
    }

    pub fn vocabulary(&self) -> usize {
        self.token_embedding.shape()[0]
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
    fn new(random: &mut Random) -> Result<Block> {
        Ok(Block {
            attention_norm: LayerNorm::new()?,
            attention: Attention::new(random)?,
            mlp_norm: LayerNorm::new()?,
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
    fn new(random: &mut Random) -> Result<Attention> {
        let mut linear = || Linear::new(WIDTH, WIDTH, random);
        Ok(Attention { query: linear()?, key: linear()?, value: linear()?, output: linear()? })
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
    fn new(random: &mut Random) -> Result<Mlp> {
        Ok(Mlp {
            up: Linear::new(WIDTH, 4 * WIDTH, random)?,
            down: Linear::new(4 * WIDTH, WIDTH, random)?,
        })
    }

    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        self.down.forward(&self.up.forward(x)?.gelu()?)
    }
}

#[derive(Tree)]
struct Linear {
    weight: Tensor,
    bias: Tensor,
}

impl Linear {
    fn new(inputs: usize, outputs: usize, random: &mut Random) -> Result<Linear> {
        Ok(Linear {
            weight: normal([outputs, inputs], random)?,
            bias: Tensor::zeros([outputs], DType::F32)?,
        })
    }

    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        x.linear(&self.weight, Some(&self.bias))
    }
}

#[derive(Tree)]
struct LayerNorm {
    weight: Tensor,
    bias: Tensor,
}

impl LayerNorm {
    fn new() -> Result<LayerNorm> {
        Ok(LayerNorm {
            weight: Tensor::ones([WIDTH], DType::F32)?,
            bias: Tensor::zeros([WIDTH], DType::F32)?,
        })
    }

    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        x.layer_norm([WIDTH], Some(&self.weight), Some(&self.bias), 1e-5)
    }
}

/// A matrix of initial weights.
fn normal([rows, columns]: [usize; 2], random: &mut Random) -> Result<Tensor> {
    const STD: f32 = 0.04;
    let weights: Vec<_> = (0..rows * columns).map(|_| STD * random.normal()).collect();
    Tensor::from_slice(&weights, [rows, columns])
}
