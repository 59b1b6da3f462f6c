//! The weights by name, and their checks against the config.

use std::collections::BTreeMap;
use std::path::Path;

use cranegrad::{DType, Tensor, safetensors};
use pretrained::Result;

use crate::config::Config;

/// A map is a `Tree`, so gradients have these names too. They lack the `PREFIX`.
pub type Weights = BTreeMap<String, Tensor>;

/// `GPT2LMHeadModel` starts each name with this, and `GPT2Model` does not.
pub const PREFIX: &str = "transformer.";

pub fn without_prefix(name: &str) -> &str {
    name.strip_prefix(PREFIX).unwrap_or(name)
}

pub fn load(path: &Path, config: &Config) -> Result<Weights> {
    let stored = safetensors::load(path)?;
    Ok(select(stored, config).map_err(|cause| format!("{}: {cause}", path.display()))?)
}

/// The weights that `config` calls for, in `f32`. Nothing else of value may be left over.
fn select(stored: BTreeMap<String, Tensor>, config: &Config) -> Result<Weights> {
    let mut left = Weights::new();
    for (name, tensor) in stored {
        if left.insert(without_prefix(&name).into(), tensor).is_some() {
            return Err(format!("`{name}` is there with and without a prefix").into());
        }
    }

    let mut weights = Weights::new();
    for (name, shape) in shapes(config) {
        let weight = left.remove(&name).ok_or_else(|| format!("`{name}` is missing"))?;
        let (own, dtype) = (weight.shape(), weight.dtype());
        if own != shape {
            return Err(format!("`{name}` is {own:?}, but the config says {shape:?}").into());
        }
        if !dtype.is_float() {
            return Err(format!("`{name}` holds {dtype}, not floats").into());
        }
        weights.insert(name, weight.to(DType::F32)?);
    }

    if let Some(head) = left.remove("lm_head.weight")
        && *head.to(DType::F32)?.as_slice::<f32>()? != *weights["wte.weight"].as_slice::<f32>()?
    {
        return Err("`lm_head.weight` is not `wte.weight`, and only a tied head is read".into());
    }
    // Older files store the causal mask.
    let is_mask = |name: &str| name.ends_with(".attn.bias") || name.ends_with(".attn.masked_bias");
    match left.keys().find(|name| !is_mask(name)) {
        Some(name) => Err(format!("the config has no place for `{name}`").into()),
        None => Ok(weights),
    }
}

pub fn zeros(config: &Config) -> cranegrad::Result<Weights> {
    shapes(config).map(|(name, shape)| Ok((name, Tensor::zeros(shape, DType::F32)?))).collect()
}

fn shapes(config: &Config) -> impl Iterator<Item = (String, Vec<usize>)> {
    let (width, inner) = (config.n_embd, config.n_inner.unwrap_or(4 * config.n_embd));
    let layer = |name: String, shape: Vec<usize>| {
        let bias = (format!("{name}.bias"), shape[shape.len() - 1..].to_vec());
        [(format!("{name}.weight"), shape), bias]
    };
    let block = move |number: usize| {
        let layers = [
            ("ln_1", vec![width]),
            ("attn.c_attn", vec![width, 3 * width]),
            ("attn.c_proj", vec![width, width]),
            ("ln_2", vec![width]),
            ("mlp.c_fc", vec![width, inner]),
            ("mlp.c_proj", vec![inner, width]),
        ];
        layers.into_iter().flat_map(move |(name, shape)| layer(format!("h.{number}.{name}"), shape))
    };
    let embeddings = [
        ("wte.weight".into(), vec![config.vocab_size, width]),
        ("wpe.weight".into(), vec![config.n_positions, width]),
    ];
    let blocks = (0..config.n_layer).flat_map(block);
    embeddings.into_iter().chain(blocks).chain(layer("ln_f".into(), vec![width]))
}
