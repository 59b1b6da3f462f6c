//! Pairs of sentences, and batches of their tokens.

use std::path::Path;

use cranegrad::onnx::{Port, Tensors};
use cranegrad::{Generator, Tensor};
use pretrained::tokenizer::Tokenizer;
use pretrained::{Result, files};

pub const MASK: &str = "attention_mask";
/// The length that MiniLM was tuned at.
const MAX_TOKENS: usize = 128;

pub struct Pairs(Vec<[Vec<i64>; 2]>);

impl Pairs {
    pub fn read(path: &Path, tokenizer: &Tokenizer) -> Result<Pairs> {
        let text = files::read_text(path)?;
        let pairs = split(&text).map_err(|cause| format!("{}: {cause}", path.display()))?;
        let encode = |sentence| tokenizer.encode_sentence(sentence, MAX_TOKENS);
        let encoded =
            pairs.into_iter().map(|[first, second]| Ok([encode(first)?, encode(second)?]));
        encoded.collect::<Result<_>>().map(Pairs)
    }

    /// A model's inputs for up to `count` different pairs, padded to their longest sentence.
    pub fn draw(&self, count: usize, ports: &[Port], random: &Generator) -> Result<Tensors> {
        let order = random.randperm(self.0.len())?.slice(0, 0, count, 1)?.to_vec::<i64>()?;
        let side = |side: usize| order.iter().map(move |&pair| &self.0[pair as usize][side]);
        let rows = Vec::from_iter(side(0).chain(side(1)));
        let length = rows.iter().map(|row| row.len()).max().unwrap_or(0);
        let padded = |element: fn(i64) -> i64| {
            let positions = rows.iter().flat_map(|row| (0..length).map(|at| row.get(at)));
            let elements = Vec::from_iter(positions.map(|token| token.copied().map_or(0, element)));
            Tensor::from_slice(&elements, [rows.len(), length])?.dynamic(1)
        };
        let mut batch =
            Tensors::from([("input_ids".into(), padded(|id| id)?), (MASK.into(), padded(|_| 1)?)]);
        if let Some(port) = ports.iter().find(|port| port.name == "token_type_ids") {
            batch.insert(port.name.clone(), padded(|_| 0)?);
        }
        Ok(batch)
    }
}

fn split(text: &str) -> Result<Vec<[&str; 2]>> {
    let lines = (1..).zip(text.trim_start_matches('\u{feff}').lines());
    let mut pairs = Vec::new();
    for (number, line) in lines.filter(|(_, line)| !line.trim().is_empty()) {
        let sentences = Vec::from_iter(line.trim().split('\t'));
        let misfit =
            |_| format!("line {number} must have two sentences, with one tab between them");
        pairs.push(sentences.try_into().map_err(misfit)?);
    }
    if pairs.len() < 2 {
        return Err("it needs at least two pairs, since each is told from the others".into());
    }
    Ok(pairs)
}

#[cfg(test)]
mod tests {
    use super::split;

    #[test]
    fn a_file_from_a_spreadsheet_reads_as_a_plain_one() {
        assert_eq!(split("\u{feff}a b\tc\r\n\r\nd\te\t\r\n").unwrap(), [["a b", "c"], ["d", "e"]]);
    }

    #[test]
    fn a_line_that_is_no_pair_is_named() {
        assert!(split("a\tb\nc,d\n").unwrap_err().to_string().starts_with("line 2 "));
        assert!(split("a\tb\n").unwrap_err().to_string().contains("at least two"));
    }
}
