//! Zeros that stand for no gradient, as `None` does in PyTorch.
//!
//! The mark is on the root, not on the handle, so that a write through any handle or view ends it.

use std::sync::atomic::Ordering;

use cranegrad_ir::{BinaryOp, Op, ReduceOp, UnaryOp};

use super::{Backing, Tensor};
use crate::tensor::trace;

impl Tensor {
    /// Whether this is the gradient of a parameter that the loss does not reach, for which PyTorch
    /// has `None`. It holds ordinary zeros, but an [optimiser](crate::optim) skips its parameter.
    ///
    /// Its views, copies, casts and multiples are unreached too, as are sums of such tensors, into
    /// and out of [`jit`](crate::jit) and [`vmap`](crate::vmap). Whatever else is computed from it is
    /// not. A compiled call that writes to it ends the mark, and a traced function sees the mark of an
    /// argument, but not that of a stored tensor which it captures.
    ///
    /// ```
    /// use cranegrad::{Tensor, grad};
    ///
    /// let params = [Tensor::from_slice(&[1.0_f32], [1])?, Tensor::from_slice(&[2.0_f32], [1])?];
    /// let [used, unused] = grad(&params, |[used, _]| used.mul(0))?;
    /// assert!(!used.is_unreached() && unused.mul(0.5)?.is_unreached());
    /// assert!(!unused.add(&used)?.is_unreached());
    /// # Ok::<(), cranegrad::Error>(())
    /// ```
    pub fn is_unreached(&self) -> bool {
        let root = self.root();
        // A program outlives its trace, and the storage that it captures may be written meanwhile.
        let is_captured = || matches!(root.backing(), Backing::Stored(_)) && trace::is_open();
        root.node.is_unreached.load(Ordering::Relaxed) && !is_captured()
    }

    /// This tensor, marked if `is_unreached`. All the elements of its root must then be so.
    pub(crate) fn unreached_if(self, is_unreached: bool) -> Tensor {
        if is_unreached {
            self.root().node.is_unreached.store(true, Ordering::Relaxed);
        }
        self
    }

    /// Ends the mark, for a write: on the root, and on the argument that the root stands for.
    pub(crate) fn unmark_unreached(&self) {
        let root = self.root();
        root.node.is_unreached.store(false, Ordering::Relaxed);
        if let Backing::Traced(traced) = root.backing() {
            traced.stands_for.iter().for_each(Tensor::unmark_unreached);
        }
    }

    /// Whether `op(operands)` is unreached.
    pub(crate) fn gives_unreached(op: &Op, operands: &[&Tensor]) -> bool {
        let mut marks = operands.iter().map(|operand| operand.is_unreached());
        match op {
            Op::Binary(BinaryOp::Mul) | Op::Matmul => marks.any(|mark| mark),
            Op::Binary(BinaryOp::Add | BinaryOp::Sub) | Op::Concat(_) => marks.all(|mark| mark),
            Op::Binary(BinaryOp::Div)
            | Op::Unary(UnaryOp::Neg)
            | Op::Reduce(ReduceOp::Sum, _)
            | Op::Convert(_)
            | Op::Copy => marks.next() == Some(true),
            _ => false,
        }
    }
}
