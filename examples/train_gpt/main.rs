//! Trains a small character-level GPT, and prints a sample of what it has learned.
//!
//! ```text
//! cargo run --release -p train-gpt -- [FILE] [--steps N] [--device cuda]
//! ```
//!
//! `model.rs` has the network, and `train.rs` the compiled step.

mod cli;
mod corpus;
mod model;
mod sample;
mod text;
mod train;

use std::io::{self, Write};
use std::process::ExitCode;

use clap::Parser;
use cranegrad::{Generator, tree};

use cli::Options;
use corpus::Corpus;
use model::Gpt;

/// An error of cranegrad, of the output, or in what the user gave.
type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

const SEED: u64 = 1;
const SAMPLE_LENGTH: usize = 400;

fn main() -> ExitCode {
    let Err(error) = run(Options::parse(), &mut io::stdout()) else { return ExitCode::SUCCESS };
    // A reader such as `head` has seen all that it wants.
    if error.downcast_ref().map(io::Error::kind) == Some(io::ErrorKind::BrokenPipe) {
        return ExitCode::SUCCESS;
    }
    let _ = writeln!(io::stderr(), "error: {error}");
    ExitCode::FAILURE
}

fn run(Options { file, steps, device }: Options, out: &mut impl Write) -> Result<()> {
    let text = match file {
        Some(path) => text::read(&path)?,
        None => text::built_in(),
    };
    let corpus = Corpus::new(&text).map_err(|cause| format!("{}: {cause}", text.name))?;
    writeln!(out, "{}: {corpus}", text.name)?;

    let random = Generator::new(SEED)?;
    let model = Gpt::new(corpus.vocabulary.len(), &random)?;
    let model = tree::map(&model, |weight| weight.to_device(device))?;
    writeln!(out, "{model}, on {device}\n")?;
    let model = train::train(model, &corpus, steps.get(), &random, out)?;

    let [training, held_out] = train::evaluate(&model, &corpus, &random)?;
    writeln!(out, "\nnats a character:")?;
    writeln!(out, "  unigram entropy  {:.3}", corpus.unigram_entropy())?;
    writeln!(out, "  training loss    {training:.3}")?;
    writeln!(out, "  held-out loss    {held_out:.3}")?;

    let tokens = sample::generate(&model, corpus.held_out()[0], SAMPLE_LENGTH, &random)?;
    Ok(writeln!(out, "\nsample:\n{}", corpus.vocabulary.decode(&tokens))?)
}
