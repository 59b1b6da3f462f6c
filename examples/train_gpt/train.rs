//! The training loop, and the measure of its result.

use std::f64::consts::PI;
use std::io::Write;
use std::time::Instant;

use cranegrad::optim::{AdamW, AdamWOptions};
use cranegrad::{Generator, Tensor, jit, value_and_grad};

use crate::Result;
use crate::corpus::{Batch, Corpus};
use crate::model::{CONTEXT, Gpt};

const BATCH_ROWS: usize = 16;
const PEAK_RATE: f64 = 4e-3;
const PROGRESS_LINES: usize = 10;
const EVALUATION_BATCHES: usize = 20;

pub fn train(
    mut model: Gpt,
    corpus: &Corpus,
    steps: usize,
    random: &Generator,
    out: &mut impl Write,
) -> Result<Gpt> {
    // Forward, backward and the update are one program. The rate is an input like any other.
    let train_step = jit(|(model, optimiser, batch, rate): (&Gpt, &AdamW, &Batch, &Tensor)| {
        let (loss, grads) = value_and_grad(model, |model| model.loss(batch))?;
        let (model, optimiser) = optimiser.step(model, &grads, rate)?;
        Ok((model, optimiser, loss))
    });

    let options = AdamWOptions::default().betas(0.9, 0.99).weight_decay(0.1);
    let mut optimiser = AdamW::new(&model, options)?;
    let start = Instant::now();
    for step in 1..=steps {
        let batch = Batch::draw(corpus.training(), BATCH_ROWS, random, model.device())?;
        let rate = learning_rate(step, steps);
        let loss: Tensor;
        (model, optimiser, loss) = train_step.call((&model, &optimiser, &batch, rate))?;

        let (loss, seconds) = (loss.item::<f32>()?, start.elapsed().as_secs_f64());
        if step == 1 {
            writeln!(out, "traced, compiled and ran the first step in {:.0} ms", seconds * 1e3)?;
        }
        if step % steps.div_ceil(PROGRESS_LINES) == 0 || step == steps {
            let speed = (step * BATCH_ROWS * CONTEXT) as f64 / seconds;
            let progress = format!("step {step:>4}/{steps}  loss {loss:.3}  rate {rate:.5}");
            writeln!(out, "{progress}  {speed:.0} tokens/s  {seconds:.1} s")?;
        }
    }
    writeln!(out, "compiles of the training step: {}", train_step.compiles())?;
    Ok(model)
}

/// Rises over the first twentieth of the steps, and falls along a cosine to a tenth of its peak.
fn learning_rate(step: usize, steps: usize) -> f64 {
    let progress = step as f64 / steps as f64;
    let warm_up = (20.0 * progress).min(1.0);
    PEAK_RATE * warm_up * (0.55 + 0.45 * (PI * progress).cos())
}

/// The mean loss on the training text, and on the held-out text.
pub fn evaluate(model: &Gpt, corpus: &Corpus, random: &Generator) -> Result<[f32; 2]> {
    let loss = jit(|(model, batch): (&Gpt, &Batch)| model.loss(batch));
    let mean_loss = |tokens| -> Result<f32> {
        let mut total = 0.0;
        for _ in 0..EVALUATION_BATCHES {
            total += loss
                .call((model, &Batch::draw(tokens, BATCH_ROWS, random, model.device())?))?
                .item::<f32>()?;
        }
        Ok(total / EVALUATION_BATCHES as f32)
    };
    Ok([mean_loss(corpus.training())?, mean_loss(corpus.held_out())?])
}

#[cfg(test)]
mod tests {
    use cranegrad::cuda::Architecture;
    use cranegrad::{Device, tree};

    use super::*;
    use crate::sample::generate;

    /// A whole step would take the simulator minutes.
    #[test]
    fn a_gpu_gives_the_loss_the_gradient_and_the_sample_of_the_cpu() -> cranegrad::Result<()> {
        let run = |device| {
            let random = Generator::new(0)?;
            let model = tree::map(&Gpt::new(5, &random)?, |weight| weight.to_device(device))?;
            let tokens = Tensor::from_slice(&[1_i64, 4, 2, 2], [1, 4])?.to_device(device)?;
            let batch = Batch { inputs: tokens.clone(), targets: tokens };
            let step = jit(|(model, batch): (&Gpt, &Batch)| {
                value_and_grad(model, |model| model.loss(batch))
            });
            let (loss, grads) = step.call((&model, &batch))?;
            let norm = tree::leaves(&grads)[0].square()?.sum_all()?;
            cranegrad::Result::Ok((
                loss.item::<f32>()?,
                norm.item::<f32>()?,
                generate(&model, 1, 2, &random)?,
            ))
        };
        let (got, want) = (run(simulated_gpu::new(Architecture::Sm80))?, run(Device::Cpu)?);
        assert!((got.0 / want.0 - 1.0).abs() < 1e-4 && (got.1 / want.1 - 1.0).abs() < 1e-4);
        assert_eq!(got.2, want.2);
        Ok(())
    }
}
