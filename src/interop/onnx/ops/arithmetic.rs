//! Functions of the elements of several tensors, which broadcast.

use crate::error::Result;
use crate::interop::onnx::attributes::NodeReader;
use crate::interop::onnx::graph::{Args, Operation};
use crate::interop::onnx::import::Role;
use crate::interop::onnx::known::{Known, Number, is_at_most, is_equal};
use crate::interop::onnx::pattern::{self, noting};
use crate::interop::onnx::value::Value;
use crate::ir::Scalar;
use crate::{DType, Size, Tensor};

#[derive(Clone, Copy, PartialEq)]
enum Binary {
    Add,
    Sub,
    Mul,
    /// Between integers, it rounds towards zero.
    Div,
    Remainder,
    Fmod,
    Pow,
    Min,
    Max,
    Equal,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
    And,
    Or,
    Xor,
    ShiftLeft,
    ShiftRight,
}

pub(super) fn define(node: &mut NodeReader) -> Option<Operation> {
    let binary = match node.op_type() {
        "Add" => {
            for (own, other) in [(0, 1), (1, 0)] {
                if node.facts(other).is_some_and(|facts| facts.is_product) {
                    node.takes(Role::Learnt, &[own]);
                }
            }
            Binary::Add
        }
        "Sub" => Binary::Sub,
        "Mul" => Binary::Mul,
        "Div" => Binary::Div,
        "Mod" if node.flag("fmod", false) => Binary::Fmod,
        "Mod" => Binary::Remainder,
        "Pow" => Binary::Pow,
        "Equal" => Binary::Equal,
        "Less" => Binary::Less,
        "LessOrEqual" => Binary::LessOrEqual,
        "Greater" => Binary::Greater,
        "GreaterOrEqual" => Binary::GreaterOrEqual,
        "And" | "BitwiseAnd" => Binary::And,
        "Or" | "BitwiseOr" => Binary::Or,
        "Xor" | "BitwiseXor" => Binary::Xor,
        "BitShift" => {
            node.choice("direction", &[("LEFT", Binary::ShiftLeft), ("RIGHT", Binary::ShiftRight)])
        }
        _ => return others(node),
    };
    Some(Operation::single(2..=2, move |args| binary.apply(args.value(0)?, args.value(1)?)))
}

fn others(node: &mut NodeReader) -> Option<Operation> {
    let any = 1..=usize::MAX;
    Some(match node.op_type() {
        "Min" => Operation::single(any, |args| Binary::Min.fold_all(args)),
        "Max" => Operation::single(any, |args| Binary::Max.fold_all(args)),
        "Sum" => Operation::single(any, |args| Binary::Add.fold_all(args)),
        "Mean" => Operation::single(any, |args| {
            Binary::Add.fold_all(args)?.tensor()?.div(args.values().count() as f64)
        }),
        "Neg" => Operation::single(1..=1, |args| match args.known(0) {
            Some(x) => Binary::Mul.apply(args.value(0)?, &number(-1, x.dtype)),
            None => args.tensor(0)?.neg().map(Value::from),
        }),
        "Not" => Operation::single(1..=1, |args| {
            Binary::Xor.apply(args.value(0)?, &number(1, DType::Bool))
        }),
        "Clip" => Operation::single(1..=3, clip),
        "Where" => Operation::single(3..=3, choose),
        _ => return None,
    })
}

fn number(value: i64, dtype: DType) -> Value {
    Known::scalar(Number::Fixed(Scalar::Int(value).convert(dtype)), dtype).into()
}

fn clip(args: &Args) -> Result<Value> {
    let mut x = args.value(0)?.clone();
    for (position, fold) in [(1, Binary::Max), (2, Binary::Min)] {
        let Some(bound) = args.get(position) else { continue };
        x = match (x.known(), fold) {
            (Some(_), _) => fold.apply(&x, bound)?,
            (None, Binary::Max) => x.tensor()?.clamp_min(bound.tensor()?)?.into(),
            (None, _) => x.tensor()?.clamp_max(bound.tensor()?)?.into(),
        };
    }
    Ok(x)
}

fn choose(args: &Args) -> Result<Value> {
    let pick = |[condition, a, b]: [&Number; 3]| {
        Some(if condition.fixed()?.to_i64() != 0 { a } else { b }.clone())
    };
    if let [Some(condition), Some(a), Some(b)] = [0, 1, 2].map(|position| args.known(position))
        && let Some(known) = Known::map([condition, a, b], a.dtype, pick)
    {
        return Ok(known.into());
    }
    let result = args.tensor(1)?.r#where(&args.tensor(0)?, args.tensor(2)?)?;
    let pattern = pattern::chosen(args.value(0)?, [args.value(1)?, args.value(2)?], &result)?;
    Ok(noting(result, pattern))
}

impl Binary {
    fn fold_all(self, args: &Args) -> Result<Value> {
        args.values_from(1).try_fold(args.value(0)?.clone(), |so_far, x| self.apply(&so_far, x))
    }

