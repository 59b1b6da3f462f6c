//! Writing a folder that `transformers` loads.

use std::path::Path;

use cranegrad::safetensors;
use pretrained::source::{CONFIG, Source, TOKENIZER, WEIGHTS};
use pretrained::{Result, files};
use serde_json::{Map, Value, json};

use crate::weights::{PREFIX, Weights};

const OPTIONAL_FILES: [&str; 2] = ["tokenizer_config.json", "generation_config.json"];

/// Writes all but the weights.
pub fn write_companions(source: &Source, folder: &Path) -> Result<()> {
    let mut config: Map<String, Value> = files::read_json(&source.get(CONFIG)?)?;
    config.insert("architectures".into(), json!(["GPT2LMHeadModel"]));
    // Whatever the source's weights were, ours are f32. The key has had two names.
    for key in ["dtype", "torch_dtype"] {
        config.entry(key).and_modify(|dtype| *dtype = json!("float32"));
    }
    files::write_text(&folder.join(CONFIG), &serde_json::to_string_pretty(&config)?)?;

    for file in [TOKENIZER].into_iter().chain(OPTIONAL_FILES) {
        if let Some(path) = source.find(file)? {
            files::write_text(&folder.join(file), &files::read_text(&path)?)?;
        }
    }
    Ok(())
}

pub fn write_weights(weights: &Weights, folder: &Path) -> Result<()> {
    let named = weights.iter().map(|(name, weight)| (format!("{PREFIX}{name}"), weight));
    Ok(safetensors::save(folder.join(WEIGHTS), named)?)
}
