//! Fine-tunes a sentence encoder's ONNX file, so that each sentence of a pair lies nearest to the other.
//!
//! ```text
//! cargo run --release -p finetune-minilm -- PAIRS [--model NAME] [--output FILE]
//! ```

mod loss;
mod pairs;

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Parser, value_parser};
use cranegrad::onnx::{Model, Tensors};
use cranegrad::optim::{AdamW, AdamWOptions};
use cranegrad::{Generator, Tensor, jit, safetensors, value_and_grad};
use pretrained::Result;
use pretrained::source::{ONNX, Source, TOKENIZER};
use pretrained::tokenizer::Tokenizer;

use loss::ranking_loss;
use pairs::Pairs;

/// Fine-tunes a sentence encoder's ONNX file on pairs of sentences
#[derive(Parser)]
struct Options {
    /// A text file with one pair on each line, and a tab between its sentences
    pairs: PathBuf,
    /// A folder or a hub name, with onnx/model.onnx and tokenizer.json
    #[arg(long, default_value = "Xenova/all-MiniLM-L6-v2")]
    model: PathBuf,
    /// Where the tuned model goes
    #[arg(long, default_value = "tuned.onnx")]
    output: PathBuf,
    /// How many steps to take
    #[arg(long, default_value_t = 100)]
    steps: u32,
    /// How many pairs a step takes, if there are so many
    #[arg(long, default_value_t = 16, value_parser = value_parser!(u16).range(2..))]
    batch: u16,
    /// The learning rate
    #[arg(long, default_value_t = 2e-5, value_parser = rate)]
    rate: f64,
    /// The seed of the batches
    #[arg(long, default_value_t = 0)]
    seed: u64,
    /// Also write a batch, its gradients before tuning and its outputs after, for peer.py
    #[arg(long, value_name = "FILE")]
    record: Option<PathBuf>,
}

fn rate(text: &str) -> std::result::Result<f64, &'static str> {
    text.parse()
        .ok()
        .filter(|rate| (0.0..=1.0).contains(rate))
        .ok_or("expected a number from 0 to 1")
}

fn main() -> ExitCode {
    let Err(error) = run(&Options::parse(), &mut io::stdout()) else { return ExitCode::SUCCESS };
    let _ = writeln!(io::stderr(), "error: {error}");
    ExitCode::FAILURE
}

fn run(options: &Options, out: &mut impl Write) -> Result<()> {
    let source = Source::new(&options.model)?;
    let pairs = Pairs::read(&options.pairs, &Tokenizer::read(&source.get(TOKENIZER)?)?)?;
    let (model, random) = (Model::load(source.get(ONNX)?)?, Generator::new(options.seed)?);
    let draw = || pairs.draw(options.batch.into(), model.inputs(), &random);
    let original =
        options.record.as_ref().map(|_| cranegrad::tree::snapshot(&model)).transpose()?;

    let optimiser = AdamW::new(&model, AdamWOptions::default())?;
    let step = jit(|(batch, rate): (&Tensors, &Tensor)| {
        let (loss, grads) = value_and_grad(&model, |model| ranking_loss(model, batch))?;
        optimiser.step_(&model, &grads, rate)?;
        Ok(loss)
    });
    for done in 0..options.steps {
        let loss: f32 = step.call((&draw()?, options.rate))?.item()?;
        writeln!(out, "step {:4}  loss {loss:.5}", done + 1)?;
    }
    model.save(&options.output)?;
    writeln!(out, "wrote {}; steps compiled: {}", options.output.display(), step.compiles())?;

    if let Some((path, original)) = options.record.as_ref().zip(original) {
        safetensors::save(path, &record(&original, &model, draw()?)?)?;
    }
    Ok(())
}

fn record(original: &Model, tuned: &Model, batch: Tensors) -> Result<Tensors> {
    let differentiate =
        jit(|model: &Model| value_and_grad(model, |model| ranking_loss(model, &batch)));
    let (loss, grads) = differentiate.call(original)?;
    let parts =
        [("gradient", grads.weights), ("output", tuned.run(&batch)?), ("input", batch.clone())];
    let named = parts.into_iter().flat_map(|(part, tensors)| {
        tensors.into_iter().map(move |(name, tensor)| (format!("{part}.{name}"), tensor))
    });
    Ok(named.chain([("loss".into(), loss)]).collect())
}
