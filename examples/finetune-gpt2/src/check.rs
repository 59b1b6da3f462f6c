//! Comparing losses and gradients with those that another implementation recorded.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Write;
use std::path::{Path, PathBuf};

use cranegrad::{DType, Tensor, grad, jit, tree};
use serde::Deserialize;

use crate::cli::Options;
use crate::config::Config;
use crate::model::Gpt2;
use crate::source::{CONFIG, Source, WEIGHTS};
use crate::step::{self, State};
use crate::weights::{self, Weights, without_prefix};
use crate::{Result, files};

const TOLERANCE: f64 = 1e-3;
/// The learning rate of every reference. AdamW's other options are PyTorch's defaults.
const RATE: f64 = 1e-4;

#[derive(Deserialize)]
struct Reference {
    model: PathBuf,
    /// The one batch that every step trains on.
    tokens: Vec<Vec<i64>>,
    /// Each is from before its step.
    losses: Vec<f64>,
    first_gradient_norms: BTreeMap<String, f64>,
}

struct Comparison {
    name: String,
    got: f64,
    want: f64,
}

impl Comparison {
    /// Infinite where it would be NaN, which no comparison would catch.
    fn relative_error(&self) -> f64 {
        match ((self.got - self.want) / self.want).abs() {
            _ if self.got == self.want => 0.0,
            error if error.is_nan() => f64::INFINITY,
            error => error,
        }
    }
}

pub fn run(path: &Path, options: &Options, out: &mut impl Write) -> Result<()> {
    let reference: Reference = files::read_json(path)?;
    let source = Source::new(options.model.as_ref().unwrap_or(&reference.model))?;
    let config = Config::read(&source.get(CONFIG)?)?;
    let weights = weights::load(&source.get(WEIGHTS)?, &config)?;
    let rows = (reference.check_coverage(&weights).and_then(|()| reference.rows(&config)))
        .map_err(|cause| format!("{}: {cause}", path.display()))?;

    let (own_norms, mut norms) = (gradient_norms(config, &weights, &rows)?, Vec::new());
    for (name, &want) in &reference.first_gradient_norms {
        let got = own_norms[without_prefix(name)].item()?;
        norms.push(Comparison { name: format!("the gradient norm of {name}"), got, want });
    }

    let (train_step, state, mut losses) = (step::compile(config), State::new(weights)?, Vec::new());
    for (step, &want) in (1..).zip(&reference.losses) {
        let got = train_step(&state, &rows, RATE)?.into();
        writeln!(out, "step {step}  loss {got:.6}  reference {want:.6}")?;
        losses.push(Comparison { name: format!("the loss at step {step}"), got, want });
    }

    match report("losses", &losses, out)? + report("gradient norms", &norms, out)? {
        0 => Ok(writeln!(out, "all are within {}%", 100.0 * TOLERANCE)?),
        count => Err(format!("{count} of them differ by more than {}%", 100.0 * TOLERANCE).into()),
    }
}

impl Reference {
    /// A reference that leaves something out would pass without showing much.
    fn check_coverage(&self, weights: &Weights) -> Result<()> {
        if self.losses.is_empty() {
            return Err("`losses` is empty".into());
        }
        let listed: BTreeSet<_> =
            self.first_gradient_norms.keys().map(|name| without_prefix(name)).collect();
        match listed.symmetric_difference(&weights.keys().map(String::as_str).collect()).next() {
            Some(name) => Err(format!("only one of it and the model has `{name}`").into()),
            None => Ok(()),
        }
    }

    fn rows(&self, config: &Config) -> Result<Tensor> {
        let len = self.tokens.first().map_or(0, Vec::len);
        if len < 2 || self.tokens.iter().any(|row| row.len() != len) {
            return Err("`tokens` must have rows of one length, which is at least 2".into());
        }
        let tokens = self.tokens.concat();
        config.check_length(len - 1)?;
        config.check_tokens(&tokens)?;
        Ok(Tensor::from_vec(tokens, [self.tokens.len(), len])?)
    }
}

fn gradient_norms(config: Config, weights: &Weights, rows: &Tensor) -> cranegrad::Result<Weights> {
    let norms = jit(|(weights, rows): (&Weights, &Tensor)| {
        let grads = grad(weights, |weights| Gpt2 { config: &config, weights }.loss(rows))?;
        tree::map(&grads, |grad| grad.to(DType::F64)?.square()?.sum_all()?.sqrt())
    });
    norms.call((weights, rows))
}

/// Lists the comparisons that fail, and gives their number.
fn report(what: &str, comparisons: &[Comparison], out: &mut impl Write) -> Result<usize> {
    let failures: Vec<_> = comparisons.iter().filter(|c| c.relative_error() > TOLERANCE).collect();
    for Comparison { name, got, want } in &failures {
        writeln!(out, "{name} is {got}, not {want}")?;
    }
    let largest = comparisons.iter().map(Comparison::relative_error).fold(0.0, f64::max);
    writeln!(out, "{} {what}: the largest relative error is {largest:.1e}", comparisons.len())?;
    Ok(failures.len())
}
