//! Maths functions as plain arithmetic, from running their definitions on symbols.

use std::cell::RefCell;
use std::ops::{Add, BitAnd, BitOr, BitXor, Div, Mul, Neg, Not, Shl, Shr, Sub};

use cranegrad_ir::{BinaryOp, CompareOp, UnaryOp};

use super::{Action, Body, Class, Def, Expr, Reg, Shift, VectorLoop};
use crate::lower::math::{self, Function, Precision, Real};

thread_local! {
    /// The formula that is being written: [`Real::constant`] has no argument to find it by.
    static FORMULA: RefCell<Body> = RefCell::default();
}

impl VectorLoop {
    /// The same vector loop, in which the calls that vary are written out with fused multiply-adds. Those
    /// that the CPU leaves to a library for some arguments remain.
    pub fn with_calls_expanded(&self) -> VectorLoop {
        let (varying, mut unused, mut body) =
            (self.varying(), self.reg_count() as u32.., Vec::new());
        for action in &self.body {
            let expansion = match action {
                Action::Let(reg, Def { class, expr: Expr::Call(function, args) })
                    if varying.reg(*reg) && is_expanded(*function, *class) =>
                {
                    formula(*function, *class).map(|formula| (*reg, args, formula))
                }
                _ => None,
            };
            let Some((result, args, formula)) = expansion else {
                body.push(action.clone());
                continue;
            };
            let mut regs = vec![args[0], args[args.len() - 1]];
            for Def { class, expr } in formula.defs().skip(regs.len()) {
                let is_last = regs.len() + 1 == formula.len();
                let reg = if is_last { result } else { Reg(unused.next().expect("endless")) };
                let expr = expr.map(|reg| regs[reg.index()], Clone::clone);
                body.push(Action::Let(reg, Def { class: *class, expr }));
                regs.push(reg);
            }
        }
        VectorLoop { var: self.var, start: self.start.clone(), end: self.end.clone(), body }
    }
}

fn is_expanded(function: Function, class: Class) -> bool {
    !matches!((function, class), (Function::Sin | Function::Cos, _) | (Function::Pow, Class::F64))
}

/// `function` of the first two registers, in the last, unless it takes a loop. A sine or a cosine
/// holds only up to [`math::trig_limit`].
pub(crate) fn formula(function: Function, class: Class) -> Option<Body> {
    fn run<const DOUBLE: bool>(function: Function) -> Option<Float<DOUBLE>> {
        let [x, y] = [0, 1].map(|number| Float(push(Class::I64, Expr::Index(number.into()))));
        Some(match function {
            Function::Exp => math::exp(x),
            Function::Expm1 => math::expm1(x),
            Function::Log => math::log(x),
            Function::Log1p => math::log1p(x),
            Function::Tanh => math::tanh(x),
            Function::Sigmoid => math::sigmoid(x),
            Function::Erf => math::erf(x),
            Function::Pow if !DOUBLE => Float(math::pow_single(Float::<false>(x.0), Float(y.0)).0),
            Function::Pow => Float(math::pow_double(Float::<true>(x.0), Float(y.0)).0),
            Function::Sin => math::sin(x),
            Function::Cos => math::cos(x),
            Function::Rem => return None,
        })
    }
    let result = match class {
        Class::F64 => run::<true>(function).map(|result| result.0),
        _ => run::<false>(function).map(|result| result.0),
    };
    let formula = FORMULA.take();
    assert!(result.is_none_or(|reg| reg.index() + 1 == formula.len()), "the result comes last");
    result.map(|_| formula)
}

fn push(class: Class, expr: Expr) -> Reg {
    FORMULA.with_borrow_mut(|formula| formula.push(class, expr))
}

fn bitcast(x: Reg, to: Class) -> Reg {
    let bits = FORMULA.with_borrow(|formula| formula.constant_bits(x));
    push(to, bits.map_or(Expr::Bitcast(x), Expr::Const))
}

#[derive(Clone, Copy)]
struct Float<const DOUBLE: bool>(Reg);

#[derive(Clone, Copy)]
struct Bits<const DOUBLE: bool>(Reg);

#[derive(Clone, Copy)]
struct Mask<const DOUBLE: bool>(Reg);

impl<const DOUBLE: bool> Float<DOUBLE> {
    const CLASS: Class = if DOUBLE { Class::F64 } else { Class::F32 };
}

