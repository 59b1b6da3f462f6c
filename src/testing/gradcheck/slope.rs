//! A slope from the values of a function alone.
//!
//! Each estimator gets `terms_at`, which gives the terms of a sum when one element has some value.

use std::iter::successors;

use super::precision::Precision;
use super::subject::Subject;
use crate::DType;
use crate::error::Result;
use crate::ir::Scalar;

pub(super) type Terms<'a> = dyn Fn(f64) -> Result<Vec<f64>> + 'a;

/// One element of an input, and the gradient that is claimed for it.
#[derive(Clone, Copy)]
pub(super) struct Claim {
    pub value: f64,
    pub dtype: DType,
    pub gradient: f64,
    /// How far the gradient's own rounding may put it off.
    pub rounding: f64,
    /// Whether the point may lie on a kink, where any slope between those on its two sides is right.
    pub allows_kinks: bool,
}

impl Claim {
    /// Whether it is allowed by the terms at `step` below the value, at it and above it.
    fn suits_kink(&self, terms_at: &Terms, step: f64, margin: f64) -> Result<bool> {
        if !self.allows_kinks {
            return Ok(false);
        }
        let here = terms_at(self.value)?;
        let secant = |step: f64| {
            let there = Scalar::Float(self.value + step).convert(self.dtype).to_f64();
            Ok(rise(&here, &terms_at(there)?) / (there - self.value))
        };
        let (left, right): (f64, f64) = (secant(-step)?, secant(step)?);
        Ok((left.min(right) - margin..=left.max(right) + margin).contains(&self.gradient))
    }
}

/// A term that stays as it is, such as a masked one, may be huge but adds no rounding.
fn rise(from: &[f64], to: &[f64]) -> f64 {
    from.iter().zip(to).filter(|(a, b)| a != b).map(|(a, b)| b - a).sum()
}

impl Subject<'_> {
    /// In `f64`: the central difference, unless that agrees with the claim. Where the function curves
    /// sharply, only a shorter step does.
    pub(super) fn contrary_difference(
        &self,
        claim: Claim,
        terms_at: &Terms,
    ) -> Result<Option<f64>> {
        let Claim { value, gradient, .. } = claim;
        let mut first = None;
        for shortening in [1.0, 32.0, 1024.0] {
            let step = self.options.step * value.abs().max(1.0) / shortening;
            let (high, low) = (value + step, value - step);
            let (above, below) = (terms_at(high)?, terms_at(low)?);
            let estimate = rise(&below, &above) / (high - low);
            let changed = above.iter().zip(&below).filter(|(a, b)| a != b);
            // A sum of the bare magnitudes could overflow, and the margin would then accept anything.
            let rounding = changed.map(|(a, _)| 4.0 * f64::EPSILON * a.abs()).sum::<f64>() / step;
            // A shorter step may not excuse the first gap by its greater rounding.
            let is_too_coarse =
                first.is_some_and(|first: f64| (first - gradient).abs() < 10.0 * rounding);
            let agrees = !estimate.is_nan() && self.agree([estimate, gradient], rounding);
            if (agrees && !is_too_coarse)
                || (first.is_none() && claim.suits_kink(terms_at, step, 2.0 * rounding)?)
            {
                return Ok(None);
            }
            first = first.or(Some(estimate));
        }
        Ok(first)
    }

    /// For a function that rounds to `precision`: the best fitted slope, unless that agrees with the claim.
    ///
    /// A narrow window shows only rounding, and a wide one the function's shape further off. So windows
    /// are widened for as long as each agrees with all before it, and the surest of those is taken.
    pub(super) fn contrary_fit(
        &self,
        claim: Claim,
        precision: Precision,
        terms_at: &Terms,
    ) -> Result<Option<f64>> {
        let here = terms_at(claim.value)?;
        // Most claims are right, and one window of a usual width shows that.
        let usual =
            claim.value.abs().max(0.25) * if precision.is_narrow() { 0.25 } else { 1.0 / 64.0 };
        let glance = fits(claim, precision, (&here, terms_at), [usual]);
        if glance.iter().any(|fit| self.agree([fit.slope, claim.gradient], claim.rounding)) {
            return Ok(None);
        }

        let growth = if precision.is_narrow() { 2.0 } else { 4.0 };
        let magnitude = if claim.value == 0.0 { 1.0 / 64.0 } else { claim.value.abs() };
        let widths =
            successors(Some(8.0 * precision.epsilon() * magnitude), |width| Some(width * growth));
        let widths = widths.take_while(|&width| width <= magnitude.max(1.0)).take(MOST_WINDOWS);
        let fits = fits(claim, precision, (&here, terms_at), widths);
        let mut consistent: Vec<Fit> = Vec::new();
        for fit in fits {
            if !consistent.iter().all(|own| (own.slope - fit.slope).abs() <= own.doubt + fit.doubt)
            {
                break;
            }
            consistent.push(fit);
        }
        let Some(&best) = consistent.iter().min_by(|a, b| a.doubt.total_cmp(&b.doubt)) else {
            return Ok(Some(f64::NAN));
        };
        // A narrow float cannot resolve a kink that is close by. It shows as a poor fit.
        let claim = Claim {
            allows_kinks: claim.allows_kinks || (precision.is_narrow() && best.is_poor),
            ..claim
        };
        let mut good = consistent.iter().filter(|fit| fit.doubt <= 2.5 * best.doubt);
        let agrees = good
            .any(|fit| self.agree([fit.slope, claim.gradient], fit.doubt + claim.rounding))
            || claim.suits_kink(terms_at, best.width, best.doubt + claim.rounding)?;
        Ok((!agrees).then_some(best.slope))
    }
}

