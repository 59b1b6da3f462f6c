//! Fine-tunes a pretrained GPT-2 on a text file.
//!
//! ```text
//! cargo run --release -p finetune-gpt2 -- FILE [--model NAME] [--output DIR]
//! ```
//!
//! `model.rs` has the network, and `step.rs` the compiled step.

mod bench;
mod check;
mod checkpoint;
mod cli;
mod config;
mod export;
mod model;
mod step;
mod train;
mod weights;

use std::io::{self, Write};
use std::process::ExitCode;

use clap::Parser;
use pretrained::Result;

use cli::Options;

fn main() -> ExitCode {
    let Err(error) = run(&Options::parse(), &mut io::stdout()) else { return ExitCode::SUCCESS };
    let _ = writeln!(io::stderr(), "error: {error}");
    ExitCode::FAILURE
}

fn run(options: &Options, out: &mut impl Write) -> Result<()> {
    match (&options.file, &options.check) {
        (Some(text), _) => train::run(text, options, out),
        (_, Some(reference)) => check::run(reference, options, out),
        (None, None) => bench::run(options, out),
    }
}
