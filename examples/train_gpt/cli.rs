//! The command line.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use clap::Parser;
use cranegrad::Device;

/// Trains a small character-level GPT, and prints a sample.
#[derive(Debug, PartialEq, Parser)]
#[command(name = "train_gpt", args_override_self = true)]
pub struct Options {
    /// A text in UTF-8 or UTF-16. The default is some of cranegrad's source
    pub file: Option<PathBuf>,
    /// How many batches to train on
    #[arg(long, value_name = "N", default_value = "800")]
    pub steps: NonZeroUsize,
    /// cpu, cuda or cuda:N; a GPU takes `--features cuda`
    #[arg(long, default_value = "cpu")]
    pub device: Device,
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(line: &str) -> Result<Options, clap::Error> {
        Options::try_parse_from(["train_gpt"].into_iter().chain(line.split_whitespace()))
    }

    #[test]
    fn options_go_before_or_after_the_file() {
        for line in ["a.txt --steps 5 --device cuda", "--device=cuda:0 --steps=5 a.txt"] {
            let (file, steps) = (Some("a.txt".into()), NonZeroUsize::new(5).unwrap());
            assert_eq!(parse(line).unwrap(), Options { file, steps, device: Device::Cuda(0) });
        }
    }

    #[test]
    fn a_bad_argument_is_named() {
        let cases = [
            ("--steps", "a value is required"),
            ("--steps 0", "'0'"),
            ("--steps ten", "'ten'"),
            ("--device gpu", "'gpu'"),
            ("--fast", "'--fast'"),
            ("a.txt b.txt", "'b.txt'"),
        ];
        for (line, complaint) in cases {
            assert!(parse(line).unwrap_err().to_string().contains(complaint), "{line}");
        }
    }
}
