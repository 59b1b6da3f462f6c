//! `cranegrad bench`.

use std::time::{Duration, Instant};

use cranegrad_ir::passes::written_params;

use super::failure::Result;
use super::output::{counted, to_stdout};
use super::run::{Job, RunArgs, compile};
use super::sizes;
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
    #[command(flatten)]
    args: RunArgs,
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
        let device = self.args.device;
        let Job { source, options, inputs, sizes } = self.args.open(sizes::TYPICAL)?;
        let inputs = inputs.iter().map(|input| input.to(device));
        let mut inputs = inputs.collect::<crate::Result<Vec<_>>>()?;

        let start = Instant::now();
        let program = compile(&source, &inputs, options)?;
        let compiling = start.elapsed();
        let written = written_params(&source.graph);
        let mut call =
            || timed_call(&program, &mut inputs, &sizes, &written).map_err(|e| source.blame(e));
        let first = call()?;
        let start = Instant::now();
        let mut times = vec![call()?];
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
            "{}{} on {device}{threads}\n\
             compile     {compiling:.2?}\n\
             first call  {first:.2?}\n\
             warm call   {median:.2?}, the median of {} from {least:.2?} to {most:.2?}\n",
            source.file,
            sizes::with(&sizes),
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

/// Times one call, which leaves in `inputs` the new values of those that are `written`.
fn timed_call(
    program: &Program,
    inputs: &mut [Array],
    sizes: &[i64],
    written: &[usize],
) -> crate::Result<Duration> {
    // An input that nothing else holds may be overwritten, which only those written should be.
    let kept = inputs.iter().enumerate().filter(|(at, _)| !written.contains(at));
    let held: Vec<_> = kept.map(|(at, input)| (at, input.clone())).collect();
    let start = Instant::now();
    let mut results = program.run(inputs, sizes)?;
    program.device().synchronize()?;
    let time = start.elapsed();
    let finals = results.split_off(results.len() - written.len());
    for (at, input) in written.iter().copied().zip(finals).chain(held) {
        inputs[at] = input;
    }
    Ok(time)
}
