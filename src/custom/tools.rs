//! What authors of operations need beside the trait.

use crate::trace::{self, Mode};
use crate::{Result, Tensor};

/// Runs `body` as the operation `name` on `operands`. Its errors name that operation, and not the
/// ones that it is made of, whether they come now or when a program runs.
pub fn named<'a, R>(
    name: &str,
    operands: impl IntoIterator<Item = &'a Tensor> + Clone,
    body: impl FnOnce() -> Result<R>,
) -> Result<R> {
    trace::named(name, operands, body)
}

/// Whether a [route](super::CustomOp::route) should prefer an opaque CPU kernel to a traceable way.
/// Not in a [strict](crate::Jit::strict) function, nor for the interpreter, which checks such kernels.
pub fn is_opaque_welcome() -> bool {
    let mode = Mode::current();
    !mode.is_strict && !mode.is_interpreted
}
