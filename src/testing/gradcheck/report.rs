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
}

impl fmt::Display for Discrepancy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Discrepancy { name, element, expected, found, .. } = self;
        match self.order {
            0 => write!(f, "{name}")?,
            1 => write!(f, "the gradient of `{name}`")?,
            order => write!(f, "the gradient of order {order} of `{name}`")?,
        }
        let reference = match self.comparison {
            Comparison::FiniteDifferences => "finite differences give",
            Comparison::ForwardMode => "forward mode gives",
            Comparison::Interpreter => "the interpreter gives",
        };
        write!(f, " at {element:?} is {found:?}, but {reference} {expected:?}")
    }
}

impl Discrepancy {
    /// What a check found, if that is what `error` reports.
    pub fn of(error: &Error) -> Option<&Discrepancy> {
        error.payload()
    }

    pub(super) fn into_error(self) -> Error {
        Error::new(ErrorKind::Gradient, &self).named("gradcheck").with_payload(self)
    }
}
