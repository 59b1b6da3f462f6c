//! Trains a small model with each operator family, and checks that its loss falls.
//!
//! `cargo run --release --example families [-- NAME...]`

mod aqlm;
mod float8;
mod nested;
mod quantized;
mod sparse;

use std::process::ExitCode;

use clap::Parser;
use clap::builder::PossibleValuesParser;
use cranegrad::Result;

/// Trains a model, and gives the loss at each step.
type Training = fn() -> Result<Vec<f32>>;

const MODELS: &[(&str, Training)] = &[
    ("aqlm", aqlm::train),
    ("float8", float8::train),
    ("nested", nested::train),
    ("quantized", quantized::train),
    ("sparse", sparse::train),
];

/// Trains a small model with each operator family, and checks that its loss falls.
#[derive(Parser)]
#[command(name = "families")]
struct Options {
    /// The models to train. The default is all of them
    #[arg(value_parser = PossibleValuesParser::new(MODELS.iter().map(|(name, _)| name)))]
    names: Vec<String>,
}

fn main() -> Result<ExitCode> {
    let chosen = Options::parse().names;
    let mut outcome = ExitCode::SUCCESS;
    for (name, train) in MODELS {
        if chosen.is_empty() || chosen.iter().any(|choice| choice == name) {
            let losses = train()?;
            let (first, last) = (losses[0], losses[losses.len() - 1]);
            println!(
                "{name}: the loss went from {first:.4} to {last:.4} in {} steps",
                losses.len()
            );
            let has_halved = last < first / 2.0;
            if !has_halved {
                eprintln!("{name}: the loss should have halved");
                outcome = ExitCode::FAILURE;
            }
        }
    }
    Ok(outcome)
}
