//! Refusing bad operands.

use cranegrad::{Result, Tensor};

/// Returns an error of the given kind, with a formatted cause, unless the condition holds.
macro_rules! require {
    ($holds:expr, $kind:ident, $($cause:tt)*) => {
        let holds: bool = $holds;
        if !holds {
            return Err(cranegrad::Error::new(cranegrad::ErrorKind::$kind, format_args!($($cause)*)));
        }
    };
}

pub(super) use require;

/// The scalar parameter `name`: a number or a tensor of rank 0, which gets no gradient.
pub(super) fn scalar(value: &Tensor, name: &str) -> Result<Tensor> {
    require!(value.rank() == 0, Shape, "{name} must be a number, or have rank 0");
    value.detach()
}
