//! Checking a function's derivatives.
//!
//! The outputs are summed with random weights, so that one gradient shows a fault in any of them.
//! The gradient is then itself the function that the next order checks.

mod dtypes;
mod leaf;
mod order;
mod precision;
mod report;
mod slope;
mod subject;
mod uses;

pub(super) use dtypes::widened;
pub(super) use leaf::{Leaf, Noise};
pub use report::{Comparison, Coverage, Discrepancy};
pub(super) use subject::{Leaves, Point, Subject, pull_back};
pub(super) use uses::failed;

use crate::Tensor;
use crate::error::{Error, Result, error};
use crate::tensor::trace;
use crate::tensor::tree::{self, Tree, Visitor};

/// The options of [`gradcheck_with`].
#[derive(Clone, Copy, Debug)]
#[must_use]
#[non_exhaustive]
pub struct GradcheckOptions {
    order: usize,
    step: f64,
    relative: f64,
    absolute: f64,
    max_elements: usize,
    seed: u64,
}

impl Default for GradcheckOptions {
    fn default() -> Self {
        GradcheckOptions {
            order: 1,
            step: 1e-6,
            relative: 1e-5,
            absolute: 1e-7,
            max_elements: 1000,
            seed: 0,
        }
    }
}

impl GradcheckOptions {
    /// The highest order of derivative to check. By default 1.
    pub fn order(self, order: usize) -> Self {
        Self { order, ..self }
    }

    /// How far finite differences in `f64` move an element, or that times its magnitude if this is above 1.
    /// By default 1e-6.
    pub fn step(self, step: f64) -> Self {
        Self { step, ..self }
    }

    /// Two values may differ by `relative` times the larger, plus `absolute`, plus the rounding of
    /// finite differences or of a narrower dtype. By default 1e-5 and 1e-7.
    pub fn tolerance(self, relative: f64, absolute: f64) -> Self {
        Self { relative, absolute, ..self }
    }

    /// The most elements of one input to move in turn. A larger input is sampled. By default 1,000.
    pub fn max_elements(self, max_elements: usize) -> Self {
        Self { max_elements, ..self }
    }

    /// The seed of the outputs' weights. By default 0.
    pub fn seed(self, seed: u64) -> Self {
        Self { seed, ..self }
    }
}

/// Checks the gradient of `function` at `params`.
///
/// With every float converted to `f64`, compiled code must agree with the interpreter, and reverse mode
/// with finite differences and with forward mode, if the function has one. The results in the parameters'
/// own dtypes must then agree with those. A function that cannot compute in `f64` is checked in its own
/// dtypes alone. Last, strided, expanded and aliased inputs and cotangents must make no difference.
///
/// Frozen leaves are not differentiated. The function may write to its parameters, since it gets copies,
/// but it must give the same results each time. Floats that it captures are not converted, so pass them as
/// frozen parameters. Infinite outputs are left out, and NaN is a failure.
///
/// The first disagreement is an error, which [`Discrepancy::of`] takes apart.
///
/// ```
/// use cranegrad::Tensor;
/// use cranegrad::testing::gradcheck;
///
/// let x = Tensor::from_slice(&[0.5_f32, 2.0], [2])?;
/// gradcheck(&x, |x| x.mul(x.sin()?))?;
/// let error = gradcheck(&x, |x| x.mul(x.sin()?.detach()?)).unwrap_err();
/// assert!(error.to_string().starts_with("gradcheck: the gradient of `params` at [0]"));
/// # Ok::<(), cranegrad::Error>(())
/// ```
pub fn gradcheck<T: Tree, R: Tree>(
    params: &T,
    function: impl Fn(&T) -> Result<R>,
) -> Result<Coverage> {
    gradcheck_with(params, GradcheckOptions::default(), function)
}

/// [`gradcheck`], with options.
pub fn gradcheck_with<T: Tree, R: Tree>(
    params: &T,
    options: GradcheckOptions,
    function: impl Fn(&T) -> Result<R>,
) -> Result<Coverage> {
    let Visitor { leaves, names, .. } =
        Visitor::naming(|visitor| visitor.field(&"params", |visitor| params.visit(visitor)));
    let function =
        |leaves: &Leaves| Ok(tree::leaves(&function(&tree::with_leaves(params, leaves.clone())?)?));
    let subject =
        Subject { function: &function, names: &names.unwrap_or_default().leaves, options };
    let (point, coverage) = subject.check_derivatives(options.admit(&leaves)?, false)?;
    Ok(Coverage { layouts: subject.check_uses(&point)?, ..coverage })
}

impl GradcheckOptions {
    /// The values of `params`, if a check of them with these options could show anything.
    pub(super) fn admit(&self, params: &[Tensor]) -> Result<Vec<Leaf>> {
        if trace::is_open() {
            return Err(refusal("it reads data, so it cannot run in a trace"));
        }
        if !(self.order > 0 && self.max_elements > 0 && self.step > 0.0) {
            return Err(refusal("the order, the step and the number of elements must be positive"));
        }
        if !params.iter().any(Tensor::is_trainable) {
            return Err(refusal("no parameter is a float that is not frozen"));
        }
        Leaf::all_of(params)
    }
}

fn refusal(cause: &str) -> Error {
    error!(Argument, "{cause}").named("gradcheck")
}
