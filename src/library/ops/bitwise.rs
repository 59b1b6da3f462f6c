//! Operations on the bits of integers.

use cranegrad_ir::{BinaryOp, Op};

use super::promote::binary_op;
use crate::error::Result;
use crate::tensor::Tensor;

macro_rules! bitwise {
    ($($(#[$doc:meta])* $name:ident = $function:ident;)*) => {
        impl Tensor {$(
            $(#[$doc])*
            pub fn $name(&self, other: impl Into<Tensor>) -> Result<Tensor> {
                binary_op(stringify!($name), Op::Binary(BinaryOp::$function), [self, &other.into()])
            }
        )*}
    };
}

bitwise! {
    /// `self & other`, of integers or bools.
    bitwise_and = And;
    /// `self | other`, of integers or bools.
    bitwise_or = Or;
    /// `self ^ other`, of integers or bools.
    bitwise_xor = Xor;
    /// `self << other`, of integers. A count that is negative or too large gives 0.
    ///
    /// As in PyTorch, a Rust number first wraps to the tensor's dtype: for a `u8`, 256 is 0.
    bitwise_left_shift = Shl;
    /// `self >> other`, of integers. A count that is negative or too large leaves only the sign.
    ///
    /// A Rust number wraps first, as for [`bitwise_left_shift`](Tensor::bitwise_left_shift).
    bitwise_right_shift = Shr;
}
