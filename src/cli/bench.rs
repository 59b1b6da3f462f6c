//! `cranegrad bench`.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use cranegrad_ir::passes::written_params;

use super::failure::Result;
use super::inputs::Inputs;
use super::output::{counted, to_stdout};
use super::run::{Engine, compile};
use super::sizes;
use super::source::Source;
use crate::program::Program;
use crate::runtime::memory::Array;
use crate::{Device, Threads, profile};

/// Each call's time is kept, so their number is bounded.
const MAX_CALLS: u32 = 10_000_000;

/// Time a program's compilation, its first call and its warm calls
///
/// What a call writes to a parameter, the next one reads, as in training.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  cranegrad bench model.ir --size s0=4096
  cranegrad grad loss.ir | cranegrad bench - --threads 1 --profile")]
pub(super) struct Bench {
    /// An IR file, or `-` for standard input
    file: PathBuf,
    #[command(flatten)]
    inputs: Inputs,
    #[command(flatten)]
    engine: Engine,
    /// How long to go on with warm calls
    #[arg(long, default_value = "1", value_parser = seconds)]
    seconds: Duration,
    /// Make just so many warm calls
    #[arg(long, value_name = "N", conflicts_with = "seconds")]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=i64::from(MAX_CALLS)))]
    calls: Option<u32>,
    /// Make as many calls again, and time each of their steps
    #[arg(long)]
    profile: bool,
}

fn seconds(text: &str) -> Result<Duration, &'static str> {
    let parsed = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    parsed.ok_or("expected a number of seconds that is not negative")
}

impl Bench {
    pub fn execute(self) -> Result<()> {
        let (source, device) = (Source::read(&self.file)?, self.engine.device);
        source.check_calls(true)?;
        let options = self.engine.open()?;
        let (inputs, sizes) = self.inputs.bind(&source, sizes::TYPICAL)?;
        let inputs = inputs.iter().map(|input| input.to(device));
        let inputs = inputs.collect::<crate::Result<Vec<_>>>()?;

        let start = Instant::now();
        let program = compile(&source, &inputs, options)?;
        let compiling = start.elapsed();
        let (written, with_sizes) = (written_params(&source.graph), sizes::with(&sizes));
        let mut caller = Caller { program, inputs, sizes, written };
        let mut call = || caller.call().map_err(|error| source.blame(error));
        let first = call()?;
        let (start, mut times) = (Instant::now(), vec![call()?]);
        while times.len() < self.calls.unwrap_or(MAX_CALLS) as usize
            && (self.calls.is_some() || start.elapsed() < self.seconds)
        {
            times.push(call()?);
        }
        times.sort_unstable();

        let threads = match device {
            Device::Cpu => format!(", {}", counted(Threads::current().count(), "thread")),
            _ => String::new(),
        };
        let [least, median, most] = [0, times.len() / 2, times.len() - 1].map(|at| times[at]);
        to_stdout(&format!(
            "{}{with_sizes} on {device}{threads}\n\
             compile     {compiling:.2?}\n\
             first call  {first:.2?}\n\
             warm call   {median:.2?}, the median of {} from {least:.2?} to {most:.2?}\n",
            source.file(),
            times.len(),
        ))?;
        if self.profile {
            let (outcome, steps) = profile(|| times.iter().try_for_each(|_| call().map(drop)));
            outcome?;
            to_stdout(&format!("\n{steps}\n"))?;
        }
        Ok(())
    }
}

struct Caller {
    program: Program,
    inputs: Vec<Array>,
    sizes: Vec<i64>,
    written: Vec<usize>,
}

impl Caller {
    fn call(&mut self) -> crate::Result<Duration> {
        // An input that nothing else holds may be overwritten, which only those written should be.
        let kept = self.inputs.iter().enumerate().filter(|(at, _)| !self.written.contains(at));
        let held: Vec<_> = kept.map(|(at, input)| (at, input.clone())).collect();
        let start = Instant::now();
        let mut results = self.program.run(&mut self.inputs, &self.sizes)?;
        self.program.device().synchronize()?;
        let time = start.elapsed();
        let finals = results.split_off(results.len() - self.written.len());
        for (at, input) in self.written.iter().copied().zip(finals).chain(held) {
            self.inputs[at] = input;
        }
        Ok(time)
    }
}
