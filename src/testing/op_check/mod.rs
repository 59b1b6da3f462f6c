//! Checking a custom op whole: its gradients, and all that it declares or may be used in.

mod modes;
mod others;
mod sizes;

use std::sync::Arc;

use super::gradcheck::{Leaves, Subject, widened};
use super::{Coverage, Discrepancy, GradcheckOptions};
use crate::error::{Error, ErrorKind, Result};
use crate::transforms::custom::{CustomOp, call_shared};
use crate::{DType, Tensor};

/// The options of [`check_op_with`].
#[derive(Clone, Copy, Debug, Default)]
#[must_use]
pub struct OpOptions {
    gradcheck: GradcheckOptions,
    is_straight_through: bool,
    are_sizes_fixed: bool,
    are_values_fixed: bool,
}

impl OpOptions {
    /// The options of the gradient check, whose tolerances hold for every comparison.
    pub fn gradcheck(self, gradcheck: GradcheckOptions) -> Self {
        Self { gradcheck, ..self }
    }

    /// For an op whose backward is not meant to be its derivative. It is then only compared with itself.
    pub fn straight_through(self) -> Self {
        Self { is_straight_through: true, ..self }
    }

    /// For an op that is meant for these very shapes. No others are tried.
    pub fn fixed_sizes(self) -> Self {
        Self { are_sizes_fixed: true, ..self }
    }

    /// For an op that is meant only for values like those given. No scalar changes, and no input is shifted.
    pub fn fixed_values(self) -> Self {
        Self { are_values_fixed: true, ..self }
    }
}

/// What a check of an op that passed has covered.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct OpCoverage {
    /// That of the gradient check on the given inputs.
    pub gradcheck: Coverage,
    /// Whether `vmap` was compared too. An opaque op that is not pure and has no rule has none.
    pub has_vmap: bool,
    /// Whether a route was compared with the op's own forward and backward, on some inputs.
    pub has_routes: bool,
    /// Each size that was changed, and to what.
    pub sizes: Vec<(usize, usize)>,
    /// The changes of size that the op refused.
    pub refused_sizes: Vec<(usize, usize)>,
    /// The sizes that need not be dynamic, and for each value of which the op compiles again.
    pub static_sizes: Vec<usize>,
}

/// Checks a custom op on `inputs`, and on others like them. Numbers and frozen tensors get no gradient.
///
/// | checked | against |
/// | --- | --- |
/// | gradients, dtypes and layouts | all that [`gradcheck`](super::gradcheck) does |
/// | a second call, which a pure op promises to give the same | the first |
/// | the tape, and a split program | `jit` |
/// | each route | the interpreter, and the op's own forward and backward |
/// | `vmap`, over all the inputs and over some | a loop |
/// | other scalars, large values, other sizes, a further dim and broadcasting | finite differences, `f64` and the routes again |
/// | dynamic sizes | static ones; and it must not compile again for each |
///
/// Dims of equal size change together, so give the others different sizes. If an input has dims that are
/// declared [dynamic](Tensor::dynamic), only those change. Otherwise each does, and the first is dynamic.
///
/// ```
/// use cranegrad::custom::{Context, CustomOp};
/// use cranegrad::testing::check_op;
/// use cranegrad::{Result, Tensor};
///
/// struct Scale;
///
/// impl CustomOp for Scale {
///     fn forward(&self, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
///         Ok(vec![inputs[0].mul(&inputs[1])?])
///     }
///
///     fn backward(&self, _: &Context, grads: &[Tensor]) -> Result<Vec<Option<Tensor>>> {
///         Ok(vec![Some(grads[0].mul(2)?), None])
///     }
/// }
///
/// let x = Tensor::from_slice(&[0.5_f32, 2.0], [2])?;
/// let error = check_op(Scale, [x, 2.0.into()]).unwrap_err();
/// assert!(error.to_string().starts_with("check_op(Scale): with `inputs[1]` changed to 1.5"), "{error}");
/// # Ok::<(), cranegrad::Error>(())
/// ```
pub fn check_op(
    op: impl CustomOp,
    inputs: impl IntoIterator<Item = impl Into<Tensor>>,
) -> Result<OpCoverage> {
    check_op_with(op, inputs, OpOptions::default())
}

/// [`check_op`], with options.
pub fn check_op_with(
    op: impl CustomOp,
    inputs: impl IntoIterator<Item = impl Into<Tensor>>,
    options: OpOptions,
) -> Result<OpCoverage> {
    let op: Arc<dyn CustomOp> = Arc::new(op);
    let frozen_if_number = |x: Tensor| x.frozen(x.is_frozen() || x.marks().weak);
    let inputs = Vec::from_iter(inputs.into_iter().map(Into::into).map(frozen_if_number));
    check(&op, &inputs, options).map_err(|error| {
        let discrepancy = Discrepancy::of(&error).cloned();
        let message = error.to_string();
        let renamed = Error::new(error.kind(), message.trim_start_matches("gradcheck: "));
        let renamed = renamed.in_op("check_op", [op.name()]);
        if let Some(discrepancy) = discrepancy {
            renamed.with_payload(discrepancy)
        } else {
            renamed
        }
    })
}

struct OpCheck<'a> {
    op: &'a Arc<dyn CustomOp>,
    subject: Subject<'a>,
    options: OpOptions,
}

fn check(op: &Arc<dyn CustomOp>, inputs: &[Tensor], options: OpOptions) -> Result<OpCoverage> {
    let function = &|inputs: &Leaves| call_shared(op.clone(), inputs);
    let names = &Vec::from_iter((0..inputs.len()).map(|input| format!("inputs[{input}]")));
    let subject = Subject { function, names, options: options.gradcheck };
    let check = OpCheck { op, subject, options };

    let inputs_given = options.gradcheck.admit(inputs)?;
    let given = match (subject.point(inputs_given.clone()), widened(&inputs_given, DType::F64)) {
        (Err(error), Some(wide)) if error.kind() == ErrorKind::DType => {
            subject.point(wide).or(Err(error))?
        }
        (given, _) => given?,
    };
    check.repeated(&given)?;
    let has_routes = check.routes(&given)?;
    let (point, gradcheck) = match options.is_straight_through {
        true => (given, Coverage { has_own_dtypes: true, ..Coverage::NONE }),
        false => subject.check_derivatives(given.inputs, false)?,
    };
    let mut coverage = OpCoverage {
        gradcheck: Coverage { layouts: subject.check_uses(&point)?, ..gradcheck },
        has_routes,
        has_vmap: check.mapped(&point)?,
        sizes: Vec::new(),
        refused_sizes: Vec::new(),
        static_sizes: Vec::new(),
    };
    check.by_tape_and_split(&point)?;
    if !options.are_values_fixed {
        check.other_scalars(&point, &mut coverage)?;
        check.shifted(&point, &mut coverage)?;
    }
    if !options.are_sizes_fixed {
        check.other_sizes(inputs, &point, &mut coverage)?;
        check.other_shapes(&point, &mut coverage)?;
    }
    Ok(coverage)
}
