//! A tiny random GPT-2 and a text in a temporary folder, and the program run there.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;
use std::process::{Command, Output};

use cranegrad::{DType, Generator, Tensor, safetensors};
use serde_json::{Value, json};
use tempfile::TempDir;

pub const LETTERS: &str = "abcdefghijk";
pub const WEIGHTS: &str = "tiny/model.safetensors";
pub const CONFIG: &str = "tiny/config.json";
pub const TRAIN: &str = "text.txt --model tiny --batch 2 --length 8 --rate 0.01";

pub type Tensors = BTreeMap<String, Tensor>;

pub struct Fixture {
    folder: TempDir,
    /// The address of a mock hub. With none, the program is offline.
    pub hub: Option<String>,
}

impl Fixture {
    pub fn new() -> Fixture {
        let fixture = Fixture { folder: TempDir::new().unwrap(), hub: None };
        fs::create_dir(fixture.path("tiny")).unwrap();
        let config = json!({
            "model_type": "gpt2", "vocab_size": LETTERS.len(), "n_positions": 16,
            "n_embd": 8, "n_layer": 2, "n_head": 2, "n_inner": 12,
        });
        let vocabulary: BTreeMap<_, _> = LETTERS.chars().zip(0..).collect();
        let tokenizer = json!({
            "version": "1.0", "added_tokens": [],
            "model": { "type": "BPE", "vocab": vocabulary, "merges": [] },
        });
        fixture.write(CONFIG, config);
        fixture.write("tiny/tokenizer.json", tokenizer);
        fixture.write("text.txt", LETTERS.repeat(9));
        safetensors::save(fixture.path(WEIGHTS), random_weights()).unwrap();
        fixture
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl ToString) {
        fs::write(self.path(name), content.to_string()).unwrap();
    }

    pub fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.path(name)).unwrap()
    }

    pub fn edit_json(&self, name: &str, edit: impl FnOnce(&mut Value)) {
        let mut json = serde_json::from_slice(&self.read(name)).unwrap();
        edit(&mut json);
        self.write(name, json);
    }

    pub fn tensors(&self, name: &str) -> Tensors {
        safetensors::load(self.path(name)).unwrap()
    }

    pub fn edit_tensors<R>(&self, name: &str, edit: impl FnOnce(&mut Tensors) -> R) {
        let mut tensors = self.tensors(name);
        edit(&mut tensors);
        safetensors::save(self.path(name), tensors).unwrap();
    }

    /// What the program prints. It must succeed.
    pub fn run(&self, line: &str) -> String {
        let output = self.output(line);
        assert!(output.status.success(), "{line}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    /// The losses of a training run. Each is printed with enough digits to give its bits.
    pub fn train(&self, options: &str) -> Vec<f32> {
        let log = self.run(&format!("{TRAIN} {options}"));
        let steps = log.lines().filter(|line| line.starts_with("step"));
        steps.map(|line| line.split_whitespace().nth(3).unwrap().parse().unwrap()).collect()
    }

    #[track_caller]
    pub fn assert_refuses(&self, line: &str, complaint: &str) {
        let output = self.output(line);
        let error = String::from_utf8_lossy(&output.stderr);
        assert_eq!(output.status.code(), Some(1), "{line}: {error}");
        let first = error.lines().find(|line| !line.contains(": downloaded ")).unwrap_or_default();
        assert!(first.starts_with("error: ") && error.contains(complaint), "{line}: {error}");
    }

    fn output(&self, line: &str) -> Output {
        let mut command = Command::new(env!("CARGO_BIN_EXE_finetune-gpt2"));
        command.args(line.split_whitespace()).current_dir(self.folder.path());
        match &self.hub {
            // The user's proxies and token are not for the mock.
            Some(hub) => command.env_clear().env("HF_ENDPOINT", hub).env("HF_HOME", self.path("")),
            None => command.env("HF_HUB_OFFLINE", "1"),
        };
        command.env("HF_HUB_CACHE", self.path("cache")).output().unwrap()
    }
}

fn random_weights() -> Tensors {
    let mut layers = vec![("ln_f".to_owned(), vec![8])];
    for number in 0..2 {
        let block = [
            ("ln_1", vec![8]),
            ("attn.c_attn", vec![8, 24]),
            ("attn.c_proj", vec![8, 8]),
            ("ln_2", vec![8]),
            ("mlp.c_fc", vec![8, 12]),
            ("mlp.c_proj", vec![12, 8]),
        ];
        layers.extend(block.map(|(name, shape)| (format!("h.{number}.{name}"), shape)));
    }
    let mut shapes =
        vec![("wte.weight".to_owned(), vec![LETTERS.len(), 8]), ("wpe.weight".into(), vec![16, 8])];
    for (name, shape) in layers {
        shapes.push((format!("{name}.bias"), vec![shape[shape.len() - 1]]));
        shapes.push((format!("{name}.weight"), shape));
    }
    let random = Generator::new(0).unwrap();
    let draw = |shape: Vec<usize>| random.normal(shape, DType::F32)?.mul(0.3);
    shapes.into_iter().map(|(name, shape)| (name, draw(shape).unwrap())).collect()
}