    fn apply(self, a: &Value, b: &Value) -> Result<Value> {
        use Binary::*;
        let compares = matches!(self, Equal | Less | LessOrEqual | Greater | GreaterOrEqual);
        let dtype = if compares { DType::Bool } else { a.dtype() };
        if let Some((a, b)) = a.known().zip(b.known())
            && let Some(known) = Known::map([a, b], dtype, |[a, b]| self.of_numbers(a, b))
        {
            return Ok(known.into());
        }
        let result = self.of_tensors(&a.tensor()?, &b.tensor()?)?.to(dtype)?;
        let factor = |x: &Value, by: &Value| by.number().filter(|_| by.rank() <= x.rank());
        let pattern = match self {
            Mul if let Some(factor) = factor(a, b) => pattern::scaled(a, factor),
            Mul if let Some(factor) = factor(b, a) => pattern::scaled(b, factor),
            Div if let Some(divisor) = factor(a, b) => pattern::scaled(a, divisor.recip()),
            Add => {
                pattern::added(a, &result, || b.tensor())?
                    .or(pattern::added(b, &result, || a.tensor())?)
            }
            _ => None,
        };
        Ok(noting(result, pattern))
    }

    fn of_tensors(self, a: &Tensor, b: &Tensor) -> Result<Tensor> {
        use Binary::*;
        match self {
            Add => a.add(b),
            Sub => a.sub(b),
            Mul => a.mul(b),
            Div if a.dtype().is_float() => a.div(b),
            Div => a.sub(a.fmod(b)?)?.floor_divide(b),
            Remainder => a.remainder(b),
            Fmod => a.fmod(b),
            Pow if b.dtype().is_float() && !a.dtype().is_float() => a.to(DType::F64)?.pow(b),
            Pow => a.pow(b),
            Min => a.minimum(b),
            Max => a.maximum(b),
            Equal => a.eq(b),
            Less => a.lt(b),
            LessOrEqual => a.le(b),
            Greater => a.gt(b),
            GreaterOrEqual => a.ge(b),
            And => a.bitwise_and(b),
            Or => a.bitwise_or(b),
            Xor => a.bitwise_xor(b),
            ShiftLeft => a.bitwise_left_shift(b),
            ShiftRight => a.bitwise_right_shift(b),
        }
    }

    fn of_numbers(self, a: &Number, b: &Number) -> Option<Number> {
        match (a.fixed(), b.fixed()) {
            (Some(Scalar::Float(a)), Some(b)) => self.of_floats(a, b.to_f64()),
            (Some(Scalar::Float(_)), _) | (_, Some(Scalar::Float(_))) => None,
            (Some(a), Some(b)) => self.of_integers(a.to_i64(), b.to_i64()),
            _ => self.of_sizes(a.size(), b.size()),
        }
    }

    fn of_floats(self, a: f64, b: f64) -> Option<Number> {
        Some(Number::Fixed(Scalar::Float(match self {
            Binary::Add => a + b,
            Binary::Sub => a - b,
            Binary::Mul => a * b,
            Binary::Div => a / b,
            Binary::Pow => libm::pow(a, b),
            _ => return self.compare(a, b),
        })))
    }

    fn of_integers(self, a: i64, b: i64) -> Option<Number> {
        Some(Number::Fixed(Scalar::Int(match self {
            Binary::Add => a.wrapping_add(b),
            Binary::Sub => a.wrapping_sub(b),
            Binary::Mul => a.wrapping_mul(b),
            Binary::Div => a.checked_div(b)?,
            Binary::Remainder if b > 0 => a.rem_euclid(b),
            Binary::Fmod => a.checked_rem(b)?,
            Binary::Min => a.min(b),
            Binary::Max => a.max(b),
            Binary::And => a & b,
            Binary::Or => a | b,
            Binary::Xor => a ^ b,
            _ => return self.compare(a, b),
        })))
    }

    fn compare<T: PartialOrd>(self, a: T, b: T) -> Option<Number> {
        Some(Number::from(match self {
            Binary::Equal => a == b,
            Binary::Less => a < b,
            Binary::LessOrEqual => a <= b,
            Binary::Greater => a > b,
            Binary::GreaterOrEqual => a >= b,
            _ => return None,
        }))
    }

    fn of_sizes(self, a: Size, b: Size) -> Option<Number> {
        let is_positive = |size: &Size, least: i64| is_at_most(least, size) == Some(true);
        Some(match self {
            Binary::Add => (a + b).into(),
            Binary::Sub => (a - b).into(),
            Binary::Mul => (a * b).into(),
            Binary::Div if is_positive(&a, 0) && is_positive(&b, 1) => (a / b).into(),
            Binary::Remainder if is_positive(&b, 1) => (&a - &a / &b * &b).into(),
            Binary::Fmod if is_positive(&a, 0) => return Binary::Remainder.of_sizes(a, b),
            Binary::Min => a.min(b).into(),
            Binary::Max => a.max(b).into(),
            Binary::Equal => is_equal(&a, b)?.into(),
            Binary::Less => (!is_at_most(b, a)?).into(),
            Binary::LessOrEqual => is_at_most(a, b)?.into(),
            Binary::Greater => (!is_at_most(a, b)?).into(),
            Binary::GreaterOrEqual => is_at_most(b, a)?.into(),
            _ => return None,
        })
    }
}
