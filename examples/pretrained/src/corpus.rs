//! From a text file to tokens, and from tokens to batches.

use std::path::Path;

use cranegrad::{DType, Generator, Tensor};

use crate::Result;
use crate::tokenizer::Tokenizer;

/// A text as tokens, of which there are enough for a row.
pub struct Corpus {
    pub tokens: Vec<i64>,
    /// The tokens of a row: the inputs, and one more as the last target.
    row: usize,
}

impl Corpus {
    pub fn new(text: &str, tokenizer: &Path, length: usize) -> Result<Corpus> {
        let tokens = Tokenizer::read(tokenizer)?.encode(text.trim_start_matches('\u{FEFF}'))?;
        match (tokens.len(), length + 1) {
            (len, row) if len < row => {
                Err(format!("the text is too short: it needs {row} tokens, and has {len}").into())
            }
            (_, row) => Ok(Corpus { tokens, row }),
        }
    }

    /// `[rows, length + 1]` tokens. Each row starts anywhere in the text.
    pub fn draw(&self, rows: usize, random: &Generator) -> cranegrad::Result<Tensor> {
        let choices = (self.tokens.len() - self.row + 1) as f64;
        let starts = random.uniform([rows], DType::F64)?.mul(choices)?.to_vec::<f64>()?;
        let windows = starts.iter().flat_map(|&start| &self.tokens[start as usize..][..self.row]);
        Tensor::from_vec(windows.copied().collect(), [rows, self.row])
    }

    /// Tells texts apart. It is FNV-1a by tokens, since Rust's own hash may change between releases.
    pub fn fingerprint(&self) -> u64 {
        let mix = |hash: u64, &token: &i64| (hash ^ token as u64).wrapping_mul(0x100_0000_01B3);
        self.tokens.iter().fold(0xCBF2_9CE4_8422_2325, mix)
    }
}
