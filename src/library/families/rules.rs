//! Refusing bad operands and bad names of options.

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

/// Implements `FromStr` for an option's enum. The error for any other name starts with `$rule`.
macro_rules! impl_from_str {
    ($option:ty, $rule:literal, { $($name:literal => $value:expr,)+ }) => {
        impl std::str::FromStr for $option {
            type Err = cranegrad::Error;

            fn from_str(name: &str) -> cranegrad::Result<Self> {
                let cause = match name {
                    $($name => return Ok($value),)+
                    _ => format!("{}, not `{name}`", $rule),
                };
                Err(cranegrad::Error::new(cranegrad::ErrorKind::Argument, cause))
            }
        }
    };
}

pub(crate) use impl_from_str;

/// The scalar parameter `name`: a number or a tensor of rank 0, which gets no gradient.
pub(super) fn scalar(value: &Tensor, name: &str) -> Result<Tensor> {
    require!(value.rank() == 0, Shape, "{name} must be a number, or have rank 0");
    value.detach()
}
