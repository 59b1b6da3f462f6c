//! The time and the memory of a step. `peer.py` measures the same in PyTorch.

use std::io::Write;
use std::time::Instant;

use cranegrad::{Tensor, profile};
use pretrained::Result;
use pretrained::measure::{median, peak_memory};
use pretrained::source::{CONFIG, Source, WEIGHTS};

use crate::cli::{BENCH_STEPS, Options};
use crate::config::Config;
use crate::step::{self, State};
use crate::weights;

const WARM_UP_STEPS: usize = 2;
/// A prime, which spreads the tokens over the vocabulary.
const TOKEN_STRIDE: usize = 7919;

pub fn run(options: &Options, out: &mut impl Write) -> Result<()> {
    let source = Source::new(&options.model_or_default())?;
    let config = Config::read(&source.get(CONFIG)?)?;
    config.check_length(options.length)?;
    let state = State::new(weights::load(&source.get(WEIGHTS)?, &config)?)?;
    let shape = [options.batch, options.length + 1];
    let tokens = (0..shape[0] * shape[1]).map(|n| (n * TOKEN_STRIDE % config.vocab_size) as i64);
    let rows = Tensor::from_vec(tokens.collect(), shape)?;

    let (train_step, mut times) = (step::compile(config), Vec::new());
    for step in 1..=WARM_UP_STEPS + options.steps.unwrap_or(BENCH_STEPS) {
        let start = Instant::now();
        let loss = train_step(&state, &rows, options.rate)?;
        let time = start.elapsed().as_secs_f64() * 1e3;
        writeln!(out, "step {step:>3}  loss {loss:.4}  {time:.0} ms")?;
        times.push(time);
    }
    writeln!(out, "median step: {:.0} ms", median(&mut times[WARM_UP_STEPS..]))?;
    writeln!(out, "{}", peak_memory())?;
    if options.profile {
        let (loss, profile) = profile(|| train_step(&state, &rows, options.rate));
        loss?;
        writeln!(out, "\n{profile}")?;
    }
    Ok(())
}
