//! What a gradient check finds.

use std::fmt;

use crate::{Error, ErrorKind};

/// What a check that passed has covered.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Coverage {
    /// How many elements of the inputs were moved, over all orders.
    pub elements: usize,
    /// Whether forward mode was compared too. An opaque op without a `jvp` rule has none.
    pub has_forward_mode: bool,
    /// Whether the function computed in `f64`. If not, finite differences were fitted in a narrower dtype,
    /// and show only larger faults.
    pub has_f64: bool,
    /// Whether it ran in the dtypes that the parameters have.
    pub has_own_dtypes: bool,
    /// How many arrangements of strided, expanded or aliased inputs and cotangents were tried.
    pub layouts: usize,
}

impl Coverage {
    pub(in crate::testing) const NONE: Coverage = Coverage {
        elements: 0,
        has_forward_mode: false,
        has_f64: false,
        has_own_dtypes: false,
        layouts: 0,
    };
}

/// The first element on which two ways to compute a value disagree.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Discrepancy {
    /// What gave [`expected`](Self::expected).
    pub comparison: Comparison,
    /// The order of the derivative; 0 for the function's own output.
    pub order: usize,
    /// The input's path, such as `params.0.bias`, or else `output` and a number.
    pub name: String,
    /// The element's position.
    pub element: Vec<usize>,
    /// What the reference gives.
    pub expected: f64,
    /// What compiled code gives, by reverse mode.
    pub found: f64,
    /// What was special about that run, such as `in bf16`. It is empty for a plain one.
    pub conditions: String,
}

/// The references of a check.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Comparison {
    /// Central differences.
    FiniteDifferences,
    /// [`jvp`](crate::jvp).
    ForwardMode,
    /// The reference interpreter, which also takes a routed op's traceable way.
    Interpreter,
    /// The same function on the same values in `f64`.
    F64,
    /// The same in `f32`, for a function that refuses `f64`.
    F32,
    /// A call on separate, row-major tensors of the same values.
    RowMajor,
    /// A call in which every input needs a gradient.
    AllGradients,
    /// A call with no other between its forward and its backward.
    LoneCall,
    /// An earlier call on the same inputs.
    EarlierCall,
    /// The op's own forward and backward, with no [route](crate::custom::CustomOp::route) taken.
    Unrouted,
    /// A call for each example, in place of [`vmap`](crate::vmap()).
    Loop,
    /// One [`jit`](crate::jit) program, with static sizes.
    Jit,
}

impl fmt::Display for Discrepancy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Discrepancy { name, element, expected, found, conditions, .. } = self;
        if !conditions.is_empty() {
            write!(f, "{conditions}, ")?;
        }
        match self.order {
            0 => write!(f, "{name}")?,
            1 => write!(f, "the gradient of `{name}`")?,
            order => write!(f, "the gradient of order {order} of `{name}`")?,
        }
        let reference = match self.comparison {
            Comparison::FiniteDifferences => "finite differences give",
            Comparison::ForwardMode => "forward mode gives",
            Comparison::Interpreter => "the interpreter gives",
            Comparison::F64 => "f64 gives",
            Comparison::F32 => "f32 gives",
            Comparison::RowMajor => "separate, row-major tensors give",
            Comparison::AllGradients => "a call with every gradient gives",
            Comparison::LoneCall => "a lone call gives",
            Comparison::EarlierCall => "an earlier call gave",
            Comparison::Unrouted => "the op's own forward and backward give",
            Comparison::Loop => "a loop gives",
            Comparison::Jit => "one program with static sizes gives",
        };
        write!(f, " at {element:?} is {found:?}, but {reference} {expected:?}")
    }
}

impl Discrepancy {
    /// What a check found, if that is what `error` reports.
    pub fn of(error: &Error) -> Option<&Discrepancy> {
        error.payload()
    }

    pub(in crate::testing) fn into_error(self) -> Error {
        Error::new(ErrorKind::Gradient, &self).named("gradcheck").with_payload(self)
    }
}
