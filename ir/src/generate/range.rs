//! What is known of a float value for all inputs: enough to tell that a sum is exact, or how far
//! two implementations can drift apart.

use crate::{BinaryOp, Composite, DType, Op, ReduceOp, UnaryOp};

/// The most that one operation errs, as a multiple of the machine epsilon times its result.
const ROUNDING: f64 = 4.0;

/// Facts about the finite elements of a value.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Range {
    /// No magnitude exceeds this.
    pub bound: f64,
    /// In an exact graph, each element is a multiple of `2^-fraction_bits`.
    pub fraction_bits: i32,
    /// In an exact graph, whether the sign of a zero depends on the order of a reduction.
    pub loose_zero: bool,
    /// In a smooth graph, the absolute error in machine epsilons.
    pub error: f64,
}

impl Range {
    pub fn of_constant(value: f64) -> Range {
        let value = if value.is_finite() { value.abs() } else { 0.0 };
        let is_whole = |bits: &i32| libm::scalbn(value, *bits).fract() == 0.0;
        let fraction_bits = (0..64).find(is_whole).unwrap_or(64);
        Range { bound: value, fraction_bits, ..Self::default() }
    }

    /// The range of `op` on operands in these ranges, where a sum has at most `terms` terms.
    /// A logarithm's or a root's operand, a base and a divisor must be at least 1 for `error` to hold.
    pub fn after(op: &Op, operands: &[Range], terms: f64) -> Range {
        let any = operands.iter().fold(Range::default(), |all, &next| all.union(next));
        match (op, operands) {
            (Op::Const(value, _), _) => Range::of_constant(value.to_f64()),
            (&Op::Unary(function), &[x]) => x.unary(function),
            (&Op::Binary(function), &[a, b]) => a.binary(function, b),
            (Op::Convert(_), &[x]) => x.rounded(),
            (Op::Reduce(ReduceOp::Sum, _) | Op::Cumsum(_), &[x]) => x.summed(terms),
            (Op::Reduce(..), &[x]) => Range { loose_zero: true, ..x },
            (_, &[table, _, _, ref factors @ ..])
                if op.as_composite() == Some(&Composite::BagSum) =>
            {
                factors
                    .iter()
                    .fold(table, |rows, &own| rows.binary(BinaryOp::Mul, own))
                    .summed(terms)
            }
            (_, &[x, _, scales])
                if let Some(Composite::QuantizedLinear { .. }) = op.as_composite() =>
            {
                let weight = scales.binary(BinaryOp::Mul, Range::of_constant(128.0));
                x.binary(BinaryOp::Mul, weight).summed(terms)
            }
            (_, &[a, b]) if *op == Op::Matmul || op.as_composite().is_some() => {
                a.binary(BinaryOp::Mul, b).summed(terms)
            }
            (_, &[query, key, value, scale, ref masks @ ..]) if op.as_composite().is_some() => {
                let scores =
                    query.binary(BinaryOp::Mul, key).summed(terms).binary(BinaryOp::Mul, scale);
                let scores =
                    masks.iter().fold(scores, |sum, &mask| sum.binary(BinaryOp::Add, mask));
                // Attention is a mean, and a weight's relative error is at most twice a score's error.
                let weight_error = 2.0 * scores.rounded().error + 8.0 * ROUNDING;
                value.inexact(value.bound, value.error + value.bound * weight_error)
            }
            (Op::ScatterAdd(_), _) => any.summed(terms + 1.0),
            _ => any,
        }
    }

    /// Whether `dtype` holds every such number exactly.
    pub fn fits(self, dtype: DType) -> bool {
        let precision = match dtype.narrow_format() {
            Some(format) => format.fraction_bits + 1,
            None if dtype == DType::F32 => f32::MANTISSA_DIGITS,
            None => f64::MANTISSA_DIGITS,
        };
        // No float dtype underflows with so few fraction bits.
        self.fraction_bits <= 8
            && libm::scalbn(self.bound, self.fraction_bits - precision as i32) <= 1.0
    }

    pub fn unbounded(self) -> Range {
        Range { bound: f64::INFINITY, ..self }
    }

    fn union(self, other: Range) -> Range {
        Range {
            bound: self.bound.max(other.bound),
            fraction_bits: self.fraction_bits.max(other.fraction_bits),
            loose_zero: self.loose_zero || other.loose_zero,
            error: self.error.max(other.error),
        }
    }

    fn rounded(self) -> Range {
        Range { error: self.error + ROUNDING * self.bound, ..self }
    }

    /// A result that is no short binary fraction, and that inherits `error` from its operands.
    fn inexact(self, bound: f64, error: f64) -> Range {
        Range { bound, error, fraction_bits: 64, ..self }.rounded()
    }

    /// Rounding errors are taken to add up as a random walk does: the worst case would hide faults.
    fn summed(self, terms: f64) -> Range {
        let bound = self.bound * terms;
        let error = self.error * terms + bound * terms.sqrt();
        Range { bound, error, loose_zero: true, ..self }
    }

    fn unary(self, function: UnaryOp) -> Range {
        use UnaryOp::*;
        let Range { bound, error, .. } = self;
        match function {
            Neg | Abs | Not => self,
            Floor | Ceil | Round | Trunc => Range { bound: bound.ceil(), fraction_bits: 0, ..self },
            Exp | Expm1 => self.inexact(libm::exp(bound), libm::exp(bound) * error),
            Sqrt => self.inexact(bound.sqrt(), error),
            Log | Log1p => self.inexact(libm::log1p(bound), error),
            Log2 => self.inexact(libm::log2(1.0 + bound), 1.5 * error),
            Sin | Cos | Tanh | Sigmoid => self.inexact(1.0, error),
            Erf => self.inexact(1.0, std::f64::consts::FRAC_2_SQRT_PI * error),
        }
    }

    fn binary(self, function: BinaryOp, other: Range) -> Range {
        let (a, b, either) = (self, other, self.union(other));
        match function {
            BinaryOp::Add | BinaryOp::Sub => {
                Range { bound: a.bound + b.bound, error: a.error + b.error, ..either }.rounded()
            }
            BinaryOp::Mul => Range {
                bound: a.bound * b.bound,
                fraction_bits: (a.fraction_bits + b.fraction_bits).min(64),
                error: a.error * b.bound + b.error * a.bound,
                ..either
            }
            .rounded(),
            BinaryOp::Div => either.inexact(a.bound, a.error + a.bound * b.error),
            BinaryOp::Pow => {
                let bound = libm::pow(a.bound, b.bound);
                either.inexact(bound, bound * (b.bound * a.error + libm::log(a.bound) * b.error))
            }
            _ => either,
        }
    }
}