impl<const DOUBLE: bool> Bits<DOUBLE> {
    const CLASS: Class = if DOUBLE { Class::I64 } else { Class::I32 };
}

impl<const DOUBLE: bool> Mask<DOUBLE> {
    const CLASS: Class = Class::Bool;
}

macro_rules! operators {
    ($($type:ident: $operator:ident$(<$count:ty>)?::$method:ident($x:ident $(, $y:ident: $other:ty)?) => $expr:expr;)*) => {$(
        impl<const DOUBLE: bool> $operator$(<$count>)? for $type<DOUBLE> {
            type Output = Self;

            fn $method(self $(, $y: $other)?) -> Self {
                let $x = self.0;
                Self(push(Self::CLASS, $expr))
            }
        }
    )*};
}

operators! {
    Float: Add::add(x, y: Self) => Expr::Binary(BinaryOp::Add, [x, y.0]);
    Float: Sub::sub(x, y: Self) => Expr::Binary(BinaryOp::Sub, [x, y.0]);
    Float: Mul::mul(x, y: Self) => Expr::Binary(BinaryOp::Mul, [x, y.0]);
    Float: Div::div(x, y: Self) => Expr::Binary(BinaryOp::Div, [x, y.0]);
    Float: Neg::neg(x) => Expr::Unary(UnaryOp::Neg, x);
    Bits: Add::add(x, y: Self) => Expr::Binary(BinaryOp::Add, [x, y.0]);
    Bits: Sub::sub(x, y: Self) => Expr::Binary(BinaryOp::Sub, [x, y.0]);
    Bits: BitAnd::bitand(x, y: Self) => Expr::Binary(BinaryOp::And, [x, y.0]);
    Bits: BitXor::bitxor(x, y: Self) => Expr::Binary(BinaryOp::Xor, [x, y.0]);
    Bits: Shl<usize>::shl(x, count: usize) => Expr::Shift(Shift::Left, x, count as u32);
    Bits: Shr<usize>::shr(x, count: usize) => Expr::Shift(Shift::Right, x, count as u32);
    Mask: BitAnd::bitand(x, y: Self) => Expr::Binary(BinaryOp::And, [x, y.0]);
    Mask: BitOr::bitor(x, y: Self) => Expr::Binary(BinaryOp::Or, [x, y.0]);
    Mask: Not::not(x) => Expr::Unary(UnaryOp::Not, x);
}

impl<const DOUBLE: bool> Real for Float<DOUBLE> {
    const PRECISION: Precision = if DOUBLE { Precision::Double } else { Precision::Single };
    const FUSED: bool = true;
    type Mask = Mask<DOUBLE>;
    type Bits = Bits<DOUBLE>;
    type Double = Float<true>;

    fn constant(value: f64) -> Self {
        let bits = if DOUBLE { value.to_bits() } else { (value as f32).to_bits().into() };
        Self(push(Self::CLASS, Expr::Const(bits)))
    }

    fn mul_add(self, factor: Self, addend: Self) -> Self {
        Self(push(Self::CLASS, Expr::MulAdd([self.0, factor.0, addend.0])))
    }

    fn abs(self) -> Self {
        Self(push(Self::CLASS, Expr::Unary(UnaryOp::Abs, self.0)))
    }

    fn less(self, other: Self) -> Self::Mask {
        Mask(push(Class::Bool, Expr::Compare(CompareOp::Lt, [self.0, other.0])))
    }

    fn equal(self, other: Self) -> Self::Mask {
        Mask(push(Class::Bool, Expr::Compare(CompareOp::Eq, [self.0, other.0])))
    }

    fn select(mask: Self::Mask, if_true: Self, if_false: Self) -> Self {
        Self(push(Self::CLASS, Expr::Select([mask.0, if_true.0, if_false.0])))
    }

    fn to_bits(self) -> Self::Bits {
        Bits(bitcast(self.0, Self::Bits::CLASS))
    }

    fn from_bits(bits: Self::Bits) -> Self {
        Self(bitcast(bits.0, Self::CLASS))
    }

    fn to_double(self) -> Self::Double {
        Float(if DOUBLE { self.0 } else { push(Class::F64, Expr::Convert(self.0)) })
    }

    fn from_double(value: Self::Double) -> Self {
        Self(if DOUBLE { value.0 } else { push(Class::F32, Expr::Convert(value.0)) })
    }
}
