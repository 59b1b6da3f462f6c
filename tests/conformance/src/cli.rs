//! The command line.

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::{ArgAction, Parser, ValueEnum};
use cranegrad::Device;
use cranegrad::cuda::Architecture;

use crate::check::Tally;
use crate::failure::{Result, fail};
use crate::mode::Mode;
use crate::site::Site;

const USAGE: &str = "conformance [--mode MODE] [--every N] PATH...
       conformance [--mode MODE] [--every N] --onnx DIR
       conformance [--threads N] --onnx --bench DIR
       conformance [--mode MODE] [--dynamic] [--threads N] --bench FILE
       conformance [--mode MODE] [--dynamic] [--threads N] --profile FILE
       conformance [--mode MODE] --variants FILE
       conformance [--mode MODE] [--dynamic] --inspect FILE [DIR]";

/// Runs recorded cases through cranegrad, and compares with PyTorch's answers.
#[derive(Parser)]
#[command(override_usage = USAGE, args_override_self = true)]
pub struct Options {
    /// A suite (.jsonl), or a folder that is searched for suites
    #[arg(value_name = "PATH", required = true)]
    paths: Vec<PathBuf>,
    /// Take cases in the layout of ONNX's own tests, each a folder with a model.onnx
    #[arg(long, conflicts_with_all = ["variants", "inspect", "dynamic"])]
    onnx: bool,
    /// How to run each case; cuda and ptx-sim are jit with that --device
    #[arg(long, default_value = "jit")]
    mode: ModeName,
    /// cpu (the default), cuda, cuda:N, or ptx-sim for the simulator of a GPU
    #[arg(long)]
    device: Option<Site>,
    /// What ptx-sim simulates: sm_75, sm_80, sm_89 or sm_90
    #[arg(long, default_value = "sm_90")]
    pub arch: Architecture,
    /// Run only each Nth case
    #[arg(long, value_name = "N", default_value = "1", conflicts_with = "action")]
    every: NonZeroUsize,
    /// How many cases passed and failed before the runner restarted
    #[arg(long, hide = true, num_args = 2, action = ArgAction::Set)]
    resume: Vec<usize>,
    /// Declare the leading size of the first input dynamic, and any other equal to it
    #[arg(long, requires = "action")]
    pub dynamic: bool,
    /// Run on so many threads
    #[arg(long, value_name = "N")]
    pub threads: Option<usize>,
    /// For how long --bench and --profile measure
    #[arg(long, value_name = "SECONDS", default_value = "1", value_parser = duration)]
    pub seconds: Duration,
    /// Check and time the first case of FILE, and print one line of JSON
    #[arg(long, group = "action")]
    bench: bool,
    /// Run the first case of FILE again and again, and print where the time went
    #[arg(long, group = "action")]
    profile: bool,
    /// Time the first case of FILE by turns as it is, with --dynamic and on one thread
    #[arg(long, group = "action")]
    variants: bool,
    /// Describe how the first case of FILE compiles, and write each stage into DIR
    #[arg(long, group = "action")]
    inspect: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum ModeName {
    Jit,
    Checked,
    Interpreter,
    Tape,
    Split,
    Cuda,
    PtxSim,
}

pub enum Command<'a> {
    Check { paths: &'a [PathBuf], every: NonZeroUsize },
    CheckOnnx { folder: &'a Path, every: NonZeroUsize },
    BenchOnnx { case: &'a Path, is_profiled: bool },
    Bench { suite: &'a Path },
    Profile { suite: &'a Path },
    Variants { suite: &'a Path },
    Inspect { suite: &'a Path, folder: Option<&'a Path> },
}

impl Options {
    pub fn mode(&self) -> Mode {
        match self.mode {
            ModeName::Jit | ModeName::Cuda | ModeName::PtxSim => Mode::Jit,
            ModeName::Checked => Mode::Checked,
            ModeName::Interpreter => Mode::Interpreter,
            ModeName::Tape => Mode::Tape,
            ModeName::Split => Mode::Split,
        }
    }

    pub fn tally(&self) -> Tally {
        match self.resume[..] {
            [passed, failed] => Tally { passed, failed },
            _ => Tally::default(),
        }
    }

    pub fn site(&self) -> Site {
        self.device.unwrap_or(match self.mode {
            ModeName::Cuda => Site::Real(Device::Cuda(0)),
            ModeName::PtxSim => Site::Simulator,
            _ => Site::Real(Device::Cpu),
        })
    }

    pub fn command(&self) -> Result<Command<'_>> {
        Ok(match &self.paths[..] {
            [case] if self.onnx && (self.bench || self.profile) => {
                Command::BenchOnnx { case, is_profiled: self.profile }
            }
            [folder] if self.onnx => Command::CheckOnnx { folder, every: self.every },
            [suite] if self.bench => Command::Bench { suite },
            [suite] if self.profile => Command::Profile { suite },
            [suite] if self.variants => Command::Variants { suite },
            [suite] if self.inspect => Command::Inspect { suite, folder: None },
            [suite, folder] if self.inspect => Command::Inspect { suite, folder: Some(folder) },
            _ if self.onnx || self.bench || self.profile || self.variants || self.inspect => {
                fail!("there are too many paths; see --help")
            }
            paths => Command::Check { paths, every: self.every },
        })
    }
}

fn duration(
    seconds: &str,
) -> std::result::Result<Duration, Box<dyn std::error::Error + Send + Sync>> {
    Ok(Duration::try_from_secs_f64(seconds.parse()?)?)
}
