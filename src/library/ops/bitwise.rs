//! Operations on the bits of integers.

use cranegrad_ir::{BinaryOp, Op, UnaryOp};

use super::promote::{binary_ops, elementwise};
use crate::error::Result;
use crate::tensor::Tensor;
use crate::tensor::trace::op;

binary_ops! {
    /// `self & other`, of integers or bools.
    bitwise_and = Op::Binary(BinaryOp::And);
    /// `self | other`, of integers or bools.
    bitwise_or = Op::Binary(BinaryOp::Or);
    /// `self ^ other`, of integers or bools.
    bitwise_xor = Op::Binary(BinaryOp::Xor);
    /// `self << other`, of integers. A count that is negative or too large gives 0.
    ///
    /// As in PyTorch, a Rust number first wraps to the tensor's dtype: for a `u8`, 256 is 0.
    bitwise_left_shift = Op::Binary(BinaryOp::Shl);
    /// `self >> other`, of integers. A count that is negative or too large leaves only the sign.
    ///
    /// A Rust number wraps first, as for [`bitwise_left_shift`](Tensor::bitwise_left_shift).
    bitwise_right_shift = Op::Binary(BinaryOp::Shr);
}

impl Tensor {
    /// `!self`, of integers or bools.
    #[track_caller]
    pub fn bitwise_not(&self) -> Result<Tensor> {
        op("bitwise_not", [self], || elementwise(Op::Unary(UnaryOp::Not), &[self], self.dtype()))
    }
}
