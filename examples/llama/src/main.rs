//! Chats with a Llama-style model, and tunes it with LoRA.
//!
//! ```text
//! cargo run --release -p llama -- [--model NAME] [--weights int8]
//! ```
//!
//! `model.rs` has the network, `generate.rs` the compiled decoding, and `tune.rs` the compiled training step.

mod adapter;
mod chat;
mod check;
mod cli;
mod config;
mod generate;
mod load;
mod measure;
mod model;
mod ranks;
mod template;
mod tune;

use std::io::{self, Write};
use std::process::ExitCode;

use clap::Parser;
use cli::Options;
use pretrained::Result;

fn main() -> ExitCode {
    let Err(error) = run(&Options::parse(), &mut io::stdout()) else { return ExitCode::SUCCESS };
    let _ = writeln!(io::stderr(), "error: {error}");
    ExitCode::FAILURE
}

fn run(options: &Options, out: &mut impl Write) -> Result<()> {
    match options {
        Options { check: Some(reference), .. } => check::run(reference, options, out),
        Options { tune: Some(text), .. } => tune::run(text, options, out),
        Options { perplexity: Some(text), .. } => measure::perplexity(text, options, out),
        Options { bench: Some(task), .. } => measure::bench(*task, options, out),
        _ => chat::run(options, out),
    }
}
