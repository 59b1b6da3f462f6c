//! The comparisons at one order of derivative.

use super::Comparison::{FiniteDifferences, ForwardMode, Interpreter};
use super::{Comparison, Coverage, Discrepancy, GradcheckOptions, refusal};
use crate::error::{Error, ErrorKind, Result};
use crate::tensor::tree;
use crate::{Backend, DType, Generator, Tensor, grad, jit, jvp};

type Leaves = Vec<Tensor>;

/// The check of the first derivative of `function`, which is itself a derivative unless `number` is 1.
pub(super) struct OrderCheck<'a> {
    pub number: usize,
    pub function: &'a dyn Fn(&Leaves) -> Result<Leaves>,
    pub point: &'a Leaves,
    /// The name of each leaf of the point.
    pub names: &'a [String],
    pub options: GradcheckOptions,
}

impl OrderCheck<'_> {
    /// Checks this order, and those above it.
    pub fn check(&self) -> Result<Coverage> {
        let gradients = self.compiled_gradients()?;
        let terms = jit(|leaves: &Leaves| self.terms(leaves));
        let slope = jit(|(leaves, tangents): (&Leaves, &Leaves)| {
            Ok(jvp(leaves, tangents, |leaves| self.loss(leaves))?.1)
        });
        let zeros = tree::map(self.point, |x| x.full_like(0))?;
        let has_forward_mode = match slope.call((self.point, &zeros)) {
            Err(error) if error.kind() == ErrorKind::Gradient => false,
            outcome => outcome.map(|_| true)?,
        };

        let mut coverage = Coverage { elements: 0, has_forward_mode };
        for (input, x) in self.point.iter().enumerate().filter(|(_, x)| x.is_trainable()) {
            let (values, gradient) = (x.to_vec::<f64>()?, gradients[input].to_vec::<f64>()?);
            for element in sample(values.len(), self.options.max_elements) {
                let (at, found) = ((input, element), gradient[element]);
                let terms_at = |value| terms.call(&with_element(self.point, at, value)?)?.to_vec();
                if let Some(estimate) = self.contrary_estimate(values[element], found, terms_at)? {
                    return Err(self.discrepancy(FiniteDifferences, at, x, [estimate, found]));
                }
                if has_forward_mode {
                    let tangents = with_element(&zeros, at, 1.0)?;
                    let pair = [slope.call((self.point, &tangents))?.item()?, found];
                    if !self.agree(pair, 0.0) {
                        return Err(self.discrepancy(ForwardMode, at, x, pair));
                    }
                }
                coverage.elements += 1;
            }
        }
        if self.number < self.options.order {
            let function = &|leaves: &Leaves| self.gradients(leaves);
            let higher = OrderCheck { number: self.number + 1, function, ..*self }.check()?;
            coverage.elements += higher.elements;
            coverage.has_forward_mode &= higher.has_forward_mode;
        }
        Ok(coverage)
    }

    /// The central difference at `value`, unless that agrees with the `gradient`. Where the function
    /// curves sharply, only a shorter step does.
    fn contrary_estimate(
        &self,
        value: f64,
        gradient: f64,
        terms_at: impl Fn(f64) -> Result<Vec<f64>>,
    ) -> Result<Option<f64>> {
        let mut first = None;
        for shortening in [1.0, 32.0, 1024.0] {
            let step = self.options.step * value.abs().max(1.0) / shortening;
            let (high, low) = (value + step, value - step);
            // A term that stays as it is, such as a masked one, may be huge but adds no rounding.
            let changed = terms_at(high)?.into_iter().zip(terms_at(low)?).filter(|(a, b)| a != b);
            let (mut rise, mut error) = (0.0, 0.0);
            for (a, b) in changed {
                rise += a - b;
                // A sum of the bare magnitudes could overflow, and the margin would then accept anything.
                error += 4.0 * f64::EPSILON * a.abs();
            }
            let estimate = rise / (high - low);
            let rounding = error / step;
            // A shorter step may not excuse the first gap by its greater rounding.
            let is_too_coarse =
                first.is_some_and(|first: f64| (first - gradient).abs() < 10.0 * rounding);
            if !is_too_coarse && self.agree([estimate, gradient], rounding) {
                return Ok(None);
            }
            first = first.or(Some(estimate));
        }
        Ok(first)
    }

    /// Each element of the outputs times a random weight, or 0 if it is infinite.
    fn terms(&self, leaves: &Leaves) -> Result<Tensor> {
        let mut outputs = (self.function)(leaves)?;
        outputs.retain(Tensor::is_trainable);
        if outputs.is_empty() {
            return Err(refusal("no output is a float that is not frozen"));
        }
        let random = Generator::new(self.options.seed.wrapping_add(self.number as u64))?;
        let weighted = |output: &Tensor| {
            let signed = random.uniform(output.sizes(), DType::F64)?.sub(0.5)?;
            let output = output.to(DType::F64)?;
            // No weight is near 0, where it would hide its element.
            output.masked_fill(&output.isinf()?, 0)?.mul(signed.add(signed.sign()?)?)
        };
        Tensor::cat_flat(outputs.iter().map(weighted).collect::<Result<Vec<_>>>()?)
    }

    fn loss(&self, leaves: &Leaves) -> Result<Tensor> {
        self.terms(leaves)?.sum_all()
    }

    fn gradients(&self, leaves: &Leaves) -> Result<Leaves> {
        grad(leaves, |leaves| self.loss(leaves))
    }

    /// The gradients, once they and the outputs have been compared with the interpreter's.
    fn compiled_gradients(&self) -> Result<Leaves> {
        let both = |leaves: &Leaves| Ok((self.gradients(leaves)?, (self.function)(leaves)?));
        let compiled = jit(both).backend(Backend::Checked).call(self.point)?;
        let interpreted = jit(both).backend(Backend::Interpreter).call(self.point)?;
        let pairs = tree::leaves(&interpreted).into_iter().zip(tree::leaves(&compiled));
        // The outputs come first, since a fault there spoils the gradients too.
        for (leaf, (expected, found)) in pairs.enumerate().rev() {
            let expected = expected.to(DType::F64)?.to_vec::<f64>()?;
            let numbers = found.to(DType::F64)?.to_vec::<f64>()?;
            for (element, (a, b)) in expected.into_iter().zip(numbers).enumerate() {
                if !((a.is_nan() && b.is_nan()) || self.agree([a, b], 0.0)) {
                    return Err(self.discrepancy(Interpreter, (leaf, element), &found, [a, b]));
                }
            }
        }
        Ok(compiled.0)
    }

    fn agree(&self, [a, b]: [f64; 2], rounding: f64) -> bool {
        let margin =
            self.options.relative * a.abs().max(b.abs()) + self.options.absolute + rounding;
        a == b || ((a - b).is_finite() && (a - b).abs() <= margin)
    }

    /// The error for one element of a `leaf` with the shape of `like`. Leaves are numbered through the point,
    /// and then through the outputs.
    fn discrepancy(
        &self,
        comparison: Comparison,
        (leaf, mut number): (usize, usize),
        like: &Tensor,
        [expected, found]: [f64; 2],
    ) -> Error {
        let mut element = like.shape();
        for size in element.iter_mut().rev() {
            (*size, number) = (number % *size, number / *size);
        }
        let (order, name) = match self.names.get(leaf) {
            Some(name) => (self.number, name.clone()),
            None => (self.number - 1, format!("output {}", leaf - self.names.len())),
        };
        Discrepancy { comparison, order, name, element, expected, found }.into_error()
    }
}

/// The positions below `len`, or `most` of them if there are more. A sample includes both ends, and steps by
/// a number that shares no factor with `len`, so that it favours no column.
fn sample(len: usize, most: usize) -> Vec<usize> {
    fn gcd(a: usize, b: usize) -> usize {
        if b == 0 { a } else { gcd(b, a % b) }
    }
    if len <= most {
        return (0..len).collect();
    }
    let step = (len * 5 / 8..).find(|&step| gcd(len, step) == 1).expect("`len + 1` would do");
    let walk = std::iter::successors(Some(0), |position| Some((position + step) % len));
    [len - 1].into_iter().chain(walk.filter(|&position| position != len - 1)).take(most).collect()
}

/// `leaves`, with one element of one of them set to `value`.
fn with_element(leaves: &Leaves, (leaf, element): (usize, usize), value: f64) -> Result<Leaves> {
    let old = &leaves[leaf];
    let mut values = old.to_vec::<f64>()?;
    values[element] = value;
    let mut changed = leaves.clone();
    changed[leaf] =
        Tensor::from_vec(values, old.shape())?.to_device(old.device())?.marked_like(old);
    Ok(changed)
}