/// The slope of the cubic that is nearest to the function within `width` of a value.
#[derive(Clone, Copy)]
struct Fit {
    width: f64,
    slope: f64,
    /// Several standard errors.
    doubt: f64,
    /// Whether the function is further from the cubic than rounding explains.
    is_poor: bool,
}

/// Where a window is sampled, in widths. The steps are uneven, lest all fall alike between two floats.
const SAMPLES: [f64; 10] = [-1.0, -0.81, -0.57, -0.41, -0.19, 0.23, 0.37, 0.61, 0.77, 1.0];
const MOST_WINDOWS: usize = 12;
const STANDARD_ERRORS: f64 = 4.0;

/// A fit for each of `widths`, as long as the function is finite there. `here` are its terms at the value.
fn fits(
    claim: Claim,
    precision: Precision,
    (here, terms_at): (&[f64], &Terms),
    widths: impl IntoIterator<Item = f64>,
) -> Vec<Fit> {
    let value = claim.value;
    let (mut windows, mut has_changed) = (Vec::new(), vec![false; here.len()]);
    for width in widths {
        let mut points = vec![[0.0, 0.0]];
        for sample in SAMPLES {
            let there = Scalar::Float(value + sample * width).convert(precision.dtype);
            let there = there.convert(claim.dtype).to_f64();
            // Far from the value, the function may refuse its input.
            let Ok(terms) = terms_at(there) else { break };
            has_changed
                .iter_mut()
                .zip(here.iter().zip(&terms))
                .for_each(|(own, (a, b))| *own |= a != b);
            points.push([(there - value) / width, rise(here, &terms)]);
        }
        if points.len() <= SAMPLES.len() || !points.as_flattened().iter().all(|x| x.is_finite()) {
            break;
        }
        windows.push((width, points));
    }
    // A term that a narrow window leaves as it is may yet have a slope, which its rounding hides.
    let changed = here.iter().zip(has_changed).filter(|&(_, has_changed)| has_changed);
    let least_noise =
        0.3 * precision.epsilon() * changed.fold(0.0, |norm, (term, _)| term.hypot(norm));
    let fit = |(width, points): (f64, Vec<[f64; 2]>)| {
        let (slope, gain, noise) = fit_cubic(&points);
        Fit {
            width,
            slope: slope / width,
            doubt: STANDARD_ERRORS * gain * noise.max(least_noise) / width,
            is_poor: noise > 1.5 * least_noise,
        }
    };
    windows.into_iter().map(fit).filter(|fit| fit.doubt.is_finite()).collect()
}

/// By least squares: the slope at 0, how much it magnifies noise in the heights, and that noise.
fn fit_cubic(points: &[[f64; 2]]) -> (f64, f64, f64) {
    let dot = |a: &[f64], b: &[f64]| a.iter().zip(b).map(|(a, b)| a * b).sum::<f64>();
    let subtract = |from: &mut [f64], factor: f64, other: &[f64]| {
        from.iter_mut().zip(other).for_each(|(own, other)| *own -= factor * other)
    };
    let mut rest = Vec::from_iter(points.iter().map(|point| point[1]));
    let (mut slope, mut gain) = (0.0, 0.0);
    // Polynomials that are orthogonal over the points: the values of each, and its slope at 0.
    let mut basis: Vec<(Vec<f64>, f64)> = Vec::new();
    for degree in 0..4 {
        let mut values = Vec::from_iter(points.iter().map(|point| point[0].powi(degree)));
        let mut own_slope = f64::from(degree == 1);
        for (lower, lower_slope) in &basis {
            let share = dot(&values, lower) / dot(lower, lower);
            subtract(&mut values, share, lower);
            own_slope -= share * lower_slope;
        }
        let weight = dot(&rest, &values) / dot(&values, &values);
        subtract(&mut rest, weight, &values);
        slope += weight * own_slope;
        gain += own_slope * own_slope / dot(&values, &values);
        basis.push((values, own_slope));
    }
    (slope, gain.sqrt(), (dot(&rest, &rest) / (points.len() - basis.len()) as f64).sqrt())
}
