//! A model's `config.json`.

use std::path::Path;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use pretrained::files;

/// Far above any real size, and low enough that arithmetic on sizes cannot overflow.
const MAX_SIZE: usize = 1 << 24;

/// The fields have the names, and the defaults, that they have in `transformers`.
#[derive(Clone, Copy, Deserialize, Serialize)]
#[serde(default)]
pub struct Config {
    pub vocab_size: usize,
    pub n_positions: usize,
    pub n_embd: usize,
    pub n_layer: usize,
    pub n_head: usize,
    pub n_inner: Option<usize>,
    pub layer_norm_epsilon: f64,
    pub activation_function: Activation,
}

#[derive(Clone, Copy, Deserialize, Serialize)]
pub enum Activation {
    #[serde(rename = "gelu")]
    Gelu,
    #[serde(rename = "gelu_new", alias = "gelu_pytorch_tanh")]
    TanhGelu,
}

impl Default for Config {
    fn default() -> Config {
        Config {
            vocab_size: 50257,
            n_positions: 1024,
            n_embd: 768,
            n_layer: 12,
            n_head: 12,
            n_inner: None,
            layer_norm_epsilon: 1e-5,
            activation_function: Activation::TanhGelu,
        }
    }
}

impl Config {
    pub fn read(path: &Path) -> Result<Config, String> {
        let json = files::read_json(path)?;
        Config::parse(&json).map_err(|cause| format!("{}: {cause}", path.display()))
    }

    fn parse(json: &Value) -> Result<Config, String> {
        if json["model_type"] != "gpt2" {
            return Err(format!("`model_type` is {}, not \"gpt2\"", json["model_type"]));
        }
        refuse_variants(json)?;
        let config = Config::deserialize(json).map_err(|error| error.to_string())?;
        let Config { n_embd, n_head, layer_norm_epsilon, .. } = config;
        let sizes = [
            ("vocab_size", config.vocab_size),
            ("n_positions", config.n_positions),
            ("n_embd", n_embd),
            ("n_layer", config.n_layer),
            ("n_head", n_head),
            ("n_inner", config.n_inner.unwrap_or(n_embd)),
        ];
        if let Some((name, size)) = sizes.iter().find(|(_, size)| !(1..=MAX_SIZE).contains(size)) {
            return Err(format!("`{name}` must be from 1 to {MAX_SIZE}, not {size}"));
        }
        if !n_embd.is_multiple_of(n_head) {
            return Err(format!("`n_head`, {n_head}, does not divide `n_embd`, {n_embd}"));
        }
        if layer_norm_epsilon < 0.0 {
            return Err(format!("`layer_norm_epsilon` is negative: {layer_norm_epsilon}"));
        }
        Ok(config)
    }

    pub fn check_length(&self, length: usize) -> Result<(), String> {
        match self.n_positions {
            most if length > most => Err(format!("the model takes {most} tokens, not {length}")),
            _ => Ok(()),
        }
    }

    pub fn check_tokens(&self, tokens: &[i64]) -> Result<(), String> {
        let size = self.vocab_size as i64;
        match tokens.iter().find(|token| !(0..size).contains(token)) {
            Some(token) => Err(format!("token {token} is not among the model's {size}")),
            None => Ok(()),
        }
    }
}

/// Refuses the options that would make it another network than the one in `model.rs`.
fn refuse_variants(json: &Value) -> Result<(), String> {
    let implemented = [
        ("add_cross_attention", json!(false)),
        ("pruned_heads", json!({})),
        ("quantization_config", json!(null)),
        ("reorder_and_upcast_attn", json!(false)),
        ("scale_attn_by_inverse_layer_idx", json!(false)),
        ("scale_attn_weights", json!(true)),
        ("tie_word_embeddings", json!(true)),
    ];
    for (name, only) in implemented {
        if let Some(value) = json.get(name).filter(|&value| *value != only) {
            return Err(format!("`{name}` is {value}, and only {only} is implemented"));
        }
    }
    Ok(())
}
