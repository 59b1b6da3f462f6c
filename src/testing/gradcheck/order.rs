//! The comparisons at one order of derivative.

use super::Comparison::{FiniteDifferences, ForwardMode, Interpreter};
use super::leaf::{Layout, Leaf};
use super::precision::Precision;
use super::slope::Claim;
use super::subject::{Function, Leaves, Subject};
use super::{Comparison, Coverage, Discrepancy, refusal};
use crate::error::{Error, ErrorKind, Result};
use crate::{Backend, DType, Generator, Tensor, grad, jit, jvp};

/// The check of the first derivative of `function`, which is itself a derivative unless `number` is 1.
pub(super) struct OrderCheck<'a> {
    pub subject: Subject<'a>,
    pub number: usize,
    pub function: &'a Function<'a>,
    pub inputs: &'a [Leaf],
    pub precision: Precision,
    /// See [`Claim::allows_kinks`].
    pub allows_kinks: bool,
}

impl OrderCheck<'_> {
    /// Checks this order, and those above it.
    pub fn check(&self) -> Result<Coverage> {
        let point = Leaf::tensors(self.inputs)?;
        let gradients = self.compiled_gradients(&point)?;
        let terms = jit(|leaves: &Leaves| self.terms(leaves));
        let slope = jit(|(leaves, tangents): (&Leaves, &Leaves)| {
            Ok(jvp(leaves, tangents, |leaves| self.loss(leaves))?.1)
        });
        let zeros = Vec::from_iter(self.inputs.iter().map(|x| x.map(x.dtype(), |_, _| 0.0)));
        let no_tangents = Leaf::tensors(&zeros)?;
        let has_forward_mode = match slope.call((&point, &no_tangents)) {
            Err(error) if error.kind() == ErrorKind::Gradient => false,
            outcome => outcome.map(|_| true)?,
        };

        let mut coverage = Coverage { has_forward_mode, ..Coverage::NONE };
        for (input, x) in self.inputs.iter().enumerate().filter(|(_, x)| x.is_trainable()) {
            let (values, scale) = (x.values.elements(), gradients[input].scale());
            for element in sample(values.len(), self.subject.options.max_elements) {
                let (at, gradient) =
                    ((input, element), gradients[input].values.elements()[element].to_f64());
                let rounding = self.rounding(gradient, scale);
                let (value, dtype) = (values[element].to_f64(), x.dtype());
                let claim =
                    Claim { value, dtype, gradient, rounding, allows_kinks: self.allows_kinks };
                let terms_at = |value| terms.call(&with_element(&point, x, at, value)?)?.to_vec();
                let contrary = match self.precision.is_f64() {
                    true => self.subject.contrary_difference(claim, &terms_at)?,
                    false => self.subject.contrary_fit(claim, self.precision, &terms_at)?,
                };
                if let Some(estimate) = contrary {
                    let found = self.subject.discrepancy(
                        FiniteDifferences,
                        self.number,
                        at,
                        x.dims(),
                        [estimate, gradient],
                    );
                    let conditions = self.doubts(x, &gradients[self.inputs.len()..]);
                    return Err(Discrepancy { conditions, ..found }.into_error());
                }
                if has_forward_mode {
                    let tangents = with_element(&no_tangents, &zeros[input], at, 1.0)?;
                    let pair = [slope.call((&point, &tangents))?.item()?, gradient];
                    if !self.subject.agree(pair, rounding) {
                        return Err(self.discrepancy(ForwardMode, at, x, pair));
                    }
                }
                coverage.elements += 1;
            }
        }
        if self.number < self.subject.options.order {
            let function = &|leaves: &Leaves| self.gradients(leaves);
            let higher = OrderCheck { number: self.number + 1, function, ..*self }.check()?;
            coverage.elements += higher.elements;
            coverage.has_forward_mode &= higher.has_forward_mode;
        }
        Ok(coverage)
    }

    /// What else than a wrong backward may have put finite differences by `input` off.
    fn doubts(&self, input: &Leaf, outputs: &[Leaf]) -> String {
        match outputs.iter().position(|output| output.numbers().any(f64::is_nan)) {
            Some(output) if self.number == 1 => format!("where output {output} has a NaN"),
            _ if input.marks.weak => "for a number that is not frozen".into(),
            _ if !self.precision.is_f64() => {
                format!("by slopes that are fitted in {}", self.precision.dtype)
            }
            _ => String::new(),
        }
    }

    /// What two ways to compute an element may differ by. In `f64`, the options alone say that.
    fn rounding(&self, value: f64, scale: f64) -> f64 {
        if self.precision.is_f64() { 0.0 } else { self.precision.margin(value, scale) }
    }

    /// Each element of the outputs times a random weight, or 0 if it is infinite.
    fn terms(&self, leaves: &Leaves) -> Result<Tensor> {
        let mut outputs = (self.function)(leaves)?;
        outputs.retain(Tensor::is_trainable);
        if outputs.is_empty() {
            return Err(refusal("no output is a float that is not frozen"));
        }
        let random = Generator::new(self.subject.options.seed.wrapping_add(self.number as u64))?;
        let weighted = |output: &Tensor| {
            let signed = random.uniform(output.sizes(), DType::F64)?.sub(0.5)?;
            // No weight is near 0, where it would hide its element. Backward gets it in the output's dtype.
            let weights = signed.add(signed.sign()?)?.to(output.dtype())?.to(DType::F64)?;
            let output = output.to(DType::F64)?;
            output.masked_fill(&output.isinf()?, 0)?.mul(weights)
        };
        Tensor::cat_flat(outputs.iter().map(weighted).collect::<Result<Vec<_>>>()?)
    }

    fn loss(&self, leaves: &Leaves) -> Result<Tensor> {
        self.terms(leaves)?.sum_all()
    }

    fn gradients(&self, leaves: &Leaves) -> Result<Leaves> {
        grad(leaves, |leaves| self.loss(leaves))
    }

    /// The gradients and then the outputs, once they have been compared with the interpreter's.
    fn compiled_gradients(&self, point: &Leaves) -> Result<Vec<Leaf>> {
        let both =
            |leaves: &Leaves| Ok([self.gradients(leaves)?, (self.function)(leaves)?].concat());
        let compiled = Leaf::all_of(&jit(both).backend(Backend::Checked).call(point)?)?;
        let interpreted = Leaf::all_of(&jit(both).backend(Backend::Interpreter).call(point)?)?;
        // The outputs come first, since a fault there spoils the gradients too.
        for (leaf, (expected, found)) in interpreted.iter().zip(&compiled).enumerate().rev() {
            let scale = expected.scale();
            for (element, (a, b)) in expected.numbers().zip(found.numbers()).enumerate() {
                let rounding = if found.dtype().is_float() { self.rounding(a, scale) } else { 0.0 };
                if !self.subject.agree([a, b], rounding) {
                    return Err(self.discrepancy(Interpreter, (leaf, element), found, [a, b]));
                }
            }
        }
        Ok(compiled)
    }

    fn discrepancy(
        &self,
        comparison: Comparison,
        at: (usize, usize),
        like: &Leaf,
        pair: [f64; 2],
    ) -> Error {
        self.subject.discrepancy(comparison, self.number, at, like.dims(), pair).into_error()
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

/// `tensors`, with one element of one of them set to `value`. That one has the values of `old`.
fn with_element(
    tensors: &Leaves,
    old: &Leaf,
    (leaf, element): (usize, usize),
    value: f64,
) -> Result<Leaves> {
    let new = old.map(old.dtype(), |at, own| if at == element { value } else { own });
    let mut changed = tensors.clone();
    changed[leaf] = new.tensor(Layout::RowMajor)?;
    Ok(changed)
}
