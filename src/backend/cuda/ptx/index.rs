//! Index arithmetic in 64 bits, and branches and loops, which are the scopes of its cached values.

use cranegrad_ir::poly::{Atom, Function};

use super::writer::{RegKind, Value, emit};
use super::{Emitter, Parameter};
use crate::lower::loops::{Index, Loop, Ranges, Stmt, Var, is_ranged, unflatten};

/// Whether the assembler may unroll a loop. That overlaps the iterations' loads, but takes long to compile.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Unroll {
    Never,
    Allowed,
}

/// A position along one axis.
const ALONG: Var = Var::Loop(4);

impl Emitter {
    /// The offset of the position `at` along an `axis` of extents and strides.
    pub(super) fn offset_along(&mut self, axis: &[(Index, Index)], at: Value) -> Value {
        let (extents, strides): (Vec<_>, Vec<_>) = axis.iter().cloned().unzip();
        let mut ranges = Ranges::default();
        let position =
            unflatten(&ranges.declare(ALONG, extents.iter().product()), &extents, &ranges);
        let offset = position.iter().zip(&strides).map(|(i, stride)| i * stride).sum();
        self.with_var(ALONG, at, |e| e.index(&offset))
    }

    /// Runs `body` at each position within `counts`, which the blocks of the grid share out.
    pub(super) fn each_block<const N: usize>(
        &mut self,
        counts: &[Index; N],
        body: impl FnOnce(&mut Self, [Value; N]),
    ) {
        let [block, blocks] = ["%ctaid.x", "%nctaid.x"].map(|name| self.w.special(name));
        let tasks = self.index(&counts.iter().product());
        self.repeat([block, tasks, blocks], Unroll::Never, |e, task| {
            e.bind(Var::Task, task);
            let position = unflatten(&Index::var(Var::Task), counts, &Ranges::default());
            let position = std::array::from_fn(|dim| e.index(&position[dim]));
            body(e, position);
        });
    }

    /// Runs `body`, and then forgets the atoms that it bound or computed.
    pub(super) fn scoped<R>(&mut self, body: impl FnOnce(&mut Self) -> R) -> R {
        let known = self.atoms.len();
        let result = body(self);
        self.atoms.truncate(known);
        result
    }

    /// Runs `body` in a scope in which `var` is `at`.
    pub(super) fn with_var<R>(
        &mut self,
        var: Var,
        at: Value,
        body: impl FnOnce(&mut Self) -> R,
    ) -> R {
        self.scoped(|e| {
            e.bind(var, at);
            body(e)
        })
    }

    pub(super) fn bind(&mut self, var: Var, value: Value) {
        self.atoms.push((Atom::Var(var), value));
    }

    /// Runs `body` in the lanes where `condition` holds.
    pub(super) fn when(&mut self, condition: Value, body: impl FnOnce(&mut Self)) {
        let [end] = self.w.labels();
        emit!(self.w, "@!{condition} bra {end}");
        self.scoped(body);
        self.w.put_label(end);
    }

    /// Runs `body` at `start`, `start + step` and so on, below `end`.
    pub(super) fn repeat(
        &mut self,
        [start, end, step]: [Value; 3],
        unroll: Unroll,
        body: impl FnOnce(&mut Self, Value),
    ) {
        let position = self.w.copy(RegKind::B64, start);
        let [again] = self.w.labels();
        let has_any = self.w.test("lt", position, end);
        self.when(has_any, |e| {
            e.w.put_label(again);
            if unroll == Unroll::Never {
                emit!(e.w, ".pragma \"nounroll\"");
            }
            body(e, position);
            emit!(e.w, "add.s64 {position}, {position}, {step}");
            let has_more = e.w.test("lt", position, end);
            emit!(e.w, "@{has_more} bra {again}");
        });
    }

