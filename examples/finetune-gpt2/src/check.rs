//! Comparing losses and gradients with those that another implementation recorded.

use std::io::Write;
use std::path::Path;

use cranegrad::{Tensor, grad, jit};
use pretrained::reference::{RATE, Reference, norms};
use pretrained::source::{CONFIG, Source, WEIGHTS};
use pretrained::{Result, files};

use crate::cli::Options;
use crate::config::Config;
use crate::model::Gpt2;
use crate::step::{self, State};
use crate::weights::{self, Weights, without_prefix};

pub fn run(path: &Path, options: &Options, out: &mut impl Write) -> Result<()> {
    let mut reference: Reference = files::read_json(path)?;
    let named = reference
        .first_gradient_norms
        .iter()
        .map(|(name, &norm)| (without_prefix(name).into(), norm));
    reference.first_gradient_norms = named.collect();
    let source = Source::new(options.model.as_ref().unwrap_or(&reference.model))?;
    let config = Config::read(&source.get(CONFIG)?)?;
    let weights = weights::load(&source.get(WEIGHTS)?, &config)?;
    let rows = fitting_rows(&reference, &config, &weights)
        .map_err(|cause| format!("{}: {cause}", path.display()))?;

    let first = jit(|(weights, rows): (&Weights, &Tensor)| {
        norms(&grad(weights, |weights| Gpt2 { config: &config, weights }.loss(rows))?)
    });
    let norms = first.call((&weights, &rows))?;
    let (train_step, state) = (step::compile(config), State::new(weights)?);
    reference.compare(&norms, || train_step(&state, &rows, RATE), out)
}

fn fitting_rows(reference: &Reference, config: &Config, weights: &Weights) -> Result<Tensor> {
    let rows = reference.rows(weights)?;
    config.check_length(rows.shape()[1] - 1)?;
    config.check_tokens(&reference.tokens.concat())?;
    Ok(rows)
}
