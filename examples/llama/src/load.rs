//! From a model's files to a network.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use cranegrad::nn::{Embedding, MultiHeadAttention, RmsNorm};
use cranegrad::quantized::{self, Bits};
use cranegrad::safetensors::Archive;
use cranegrad::{DType, Tensor, eval, release_memory, tree};
use pretrained::source::{CONFIG, Source, WEIGHTS};
use pretrained::{Result, files};
use serde::Deserialize;

use crate::adapter;
use crate::cli::{Options, Weights};
use crate::config::Config;
use crate::model::{Body, Dense, Layer, Llama, Mlp};

const INDEX: &str = "model.safetensors.index.json";
const HEAD: &str = "lm_head.weight";

pub struct Loaded {
    pub source: Source,
    pub config: Config,
    pub llama: Llama,
}

/// The model that `options` name, with any adapter.
pub fn chosen(options: &Options) -> Result<Loaded> {
    let mut loaded = load(&options.model_or_default(), options.weights)?;
    if let Some(folder) = &options.adapter {
        loaded.llama = adapter::load(folder, loaded.llama)
            .map_err(|cause| format!("{}: {cause}", folder.display()))?;
    }
    Ok(loaded)
}

pub fn load(model: &Path, weights: Weights) -> Result<Loaded> {
    let source = Source::new(model)?;
    let config = Config::read(&source.get(CONFIG)?)?;
    // Older files store the rotary frequencies.
    let mut archive =
        archive(&source)?.renamed(|name| (!name.ends_with(".inv_freq")).then(|| name.into()))?;
    let embedding = archive.tensors.get("model.embed_tokens.weight").cloned();
    if let (true, Some(embedding), Some(head)) =
        (config.tie_word_embeddings, &embedding, archive.tensors.get(HEAD))
    {
        if head.shape() != embedding.shape() || head.ne(embedding)?.any(&[0, 1], false)?.item()? {
            return Err(format!(
                "{}: the config ties `{HEAD}` to the embedding, but they differ",
                model.display()
            )
            .into());
        }
        archive.tensors.remove(HEAD);
    }
    let dtype = match weights {
        Weights::F32 => DType::F32,
        Weights::Bf16 => DType::BF16,
        // They are rounded once, from what the file has.
        _ => embedding.map(|own| own.dtype()).filter(|own| own.is_float()).unwrap_or(DType::F32),
    };
    let mut llama = archive
        .restore(&zeros(&config, dtype)?)
        .map_err(|cause| format!("{}: {cause}", model.display()))?;
    match weights {
        Weights::Int8 => quantize(&mut llama, Bits::Eight)?,
        Weights::Int4 => quantize(&mut llama, Bits::Four)?,
        Weights::F32 | Weights::Bf16 => {}
    }
    // One at a time, so that each stored tensor is freed before the next is converted.
    for leaf in tree::leaves(&llama) {
        eval(&leaf)?;
    }
    release_memory();
    Ok(Loaded { source, config, llama })
}

fn archive(source: &Source) -> Result<Archive> {
    #[derive(Deserialize)]
    struct Index {
        weight_map: BTreeMap<String, String>,
    }

    let whole = source.find(WEIGHTS)?;
    let Some(index) = whole.is_none().then(|| source.find(INDEX)).transpose()?.flatten() else {
        return Ok(Archive::load(source.get(WEIGHTS)?)?);
    };
    for shard in
        files::read_json::<Index>(&index)?.weight_map.into_values().collect::<BTreeSet<_>>()
    {
        source.get(&shard)?;
    }
    Ok(Archive::load(index)?)
}

/// The network of `config`, with matrices of `dtype`. Its zeros are never stored.
fn zeros(config: &Config, dtype: DType) -> cranegrad::Result<Llama> {
    let Config {
        vocab_size,
        hidden_size: width,
        intermediate_size: inner,
        num_attention_heads: heads,
        ..
    } = *config;
    let (queries, keys) = (heads * config.head_width(), config.kv_heads() * config.head_width());
    let dense = |outputs: usize, inputs: usize, has_bias: bool| -> cranegrad::Result<Dense> {
        let bias = has_bias.then(|| Tensor::zeros([outputs], DType::F32)).transpose()?;
        Ok(Dense::Float { weight: Tensor::zeros([outputs, inputs], dtype)?, bias })
    };
    let norm = || RmsNorm::new(width, config.rms_norm_eps, DType::F32);
    let layer = Layer {
        input_layernorm: norm()?,
        self_attn: MultiHeadAttention {
            q_proj: dense(queries, width, config.has_qkv_bias())?,
            k_proj: dense(keys, width, config.has_qkv_bias())?,
            v_proj: dense(keys, width, config.has_qkv_bias())?,
            o_proj: dense(width, queries, config.attention_bias)?,
            heads,
            kv_heads: config.kv_heads(),
        },
        post_attention_layernorm: norm()?,
        mlp: Mlp {
            gate_proj: dense(inner, width, config.mlp_bias)?,
            up_proj: dense(inner, width, config.mlp_bias)?,
            down_proj: dense(width, inner, config.mlp_bias)?,
        },
    };
    let embed_tokens = Embedding { weight: Tensor::zeros([vocab_size, width], dtype)? };
    Ok(Llama {
        model: Body { embed_tokens, layers: vec![layer; config.num_hidden_layers], norm: norm()? },
        lm_head: (!config.tie_word_embeddings)
            .then(|| dense(vocab_size, width, false))
            .transpose()?,
        frequencies: config.frequencies(),
    })
}

/// The head keeps 8 bits, since each of its errors is one in a logit.
fn quantize(llama: &mut Llama, bits: Bits) -> cranegrad::Result<()> {
    let quantized = |dense: &Dense, bits: Bits| {
        let Dense::Float { weight, bias } = dense else { return Ok(dense.clone()) };
        let most = if bits == Bits::Eight { 64 } else { 32 };
        let group = (1..=most).rfind(|&group| weight.shape()[1].is_multiple_of(group)).unwrap_or(1);
        quantized::Linear::quantize(weight, bias.as_ref(), bits, group)
            .map(|layer| Dense::Quantized { layer })
    };
    llama.lm_head = Some(quantized(&llama.head(), Bits::Eight)?);
    llama.projections().try_for_each(|(_, dense)| quantized(dense, bits).map(|new| *dense = new))
}
