//! LoRA adapters, in the folders that `peft` reads and writes.

use std::path::Path;

use cranegrad::nn::Lora;
use cranegrad::safetensors::Archive;
use cranegrad::{Generator, tree};
use pretrained::{Result, files};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::model::{Dense, Llama};

const CONFIG: &str = "adapter_config.json";
pub const WEIGHTS: &str = "adapter_model.safetensors";
const PREFIX: &str = "base_model.model.";

/// How the paths of an adapter's matrices end, and how their names in a file do.
const ENDINGS: [(&str, &str); 2] =
    [(".lora.down", ".lora_A.weight"), (".lora.up", ".lora_B.weight")];

/// The projections that tuning adapts.
const TARGETS: [&str; 4] = ["q_proj", "k_proj", "v_proj", "o_proj"];

#[derive(Clone, Copy, Deserialize)]
pub struct Shape {
    #[serde(rename = "r")]
    pub rank: usize,
    #[serde(rename = "lora_alpha")]
    pub alpha: f64,
}

/// `llama`, frozen, with new adapters on its attention.
pub fn fresh(llama: &Llama, shape: Shape, random: &Generator) -> Result<Llama> {
    adapted(llama, shape, random, |path| TARGETS.iter().any(|target| path.ends_with(target)))
}

fn adapted(
    llama: &Llama,
    shape: Shape,
    random: &Generator,
    is_chosen: impl Fn(&str) -> bool,
) -> Result<Llama> {
    let mut llama = tree::freeze(llama, |_| true)?;
    for (_, dense) in llama.projections().filter(|(path, _)| is_chosen(path)) {
        let weight = match dense {
            Dense::Float { weight, .. } => weight.shape(),
            Dense::Quantized { layer } => layer.weight()?.shape(),
            Dense::Adapted { .. } => return Err("the model has an adapter already".into()),
        };
        let lora =
            Lora::new(dense.clone(), [weight[0], weight[1]], shape.rank, shape.alpha, random)?;
        *dense = Dense::Adapted { lora: lora.into() };
    }
    Ok(llama)
}

pub fn save(folder: &Path, llama: &Llama, shape: Shape, model: &Path) -> Result<()> {
    let config = json!({
        "peft_type": "LORA", "task_type": "CAUSAL_LM", "base_model_name_or_path": model,
        "r": shape.rank, "lora_alpha": shape.alpha, "target_modules": TARGETS,
    });
    files::write_text(&folder.join(CONFIG), &format!("{config:#}\n"))?;
    let name = |path: &str| {
        ENDINGS
            .iter()
            .find_map(|(own, theirs)| Some(format!("{PREFIX}{}{theirs}", path.strip_suffix(own)?)))
    };
    Ok(Archive::of(llama)?.renamed(name)?.save(folder.join(WEIGHTS))?)
}

pub fn load(folder: &Path, llama: Llama) -> Result<Llama> {
    let config: Value = files::read_json(&folder.join(CONFIG))?;
    // Other ways, such as PiSSA's, also change the base model.
    let start = &config["init_lora_weights"];
    if start.as_str().is_some_and(|way| !["gaussian", "orthogonal", "eva"].contains(&way)) {
        return Err(format!("`init_lora_weights` is {start}, which is not implemented").into());
    }
    // Other variants show as tensors that have no place.
    for name in [
        "use_dora",
        "lora_bias",
        "use_rslora",
        "alpha_pattern",
        "fan_in_fan_out",
        "layer_replication",
        "alora_invocation_tokens",
    ] {
        if ![json!(null), json!(false), json!({})].contains(&config[name]) {
            return Err(format!("`{name}` is not implemented").into());
        }
    }
    let path = |name: &str| {
        ENDINGS.iter().find_map(|(own, theirs)| {
            Some(format!("{}{own}", name.strip_prefix(PREFIX)?.strip_suffix(theirs)?))
        })
    };
    let stored = Archive::load(folder.join(WEIGHTS))?
        .renamed(|name| path(name).or_else(|| Some(name.into())))?;
    let is_adapted = |path: &str| stored.tensors.contains_key(&format!("{path}{}", ENDINGS[0].0));
    let like = adapted(&llama, Shape::deserialize(&config)?, &Generator::new(0)?, is_adapted)?;
    let mut all = Archive::of(&like)?.renamed(|path| {
        (!ENDINGS.iter().any(|(own, _)| path.ends_with(own))).then(|| path.into())
    })?;
    all.tensors.extend(stored.tensors);
    Ok(all.restore(&like)?)
}
