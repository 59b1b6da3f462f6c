//! A model's `config.json`.

use std::f64::consts::TAU;
use std::path::Path;

use pretrained::files;
use serde::Deserialize;
use serde_json::{Value, json};

/// Far above any real size, and low enough that arithmetic on sizes cannot overflow.
const MAX_SIZE: usize = 1 << 24;
const MAX_LAYERS: usize = 1024;

/// The fields have the names that they have in `transformers`.
#[derive(Clone, Deserialize)]
pub struct Config {
    model_type: Family,
    pub vocab_size: usize,
    pub hidden_size: usize,
    pub intermediate_size: usize,
    pub num_hidden_layers: usize,
    pub num_attention_heads: usize,
    num_key_value_heads: Option<usize>,
    head_dim: Option<usize>,
    max_position_embeddings: usize,
    pub rms_norm_eps: f64,
    #[serde(default)]
    pub tie_word_embeddings: bool,
    #[serde(default)]
    pub attention_bias: bool,
    #[serde(default)]
    pub mlp_bias: bool,
    sliding_window: Option<usize>,
    use_sliding_window: Option<bool>,
    rope_theta: Option<f64>,
    #[serde(alias = "rope_scaling")]
    rope_parameters: Option<Rope>,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Family {
    Llama,
    Mistral,
    Qwen2,
}

#[derive(Clone, Deserialize)]
struct Rope {
    rope_theta: Option<f64>,
    #[serde(flatten)]
    scaling: Scaling,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(tag = "rope_type", rename_all = "lowercase")]
enum Scaling {
    Default,
    Linear {
        factor: f64,
    },
    Llama3 {
        factor: f64,
        low_freq_factor: f64,
        high_freq_factor: f64,
        original_max_position_embeddings: f64,
    },
}

impl Config {
    pub fn read(path: &Path) -> Result<Config, String> {
        Config::parse(files::read_json(path)?)
            .map_err(|cause| format!("{}: {cause}", path.display()))
    }

    fn parse(mut json: Value) -> Result<Config, String> {
        let implemented = [
            ("hidden_act", json!("silu")),
            ("partial_rotary_factor", json!(1.0)),
            ("quantization_config", json!(null)),
            ("rope_interleaved", json!(false)),
        ];
        for (name, only) in implemented {
            if let Some(value) = json.get(name).filter(|&value| *value != only) {
                return Err(format!("`{name}` is {value}, and only {only} is implemented"));
            }
        }
        // Older files have another name for the kind of scaling.
        if let Some(Value::Object(rope)) = json.get_mut("rope_scaling")
            && let Some(kind) = rope.remove("type")
        {
            rope.entry("rope_type").or_insert(kind);
        }
        let config = Config::deserialize(json).map_err(|error| error.to_string())?;
        let sizes = [
            ("vocab_size", config.vocab_size, MAX_SIZE),
            ("hidden_size", config.hidden_size, MAX_SIZE),
            ("intermediate_size", config.intermediate_size, MAX_SIZE),
            ("num_hidden_layers", config.num_hidden_layers, MAX_LAYERS),
            ("num_attention_heads", config.num_attention_heads, MAX_SIZE),
            ("num_key_value_heads", config.kv_heads(), MAX_SIZE),
            ("head_dim", config.head_dim.unwrap_or(2), MAX_SIZE),
        ];
        if let Some((name, size, most)) =
            sizes.iter().find(|(_, size, most)| !(1..=*most).contains(size))
        {
            return Err(format!("`{name}` must be from 1 to {most}, not {size}"));
        }
        Ok(config)
    }

    pub fn kv_heads(&self) -> usize {
        self.num_key_value_heads.unwrap_or(self.num_attention_heads)
    }

    pub fn head_width(&self) -> usize {
        self.head_dim.unwrap_or(self.hidden_size / self.num_attention_heads)
    }

    /// Whether the queries, the keys and the values have biases.
    pub fn has_qkv_bias(&self) -> bool {
        self.attention_bias || self.model_type == Family::Qwen2
    }

    /// The most tokens in a row. Up to its length, a sliding window hides nothing.
    pub fn max_length(&self) -> usize {
        let slides = self.use_sliding_window.unwrap_or(self.model_type == Family::Mistral);
        self.sliding_window
            .filter(|_| slides)
            .unwrap_or(usize::MAX)
            .min(self.max_position_embeddings)
    }

    pub fn check_length(&self, length: usize) -> Result<(), String> {
        match self.max_length() {
            most if length > most => Err(format!("the model takes {most} tokens, not {length}")),
            _ => Ok(()),
        }
    }

    /// The angle by which each pair of a head turns from one position to the next.
    pub fn frequencies(&self) -> Vec<f32> {
        let rope = self.rope_parameters.as_ref();
        let base = rope.and_then(|rope| rope.rope_theta).or(self.rope_theta).unwrap_or(10_000.0);
        let plain = |pair: usize| base.powf(-2.0 * pair as f64 / self.head_width() as f64);
        let scaling = rope.map_or(Scaling::Default, |rope| rope.scaling);
        (0..self.head_width() / 2).map(|pair| scaling.of(plain(pair)) as f32).collect()
    }
}

impl Scaling {
    fn of(self, frequency: f64) -> f64 {
        match self {
            Scaling::Default => frequency,
            Scaling::Linear { factor } => frequency / factor,
            // Pairs that turned often within the first context stay, and those that seldom did are slowed.
            Scaling::Llama3 {
                factor,
                low_freq_factor,
                high_freq_factor,
                original_max_position_embeddings,
            } => {
                let turns = original_max_position_embeddings * frequency / TAU;
                let kept = ((turns - low_freq_factor) / (high_freq_factor - low_freq_factor))
                    .clamp(0.0, 1.0);
                frequency * (kept + (1.0 - kept) / factor)
            }
        }
    }
}
