//! The command line.

use std::ffi::{OsStr, OsString};
use std::fmt::Display;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::str::FromStr;

const DEFAULT_MODEL: &str = "distilbert/distilgpt2";
pub const TRAINING_STEPS: usize = 100;
pub const BENCH_STEPS: usize = 10;

pub fn help() -> String {
    let Options { output, batch, length, rate, seed, save_every, .. } = Options::default();
    let output = output.display();
    format!(
        "Fine-tunes a pretrained GPT-2 on a text file.

Usage: finetune-gpt2 FILE [OPTIONS]
       finetune-gpt2 --check REFERENCE [--model M]
       finetune-gpt2 --bench [--model M] [--steps N] [--batch N] [--length N] [--profile]

  FILE            a text in UTF-8
  --model M       a folder, or a name on the Hugging Face hub [default: {DEFAULT_MODEL}]
  --output DIR    where the checkpoint and the tuned model go [default: {output}]
  --steps N       the step to stop after [default: {TRAINING_STEPS}, or {BENCH_STEPS} with --bench]
  --batch N       rows in a batch [default: {batch}]
  --length N      tokens in a row [default: {length}]
  --rate X        the learning rate [default: {rate}]
  --seed N        decides which rows are drawn [default: {seed}]
  --save-every N  steps between checkpoints [default: {save_every}]
  --resume        go on from the checkpoint in the output folder
  --check FILE    compare losses and gradient norms with those in a JSON file
  --bench         print the median time of a step, and the peak resident memory
  --profile       with --bench, also print where the time goes
  -h, --help      print this help"
    )
}

#[derive(Debug, PartialEq)]
pub enum Command {
    Help,
    Run(Task, Options),
}

#[derive(Debug, PartialEq)]
pub enum Task {
    Train(PathBuf),
    Check(PathBuf),
    Bench,
}

impl Task {
    fn takes(&self, option: &str) -> bool {
        match self {
            Task::Train(_) => option != "--profile",
            Task::Check(_) => ["--check", "--model"].contains(&option),
            Task::Bench => !["--output", "--seed", "--save-every", "--resume"].contains(&option),
        }
    }
}

#[derive(Debug, PartialEq)]
pub struct Options {
    pub model: Option<PathBuf>,
    pub output: PathBuf,
    pub steps: Option<usize>,
    pub batch: usize,
    pub length: usize,
    pub rate: f64,
    pub seed: u64,
    pub save_every: usize,
    pub resume: bool,
    pub profile: bool,
}

impl Default for Options {
    fn default() -> Options {
        Options {
            model: None,
            output: "finetuned".into(),
            steps: None,
            batch: 4,
            length: 128,
            rate: 1e-4,
            seed: 1,
            save_every: 50,
            resume: false,
            profile: false,
        }
    }
}

impl Options {
    pub fn model_or_default(&self) -> PathBuf {
        self.model.clone().unwrap_or_else(|| DEFAULT_MODEL.into())
    }
}

impl Command {
    pub fn parse(mut args: impl Iterator<Item = OsString>) -> Result<Command, String> {
        let (mut tasks, mut options, mut given) = (Vec::new(), Options::default(), Vec::new());
        while let Some(arg) = args.next() {
            let word = arg.to_string_lossy();
            if !word.starts_with('-') {
                tasks.push(Task::Train(PathBuf::from(&arg)));
                continue;
            }
            let (name, mut attached) = match word.split_once('=') {
                Some((name, value)) => (name, Some(OsString::from(value))),
                None => (&*word, None),
            };
            let mut value = || {
                let value = attached.take().or_else(|| args.next());
                value.filter(|value| !value.is_empty()).ok_or(format!("{name} needs a value"))
            };
            match name {
                "-h" | "--help" => return Ok(Command::Help),
                "--check" => tasks.push(Task::Check(value()?.into())),
                "--bench" => tasks.push(Task::Bench),
                "--model" => options.model = Some(value()?.into()),
                "--output" => options.output = value()?.into(),
                "--steps" => options.steps = Some(number(name, &value()?, 1..=1_000_000_000)?),
                "--batch" => options.batch = number(name, &value()?, 1..=4096)?,
                "--length" => options.length = number(name, &value()?, 1..=65_536)?,
                "--rate" => options.rate = number(name, &value()?, 0.0..=1.0)?,
                "--seed" => options.seed = number(name, &value()?, 0..=u64::MAX)?,
                "--save-every" => options.save_every = number(name, &value()?, 1..=1_000_000_000)?,
                "--resume" => options.resume = true,
                "--profile" => options.profile = true,
                _ => return Err(format!("there is no option `{name}`; see --help")),
            }
            if attached.is_some() {
                return Err(format!("{name} takes no value"));
            }
            given.push(name.to_owned());
        }
        let Ok([task]) = <[Task; 1]>::try_from(tasks) else {
            return Err("give one text file, or --check, or --bench; see --help".into());
        };
        match given.iter().find(|name| !task.takes(name)) {
            Some(name) => Err(format!("{name} does not go with the other arguments; see --help")),
            None => Ok(Command::Run(task, options)),
        }
    }
}

fn number<T>(option: &str, value: &OsStr, range: RangeInclusive<T>) -> Result<T, String>
where
    T: FromStr + PartialOrd + Display,
{
    let (value, least, most) = (value.to_string_lossy(), range.start(), range.end());
    let number = value.parse().ok().filter(|number| range.contains(number));
    number.ok_or_else(|| format!("{option} needs a number from {least} to {most}, not `{value}`"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(line: &str) -> Result<Command, String> {
        Command::parse(line.split_whitespace().map(OsString::from))
    }

    #[test]
    fn options_go_before_or_after_the_file() {
        for line in ["a.txt --steps 5 --resume", "--resume --steps=5 a.txt"] {
            let options = Options { steps: Some(5), resume: true, ..Options::default() };
            assert_eq!(parse(line), Ok(Command::Run(Task::Train("a.txt".into()), options)));
        }
        assert_eq!(parse("a.txt --help"), Ok(Command::Help));
    }

    #[test]
    fn a_bad_argument_is_named() {
        let cases = [
            ("", "one text file"),
            ("a.txt --bench", "one text file"),
            ("--steps", "needs a value"),
            ("--batch 0", "`0`"),
            ("--rate NaN", "`NaN`"),
            ("--fast", "`--fast`"),
            ("a.txt --resume=no", "takes no value"),
            ("--check a.json --rate 0.1", "--rate does not go"),
        ];
        for (line, complaint) in cases {
            assert!(parse(line).unwrap_err().contains(complaint), "{line}");
        }
    }
}
