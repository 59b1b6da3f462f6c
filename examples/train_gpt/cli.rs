//! The command line.

use std::ffi::OsString;
use std::path::PathBuf;

use cranegrad::Device;

const DEFAULT_STEPS: usize = 800;

pub fn help() -> String {
    format!(
        "Trains a small character-level GPT, and prints a sample.

Usage: train_gpt [FILE] [--steps N] [--device D]

  FILE        a text in UTF-8 or UTF-16 [default: some of cranegrad's source]
  --steps N   how many batches to train on [default: {DEFAULT_STEPS}]
  --device D  cpu, cuda or cuda:N; a GPU takes `--features cuda` [default: cpu]
  -h, --help  print this help"
    )
}

#[derive(Debug, PartialEq)]
pub enum Command {
    Help,
    Train { file: Option<PathBuf>, steps: usize, device: Device },
}

impl Command {
    pub fn parse(mut args: impl Iterator<Item = OsString>) -> Result<Command, String> {
        let (mut file, mut steps, mut device) = (None, DEFAULT_STEPS, Device::Cpu);
        while let Some(arg) = args.next() {
            match &*arg.to_string_lossy() {
                "-h" | "--help" => return Ok(Command::Help),
                "--steps" => {
                    let value = args.next().ok_or("--steps needs a number")?;
                    steps = parse_steps(&value.to_string_lossy())?;
                }
                word if let Some(value) = word.strip_prefix("--steps=") => {
                    steps = parse_steps(value)?;
                }
                "--device" => {
                    let value = args.next().ok_or("--device needs a name")?;
                    device = parse_device(&value.to_string_lossy())?;
                }
                word if let Some(value) = word.strip_prefix("--device=") => {
                    device = parse_device(value)?;
                }
                word if word.starts_with('-') => {
                    return Err(format!("there is no option `{word}`; see --help"));
                }
                word if file.is_some() => {
                    return Err(format!("`{word}` is a second file, and only one is read"));
                }
                _ => file = Some(PathBuf::from(&arg)),
            }
        }
        Ok(Command::Train { file, steps, device })
    }
}

fn parse_device(value: &str) -> Result<Device, String> {
    value.parse().map_err(|error| format!("--device: {error}"))
}

fn parse_steps(value: &str) -> Result<usize, String> {
    let steps = value.parse().ok().filter(|&steps| steps > 0);
    steps.ok_or_else(|| format!("--steps needs a whole number above 0, not `{value}`"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(line: &str) -> Result<Command, String> {
        Command::parse(line.split_whitespace().map(OsString::from))
    }

    #[test]
    fn options_go_before_or_after_the_file() {
        for line in ["a.txt --steps 5 --device cuda", "--device=cuda:0 --steps=5 a.txt"] {
            let (file, device) = (Some("a.txt".into()), Device::Cuda(0));
            assert_eq!(parse(line), Ok(Command::Train { file, steps: 5, device }));
        }
        assert_eq!(parse("a.txt --help"), Ok(Command::Help));
    }

    #[test]
    fn a_bad_argument_is_named() {
        let cases = [
            ("--steps", "needs a number"),
            ("--steps 0", "`0`"),
            ("--steps ten", "`ten`"),
            ("--device gpu", "`gpu`"),
            ("--fast", "`--fast`"),
            ("a.txt b.txt", "`b.txt`"),
        ];
        for (line, complaint) in cases {
            assert!(parse(line).unwrap_err().contains(complaint), "{line}");
        }
    }
}
