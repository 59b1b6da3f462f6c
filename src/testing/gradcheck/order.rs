//! The comparisons at one order of derivative.

use super::{Checked, Comparison, Discrepancy, GradcheckOptions};
use crate::error::{Error, ErrorKind, Result, error};
use crate::{Backend, DType, Generator, Tensor, grad, jit, jvp, tree};

type Leaves = Vec<Tensor>;

/// The check of the first derivative of `function`, which is itself a derivative unless `number` is 1.
pub(super) struct Order<'a> {
    pub number: usize,
    pub function: &'a dyn Fn(&Leaves) -> Result<Leaves>,
    pub point: &'a Leaves,
    /// Of each leaf of the point.
    pub names: &'a [String],
    pub options: GradcheckOptions,
}

impl Order<'_> {
    /// Checks this order, and those above it.
    pub fn check(&self) -> Result<Checked> {
        let gradients = self.compiled_gradients()?;
        let sums = jit(|leaves: &Leaves| self.weighted_sums(leaves));
        let slope = jit(|(leaves, tangents): (&Leaves, &Leaves)| {
            Ok(jvp(leaves, tangents, |leaves| self.loss(leaves))?.1)
        });
        let zeros = tree::map(self.point, |x| x.full_like(0))?;
        let has_forward_mode = match slope.call((self.point, &zeros)) {
            Err(error) if error.kind() == ErrorKind::Gradient => false,
            outcome => outcome.map(|_| true)?,
        };

        let mut checked = Checked { elements: 0, has_forward_mode };
        for (input, x) in self.point.iter().enumerate().filter(|(_, x)| x.is_trainable()) {
            let (values, gradient) = (x.to_vec::<f64>()?, gradients[input].to_vec::<f64>()?);
            for element in
                (0..values.len()).step_by(values.len().div_ceil(self.options.max_elements).max(1))
            {
                let compare = |comparison, expected, rounding| {
                    self.compare(
                        comparison,
                        (input, element),
                        [expected, gradient[element]],
                        rounding,
                    )
                };
                let height = |value| -> Result<_> {
                    let (sum, magnitude) =
                        sums.call(&with_element(self.point, (input, element), value)?)?;
                    Ok((sum.item::<f64>()?, magnitude.item::<f64>()?))
                };
                let step = self.options.step * values[element].abs().max(1.0);
                let ((above, magnitude), (below, _)) =
                    (height(values[element] + step)?, height(values[element] - step)?);
                compare(
                    Comparison::FiniteDifferences,
                    (above - below) / (2.0 * step),
                    4.0 * f64::EPSILON * magnitude / step,
                )?;
                if has_forward_mode {
                    let tangents = with_element(&zeros, (input, element), 1.0)?;
                    compare(
                        Comparison::ForwardMode,
                        slope.call((self.point, &tangents))?.item()?,
                        0.0,
                    )?;
                }
                checked.elements += 1;
            }
        }
        if self.number < self.options.order {
            let higher = Order {
                number: self.number + 1,
                function: &|leaves| self.gradients(leaves),
                ..*self
            }
            .check()?;
            checked.elements += higher.elements;
            checked.has_forward_mode &= higher.has_forward_mode;
        }
        Ok(checked)
    }

    /// The sum of the outputs' finite elements, each with a weight, and the sum of those terms' magnitudes.
    fn weighted_sums(&self, leaves: &Leaves) -> Result<(Tensor, Tensor)> {
        let random = Generator::new(self.options.seed.wrapping_add(self.number as u64))?;
        let (mut sum, mut magnitude) =
            (Tensor::zeros([0; 0], DType::F64)?, Tensor::zeros([0; 0], DType::F64)?);
        let mut outputs = (self.function)(leaves)?;
        outputs.retain(Tensor::is_trainable);
        if outputs.is_empty() {
            return Err(error!(Argument, "no output is a float that is not frozen")
                .in_op("gradcheck", None::<&str>));
        }
        for output in outputs {
            let signed = random.uniform(output.sizes(), DType::F64)?.sub(0.5)?;
            // No weight is near 0, where it would hide its element.
            let weights = signed.add(signed.sign()?)?;
            let terms = output
                .r#where(&output.abs()?.lt(f64::INFINITY)?, 0)?
                .to(DType::F64)?
                .mul(weights)?;
            (sum, magnitude) =
                (sum.add(terms.sum_all()?)?, magnitude.add(terms.abs()?.sum_all()?)?);
        }
        Ok((sum, magnitude))
    }

    fn loss(&self, leaves: &Leaves) -> Result<Tensor> {
        Ok(self.weighted_sums(leaves)?.0)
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
            let [expected, numbers] =
                [expected.to(DType::F64)?.to_vec()?, found.to(DType::F64)?.to_vec()?];
            for (element, pair) in
                expected.into_iter().zip(numbers).map(<[f64; 2]>::from).enumerate()
            {
                if !(pair.iter().all(|x| x.is_nan()) || self.agree(pair, 0.0)) {
                    return Err(self.discrepancy(
                        Comparison::Interpreter,
                        (leaf, element),
                        &found,
                        pair,
                    ));
                }
            }
        }
        Ok(compiled.0)
    }

    fn compare(
        &self,
        comparison: Comparison,
        at: (usize, usize),
        pair: [f64; 2],
        rounding: f64,
    ) -> Result<()> {
        match self.agree(pair, rounding) {
            true => Ok(()),
            false => Err(self.discrepancy(comparison, at, &self.point[at.0], pair)),
        }
    }

    fn agree(&self, [a, b]: [f64; 2], rounding: f64) -> bool {
        let margin =
            self.options.relative * a.abs().max(b.abs()) + self.options.absolute + rounding;
        a == b || ((a - b).is_finite() && (a - b).abs() <= margin)
    }

    /// `leaf` counts through the point's leaves, and then the outputs. It has the shape of `like`.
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

/// `leaves`, with one element of one of them set to `value`.
fn with_element(leaves: &Leaves, (leaf, element): (usize, usize), value: f64) -> Result<Leaves> {
    let (mut changed, mut values) = (leaves.clone(), leaves[leaf].to_vec::<f64>()?);
    values[element] = value;
    changed[leaf] = Tensor::from_vec(values, leaves[leaf].shape())?.marked_like(&leaves[leaf]);
    Ok(changed)
}
