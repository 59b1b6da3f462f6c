//! A model's `tokenizer.json`.

use std::path::{Path, PathBuf};

use tokenizers::{DecodeOptions, EncodeOptions, Override, TruncationParams};

use crate::{Result, files};

pub struct Tokenizer {
    inner: tokenizers::Tokenizer,
    path: PathBuf,
}

impl Tokenizer {
    pub fn read(path: &Path) -> Result<Tokenizer> {
        let inner = tokenizers::from_str(&files::read_text(path)?)
            .map_err(|error| format!("{}: {error}", path.display()))?;
        Ok(Tokenizer { inner, path: path.into() })
    }

    /// All the tokens of `text`, and no others.
    pub fn encode(&self, text: &str) -> Result<Vec<i64>> {
        let mut options = EncodeOptions::no_specials();
        (options.padding, options.truncation) = (Override::Off, Override::Off);
        self.encode_with(text, &options)
    }

    /// The tokens of `text` between an encoder's special ones, cut to `most` in all.
    pub fn encode_sentence(&self, text: &str, most: usize) -> Result<Vec<i64>> {
        let mut options = EncodeOptions::default();
        let mut truncation = TruncationParams::default();
        truncation.max_length = most;
        (options.padding, options.truncation) = (Override::Off, Override::With(truncation));
        self.encode_with(text, &options)
    }

    fn encode_with(&self, text: &str, options: &EncodeOptions) -> Result<Vec<i64>> {
        let encodings = self
            .inner
            .encode(text, options)
            .wait()
            .map_err(|error| format!("{}: {error}", self.path.display()))?;
        Ok(encodings.iter().flat_map(|encoding| encoding.ids()).map(|&id| id.into()).collect())
    }

    /// Maps each token of a text to what it adds, which is nothing while a character is incomplete.
    pub fn decoder(&self) -> impl FnMut(i64) -> Result<String> {
        let mut stream = self.inner.decode_stream(Vec::new(), DecodeOptions::default());
        move |token| {
            Ok(stream
                .step(&[token.try_into()?])
                .map_err(|error| error.to_string())?
                .unwrap_or_default())
        }
    }
}
