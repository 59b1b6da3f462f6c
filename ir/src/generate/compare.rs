//! Comparing what an implementation gives for a generated program with what it should.

use std::fmt::Display;

use super::enclosure::{Allowed, Enclosure};
use super::program::functional;
use super::{Fault, Flavour, Program};
use crate::{InterpretError, Literal, Scalar};

/// The results of a run that is known to be right, or the error that the program's data leads to.
pub(super) type Outcome = Result<Vec<Literal>, String>;

impl Program {
    /// Checks that `actual` is as near to `expected` as a correct implementation must come, which the
    /// program's [`Flavour`] decides. All NaNs are alike.
    pub fn compare(&self, expected: &[Literal], actual: &[Literal]) -> Result<(), Fault> {
        if expected.len() != actual.len() {
            let cause = format!("expected {} results, found {}", expected.len(), actual.len());
            return Err(cause.into());
        }
        let ty = |literal: &Literal| format!("{}{:?}", literal.dtype(), literal.dims());
        for (result, (expected, actual)) in expected.iter().zip(actual).enumerate() {
            if (expected.dtype(), expected.dims()) != (actual.dtype(), actual.dims()) {
                let (expected, actual) = (ty(expected), ty(actual));
                return Err(format!("result {result}: expected {expected}, found {actual}").into());
            }
        }
        if self.flavour == Flavour::Edge {
            return if expected == actual { Ok(()) } else { self.enclosure()?.admit(actual) };
        }
        for (result, (expected, actual)) in expected.iter().zip(actual).enumerate() {
            let tolerance = self.tolerances.get(result).copied().filter(|&bound| bound > 0.0);
            let margin = tolerance.map(|bound| format!(" ± {bound:.1e}")).unwrap_or_default();
            compare_elements(result, actual, |at, found| {
                let wanted = expected.elements()[at];
                let agrees = match tolerance {
                    Some(tolerance) => is_near(wanted.to_f64(), found.to_f64(), tolerance),
                    None => wanted == found,
                };
                (!agrees).then(|| format!("{wanted}{margin}"))
            })?;
        }
        Ok(())
    }

    /// Checks what a run came to: results as [`Program::expected`] gives them, or an error. If the data
    /// is bad, the run must fail with the message of one thing that is wrong. But it need not notice a
    /// bad index whose gather or scatter is no result of the graph.
    pub fn compare_run(&self, actual: Result<Vec<Literal>, impl Display>) -> Result<(), Fault> {
        self.compare_outcomes(&self.outcome()?, &actual.map_err(|error| error.to_string()))
    }

    pub(super) fn outcome(&self) -> Result<Outcome, Fault> {
        match self.expected() {
            Err(error) if is_of_data(&error) => Ok(Err(error.to_string())),
            results => results.map(Ok),
        }
    }

    pub(super) fn compare_outcomes(
        &self,
        expected: &Outcome,
        actual: &Outcome,
    ) -> Result<(), Fault> {
        match (expected, actual) {
            (Ok(expected), Ok(actual)) => self.compare(expected, actual),
            _ if expected == actual => Ok(()),
            (_, Err(error)) => {
                if self.enclosure()?.errors.iter().any(|possible| error.contains(&possible.words)) {
                    return Ok(());
                }
                let expected =
                    expected.as_ref().err().map_or("no error".into(), |own| format!("`{own}`"));
                Err(format!("expected {expected}, found the error `{error}`").into())
            }
            (Err(error), Ok(actual)) => {
                let enclosure = self.enclosure()?;
                if enclosure.errors.iter().any(|possible| possible.is_certain) {
                    return Err(format!("expected the error `{error}`, found none").into());
                }
                enclosure.admit(actual)
            }
        }
    }

    fn enclosure(&self) -> Result<Enclosure, Fault> {
        Enclosure::of(&functional(&self.graph)?, &self.inputs, &self.sizes)
    }
}

fn is_of_data(error: &Fault) -> bool {
    matches!(
        error.downcast_ref(),
        Some(InterpretError::Index { .. } | InterpretError::Check { .. })
    )
}

impl Enclosure {
    fn admit(&self, actual: &[Literal]) -> Result<(), Fault> {
        if !self.results.iter().map(Vec::len).eq(actual.iter().map(|x| x.elements().len())) {
            return Err("the results are not of the graph's types".into());
        }
        for (result, (allowed, actual)) in self.results.iter().zip(actual).enumerate() {
            compare_elements(result, actual, |at, found| match allowed[at] {
                allowed if allowed.admits(found) => None,
                Allowed::Between(low, high) => Some(format!("from {low:?} to {high:?}")),
                allowed => allowed.only().map(|only| only.to_string()),
            })?;
        }
        Ok(())
    }
}

/// Fails at the first element for which `wanted` says what should be there instead.
fn compare_elements(
    result: usize,
    actual: &Literal,
    wanted: impl Fn(usize, Scalar) -> Option<String>,
) -> Result<(), Fault> {
    for (at, &found) in actual.elements().iter().enumerate() {
        if let Some(wanted) = wanted(at, found) {
            let place = format!("at element {at} of {}{:?}", actual.dtype(), actual.dims());
            return Err(
                format!("result {result}: {place}, expected {wanted}, found {found}").into()
            );
        }
    }
    Ok(())
}

/// Whether two finite numbers are within a finite `tolerance`. An infinite one would accept anything.
pub(super) fn is_near(a: f64, b: f64, tolerance: f64) -> bool {
    tolerance.is_finite() && (a - b).abs() <= tolerance
}
