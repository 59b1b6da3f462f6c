//! Llama as `transformers` defines it. The paths of its tensors are their names on the hub.

use cranegrad::nn::{
    AttentionInputs, Embedding, KvCache, Lora, MultiHeadAttention, Projection, RmsNorm, Rotary,
};
use cranegrad::{AttentionOptions, DType, Result, Size, Tensor, Tree, named_scope, quantized};

#[derive(Clone, Tree)]
pub struct Llama {
    pub model: Body,
    /// With none, the embedding serves.
    pub lm_head: Option<Dense>,
    #[tree(static)]
    pub frequencies: Vec<f32>,
}

#[derive(Clone, Tree)]
pub struct Body {
    pub embed_tokens: Embedding,
    pub layers: Vec<Layer>,
    pub norm: RmsNorm,
}

#[derive(Clone, Tree)]
pub struct Layer {
    pub input_layernorm: RmsNorm,
    pub self_attn: MultiHeadAttention<Dense>,
    pub post_attention_layernorm: RmsNorm,
    pub mlp: Mlp,
}

#[derive(Clone, Tree)]
pub struct Mlp {
    pub gate_proj: Dense,
    pub up_proj: Dense,
    pub down_proj: Dense,
}

/// A linear layer of `f32` inputs and outputs, however its weight is held.
#[derive(Clone, Tree)]
pub enum Dense {
    Float { weight: Tensor, bias: Option<Tensor> },
    Quantized { layer: quantized::Linear },
    Adapted { lora: Box<Lora<Dense>> },
}

impl Projection for Dense {
    fn project(&self, x: &Tensor) -> Result<Tensor> {
        match self {
            // The matmul widens the weight as it reads it.
            Dense::Float { weight, bias } => x.linear(&weight.to(DType::F32)?, bias.as_ref()),
            Dense::Quantized { layer } => layer.forward(x),
            Dense::Adapted { lora } => lora.forward(x),
        }
    }
}

impl Llama {
    /// The mean cross entropy of each token of `rows`, `[batch, time + 1]`, given those before it.
    pub fn loss(&self, rows: &Tensor) -> Result<Tensor> {
        let time = rows.size(1)? - 1;
        let (inputs, targets) = (rows.narrow(1, 0, &time)?, rows.narrow(1, 1, &time)?);
        self.logits(&self.hidden(&inputs, None)?)?
            .flatten(0, 1)?
            .cross_entropy(&targets.flatten(0, 1)?)
    }

    /// The logits of what follows `tokens`, `[1, time]`, which `caches` then hold from the position `start`.
    pub fn next_logits(&self, tokens: &Tensor, caches: &[KvCache], start: &Size) -> Result<Tensor> {
        self.logits(&self.hidden(tokens, Some((caches, start)))?.i((0, -1))?)
    }

    fn hidden(&self, tokens: &Tensor, past: Option<(&[KvCache], &Size)>) -> Result<Tensor> {
        let first = past.map_or(Ok(0.into()), |(_, start)| start.to_tensor())?;
        let frequencies = Tensor::from_slice(&self.frequencies, [self.frequencies.len()])?;
        let rotary = Rotary::new(&Tensor::arange(tokens.size(1)?)?.add(first)?, &frequencies)?;
        let mut x = self.model.embed_tokens.forward(tokens)?.to(DType::F32)?;
        for (number, layer) in self.model.layers.iter().enumerate() {
            let inputs = AttentionInputs::default().rotary(&rotary);
            let inputs = match past {
                Some((caches, start)) => inputs.cache(&caches[number], start),
                None => inputs.options(AttentionOptions::default().is_causal(true)),
            };
            x = x.add(named_scope("attention", || {
                layer.self_attn.forward_with(&layer.input_layernorm.forward(&x)?, inputs)
            })?)?;
            x = x.add(named_scope("mlp", || {
                layer.mlp.forward(&layer.post_attention_layernorm.forward(&x)?)
            })?)?;
        }
        Ok(x)
    }

    fn logits(&self, hidden: &Tensor) -> Result<Tensor> {
        named_scope("head", || self.head().project(&self.model.norm.forward(hidden)?))
    }

    pub fn head(&self) -> Dense {
        self.lm_head.clone().unwrap_or_else(|| Dense::Float {
            weight: self.model.embed_tokens.weight.clone(),
            bias: None,
        })
    }

    /// The linear layers of the blocks, each with its path.
    pub fn projections(&mut self) -> impl Iterator<Item = (String, &mut Dense)> {
        self.model.layers.iter_mut().enumerate().flat_map(
            |(number, Layer { self_attn, mlp, .. })| {
                let all = [
                    ("self_attn.q_proj", &mut self_attn.q_proj),
                    ("self_attn.k_proj", &mut self_attn.k_proj),
                    ("self_attn.v_proj", &mut self_attn.v_proj),
                    ("self_attn.o_proj", &mut self_attn.o_proj),
                    ("mlp.gate_proj", &mut mlp.gate_proj),
                    ("mlp.up_proj", &mut mlp.up_proj),
                    ("mlp.down_proj", &mut mlp.down_proj),
                ];
                all.map(|(name, dense)| (format!("model.layers.{number}.{name}"), dense))
            },
        )
    }
}

impl Mlp {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        self.down_proj.project(&self.gate_proj.project(x)?.silu()?.mul(self.up_proj.project(x)?)?)
    }
}
