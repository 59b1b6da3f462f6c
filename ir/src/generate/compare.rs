//! Comparing two implementations' results for a generated program.

use super::{Fault, Program};
use crate::{Literal, Scalar};

impl Program {
    /// Checks that `actual` is as near to `expected` as a correct implementation must come: the
    /// same bits, with all NaNs alike, or for a smooth graph each result's own error bound.
    pub fn compare(&self, expected: &[Literal], actual: &[Literal]) -> Result<(), Fault> {
        if expected.len() != actual.len() {
            let cause = format!("expected {} results, found {}", expected.len(), actual.len());
            return Err(cause.into());
        }
        for (result, (expected, actual)) in expected.iter().zip(actual).enumerate() {
            let tolerance = self.tolerances.get(result).copied().filter(|&bound| bound > 0.0);
            compare_one(expected, actual, tolerance)
                .map_err(|e| format!("result {result}: {e}"))?;
        }
        Ok(())
    }
}

fn compare_one(expected: &Literal, actual: &Literal, tolerance: Option<f64>) -> Result<(), String> {
    let ty = |literal: &Literal| format!("{}{:?}", literal.dtype(), literal.dims());
    if ty(expected) != ty(actual) {
        return Err(format!("expected {}, found {}", ty(expected), ty(actual)));
    }
    let agree = |a: Scalar, b: Scalar| match tolerance {
        Some(tolerance) => is_near(a.to_f64(), b.to_f64(), tolerance),
        None => a == b,
    };
    let mut pairs = expected.elements().iter().zip(actual.elements()).enumerate();
    let Some((at, (a, b))) = pairs.find(|(_, (a, b))| !agree(**a, **b)) else { return Ok(()) };
    let margin = tolerance.map(|tolerance| format!(" ± {tolerance:.1e}")).unwrap_or_default();
    Err(format!("at element {at} of {}, expected {a}{margin}, found {b}", ty(expected)))
}

/// Whether two finite numbers are within a finite `tolerance`. An infinite one would accept anything.
pub(super) fn is_near(a: f64, b: f64, tolerance: f64) -> bool {
    tolerance.is_finite() && (a - b).abs() <= tolerance
}
