//! What instructions compute, apart from where their operands come from.

mod atomic;
mod compare;
mod convert;
mod float;
mod format;
mod integer;

pub(crate) use atomic::AtomicOp;
pub(crate) use compare::Comparison;
pub(crate) use convert::{Clamp, Conversion};
pub(crate) use float::FloatOp;
pub(crate) use format::Rounding;
pub(crate) use integer::{IntegerOp, Product};

use crate::lanes::{self, Lanes, Mask};
use crate::types::{F64, Type};

/// A function of up to four operands, applied to each lane.
#[derive(Clone, Copy)]
pub(crate) enum Function {
    Integer(IntegerOp, Type),
    Float(FloatOp, Type),
    Compare(Comparison, Type),
    Convert(Conversion),
}

impl Function {
    pub fn apply(self, active: Mask, operands: [&Lanes; 4]) -> Lanes {
        let [a, b, ..] = operands;
        match self {
            Function::Integer(op, ty) => op.apply(ty, active, operands),
            Function::Float(op, F64) => op.apply::<f64>(active, operands),
            Function::Float(op, _) => op.apply::<f32>(active, operands),
            Function::Compare(comparison, ty) => comparison.apply(ty, active, a, b),
            Function::Convert(conversion) => lanes::map(active, |i| conversion.apply(a[i], b[i])),
        }
    }

    /// The lanes in which the ISA leaves the result to the machine.
    pub fn unspecified(self, [a, b, ..]: [&Lanes; 4]) -> Mask {
        let Function::Integer(IntegerOp::Div | IntegerOp::Rem, ty) = self else { return 0 };
        let overflows = |i: usize| a[i] == ty.sign_bit() && ty.integer(b[i]) == -1;
        lanes::those_where(|i| b[i] == 0 || overflows(i))
    }
}
