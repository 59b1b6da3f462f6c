//! Random sequences of public calls, which must mean the same however they are run.
//!
//! A script has views, writes, empty tensors, numbers, bad indices, hooks, checkpoints
//! and scans. Each way to run it must give the outputs, gradients and writes of the
//! plainest one, or fail if that does. It must also leave no memory behind.

mod calls;
mod generate;
mod heap;
mod script;
mod ways;

use std::fmt;
use std::panic::catch_unwind;

use cranegrad::{DType, ErrorKind};

use generate::GENE_BYTES;
use script::Script;
use ways::{Outcome, Values, Way};

/// A script on which two ways disagree.
pub struct Failure {
    /// What leads to the script, for a file in `fuzz/seeds/sequences/`.
    pub bytes: Vec<u8>,
    /// How they disagree.
    pub cause: String,
}

impl fmt::Debug for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let hex: String = self.bytes.iter().map(|byte| format!("{byte:02x}")).collect();
        write!(f, "{}\n{}bytes: {hex}", self.cause, generate::script(&self.bytes))
    }
}

/// Checks the script that `bytes` lead to. A failure has as few steps as could be found.
///
/// It counts the whole heap, so no other thread may be at work.
pub fn check(bytes: &[u8]) -> Result<(), Failure> {
    let fault = |bytes: &[u8]| match catch_unwind(|| agrees(&generate::script(bytes))) {
        Ok(outcome) => outcome.err(),
        Err(_) => Some("a panic".into()),
    };
    let Some(cause) = fault(bytes) else { return Ok(()) };
    let mut failure = Failure { bytes: bytes.into(), cause };
    let mut has_shrunk = true;
    while std::mem::take(&mut has_shrunk) {
        for gene in (1..failure.bytes.len().div_ceil(GENE_BYTES)).rev() {
            let mut bytes = failure.bytes.clone();
            bytes.drain(gene * GENE_BYTES..bytes.len().min((gene + 1) * GENE_BYTES));
            if let Some(cause) = fault(&bytes) {
                (failure, has_shrunk) = (Failure { bytes, cause }, true);
            }
        }
    }
    Err(failure)
}

/// The script that `bytes` lead to, as text.
pub fn listing(bytes: &[u8]) -> String {
    generate::script(bytes).to_string()
}

fn agrees(script: &Script) -> Result<(), String> {
    let expected = Way::Stepwise.run(script, &script.batches);
    for way in [Way::Tape, Way::Jit, Way::DynamicJit, Way::Split] {
        // With static sizes, a second batch would only be a second script.
        let batches = &script.batches[..if way == Way::Jit { 1 } else { 2 }];
        for (call, found) in way.run(script, batches).iter().enumerate() {
            let place = format!("{way:?}, with a batch of {}", batches[call]);
            compare(script, &expected[call], found).map_err(|cause| format!("{place}: {cause}"))?;
        }
    }
    heap::stays_level(|| ways::kept_loss(script).ok()).map_err(|cause| format!("Tape: {cause}"))?;
    // Each turn compiles its function anew, so a script tries only one of the two.
    let way = if script.steps.len().is_multiple_of(2) { Way::DynamicJit } else { Way::Split };
    heap::stays_level(|| drop(way.run(script, &script.batches[..1])))
        .map_err(|cause| format!("{way:?}: {cause}"))
}

fn compare(script: &Script, expected: &Outcome, found: &Outcome) -> Result<(), String> {
    for outcome in [expected, found] {
        match outcome {
            Outcome::Broken(cause) => return Err(cause.clone()),
            Outcome::Failed(error) if error.kind() == ErrorKind::Internal => {
                return Err(error.to_string());
            }
            _ => {}
        }
    }
    let (expected, found) = match (expected, found) {
        (Outcome::Gave(expected), Outcome::Gave(found)) => (expected, found),
        // An index in a loop goes unchecked if it affects no result, as `docs/ir.md` says.
        (Outcome::Failed(error), _)
            if error.kind() == ErrorKind::Index && script.indexes_in_a_scan() =>
        {
            return Ok(());
        }
        (Outcome::Failed(error), Outcome::Gave(_)) => {
            return Err(format!("it does not fail with `{error}`"));
        }
        (Outcome::Gave(_), Outcome::Failed(error)) => {
            return Err(format!("it fails with `{error}`"));
        }
        _ => return Ok(()),
    };
    // Sums may be grouped otherwise, and a gradient is one wherever a value is read twice.
    let forward = if script.has_sums { 1e-12 } else { 0.0 };
    let backward = match script.narrowest {
        DType::F64 => Some(1e-9),
        DType::F32 => Some(1e-3),
        _ => None,
    };
    let parts = [
        ("output", &expected.outputs, &found.outputs, Some(forward)),
        ("final input", &expected.inputs, &found.inputs, Some(forward)),
        ("gradient", &expected.gradients, &found.gradients, backward),
    ];
    for (what, expected, found, tolerance) in parts {
        for (number, (expected, found)) in expected.iter().zip(found).enumerate() {
            if tolerance.is_some_and(|tolerance| !are_near(expected, found, tolerance)) {
                return Err(format!("{what} {number} is {found:?}, not {expected:?}"));
            }
        }
    }
    Ok(())
}

fn are_near(a: &Values, b: &Values, tolerance: f64) -> bool {
    let finite = a.elements.iter().filter(|x| x.is_finite());
    let margin = tolerance * finite.fold(1.0, |scale, x| x.abs().max(scale));
    let is_near =
        |(a, b): (&f64, &f64)| a == b || (a.is_nan() && b.is_nan()) || (a - b).abs() <= margin;
    (a.dtype, &a.shape) == (b.dtype, &b.shape) && a.elements.iter().zip(&b.elements).all(is_near)
}
