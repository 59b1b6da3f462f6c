//! The steps that work element by element.

use super::generator::Generator;
use crate::UnaryOp::*;
use crate::{BinaryOp, CompareOp, Op, Scalar, UnaryOp, Value};

const EXACT_UNARY: &[UnaryOp] = &[Neg, Neg, Abs, Not, Sqrt, Floor, Ceil, Round, Trunc];
const SMOOTH_UNARY: &[UnaryOp] =
    &[Neg, Abs, Sqrt, Exp, Expm1, Log, Log1p, Log2, Sin, Cos, Tanh, Sigmoid, Erf];

impl Generator<'_> {
    pub fn unary(&mut self, x: Value) -> Option<Value> {
        if self.is_exact() && self.choices.one_in(12) {
            return self.push(Op::Detach, &[x]);
        }
        let dtype = self.ty(x).dtype;
        let functions = if self.is_exact() { EXACT_UNARY } else { SMOOTH_UNARY };
        let function = self.choices.pick_if_any(functions.iter().filter(|f| f.accepts(dtype)))?;
        let x = match function {
            Sqrt | Log | Log1p | Log2 if self.is_smooth() => self.at_least_one(x)?,
            Sqrt if !self.choices.one_in(4) => self.push(Op::Unary(Abs), &[x])?,
            Exp | Expm1 => self.tamed(x),
            _ => x,
        };
        self.push(Op::Unary(*function), &[x])
    }

    pub fn binary(&mut self, x: Value) -> Option<Value> {
        let other = self.operand(&self.ty(x))?;
        if self.choices.one_in(3) { self.combine(other, x) } else { self.combine(x, other) }
    }

    /// What tempts a pass into algebra: `x` with a plain constant, with itself or with its negation.
    /// Later steps would often hide a wrong sign or a lost NaN, so it may become a result at once.
    pub fn bait(&mut self, x: Value) -> Option<Value> {
        use BinaryOp::*;
        let ty = self.ty(x);
        let other = match self.choices.below(8) {
            0..=1 => x,
            2 => self.push(Op::Unary(Neg), &[x])?,
            _ => {
                let value = self.choices.pick(&[0.0, 0.0, -0.0, 1.0, -1.0, 2.0, 3.0]);
                self.constant(Scalar::Float(value), ty.clone())
            }
        };
        let value = match self.choices.below(6) {
            0 => self.combine(other, x)?,
            1 => self.combine(x, other)?,
            _ => {
                let division = if ty.dtype.is_float() { Div } else { Quot };
                let function = self.choices.pick(&[Add, Sub, Mul, Mul, division]);
                self.applied(function, x, other)?
            }
        };
        self.exposed.extend(self.choices.one_in(2).then_some(value));
        Some(value)
    }

    /// Some binary function of two values of one type.
    pub fn combine(&mut self, a: Value, b: Value) -> Option<Value> {
        use BinaryOp::*;
        let (dtype, is_exact) = (self.ty(a).dtype, self.is_exact());
        let functions = BinaryOp::ALL.iter().copied().chain([Add, Sub, Mul, Mul]);
        let excluded = (!self.is_edge()).then_some(if is_exact { Pow } else { Rem });
        let allowed = functions.filter(|&f| f.accepts(dtype) && Some(f) != excluded);
        let function = self.choices.pick_if_any(allowed)?;
        self.applied(function, a, b)
    }

    /// `function` of two values, once they are in its safe domain.
    fn applied(&mut self, function: BinaryOp, a: Value, b: Value) -> Option<Value> {
        use BinaryOp::*;
        let operands = match function {
            _ if self.is_edge() => [a, b],
            Div if self.is_exact() => [a, self.with_definite_zeros(b)],
            Div => [a, self.at_least_one(b)?],
            Pow => [self.at_least_one(a)?, self.tamed(b)],
            _ => [a, b],
        };
        self.push(Op::Binary(function), &operands)
    }

    /// A function of `x` that is far from any singularity, as a divisor, a base or under a root.
    fn at_least_one(&mut self, x: Value) -> Option<Value> {
        let x = self.tamed(x);
        let positive = match self.choices.one_in(2) {
            true => self.push(Op::Binary(BinaryOp::Mul), &[x, x])?,
            false => self.push(Op::Unary(Sigmoid), &[x])?,
        };
        let one = self.constant(Scalar::Float(1.0), self.ty(x));
        self.push(Op::Binary(BinaryOp::Add), &[positive, one])
    }

    pub fn comparison(&mut self, x: Value) -> Option<Value> {
        if self.is_smooth() {
            return None;
        }
        let other = self.operand(&self.ty(x))?;
        let comparison = self.choices.pick(CompareOp::ALL);
        self.push(Op::Compare(comparison), &[x, other])
    }

    pub fn select(&mut self, x: Value) -> Option<Value> {
        let ty = self.ty(x);
        let compared = if self.choices.one_in(3) { None } else { self.comparison(x) };
        let condition = compared.or_else(|| self.mask(&ty))?;
        let mut arms = [x, self.operand(&ty)?];
        self.choices.shuffle(&mut arms);
        self.push(Op::Select, &[condition, arms[0], arms[1]])
    }

    pub fn convert(&mut self, x: Value) -> Option<Value> {
        let dtype = self.dtype();
        self.push(Op::Convert(dtype), &[x])
    }
}
