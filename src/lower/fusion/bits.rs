//! Shifts and random bits, in terms of the register classes.

use cranegrad_ir::threefry::{Words, threefry};
use cranegrad_ir::{BinaryOp, DType};

use crate::lower::loops::{Body, Class, Expr, Reg, Shift};

impl Body {
    /// `x`, of the integer `dtype`, shifted by `count`. A constant count has a vector instruction.
    pub(super) fn shifted(&mut self, op: BinaryOp, x: Reg, count: Reg, dtype: DType) -> Reg {
        let shift = if op == BinaryOp::Shl { Shift::Left } else { Shift::RightSigned };
        let expr = match self.constant_bits(count) {
            Some(count) if count < 8 * dtype.bytes() as u64 => Expr::Shift(shift, x, count as u32),
            _ => Expr::Binary(op, [x, count]),
        };
        self.push(self.class(x), expr)
    }

    pub(super) fn threefry(&mut self, key: Reg, counter: Reg) -> Reg {
        let [key, counter] = [key, counter].map(|x| {
            let high = self.push(Class::I64, Expr::Shift(Shift::Right, x, 32));
            [x, high].map(|half| self.push(Class::I32, Expr::Convert(half)))
        });
        let [low, high] = threefry(self, key, counter).map(|word| {
            let extended = self.push(Class::I64, Expr::Convert(word));
            self.push(Class::I64, Expr::Shift(Shift::Left, extended, 32))
        });
        let low = self.push(Class::I64, Expr::Shift(Shift::Right, low, 32));
        self.push(Class::I64, Expr::Binary(BinaryOp::Or, [low, high]))
    }
}

impl Words for Body {
    type Word = Reg;

    fn word(&mut self, value: u32) -> Reg {
        self.push(Class::I32, Expr::Const(value.into()))
    }

    fn add(&mut self, a: Reg, b: Reg) -> Reg {
        self.push(Class::I32, Expr::Binary(BinaryOp::Add, [a, b]))
    }

    fn xor(&mut self, a: Reg, b: Reg) -> Reg {
        self.push(Class::I32, Expr::Binary(BinaryOp::Xor, [a, b]))
    }

    fn rotate(&mut self, x: Reg, bits: u32) -> Reg {
        let parts = [(Shift::Left, bits), (Shift::Right, 32 - bits)];
        let parts = parts.map(|(shift, count)| self.push(Class::I32, Expr::Shift(shift, x, count)));
        self.push(Class::I32, Expr::Binary(BinaryOp::Or, parts))
    }
}
