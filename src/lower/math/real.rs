//! The symbols that the maths functions are written in. Each operation adds a definition to a formula.
//!
//! The functions rely on each rounding, so a back end must not regroup or contract the operations.

use std::cell::RefCell;
use std::ops::{Add, BitAnd, BitOr, BitXor, Div, Mul, Neg, Not, Shl, Shr, Sub};

use cranegrad_ir::{BinaryOp, CompareOp, UnaryOp};

use crate::lower::loops::{Body, Class, Expr, Reg, Shift};

/// A formula that is being written.
pub(super) struct Formula {
    pub body: RefCell<Body>,
    /// Whether [`Real::mul_add`] rounds once. If not, it rounds the product too.
    pub has_fma: bool,
}

/// An `f32` or an `f64`.
#[derive(Clone, Copy)]
pub(super) struct Real<'a>(pub &'a Formula, pub Reg);

/// The bits of a [`Real`], as an unsigned integer with wrapping arithmetic.
#[derive(Clone, Copy)]
pub(super) struct RealBits<'a>(&'a Formula, Reg);

/// The outcome of a comparison.
#[derive(Clone, Copy)]
pub(super) struct Condition<'a>(&'a Formula, Reg);

/// A list of constants for each precision.
pub(super) struct Constants {
    pub single: &'static [f64],
    pub double: &'static [f64],
}

impl Formula {
    pub fn push(&self, class: Class, expr: Expr) -> Reg {
        self.body.borrow_mut().push(class, expr)
    }

    /// Adds a definition of the same class as `x`.
    fn push_like(&self, x: Reg, expr: Expr) -> Reg {
        self.push(self.class(x), expr)
    }

    fn class(&self, x: Reg) -> Class {
        self.body.borrow().class(x)
    }

    fn bitcast(&self, x: Reg, to: Class) -> Reg {
        let bits = self.body.borrow().constant_bits(x);
        self.push(to, bits.map_or(Expr::Bitcast(x), Expr::Const))
    }
}

macro_rules! operators {
    ($($type:ident: $operator:ident$(<$count:ty>)?::$method:ident($x:ident $(, $y:ident: $other:ty)?) => $expr:expr;)*) => {$(
        impl $operator$(<$count>)? for $type<'_> {
            type Output = Self;

            fn $method(self $(, $y: $other)?) -> Self {
                let Self(formula, $x) = self;
                Self(formula, formula.push_like($x, $expr))
            }
        }
    )*};
}

operators! {
    Real: Add::add(x, y: Self) => Expr::Binary(BinaryOp::Add, [x, y.1]);
    Real: Sub::sub(x, y: Self) => Expr::Binary(BinaryOp::Sub, [x, y.1]);
    Real: Mul::mul(x, y: Self) => Expr::Binary(BinaryOp::Mul, [x, y.1]);
    Real: Div::div(x, y: Self) => Expr::Binary(BinaryOp::Div, [x, y.1]);
    Real: Neg::neg(x) => Expr::Unary(UnaryOp::Neg, x);
    RealBits: Add::add(x, y: Self) => Expr::Binary(BinaryOp::Add, [x, y.1]);
    RealBits: Sub::sub(x, y: Self) => Expr::Binary(BinaryOp::Sub, [x, y.1]);
    RealBits: BitAnd::bitand(x, y: Self) => Expr::Binary(BinaryOp::And, [x, y.1]);
    RealBits: BitXor::bitxor(x, y: Self) => Expr::Binary(BinaryOp::Xor, [x, y.1]);
    RealBits: Shl<u32>::shl(x, count: u32) => Expr::Shift(Shift::Left, x, count);
    RealBits: Shr<u32>::shr(x, count: u32) => Expr::Shift(Shift::Right, x, count);
    Condition: BitAnd::bitand(x, y: Self) => Expr::Binary(BinaryOp::And, [x, y.1]);
    Condition: BitOr::bitor(x, y: Self) => Expr::Binary(BinaryOp::Or, [x, y.1]);
    Condition: Not::not(x) => Expr::Unary(UnaryOp::Not, x);
}

impl<'a> Real<'a> {
    /// Whichever argument is meant for this value's precision.
    pub fn by_precision<T>(self, single: T, double: T) -> T {
        if self.0.class(self.1).is_wide() { double } else { single }
    }

    pub fn has_fma(self) -> bool {
        self.0.has_fma
    }

    pub fn fraction_bits(self) -> u32 {
        self.by_precision(23, 52)
    }

    pub fn bias(self) -> f64 {
        self.by_precision(127.0, 1023.0)
    }

