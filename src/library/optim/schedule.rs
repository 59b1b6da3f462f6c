//! The usual schedules, as factors of a learning rate or of any other hyperparameter. Steps count from 0,
//! and schedules combine by multiplying.
//!
//! ```
//! use cranegrad::optim::schedule::{cosine, warmup};
//!
//! let rate = |step| 3e-4 * warmup(step, 10) * cosine(step, 10..110, 0.1);
//! assert!(rate(0) < rate(9) && rate(9) == 3e-4 && rate(200) == 3e-4 * 0.1);
//! ```

use std::f64::consts::PI;
use std::ops::Range;

/// Rises in equal parts, to reach 1 at the last of the first `steps`.
pub fn warmup(step: usize, steps: usize) -> f64 {
    if step < steps { (step + 1) as f64 / steps as f64 } else { 1.0 }
}

/// Is 1 until `steps` start, and then goes in a straight line to `last` at their end.
pub fn linear(step: usize, steps: Range<usize>, last: f64) -> f64 {
    last + (1.0 - last) * (1.0 - progress(step, steps))
}

/// As [`linear`], along half a period of the cosine.
pub fn cosine(step: usize, steps: Range<usize>, last: f64) -> f64 {
    last + (1.0 - last) * (1.0 + (PI * progress(step, steps)).cos()) / 2.0
}

/// Is multiplied by `factor` after each `period` steps. With a period of 1, the decay is exponential.
pub fn staircase(step: usize, period: usize, factor: f64) -> f64 {
    factor.powf((step / period.max(1)) as f64)
}

/// Is 1 for the first `steps`, and then falls as one over the square root of the steps taken.
pub fn inverse_sqrt(step: usize, steps: usize) -> f64 {
    (steps.max(1) as f64 / (step as f64 + 1.0)).sqrt().min(1.0)
}

/// From 0 at the start of `steps` to 1 at their end.
fn progress(step: usize, steps: Range<usize>) -> f64 {
    if step >= steps.end {
        1.0
    } else {
        step.saturating_sub(steps.start) as f64 / steps.len().max(1) as f64
    }
}
