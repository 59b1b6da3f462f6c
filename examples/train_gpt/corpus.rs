//! From text to tokens, and from tokens to batches.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::fmt;

use cranegrad::{DType, Device, Generator, Tensor, Tree};

use crate::model::CONTEXT;
use crate::text::Text;

/// The token of U+FFFD, and of every character that is too rare to have its own.
pub const UNKNOWN: i64 = 0;

/// A step's time grows with the vocabulary, which some scripts would take into the thousands.
const MAX_VOCABULARY: usize = 1024;

/// The last of this many parts of the text is held out from training.
const PARTS: usize = 10;

/// The character of each token: the unknown one, and then the commonest first.
pub struct Vocabulary(Vec<char>);

impl Vocabulary {
    fn new(text: &str) -> Vocabulary {
        let mut counts = HashMap::<char, usize>::new();
        for character in text.chars().filter(|&c| c != char::REPLACEMENT_CHARACTER) {
            *counts.entry(character).or_default() += 1;
        }
        let mut characters: Vec<_> = counts.keys().copied().collect();
        characters.sort_by_key(|c| (Reverse(counts[c]), *c));
        characters.insert(UNKNOWN as usize, char::REPLACEMENT_CHARACTER);
        characters.truncate(MAX_VOCABULARY);
        Vocabulary(characters)
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    fn encode(&self, text: &str) -> Vec<i64> {
        let tokens: HashMap<char, i64> = self.0.iter().copied().zip(0..).collect();
        text.chars().map(|c| tokens.get(&c).copied().unwrap_or(UNKNOWN)).collect()
    }

    pub fn decode(&self, tokens: &[i64]) -> String {
        tokens.iter().map(|&token| self.0[token as usize]).collect()
    }
}

/// A text as tokens. Each of its two parts is longer than the model's context.
pub struct Corpus {
    pub vocabulary: Vocabulary,
    tokens: Vec<i64>,
}

impl Corpus {
    pub fn new(text: &Text) -> Result<Corpus, String> {
        let vocabulary = Vocabulary::new(&text.content);
        let tokens = vocabulary.encode(&text.content);
        let needed = PARTS * (CONTEXT + 1);
        match tokens.len() {
            0 => Err("the text is empty".into()),
            len if len < needed => {
                Err(format!("the text is too short: it needs {needed} characters, and has {len}"))
            }
            _ if vocabulary.len() == 1 => Err("this is not text in UTF-8 or UTF-16".into()),
            _ => Ok(Corpus { vocabulary, tokens }),
        }
    }

    pub fn training(&self) -> &[i64] {
        &self.tokens[..self.tokens.len() - self.tokens.len() / PARTS]
    }

    pub fn held_out(&self) -> &[i64] {
        &self.tokens[self.training().len()..]
    }

    /// The loss, in nats, of a model that knows only how common each token is.
    pub fn unigram_entropy(&self) -> f64 {
        let mut counts = vec![0.0; self.vocabulary.len()];
        self.tokens.iter().for_each(|&token| counts[token as usize] += 1.0);
        let total = self.tokens.len() as f64;
        counts.iter().filter(|&&n| n > 0.0).map(|n| n / total * (total / n).ln()).sum()
    }
}

impl fmt::Display for Corpus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} characters, a vocabulary of {}", self.tokens.len(), self.vocabulary.len())?;
        match self.tokens.iter().filter(|&&token| token == UNKNOWN).count() {
            0 => Ok(()),
            unknown => write!(f, " ({unknown} rare or unreadable characters share one token)"),
        }
    }
}

/// Windows of text, `[rows, CONTEXT]`, and the token that follows each position.
#[derive(Tree)]
pub struct Batch {
    pub inputs: Tensor,
    pub targets: Tensor,
}

impl Batch {
    pub fn draw(
        tokens: &[i64],
        rows: usize,
        random: &Generator,
        device: Device,
    ) -> cranegrad::Result<Batch> {
        let starts = random.uniform([rows], DType::F64)?.mul((tokens.len() - CONTEXT) as f64)?;
        let starts = starts.to_vec::<f64>()?;
        let windows = |shift: usize| {
            let windows = starts.iter().map(|&start| &tokens[start as usize + shift..][..CONTEXT]);
            Tensor::from_slice(&windows.collect::<Vec<_>>().concat(), [rows, CONTEXT])?
                .to_device(device)
        };
        Ok(Batch { inputs: windows(0)?, targets: windows(1)? })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn corpus(content: String) -> Result<Corpus, String> {
        Corpus::new(&Text { name: String::new(), content })
    }

    #[test]
    fn tokens_decode_to_the_text() {
        let text = "aa鹤🦀".repeat(200);
        let corpus = corpus(text.clone()).unwrap();
        assert_eq!(
            corpus.vocabulary.decode(&[corpus.training(), corpus.held_out()].concat()),
            text
        );
        assert_eq!(corpus.held_out().len(), 80);
        assert!((corpus.unigram_entropy() - 1.5 * 2_f64.ln()).abs() < 1e-12);
    }

    #[test]
    fn only_the_commonest_characters_get_tokens() {
        let vocabulary = Vocabulary::new(&('一'..'鹤').chain(['鹤'; 2]).collect::<String>());
        assert_eq!(vocabulary.len(), MAX_VOCABULARY);
        assert_eq!(vocabulary.encode("鹤一鸟\u{FFFD}"), [1, 2, UNKNOWN, UNKNOWN]);
    }

    #[test]
    fn a_useless_text_is_refused() {
        let complaint = |text: &str, times| corpus(text.repeat(times)).err().unwrap();
        assert!(complaint("", 0).contains("empty"));
        assert!(complaint("鹤", 649).contains("needs 650 characters, and has 649"));
        assert!(complaint("\u{FFFD}", 650).contains("not text"));
    }

    #[test]
    fn the_shortest_text_fills_a_batch() -> cranegrad::Result<()> {
        let corpus = corpus("abcde".repeat(130)).unwrap();
        let batch = Batch::draw(corpus.held_out(), 2, &Generator::new(0)?, Device::Cpu)?;
        assert_eq!(batch.inputs.to_vec::<i64>()?, corpus.held_out()[..CONTEXT].repeat(2));
        assert_eq!(batch.targets.to_vec::<i64>()?, corpus.held_out()[1..].repeat(2));
        Ok(())
    }
}
