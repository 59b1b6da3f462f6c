//! Arithmetic on single elements.

use cranegrad_ir::{BinaryOp, CompareOp, DType, UnaryOp};

use super::Emitter;
use super::writer::{RegKind, Value, emit};
use crate::lower::loops::{Class, Def, Expr, Shift};

impl Emitter {
    /// The value of `def` for these `operands`. `def` must read no memory and no index.
    pub(super) fn compute(&mut self, Def { class, expr }: &Def, operands: &[Value]) -> Value {
        let kind = RegKind::of(*class);
        match (expr, operands) {
            (&Expr::Const(bits), _) => self.w.constant(kind, bits),
            (Expr::Unary(UnaryOp::Not, _), &[x]) if *class == Class::Bool => {
                let x = self.condition(x);
                self.w.op(RegKind::Pred, "not.pred", &[x])
            }
            (&Expr::Unary(op, _), &[x]) => self.unary(op, x),
            (&Expr::Binary(op, _), &[a, b]) => self.binary(op, *class, a, b),
            (&Expr::Compare(op, _), &[a, b]) => self.compare(op, a, b),
            (&Expr::Call(function, _), _) => self.call(function, *class, operands),
            (Expr::MulAdd(_), _) => self.w.op(kind, format_args!("fma.rn.{kind}"), operands),
            (Expr::Select(_), &[condition, a, b]) => {
                let condition = self.condition(condition);
                let choices = [a, b].map(|x| self.word(x));
                self.w.choose(kind, condition, choices)
            }
            (Expr::Convert(_), &[x]) => self.convert(x, kind),
            (Expr::Bitcast(_), &[x]) => self.bitcast(x, kind),
            (&Expr::Shift(shift, _, count), &[x]) => {
                let name = match shift {
                    Shift::Left => "shl.b",
                    Shift::Right => "shr.u",
                    Shift::RightSigned => "shr.s",
                };
                self.w.op(kind, format_args!("{name}{}", kind.bits()), &[x, count.into()])
            }
            (&Expr::Decode(dtype, _), &[x]) => self.decode(dtype, x),
            (&Expr::Encode(dtype, _), &[x]) => self.encode(dtype, x),
            _ => unreachable!("{expr:?} is no arithmetic"),
        }
    }

    /// `value`, as 0 or 1 if it is a predicate.
    pub(super) fn word(&mut self, value: Value) -> Value {
        match value.kind() {
            RegKind::Pred => self.w.choose(RegKind::B32, value, [1.into(), 0.into()]),
            _ => value,
        }
    }

    /// A bool, as a predicate.
    pub(super) fn condition(&mut self, value: Value) -> Value {
        if value.kind() == RegKind::Pred { value } else { self.w.test("ne", value, 0) }
    }

    pub(super) fn unary(&mut self, op: UnaryOp, x: Value) -> Value {
        let (kind, ty) = (x.kind(), x.kind().arithmetic());
        let name = match op {
            UnaryOp::Neg => format!("neg.{ty}"),
            UnaryOp::Abs => format!("abs.{ty}"),
            UnaryOp::Not => format!("not.{kind}"),
            UnaryOp::Sqrt => format!("sqrt.rn.{ty}"),
            UnaryOp::Floor => format!("cvt.rmi.{ty}.{ty}"),
            UnaryOp::Ceil => format!("cvt.rpi.{ty}.{ty}"),
            UnaryOp::Round => format!("cvt.rni.{ty}.{ty}"),
            UnaryOp::Trunc => format!("cvt.rzi.{ty}.{ty}"),
            _ => unreachable!("{op} is a call"),
        };
        self.w.op(kind, name, &[x])
    }

    pub(super) fn binary(&mut self, op: BinaryOp, class: Class, a: Value, b: Value) -> Value {
        use BinaryOp::*;
        if class == Class::Bool {
            let name = match op {
                And | Min | Mul => "and.pred",
                Xor => "xor.pred",
                _ => "or.pred",
            };
            let operands = [a, b].map(|x| self.condition(x));
            return self.w.op(RegKind::Pred, name, &operands);
        }
        let (kind, ty) = (RegKind::of(class), RegKind::of(class).arithmetic());
        let name = match op {
            Max | Min if kind.is_float() => return self.extreme(op, a, b),
            Add | Sub | Mul | Div if kind.is_float() => format!("{op}.rn.{ty}"),
            Add | Sub | Max | Min => format!("{op}.{ty}"),
            Mul => format!("mul.lo.{ty}"),
            And | Or | Xor => format!("{op}.{kind}"),
            Quot | Rem => return self.divide(op, a, b),
            Shl | Shr => return self.shift(op, a, b),
            _ => unreachable!("{op} is a call"),
        };
        self.w.op(kind, name, &[a, b])
    }

