//! The command line.

use std::path::PathBuf;

use clap::builder::RangedU64ValueParser;
use clap::{ArgGroup, Parser};

const DEFAULT_MODEL: &str = "distilbert/distilgpt2";
pub const TRAINING_STEPS: usize = 100;
pub const BENCH_STEPS: usize = 10;
const MAX_STEPS: u64 = 1_000_000_000;

const USAGE: &str = "finetune-gpt2 FILE [OPTIONS]
       finetune-gpt2 --check REFERENCE [--model M]
       finetune-gpt2 --bench [--model M] [--steps N] [--batch N] [--length N] [--profile]";

/// Fine-tunes a pretrained GPT-2 on a text file.
#[derive(Debug, PartialEq, Parser)]
#[command(override_usage = USAGE, args_override_self = true)]
#[command(group(ArgGroup::new("task").args(["file", "check", "bench"]).required(true)))]
pub struct Options {
    /// A text in UTF-8
    pub file: Option<PathBuf>,
    #[arg(long, value_name = "M")]
    #[arg(help = format!("A folder, or a name on the Hugging Face hub [default: {DEFAULT_MODEL}]"))]
    pub model: Option<PathBuf>,
    /// Where the checkpoint and the tuned model go
    #[arg(long, value_name = "DIR", default_value = "finetuned")]
    pub output: PathBuf,
    #[arg(long, value_name = "N", value_parser = up_to(MAX_STEPS))]
    #[arg(help = format!("The step to stop after [default: {TRAINING_STEPS}, or {BENCH_STEPS} with --bench]"))]
    pub steps: Option<usize>,
    /// Rows in a batch
    #[arg(long, value_name = "N", default_value_t = 4, value_parser = up_to(4096))]
    pub batch: usize,
    /// Tokens in a row
    #[arg(long, value_name = "N", default_value_t = 128, value_parser = up_to(65_536))]
    pub length: usize,
    /// The learning rate
    #[arg(long, value_name = "X", default_value_t = 1e-4, value_parser = fraction)]
    pub rate: f64,
    /// Decides which rows are drawn
    #[arg(long, value_name = "N", default_value_t = 1)]
    pub seed: u64,
    /// Steps between checkpoints
    #[arg(long, value_name = "N", default_value_t = 50, value_parser = up_to(MAX_STEPS))]
    pub save_every: usize,
    /// Go on from the checkpoint in the output folder
    #[arg(long)]
    pub resume: bool,
    /// Compare losses and gradient norms with those in a JSON file
    #[arg(long, value_name = "REFERENCE", conflicts_with_all = ["steps", "batch", "length", "rate"])]
    #[arg(conflicts_with_all = TRAINING_ONLY)]
    pub check: Option<PathBuf>,
    /// Print the median time of a step, and the peak resident memory
    #[arg(long, conflicts_with_all = TRAINING_ONLY)]
    pub bench: bool,
    /// With --bench, also print where the time goes
    #[arg(long, conflicts_with_all = ["file", "check"])]
    pub profile: bool,
}

const TRAINING_ONLY: [&str; 4] = ["output", "seed", "save_every", "resume"];

impl Options {
    pub fn model_or_default(&self) -> PathBuf {
        self.model.clone().unwrap_or_else(|| DEFAULT_MODEL.into())
    }
}

fn up_to(most: u64) -> RangedU64ValueParser<usize> {
    (1..=most).into()
}

fn fraction(text: &str) -> Result<f64, &'static str> {
    let number = text.parse().ok().filter(|number| (0.0..=1.0).contains(number));
    number.ok_or("it must be a number from 0 to 1")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(line: &str) -> Result<Options, clap::Error> {
        Options::try_parse_from(["finetune-gpt2"].into_iter().chain(line.split_whitespace()))
    }

    #[test]
    fn options_go_before_or_after_the_file() {
        for line in ["a.txt --steps 5 --resume", "--resume --steps=5 a.txt"] {
            let options = Options { steps: Some(5), resume: true, ..parse("a.txt").unwrap() };
            assert_eq!(parse(line).unwrap(), options);
        }
    }

    #[test]
    fn a_bad_argument_is_named() {
        let cases = [
            ("", "required arguments were not provided"),
            ("a.txt --bench", "cannot be used with '--bench'"),
            ("a.txt --profile", "cannot be used with '--profile'"),
            ("--steps", "a value is required"),
            ("--batch 0", "'0'"),
            ("--rate NaN", "'NaN'"),
            ("--fast", "'--fast'"),
            ("a.txt --resume=no", "'no'"),
            ("--check a.json --rate 0.1", "cannot be used with '--rate <X>'"),
            ("--check a.json --resume", "cannot be used with '--resume'"),
            ("--bench --seed 2", "cannot be used with '--seed <N>'"),
        ];
        for (line, complaint) in cases {
            let error = parse(line).unwrap_err().to_string();
            assert!(error.contains(complaint), "{line}: {error}");
        }
    }
}
