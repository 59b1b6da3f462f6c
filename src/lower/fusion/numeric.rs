//! Elementwise primitives of any dtype, in terms of the five register classes.
//!
//! A narrow integer is held extended to 32 bits, and wrapped after each operation. A narrow float
//! is held as its bits, and decoded for each operation.

use cranegrad_ir::BinaryOp::{self, And};
use cranegrad_ir::{CompareOp, DType, Op, Scalar, UnaryOp};
use smallvec::SmallVec;

use crate::lower::loops::{Body, Class, Expr, Reg, Shift};
use crate::lower::math::MathFunction;

/// The maths function that `op` is on floats, if it is one.
pub(super) fn function(op: &Op) -> Option<MathFunction> {
    Some(match op {
        Op::Unary(UnaryOp::Exp) => MathFunction::Exp,
        Op::Unary(UnaryOp::Expm1) => MathFunction::Expm1,
        Op::Unary(UnaryOp::Log) => MathFunction::Log,
        Op::Unary(UnaryOp::Log1p) => MathFunction::Log1p,
        Op::Unary(UnaryOp::Log2) => MathFunction::Log2,
        Op::Unary(UnaryOp::Sin) => MathFunction::Sin,
        Op::Unary(UnaryOp::Cos) => MathFunction::Cos,
        Op::Unary(UnaryOp::Tanh) => MathFunction::Tanh,
        Op::Unary(UnaryOp::Sigmoid) => MathFunction::Sigmoid,
        Op::Unary(UnaryOp::Erf) => MathFunction::Erf,
        Op::Binary(BinaryOp::Pow) => MathFunction::Pow,
        Op::Binary(BinaryOp::Rem) => MathFunction::Rem,
        _ => return None,
    })
}

impl Body {
    pub(super) fn constant(&mut self, value: Scalar, dtype: DType) -> Reg {
        let class = Class::of(dtype);
        let bits = match dtype.is_int() {
            true => value.convert(dtype).to_bits(class.dtype()),
            false => value.to_bits(dtype),
        };
        self.push(class, Expr::Const(bits))
    }

    /// The elementwise `op` of `operands`, the last of which has the dtype `dtype`. It is no conversion,
    /// so it has no narrow floats: the pipeline has widened all their other uses.
    pub(super) fn elementwise(&mut self, op: &Op, operands: &[Reg], dtype: DType) -> Reg {
        let class = Class::of(dtype);
        if let Some(function) = function(op).filter(|_| dtype.is_float()) {
            let two = Scalar::Float(2.0).to_bits(dtype);
            if function == MathFunction::Pow && self.constant_bits(operands[0]) == Some(two) {
                return self.push(class, Expr::Call(MathFunction::Exp2, operands[1..].into()));
            }
            return self.push(class, Expr::Call(function, SmallVec::from(operands)));
        }
        let unwrapped = match (op, operands) {
            (&Op::Unary(op), &[x]) => self.push(class, Expr::Unary(op, x)),
            (Op::Binary(BinaryOp::Threefry), &[key, counter]) => self.threefry(key, counter),
            (&Op::Binary(op @ (BinaryOp::Shl | BinaryOp::Shr)), &[x, count]) => {
                self.shifted(op, x, count, dtype)
            }
            (&Op::Binary(op), &[a, b]) => self.binary(op, a, b),
            (&Op::Compare(op), &[a, b]) => return self.compare(op, a, b),
            (Op::Select, &[condition, a, b]) => return self.select(condition, a, b),
            (Op::Copy, &[x]) => return x,
            _ => unreachable!("{} is not elementwise", op.name()),
        };
        self.wrap(unwrapped, dtype)
    }

    /// What [`Scalar::convert`] does.
    pub(super) fn convert(&mut self, x: Reg, from: DType, to: DType) -> Reg {
        self.convert_by(x, from, to, &[])
    }

    /// Converts `x`, with the target's own instructions for the `native` narrow floats.
    pub(super) fn convert_by(&mut self, x: Reg, from: DType, to: DType, native: &[DType]) -> Reg {
        if from == to {
            return x;
        }
        if let Some(format) = from.narrow_format() {
            let wide = match native.contains(&from) {
                true => self.push(Class::F32, Expr::Decode(from, x)),
                false => self.decode(x, format),
            };
            return self.convert_by(wide, DType::F32, to, native);
        }
        if let Some(format) = to.narrow_format() {
            let wide = self.convert(x, from, DType::F32);
            return match native.contains(&to) {
                true => self.push(Class::I32, Expr::Encode(to, wide)),
                false => self.encode(wide, format),
            };
        }
        let converted = match (Class::of(from), Class::of(to)) {
            (Class::Bool, _) => {
                let [one, zero] = [1, 0].map(|value| self.constant(Scalar::Int(value), to));
                return self.select(x, one, zero);
            }
            (_, Class::Bool) => {
                let zero = self.constant(Scalar::Int(0), from);
                return self.compare(CompareOp::Ne, x, zero);
            }
            (Class::I32, Class::I32) => x,
            (Class::F32 | Class::F64, class @ Class::I32) | (Class::I32, class @ Class::F64) => {
                let long = self.push(Class::I64, Expr::Convert(x));
                self.push(class, Expr::Convert(long))
            }
            (_, class) => self.push(class, Expr::Convert(x)),
        };
        self.wrap(converted, to)
    }

    /// Brings `x` back into the range of `dtype`, if that is a narrow integer.
    fn wrap(&mut self, x: Reg, dtype: DType) -> Reg {
        match dtype {
            DType::U8 => self.with_int(And, x, 0xff),
            DType::I8 | DType::I16 => {
                let spare = 32 - 8 * dtype.bytes() as u32;
                let high = self.shift(Shift::Left, x, spare);
                self.shift(Shift::RightSigned, high, spare)
            }
            _ => x,
        }
    }
}
