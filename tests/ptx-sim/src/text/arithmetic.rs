//! Arithmetic, logic, comparison and selection.

use super::statement::Statement;
use crate::error::{ErrorKind, Result};
use crate::inst::{LaneOp, Reg};
use crate::types::*;
use crate::value::{Comparison, FloatOp, Function, IntegerOp, Product};

pub(super) const BITS: &[Type] = &[B16, B32, B64];
pub(super) const INTEGERS: &[Type] = &[U16, U32, U64, S16, S32, S64];
pub(super) const FLOATS: &[Type] = &[F32, F64];

impl Statement<'_, '_, '_> {
    pub fn arithmetic(&mut self) -> Result<LaneOp> {
        match self.next_type() {
            Some(ty @ (F32 | F64)) => self.float(ty),
            _ => self.integer(),
        }
    }

    fn integer(&mut self) -> Result<LaneOp> {
        use IntegerOp::*;
        const SIGNED: &[Type] = &[S16, S32, S64];
        const WORDS: &[Type] = &[B32, B64];
        // The operands: so many of the instruction's type, and then so many counts of bits.
        let (op, allowed, typed, counts): (_, &[&[Type]], _, _) = match self.opcode {
            "mul" | "mad" => return self.multiply(),
            "add" => (Add, &[INTEGERS], 2, 0),
            "sub" => (Sub, &[INTEGERS], 2, 0),
            "div" => (Div, &[INTEGERS], 2, 0),
            "rem" => (Rem, &[INTEGERS], 2, 0),
            "min" => (Min, &[INTEGERS], 2, 0),
            "max" => (Max, &[INTEGERS], 2, 0),
            "neg" => (Neg, &[SIGNED], 1, 0),
            "abs" => (Abs, &[SIGNED], 1, 0),
            "and" => (And, &[BITS, &[PRED]], 2, 0),
            "or" => (Or, &[BITS, &[PRED]], 2, 0),
            "xor" => (Xor, &[BITS, &[PRED]], 2, 0),
            "not" => (Not, &[BITS, &[PRED]], 1, 0),
            "shl" => (Shl, &[BITS], 1, 1),
            "shr" => (Shr, &[BITS, INTEGERS], 1, 1),
            "shf" => {
                let left = self.choice(&[("l", true), ("r", false)])?;
                let clamp = self.choice(&[("clamp", true), ("wrap", false)])?;
                (Funnel { left, clamp }, &[&[B32]], 2, 1)
            }
            "bfe" => (Extract, &[&[U32, U64, S32, S64]], 1, 2),
            "bfi" => (Insert, &[WORDS], 2, 2),
            "prmt" => (Permute, &[&[B32]], 3, 0),
            "clz" => (LeadingZeros, &[WORDS], 1, 0),
            "popc" => (CountOnes, &[WORDS], 1, 0),
            "brev" => (Reverse, &[WORDS], 1, 0),
            _ => return Err(self.error(ErrorKind::Unsupported, "is not simulated")),
        };
        let ty = self.ty(allowed)?;
        let result = if matches!(op, LeadingZeros | CountOnes) { U32 } else { ty };
        let operands = [&[ty; 3][..typed], &[U32; 2][..counts]].concat();
        let decoded = self.compute(Function::Integer(op, ty), result, &operands)?;
        if let LaneOp::Compute { src, .. } = &decoded
            && matches!(op, Extract | Insert)
            && src[typed..].iter().any(|&reg| self.scope.constant_in(reg) > Some(255))
        {
            return Err(self.error(ErrorKind::Type, "has a position or a length above 255"));
        }
        Ok(decoded)
    }

    fn multiply(&mut self) -> Result<LaneOp> {
        let parts = [("lo", Product::Low), ("hi", Product::High), ("wide", Product::Wide)];
        let part = self.choice(&parts)?;
        let is_wide = part == Product::Wide;
        let ty = self.ty(&[if is_wide { &[U16, U32, S16, S32] } else { INTEGERS }])?;
        let result = if is_wide { ty.with_bits(2 * ty.bits) } else { ty };
        let operands = &[ty, ty, result][..if self.opcode == "mad" { 3 } else { 2 }];
        self.compute(Function::Integer(IntegerOp::Mad(part), ty), result, operands)
    }

    fn float(&mut self, ty: Type) -> Result<LaneOp> {
        use FloatOp::*;
        let (op, operands, rounds) = match self.opcode {
            "add" => (Add, 2, true),
            "sub" => (Sub, 2, true),
            "mul" => (Mul, 2, true),
            "div" => (Div, 2, true),
            "fma" | "mad" => (Fma, 3, true),
            "rcp" => (Reciprocal, 1, true),
            "sqrt" => (Sqrt, 1, true),
            "neg" => (Neg, 1, false),
            "abs" => (Abs, 1, false),
            "min" => (Min { keep_nan: self.keeps_nan(ty)? }, 2, false),
            "max" => (Max { keep_nan: self.keeps_nan(ty)? }, 2, false),
            "copysign" => (CopySign, 2, false),
            _ => return self.integer(),
        };
        self.ty(&[FLOATS])?;
        if rounds && !self.has("rn") {
            self.check_no_modifier_is_left()?;
            return Err(self.error(ErrorKind::Inexact, "needs `.rn` to have one exact result"));
        }
        self.compute(Function::Float(op, ty), ty, &[ty; 3][..operands])
    }

    fn keeps_nan(&mut self, ty: Type) -> Result<bool> {
        if ty == F32 && self.has("NaN") {
            self.require(80, (7, 0)).map(|()| true)
        } else {
            Ok(false)
        }
    }

    pub fn compare(&mut self) -> Result<LaneOp> {
        let ty = self.ty(&[BITS, INTEGERS, FLOATS])?;
        let others: [&[_]; 2] = match ty.class {
            Class::Bits => [&[], &[]],
            Class::Signed => [&Comparison::ORDERS, &[]],
            Class::Unsigned => [&Comparison::ORDERS, &Comparison::UNSIGNED],
            _ => [&Comparison::ORDERS, &Comparison::FLOAT],
        };
        let comparison = self.choice(&[&Comparison::EQUALITIES, others[0], others[1]].concat())?;
        self.compute(Function::Compare(comparison, ty), PRED, &[ty, ty])
    }

    pub fn select(&mut self) -> Result<LaneOp> {
        let ty = self.ty(&[BITS, INTEGERS, FLOATS])?;
        let (dst, if_true, if_false) = (self.dst(ty)?, self.src(ty)?, self.src(ty)?);
        Ok(LaneOp::Select { dst, if_true, if_false, condition: self.src(PRED)? })
    }

    fn compute(&mut self, function: Function, result: Type, operands: &[Type]) -> Result<LaneOp> {
        let (dst, mut src) = (self.dst(result)?, [Reg::ZERO; 4]);
        for (reg, &ty) in src.iter_mut().zip(operands) {
            *reg = self.src(ty)?;
        }
        Ok(LaneOp::Compute { function, dst, src })
    }
}
