//! Index arithmetic, in 64-bit scalars.

use cranegrad_ir::poly::{Atom, Function};
use cranelift::prelude::types::I64;
use cranelift::prelude::{InstBuilder, IntCC, MemFlagsData, Value};

use super::Emitter;
use crate::error::error;
use crate::lower::loops::{Index, Var};

impl Emitter<'_> {
    /// Runs `body`, and then forgets the atoms that it bound or computed: the code that follows may
    /// be reached without passing through theirs.
    pub(super) fn scoped<R>(&mut self, body: impl FnOnce(&mut Self) -> R) -> R {
        let known = self.atoms.len();
        let result = body(self);
        self.atoms.truncate(known);
        result
    }

    pub(super) fn bind(&mut self, var: Var, value: Value) {
        self.atoms.push((Atom::Var(var), value));
    }

    pub(super) fn index(&mut self, index: &Index) -> Value {
        if index.is_undefined() {
            self.outcome =
                Err(error!(Shape, "the sizes and steps are so large that an offset overflows"));
        }
        let mut sum = None;
        for term in index.terms() {
            let factors: Vec<_> = term.factors().iter().map(|atom| self.atom(atom)).collect();
            let product = factors.into_iter().reduce(|a, b| self.b.ins().imul(a, b));
            let term = self.scale(product.expect("a term has a factor"), term.coefficient());
            sum = Some(sum.map_or(term, |sum| self.b.ins().iadd(sum, term)));
        }
        match (sum, index.constant()) {
            (None, constant) => self.b.ins().iconst(I64, constant),
            (Some(sum), 0) => sum,
            (Some(sum), constant) => self.b.ins().iadd_imm_s(sum, constant),
        }
    }

    /// `value * factor`, as a shift where it can be: those fold into addressing modes.
    pub(super) fn scale(&mut self, value: Value, factor: i64) -> Value {
        match exponent_of_two(factor) {
            Some(0) => value,
            Some(exponent) => self.b.ins().ishl_imm_s(value, exponent),
            None => self.b.ins().imul_imm_s(value, factor),
        }
    }

    fn atom(&mut self, atom: &Atom<Var>) -> Value {
        if let Some((_, value)) = self.atoms.iter().rfind(|(known, _)| known == atom) {
            return *value;
        }
        let value = match atom {
            Atom::Var(Var::Size(symbol)) => {
                self.b.ins().load(I64, MemFlagsData::trusted(), self.symbols, 8 * symbol.0 as i32)
            }
            Atom::Var(Var::Data(reg)) => self.lane(self.reg(*reg), 0),
            Atom::Var(var) => unreachable!("{var} is used outside its loop"),
            Atom::Apply(Function::Div, args) => self.floor_div(&args[0], &args[1]),
            Atom::Apply(function, args) => {
                let (a, b) = (self.index(&args[0]), self.index(&args[1]));
                if *function == Function::Min {
                    self.b.ins().smin(a, b)
                } else {
                    self.b.ins().smax(a, b)
                }
            }
        };
        self.atoms.push((atom.clone(), value));
        value
    }

    fn floor_div(&mut self, dividend: &Index, divisor: &Index) -> Value {
        let value = self.index(dividend);
        if let Some(exponent) = divisor.as_const().and_then(exponent_of_two) {
            return self.b.ins().sshr_imm_s(value, exponent);
        }
        // A divisor of at least 1 cannot trap.
        let divisor = self.index(&divisor.at_least(1));
        if dividend.is_nonnegative() {
            return self.b.ins().udiv(value, divisor);
        }
        // For a negative `x`, the floor of `x / d` is `!(!x / d)`.
        let is_negative = self.b.ins().icmp_imm_s(IntCC::SignedLessThan, value, 0);
        let flip = self.b.ins().bmask(I64, is_negative);
        let magnitude = self.b.ins().bxor(value, flip);
        let quotient = self.b.ins().udiv(magnitude, divisor);
        self.b.ins().bxor(quotient, flip)
    }
}

fn exponent_of_two(value: i64) -> Option<i64> {
    (value > 0 && value.count_ones() == 1).then(|| value.trailing_zeros().into())
}
