//! The command line.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use cranegrad::Device;
use cranegrad::cuda::Architecture;

use crate::failure::{Context, Result, fail};
use crate::mode::Mode;
use crate::site::Site;

pub const USAGE: &str = "\
usage: conformance [--mode MODE] [--every N] PATH...
       conformance [--mode MODE] [--dynamic] [--threads N] --bench FILE
       conformance [--mode MODE] [--dynamic] [--threads N] --profile FILE
       conformance [--mode MODE] --variants FILE
       conformance [--mode MODE] [--dynamic] --inspect FILE [DIR]

  PATH         a suite (.jsonl), or a folder that is searched for suites
  --mode MODE  jit (the default), checked, interpreter, tape or split; or cuda or ptx-sim,
               which are jit with that --device
  --device D   cpu (the default), cuda, cuda:N, or ptx-sim for the simulator of a GPU
  --arch ARCH  what that simulates: sm_75, sm_80, sm_89 or sm_90 (the default)
  --every N    run only each Nth case
  --dynamic    declare the leading size of the first input dynamic, and any other equal to it
  --threads N  run on so many threads
  --bench      check and time the first case of FILE, and print one line of JSON
  --profile    run the first case of FILE for a second, and print where the time went
  --variants   time it by turns as it is, with --dynamic and on one thread
  --inspect    describe how the first case of FILE compiles, and write each stage into DIR";

pub struct Options {
    pub mode: Mode,
    pub site: Site,
    pub architecture: Architecture,
    pub is_dynamic: bool,
    pub threads: Option<usize>,
    pub command: Command,
}

pub enum Command {
    Check { paths: Vec<PathBuf>, every: NonZeroUsize },
    Bench { suite: PathBuf },
    Profile { suite: PathBuf },
    Variants { suite: PathBuf },
    Inspect { suite: PathBuf, folder: Option<PathBuf> },
    Help,
}

impl Options {
    pub fn parse(mut args: impl Iterator<Item = String>) -> Result<Options> {
        let (mut mode, mut every, mut paths) = (Mode::Jit, None, Vec::<PathBuf>::new());
        let (mut action, mut is_dynamic, mut threads) = (None, false, None);
        let (mut site, mut architecture) = (Site::Real(Device::Cpu), Architecture::Sm90);
        while let Some(arg) = args.next() {
            let mut value = || args.next().ok_or("a value must follow").about(&arg);
            match arg.as_str() {
                "--mode" => match &*value()? {
                    name @ ("cuda" | "ptx-sim") => (mode, site) = (Mode::Jit, name.parse()?),
                    name => mode = name.parse()?,
                },
                "--device" => site = value()?.parse()?,
                "--arch" => architecture = value()?.parse()?,
                "--every" => every = Some(value()?.parse().about(&arg)?),
                "--dynamic" => is_dynamic = true,
                "--threads" => threads = Some(value()?.parse().about(&arg)?),
                "--bench" | "--profile" | "--variants" | "--inspect" if action.is_none() => {
                    action = Some(arg)
                }
                "--help" | "-h" => {
                    let (site, command) = (Site::Real(Device::Cpu), Command::Help);
                    return Ok(Options { mode, site, architecture, is_dynamic, threads, command });
                }
                "--bench" | "--profile" | "--variants" | "--inspect" => {
                    fail!("the arguments fit no command\n{USAGE}")
                }
                flag if flag.starts_with('-') => fail!("unknown option {flag}\n{USAGE}"),
                path => paths.push(path.into()),
            }
        }
        let command = match (action.as_deref(), every, &paths[..]) {
            (None, _, [_, ..]) if !is_dynamic => {
                Command::Check { paths, every: every.unwrap_or(NonZeroUsize::MIN) }
            }
            (Some("--bench"), None, [suite]) => Command::Bench { suite: suite.clone() },
            (Some("--profile"), None, [suite]) => Command::Profile { suite: suite.clone() },
            (Some("--variants"), None, [suite]) => Command::Variants { suite: suite.clone() },
            (Some("--inspect"), None, [suite] | [suite, _]) => {
                Command::Inspect { suite: suite.clone(), folder: paths.get(1).cloned() }
            }
            _ => fail!("the arguments fit no command\n{USAGE}"),
        };
        Ok(Options { mode, site, architecture, is_dynamic, threads, command })
    }
}
