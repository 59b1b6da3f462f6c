//! Elementwise functions of one tensor.

use cranegrad_ir::{DType, Op, UnaryOp};

use super::promote::{elementwise, float_result_dtype};
use crate::error::Result;
use crate::tensor::Tensor;
use crate::tensor::trace::op;

/// Declares operations that are one primitive, which the method `$rule` applies.
macro_rules! primitives {
    ($rule:ident: $($(#[$doc:meta])* $name:ident = $function:ident;)*) => {
        impl Tensor {$(
            $(#[$doc])*
            #[track_caller]
            pub fn $name(&self) -> Result<Tensor> {
                op(stringify!($name), [self], || self.$rule(UnaryOp::$function))
            }
        )*}
    };
}

primitives! { in_own_dtype:
    /// `-self`.
    neg = Neg;
    /// The absolute value. Its gradient at 0 is 0.
    abs = Abs;
}

primitives! { in_float:
    /// `e` to the power of each element.
    exp = Exp;
    /// `exp(self) - 1`, accurate near 0.
    expm1 = Expm1;
    /// The natural logarithm.
    log = Log;
    /// `log(1 + self)`, accurate near 0.
    log1p = Log1p;
    /// The square root.
    sqrt = Sqrt;
    /// The sine.
    sin = Sin;
    /// The cosine.
    cos = Cos;
    /// The hyperbolic tangent.
    tanh = Tanh;
    /// `1 / (1 + exp(-self))`.
    sigmoid = Sigmoid;
    /// The error function.
    erf = Erf;
}

primitives! { unless_integer:
    /// Rounds down.
    floor = Floor;
    /// Rounds up.
    ceil = Ceil;
    /// Rounds to nearest, with ties to even.
    round = Round;
    /// Rounds towards zero.
    trunc = Trunc;
}

impl Tensor {
    /// -1, 0 or 1, by the sign of each element. A NaN gives 0. The gradient is zero.
    #[track_caller]
    pub fn sign(&self) -> Result<Tensor> {
        op("sign", [self], || match self.dtype() {
            DType::Bool => Ok(self.clone()),
            dtype => self.gt(0)?.to(dtype)?.sub(self.lt(0)?.to(dtype)?)?.flat_in(self),
        })
    }

    /// `1 / self`.
    #[track_caller]
    pub fn reciprocal(&self) -> Result<Tensor> {
        op("reciprocal", [self], || Tensor::from(1).div(self))
    }

    /// `1 / sqrt(self)`.
    #[track_caller]
    pub fn rsqrt(&self) -> Result<Tensor> {
        op("rsqrt", [self], || match self.dtype().narrow_format() {
            Some(_) => self.in_wide_float(Tensor::rsqrt),
            None => self.sqrt()?.reciprocal(),
        })
    }

    /// This tensor's values, with a zero gradient for `operand`. Unlike a detached result, it is on
    /// the tape if `operand` is.
    pub(super) fn flat_in(&self, operand: &Tensor) -> Result<Tensor> {
        Tensor::from(true).choose(self, operand)
    }

    fn in_own_dtype(&self, function: UnaryOp) -> Result<Tensor> {
        elementwise(Op::Unary(function), &[self], self.dtype())
    }

    fn in_float(&self, function: UnaryOp) -> Result<Tensor> {
        elementwise(Op::Unary(function), &[self], float_result_dtype(&[self])?)
    }

    fn unless_integer(&self, function: UnaryOp) -> Result<Tensor> {
        if self.dtype().is_int() { Ok(self.clone()) } else { self.in_own_dtype(function) }
    }
}
