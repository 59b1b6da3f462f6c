//! A tiny random Llama and a text in a temporary folder, and the program run there.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;
use std::process::{Command, Output};

use cranegrad::{DType, Generator, Tensor, safetensors};
use serde_json::{Value, json};
use tempfile::TempDir;

const LETTERS: &str = "abcdefghijk";
pub const WEIGHTS: &str = "tiny/model.safetensors";
const CONFIG: &str = "tiny/config.json";

pub struct Fixture(TempDir);

impl Fixture {
    pub fn new() -> Fixture {
        let fixture = Fixture(TempDir::new().unwrap());
        fs::create_dir(fixture.path("tiny")).unwrap();
        let config = json!({
            "model_type": "llama", "vocab_size": LETTERS.len(), "max_position_embeddings": 32,
            "hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 2, "rms_norm_eps": 1e-5,
            "num_attention_heads": 4, "num_key_value_heads": 2, "tie_word_embeddings": true,
        });
        let vocabulary: BTreeMap<_, _> = LETTERS.chars().zip(0..).collect();
        let tokenizer = json!({
            "version": "1.0", "added_tokens": [], "decoder": { "type": "Fuse" },
            "model": { "type": "BPE", "vocab": vocabulary, "merges": [] },
        });
        fixture.write(CONFIG, config);
        fixture.write("tiny/tokenizer.json", tokenizer);
        fixture.write("text.txt", LETTERS.repeat(9));
        safetensors::save(fixture.path(WEIGHTS), random_weights()).unwrap();
        fixture
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl ToString) {
        fs::write(self.path(name), content.to_string()).unwrap();
    }

    pub fn configure(&self, name: &str, value: Value) {
        let mut config: Value =
            serde_json::from_slice(&fs::read(self.path(CONFIG)).unwrap()).unwrap();
        config[name] = value;
        self.write(CONFIG, config);
    }

    /// What the program prints. It must succeed.
    pub fn run(&self, line: &str) -> String {
        let output = self.output(line);
        assert!(output.status.success(), "{line}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    pub fn perplexity(&self, options: &str) -> f64 {
        let log = self.run(&format!("--perplexity text.txt --length 8 {options}"));
        log.split_whitespace().nth(1).unwrap().parse().unwrap()
    }

    #[track_caller]
    pub fn assert_refuses(&self, line: &str, complaint: &str) {
        let output = self.output(line);
        let error = String::from_utf8_lossy(&output.stderr);
        assert_eq!(output.status.code(), Some(1), "{line}: {error}");
        assert!(error.starts_with("error: ") && error.contains(complaint), "{line}: {error}");
    }

    fn output(&self, line: &str) -> Output {
        let mut command = Command::new(env!("CARGO_BIN_EXE_llama"));
        command.args(["--model", "tiny"]).args(line.split_whitespace());
        command.current_dir(self.0.path()).env("HF_HUB_OFFLINE", "1").output().unwrap()
    }
}

fn random_weights() -> BTreeMap<String, Tensor> {
    let mut shapes =
        vec![("embed_tokens".to_owned(), vec![LETTERS.len(), 16]), ("norm".into(), vec![16])];
    for number in 0..2 {
        let layer = [
            ("input_layernorm", vec![16]),
            ("self_attn.q_proj", vec![16, 16]),
            ("self_attn.k_proj", vec![8, 16]),
            ("self_attn.v_proj", vec![8, 16]),
            ("self_attn.o_proj", vec![16, 16]),
            ("post_attention_layernorm", vec![16]),
            ("mlp.gate_proj", vec![32, 16]),
            ("mlp.up_proj", vec![32, 16]),
            ("mlp.down_proj", vec![16, 32]),
        ];
        shapes.extend(layer.map(|(name, shape)| (format!("layers.{number}.{name}"), shape)));
    }
    let random = Generator::new(0).unwrap();
    let draw = |shape: Vec<usize>| {
        let mean = if shape.len() == 1 { 1.0 } else { 0.0 };
        random.normal(shape, DType::F32)?.mul(0.25)?.add(mean)
    };
    shapes
        .into_iter()
        .map(|(name, shape)| (format!("model.{name}.weight"), draw(shape).unwrap()))
        .collect()
}
