//! Timing the first case of a suite.

use std::path::Path;
use std::time::{Duration, Instant};

use cranegrad::Threads;
use serde_json::{Value, json};

use crate::check::surviving_panics;
use crate::failure::Result;
use crate::memory::usage_of;
use crate::mode::Results;
use crate::suite::Suite;
use crate::trial::{Setting, Trial};

const TURN: Duration = Duration::from_millis(40);
const TURNS: usize = 21;
const FEWEST_STEPS: usize = 5;

/// Prints the timings as one line of JSON, and says whether the results were right.
pub fn run(path: &Path, setting: Setting, period: Duration) -> bool {
    let timings = surviving_panics(|| measure(path, setting, period));
    match &timings {
        Ok(timings) => println!("{timings}"),
        Err(failure) => {
            eprintln!("conformance: {failure}");
            println!("{}", json!({ "ok": false }));
        }
    }
    timings.is_ok()
}

pub fn print_profile(path: &Path, setting: Setting, period: Duration) -> Result<()> {
    let suite = Suite::load(path)?;
    let trial = Trial::first(&suite, setting)?;
    let step = finishing(&trial, setting);
    median_time(period / 3, || step().map(drop))?;
    let (median, profile) = cranegrad::profile(|| median_time(period, || step().map(drop)));
    println!("{profile}, and a median step of {:.3} ms", milliseconds(median?));
    Ok(())
}

/// A step that returns only once its device is done.
fn finishing<'a>(
    trial: &'a Trial,
    setting: Setting,
) -> impl Fn() -> cranegrad::Result<Results> + 'a {
    let step = trial.runner();
    move || step().and_then(|results| setting.device.synchronize().map(|()| results))
}

fn measure(path: &Path, setting: Setting, period: Duration) -> Result<Value> {
    let suite = Suite::load(path)?;
    let trial = Trial::first(&suite, setting)?;
    let step = finishing(&trial, setting);

    let start = Instant::now();
    let first = step();
    let first_ms = milliseconds(start.elapsed());
    trial.judge(first)?;

    // With nothing left in the pool, all that the steps need is counted.
    cranegrad::release_memory();
    let peak_mb = usage_of(|| (0..3).try_for_each(|_| step().map(drop)))?.peak as f64 / 1e6;
    let warm_kb = usage_of(&step)?.total as f64 / 1e3;
    median_time(period / 3, || step().map(drop))?;
    let median_ms = milliseconds(median_time(period, || step().map(drop))?);
    // Warm calls reuse buffers, so they can go wrong where the first did not.
    trial.judge(step())?;
    Ok(
        json!({ "ok": true, "first_ms": first_ms, "median_ms": median_ms, "peak_mb": peak_mb, "warm_kb": warm_kb }),
    )
}

/// Prints, as one line of JSON, the time of a step as it is, with a dynamic size, and on one thread.
/// They take turns, so that all meet the same noise.
pub fn print_variants(path: &Path, setting: Setting) -> Result<()> {
    let suite = Suite::load(path)?;
    let trial = |is_dynamic| Trial::first(&suite, Setting { is_dynamic, ..setting });
    let trials = [trial(false)?, trial(true)?];
    let [fixed, dynamic] = trials.each_ref().map(|trial| finishing(trial, setting));
    trials[1].judge(dynamic())?;
    let alone = Threads::new(1)?;
    let steps: [&dyn Fn() -> _; 3] = [&fixed, &dynamic, &|| alone.install(&fixed)];
    let mut times = [const { Vec::new() }; 3];
    for _ in 0..TURNS {
        for (step, times) in steps.iter().zip(&mut times) {
            times.push(median_time(TURN, || step().map(drop))?);
        }
    }
    let [fixed, dynamic, alone] = times.map(|times| milliseconds(median(times)));
    println!("{}", json!({ "static_ms": fixed, "dynamic_ms": dynamic, "one_thread_ms": alone }));
    Ok(())
}

fn median_time(period: Duration, step: impl Fn() -> cranegrad::Result<()>) -> Result<Duration> {
    let (mut times, end) = (Vec::new(), Instant::now() + period);
    while times.len() < FEWEST_STEPS || Instant::now() < end {
        let start = Instant::now();
        step()?;
        times.push(start.elapsed());
    }
    Ok(median(times))
}

fn median(mut times: Vec<Duration>) -> Duration {
    times.sort_unstable();
    (times[(times.len() - 1) / 2] + times[times.len() / 2]) / 2
}

fn milliseconds(time: Duration) -> f64 {
    time.as_secs_f64() * 1e3
}
