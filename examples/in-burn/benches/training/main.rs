//! A training step of three models of burn's, compiled and as they are. Loss and AdamW are burn's on both sides.

mod models;
#[allow(dead_code, reason = "it is shared with other benchmarks")]
#[path = "../../../../benches/families/race.rs"]
mod race;

use std::time::Instant;

use burn::optim::AdamWConfig;
use burn::prelude::*;
use burn::tensor::Distribution;
use cranegrad::burn::compile;
use models::{Convolutional, Recurrent, Transformer, step};
use race::{Fallible, race, timed};

const RATE: f64 = 1e-4;

fn main() -> Fallible<()> {
    let device = Device::flex().autodiff();
    device.seed(0);
    let ratios = [
        compare(
            "transformer",
            Transformer::new(256, 4, &device),
            Transformer::forward,
            [16, 128, 256],
        )?,
        compare("LSTM", Recurrent::new(256, &device), Recurrent::forward, [32, 32, 256])?,
        compare(
            "convolutional",
            Convolutional::new(&[3, 32, 64, 128], &device),
            Convolutional::forward,
            [32, 3, 32, 32],
        )?,
    ];
    println!("geometric mean: {:.2} times as fast", ratios.iter().product::<f64>().cbrt());
    // Here, recording each call and the optimiser take most of the time.
    compare(
        "tiny transformer",
        Transformer::new(32, 2, &device),
        Transformer::forward,
        [4, 16, 32],
    )?;
    Ok(())
}

/// How many times as fast the compiled step is.
fn compare<M: Module + 'static, const D: usize>(
    name: &str,
    model: M,
    forward: fn(&M, Tensor<D>) -> Tensor<2>,
    shape: [usize; D],
) -> Fallible<f64> {
    let device = Device::flex().autodiff();
    let x = Tensor::random(shape, Distribution::Normal(0.0, 1.0), &device);
    let compiled = compile(forward);
    // Unlike clones, these have running statistics of their own.
    let [mut ours, mut theirs] =
        [(); 2].map(|()| (model.valid().train(), AdamWConfig::new().init()));
    let mut compiled_step = || {
        let logits = compiled.forward(&ours.0, x.clone())?;
        Ok(step(&mut ours.0, &mut ours.1, RATE, logits))
    };
    let mut own_step = || {
        let logits = forward(&theirs.0, x.clone());
        Ok(step(&mut theirs.0, &mut theirs.1, RATE, logits))
    };

    let mut durations = Vec::new();
    for seed in 0..3 {
        device.seed(seed);
        let start = Instant::now();
        let loss = compiled_step()?;
        durations.push(start.elapsed().as_secs_f64());
        device.seed(seed);
        let expected = own_step()?;
        assert!((loss - expected).abs() <= 1e-3 * expected, "{name}: {loss} is not {expected}");
    }

    let [ours, theirs] = race(timed(compiled_step), timed(own_step))?;
    println!(
        "{name}: cranegrad {ours:.1} ms, burn {theirs:.1} ms: {:.2} times as fast; the first step took {:.1} s",
        theirs / ours,
        durations[0]
    );
    Ok(theirs / ours)
}
