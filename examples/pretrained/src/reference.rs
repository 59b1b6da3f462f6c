//! Comparing losses and gradients with those that another implementation recorded.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Write;
use std::path::PathBuf;

use cranegrad::{DType, Tensor, Tree, tree};
use serde::Deserialize;

use crate::Result;

const TOLERANCE: f64 = 1e-3;

/// The learning rate of every reference. AdamW's other options are PyTorch's defaults.
pub const RATE: f64 = 1e-4;

#[derive(Deserialize)]
pub struct Reference {
    pub model: PathBuf,
    /// The one batch that every step trains on.
    pub tokens: Vec<Vec<i64>>,
    /// Each is from before its step.
    losses: Vec<f64>,
    pub first_gradient_norms: BTreeMap<String, f64>,
    /// The likeliest tokens after the first row, before any training.
    #[serde(default)]
    pub greedy: Vec<i64>,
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

impl Reference {
    /// The batch, if the reference has every weight of `weights`. One that left something out would pass
    /// without showing much.
    pub fn rows(&self, weights: &impl Tree) -> Result<Tensor> {
        if self.losses.is_empty() {
            return Err("`losses` is empty".into());
        }
        let own: BTreeSet<_> =
            tree::named_leaves(weights)?.into_iter().map(|(path, _)| path).collect();
        if let Some(name) =
            own.symmetric_difference(&self.first_gradient_norms.keys().cloned().collect()).next()
        {
            return Err(format!("only one of it and the model has `{name}`").into());
        }
        let len = self.tokens.first().map_or(0, Vec::len);
        if len < 2 || self.tokens.iter().any(|row| row.len() != len) {
            return Err("`tokens` must have rows of one length, which is at least 2".into());
        }
        Ok(Tensor::from_vec(self.tokens.concat(), [self.tokens.len(), len])?)
    }

    /// Fails unless the first gradient's `norms`, and the loss that each `step` gives, are near the reference's.
    pub fn compare(
        &self,
        norms: &impl Tree,
        mut step: impl FnMut() -> cranegrad::Result<f32>,
        out: &mut impl Write,
    ) -> Result<()> {
        let (mut of_norms, mut losses) = (Vec::new(), Vec::new());
        for (name, norm) in tree::named_leaves(norms)? {
            let (got, want) = (norm.item()?, self.first_gradient_norms[&name]);
            of_norms.push(Comparison { name: format!("the gradient norm of {name}"), got, want });
        }
        for (number, &want) in (1..).zip(&self.losses) {
            let got = step()?.into();
            writeln!(out, "step {number}  loss {got:.6}  reference {want:.6}")?;
            losses.push(Comparison { name: format!("the loss at step {number}"), got, want });
        }
        match report("losses", &losses, out)? + report("gradient norms", &of_norms, out)? {
            0 => Ok(writeln!(out, "all are within {}%", 100.0 * TOLERANCE)?),
            count => {
                Err(format!("{count} of them differ by more than {}%", 100.0 * TOLERANCE).into())
            }
        }
    }
}

/// The norm of each of `grads`, in `f64`.
pub fn norms<T: Tree>(grads: &T) -> cranegrad::Result<T> {
    tree::map(grads, |grad| grad.to(DType::F64)?.square()?.sum_all()?.sqrt())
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