    /// Emits the loop `outer`, with `body` for its statements.
    pub(super) fn each(
        &mut self,
        outer: &Loop<Stmt>,
        unroll: Unroll,
        body: impl FnOnce(&mut Self),
    ) {
        let start = self.index(&outer.start);
        if &outer.end - &outer.start == 1 {
            return self.with_var(outer.var, start, body);
        }
        let end = self.index(&outer.end);
        self.repeat([start, end, Value::Int(1)], unroll, |e, at| e.with_var(outer.var, at, body));
    }

    /// The value of `index`. The part that depends on sizes alone is computed on the CPU, as a parameter.
    pub(super) fn index(&mut self, index: &Index) -> Value {
        let (moving, fixed) = index.partition(|term| term.mentions(&is_ranged));
        let mut sum = match fixed.as_const() {
            Some(constant) => Value::Int(constant),
            None => self.w.parameter(Parameter::Size(fixed)),
        };
        for term in moving.terms() {
            let factors: Vec<_> = term.factors().iter().map(|atom| self.atom(atom)).collect();
            let product = factors.into_iter().reduce(|a, b| self.w.int("mul.lo", a, b));
            sum = self.w.scaled(product.expect("a term has a factor"), term.coefficient(), sum);
        }
        sum
    }

    /// Computes, ahead of a loop, the atoms of `index` that have no variable which `is_open`. The assembler
    /// would not hoist a division.
    pub(super) fn hoist(&mut self, index: &Index, is_open: &impl Fn(Var) -> bool) {
        index.for_each_atom(&mut |atom| {
            if atom.mentions(&is_ranged) && !atom.mentions(is_open) {
                self.atom(atom);
            }
        });
    }

    pub(super) fn atom(&mut self, atom: &Atom<Var>) -> Value {
        if let Some((_, value)) = self.atoms.iter().rfind(|(known, _)| known == atom) {
            return *value;
        }
        let value = match atom {
            Atom::Var(var @ Var::Size(_)) => self.index(&Index::var(*var)),
            Atom::Var(var) => unreachable!("{var} is used outside its loop"),
            Atom::Apply(function, args) if !atom.mentions(&is_ranged) => {
                self.index(&Index::apply(*function, args[0].clone(), args[1].clone()))
            }
            Atom::Apply(Function::Div, args) => self.quotient(&args[0], &args[1]),
            Atom::Apply(function, args) => {
                let (a, b) = (self.index(&args[0]), self.index(&args[1]));
                self.w.int(if *function == Function::Min { "min" } else { "max" }, a, b)
            }
        };
        self.atoms.push((atom.clone(), value));
        value
    }

    fn quotient(&mut self, dividend: &Index, divisor: &Index) -> Value {
        let (value, divisor) = (self.index(dividend), self.index(&divisor.at_least(1)));
        match divisor {
            Value::Int(power) if power.count_ones() == 1 => self.w.int("shr", value, power.ilog2()),
            _ if dividend.is_nonnegative() => self.natural_quotient(value, divisor),
            // For a negative `x`, the floor of `x / d` is `!(!x / d)`.
            _ => {
                let flip = self.w.int("shr", value, 63);
                let magnitude = self.w.int("xor", value, flip);
                let quotient = self.natural_quotient(magnitude, divisor);
                self.w.int("xor", quotient, flip)
            }
        }
    }

    /// Divides numbers that are not negative. The assembler would call a routine even for a constant divisor,
    /// while a 64-bit reciprocal, rounded up, is exact for 63-bit dividends (Granlund and Montgomery).
    fn natural_quotient(&mut self, dividend: Value, divisor: Value) -> Value {
        let Value::Int(constant) = divisor else {
            return self.w.op(RegKind::B64, "div.u64", &[dividend, divisor]);
        };
        let reciprocal = (1_u128 << (64 + constant.ilog2())).div_ceil(constant as u128);
        let reciprocal = self.w.constant(RegKind::B64, reciprocal as u64);
        let high = self.w.op(RegKind::B64, "mul.hi.u64", &[dividend, reciprocal]);
        self.w.int("shr", high, constant.ilog2())
    }
}