    /// The greater or the lesser float, or NaN if either is. Unlike PTX's `max` and `min`, this gives the
    /// first of two zeros.
    fn extreme(&mut self, op: BinaryOp, a: Value, b: Value) -> Value {
        let keeps = if op == BinaryOp::Max { "ge" } else { "le" };
        let reasons = [self.w.test(keeps, a, b), self.w.test("nan", a, a)];
        let is_first = self.w.op(RegKind::Pred, "or.pred", &reasons);
        self.w.choose(a.kind(), is_first, [a, b])
    }

    /// An integer quotient or remainder. Dividing by -1, 0 or 1 is multiplying by it, with no remainder.
    fn divide(&mut self, op: BinaryOp, a: Value, b: Value) -> Value {
        let (kind, ty) = (a.kind(), a.kind().arithmetic());
        let successor = self.w.op(kind, format_args!("add.{ty}"), &[b, 1.into()]);
        let at_most = format!("setp.le.u{}", kind.bits());
        let is_small = self.w.op(RegKind::Pred, at_most, &[successor, 2.into()]);
        let divisor = self.w.choose(kind, is_small, [1.into(), b]);
        if op == BinaryOp::Rem {
            return self.w.op(kind, format_args!("rem.{ty}"), &[a, divisor]);
        }
        let product = self.w.op(kind, format_args!("mul.lo.{ty}"), &[a, b]);
        let quotient = self.w.op(kind, format_args!("div.{ty}"), &[a, divisor]);
        self.w.choose(kind, is_small, [product, quotient])
    }

    /// PTX shifts by an unsigned count of 32 bits, and shifts everything out if that is too large.
    fn shift(&mut self, op: BinaryOp, x: Value, mut count: Value) -> Value {
        if count.kind() == RegKind::B64 {
            let clamped = self.w.op(RegKind::B64, "min.u64", &[count, 64.into()]);
            count = self.convert(clamped, RegKind::B32);
        }
        let name = if op == BinaryOp::Shl { "shl.b" } else { "shr.s" };
        self.w.op(x.kind(), format_args!("{name}{}", x.kind().bits()), &[x, count])
    }

    fn compare(&mut self, op: CompareOp, a: Value, b: Value) -> Value {
        let [a, b] = [a, b].map(|x| self.word(x));
        // A plain `ne` is false for NaN.
        let name = if op == CompareOp::Ne && a.kind().is_float() { "neu" } else { op.name() };
        self.w.test(name, a, b)
    }

    pub(super) fn convert(&mut self, x: Value, to: RegKind) -> Value {
        let from = x.kind();
        let types = format!("{}.{}", to.arithmetic(), from.arithmetic());
        match (from, to) {
            _ if from == to => x,
            (RegKind::F32 | RegKind::F64, RegKind::B64) => {
                let truncated = self.w.op(to, format_args!("cvt.rzi.{types}"), &[x]);
                let is_number = self.w.test("num", x, x);
                self.w.choose(to, is_number, [truncated, 0.into()])
            }
            (RegKind::F32, RegKind::F64) | (_, RegKind::B16 | RegKind::B32 | RegKind::B64) => {
                self.w.op(to, format_args!("cvt.{types}"), &[x])
            }
            _ => self.w.op(to, format_args!("cvt.rn.{types}"), &[x]),
        }
    }

    pub(super) fn bitcast(&mut self, x: Value, to: RegKind) -> Value {
        self.w.op(to, format_args!("mov.b{}", to.bits()), &[x])
    }

    /// The `f32` that the bits of a narrow float stand for. An `f32` or an `f64` stays as it is.
    pub(super) fn decode(&mut self, dtype: DType, bits: Value) -> Value {
        if dtype.narrow_format().is_none() {
            return bits;
        } else if dtype == DType::BF16 {
            let high = self.w.op(RegKind::B32, "shl.b32", &[bits, 16.into()]);
            return self.bitcast(high, RegKind::F32);
        }
        let mut half = self.convert(bits, RegKind::B16);
        if dtype == DType::F8E4M3 {
            let pair = self.w.op(RegKind::B32, "cvt.rn.f16x2.e4m3x2", &[half]);
            half = self.convert(pair, RegKind::B16);
        }
        self.w.op(RegKind::F32, "cvt.f32.f16", &[half])
    }

    pub(super) fn encode(&mut self, dtype: DType, x: Value) -> Value {
        let half = self.w.register(RegKind::B16);
        match dtype {
            DType::F8E4M3 => emit!(self.w, "cvt.rn.satfinite.e4m3x2.f32 {half}, 0f00000000, {x}"),
            _ => emit!(self.w, "cvt.rn.{dtype}.f32 {half}, {x}"),
        }
        self.w.op(RegKind::B32, "cvt.u32.u16", &[half])
    }
}
