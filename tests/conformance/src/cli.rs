//! The command line.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use crate::failure::{Context, Result, fail};
use crate::mode::Mode;

pub const USAGE: &str = "\
usage: conformance [--mode MODE] [--every N] PATH...
       conformance [--mode MODE] --bench FILE
       conformance [--mode MODE] --inspect FILE [DIR]

  PATH         a suite (.jsonl), or a folder that is searched for suites
  --mode MODE  jit (the default), checked, interpreter, tape or split
  --every N    run only each Nth case
  --bench      check and time the first case of FILE, and print one line of JSON
  --inspect    describe how the first case of FILE compiles, and write each stage into DIR";

pub struct Options {
    pub mode: Mode,
    pub command: Command,
}

pub enum Command {
    Check { paths: Vec<PathBuf>, every: NonZeroUsize },
    Bench { suite: PathBuf },
    Inspect { suite: PathBuf, folder: Option<PathBuf> },
    Help,
}

impl Options {
    pub fn parse(mut args: impl Iterator<Item = String>) -> Result<Options> {
        let (mut mode, mut every, mut paths) = (Mode::Jit, None, Vec::<PathBuf>::new());
        let (mut bench, mut inspect) = (false, false);
        while let Some(arg) = args.next() {
            let mut value = || args.next().ok_or("a value must follow").about(&arg);
            match arg.as_str() {
                "--mode" => mode = value()?.parse()?,
                "--every" => every = Some(value()?.parse().about(&arg)?),
                "--bench" => bench = true,
                "--inspect" => inspect = true,
                "--help" | "-h" => return Ok(Options { mode, command: Command::Help }),
                flag if flag.starts_with('-') => fail!("unknown option {flag}\n{USAGE}"),
                path => paths.push(path.into()),
            }
        }
        let command = match (bench, inspect, every, &paths[..]) {
            (false, false, _, [_, ..]) => {
                Command::Check { paths, every: every.unwrap_or(NonZeroUsize::MIN) }
            }
            (true, false, None, [suite]) => Command::Bench { suite: suite.clone() },
            (false, true, None, [suite] | [suite, _]) => {
                Command::Inspect { suite: suite.clone(), folder: paths.get(1).cloned() }
            }
            _ => fail!("the arguments fit no command\n{USAGE}"),
        };
        Ok(Options { mode, command })
    }
}