    /// Adding this to a small value rounds it to an integer, left in the low bits of the sum.
    pub fn rounder(self) -> f64 {
        (3_u64 << (self.fraction_bits() - 1)) as f64
    }

    /// The nearest number to `value` in this value's precision.
    pub fn constant(self, value: f64) -> Self {
        self.define(Expr::Const(
            self.by_precision((value as f32).to_bits().into(), value.to_bits()),
        ))
    }

    fn define(self, expr: Expr) -> Self {
        Real(self.0, self.0.push_like(self.1, expr))
    }

    pub fn convert(self, to: Class) -> Self {
        Real(self.0, self.0.push(to, Expr::Convert(self.1)))
    }

    pub fn bits(self) -> RealBits<'a> {
        RealBits(self.0, self.0.bitcast(self.1, self.by_precision(Class::I32, Class::I64)))
    }

    /// `self * factor + addend`.
    pub fn mul_add(self, factor: Self, addend: Self) -> Self {
        if self.has_fma() {
            self.define(Expr::MulAdd([self.1, factor.1, addend.1]))
        } else {
            self * factor + addend
        }
    }

    pub fn abs(self) -> Self {
        self.define(Expr::Unary(UnaryOp::Abs, self.1))
    }

    pub fn trunc(self) -> Self {
        self.define(Expr::Unary(UnaryOp::Trunc, self.1))
    }

    /// False if either side is NaN.
    pub fn less(self, other: Self) -> Condition<'a> {
        Condition(self.0, self.0.push(Class::Bool, Expr::Compare(CompareOp::Lt, [self.1, other.1])))
    }

    /// False if either side is NaN.
    pub fn equal(self, other: Self) -> Condition<'a> {
        Condition(self.0, self.0.push(Class::Bool, Expr::Compare(CompareOp::Eq, [self.1, other.1])))
    }

    /// The lesser of the two, keeping a NaN.
    pub fn at_most(self, limit: f64) -> Self {
        let limit = self.constant(limit);
        limit.less(self).select(limit, self)
    }

    /// The greater of the two, keeping a NaN.
    pub fn at_least(self, limit: f64) -> Self {
        let limit = self.constant(limit);
        self.less(limit).select(limit, self)
    }

    /// The sign bit, in place.
    pub fn sign(self) -> RealBits<'a> {
        self.bits() & self.constant(-0.0).bits()
    }

    /// The lowest bit, moved to the place of the sign bit.
    pub fn parity(self) -> RealBits<'a> {
        self.bits() << self.by_precision(31, 63)
    }

    /// Negates the value if `sign`, which has no other bit, has the sign bit.
    pub fn flip_sign(self, sign: RealBits<'a>) -> Self {
        (self.bits() ^ sign).real()
    }

    /// Evaluates a polynomial, given lowest coefficient first, by Horner's rule.
    pub fn polynomial(self, constants: &Constants) -> Self {
        let coefficients = self.constants(constants).rev();
        coefficients.reduce(|sum, next| sum.mul_add(self, next)).expect("there is a coefficient")
    }

    /// Subtracts `n` times a constant that is split into parts, largest first (Cody and Waite).
    pub fn minus_multiple(self, n: Self, parts: &Constants) -> Self {
        let parts = self.by_precision(parts.single, parts.double).iter();
        parts.fold(self, |rest, &part| n.mul_add(self.constant(-part), rest))
    }

    /// Adds `n` times a constant that is split into parts, smallest first.
    pub fn plus_multiple(self, n: Self, parts: &Constants) -> Self {
        self.constants(parts).rev().fold(self, |sum, part| n.mul_add(part, sum))
    }

    fn constants(self, constants: &Constants) -> impl DoubleEndedIterator<Item = Self> {
        self.by_precision(constants.single, constants.double)
            .iter()
            .map(move |&own| self.constant(own))
    }
}

impl<'a> RealBits<'a> {
    pub fn real(self) -> Real<'a> {
        let class = if self.0.class(self.1).is_wide() { Class::F64 } else { Class::F32 };
        Real(self.0, self.0.bitcast(self.1, class))
    }

    /// The power of two whose biased exponent is in the low bits. Zero gives zero.
    pub fn power_of_two(self) -> Real<'a> {
        let fraction_bits = if self.0.class(self.1).is_wide() { 52 } else { 23 };
        (self << fraction_bits).real()
    }
}

impl<'a> Condition<'a> {
    pub fn select(self, if_true: Real<'a>, if_false: Real<'a>) -> Real<'a> {
        if_true.define(Expr::Select([self.1, if_true.1, if_false.1]))
    }
}
