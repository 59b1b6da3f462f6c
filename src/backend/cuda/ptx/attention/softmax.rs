//! The softmax of a query whose scores come a tile at a time, and the gradients of those scores.

use cranegrad_ir::BinaryOp::{self, Add, Div, Mul, Sub};
use cranegrad_ir::UnaryOp;

use crate::backend::cuda::ptx::Emitter;
use crate::backend::cuda::ptx::writer::{RegKind, Value};
use crate::lower::loops::Class;
use crate::lower::math::MathFunction;

/// What is known of a query after some of its keys. The sums are those of one lane of its quad.
#[derive(Clone, Copy)]
pub(super) struct Running {
    /// The greatest score, which is subtracted from each before its exponential is taken.
    peak: Value,
    pub total: Value,
    /// The sum of each exponential times the cotangent of its weight.
    pub weighted: Value,
}

/// What the gradients need of a query.
#[derive(Clone, Copy)]
pub(super) struct Statistics {
    pub shift: Value,
    /// One over the sum of the exponentials.
    pub reciprocal: Value,
    /// The weighted mean of the weights' cotangents.
    pub mean: Value,
    pub scale: Value,
}

fn class_of(float: Value) -> Class {
    if float.kind() == RegKind::F32 { Class::F32 } else { Class::F64 }
}

impl Emitter {
    pub(super) fn float_op(&mut self, op: BinaryOp, a: Value, b: Value) -> Value {
        self.binary(op, class_of(a), a, b)
    }

    /// `value` where `condition` holds, and elsewhere `number`.
    pub(super) fn keep_or(&mut self, condition: Value, value: Value, number: f64) -> Value {
        let number = self.w.float(value.kind(), number);
        self.w.choose(value.kind(), condition, [value, number])
    }

    pub(super) fn is_finite(&mut self, x: Value) -> Value {
        let (magnitude, infinity) =
            (self.unary(UnaryOp::Abs, x), self.w.float(x.kind(), f64::INFINITY));
        self.w.test("lt", magnitude, infinity)
    }

    pub(super) fn exponential(&mut self, score: Value, shift: Value) -> Value {
        let shifted = self.float_op(Sub, score, shift);
        self.call(MathFunction::Exp, class_of(score), &[shifted])
    }

    pub(super) fn no_keys_yet(&mut self, kind: RegKind) -> Running {
        let [peak, total, weighted] =
            [f64::NEG_INFINITY, 0.0, 0.0].map(|own| self.w.float(kind, own));
        Running { peak, total, weighted }
    }

    /// Raises the peak of `query` to its quad's `scores`, and shrinks its sums to match. Gives what to subtract
    /// from the scores.
    pub(super) fn raise_peak(&mut self, query: Running, scores: &[Value]) -> Value {
        let kind = query.peak.kind();
        // `max` passes over a NaN, which reaches the sums through its exponential.
        let peak = scores.iter().fold(query.peak, |peak, &score| {
            self.w.op(kind, format_args!("max.{kind}"), &[peak, score])
        });
        let peak = self.across_quad("max", peak);
        let shift = self.shift_for(peak);
        let factor = self.exponential(query.peak, shift);
        for sum in [query.total, query.weighted] {
            let shrunk = self.float_op(Mul, sum, factor);
            self.w.assign(sum, shrunk);
        }
        self.w.assign(query.peak, peak);
        shift
    }

    /// Makes room in the weighted `means` of `query` for the latest keys, before which its quad's total was
    /// `earlier`. Gives the factor of their exponentials. Plain sums could overflow where the output does not.
    pub(super) fn renormalise(
        &mut self,
        query: Running,
        earlier: Value,
        means: &[Value],
        keeps_infinities: bool,
    ) -> Value {
        let (total, one) = (self.divisor(query), self.w.float(earlier.kind(), 1.0));
        let share = self.float_op(Div, earlier, total);
        for &mean in means {
            let mut shrunk = self.float_op(Mul, mean, share);
            if keeps_infinities {
                let is_finite = self.is_finite(mean);
                shrunk = self.w.choose(mean.kind(), is_finite, [shrunk, mean]);
            }
            self.w.assign(mean, shrunk);
        }
        self.float_op(Div, one, total)
    }

    /// The total of the quad, or 1 if `query` has seen no key.
    fn divisor(&mut self, query: Running) -> Value {
        let total = self.across_quad("add.rn", query.total);
        let zero = self.w.float(total.kind(), 0.0);
        let has_keys = self.w.test("neu", total, zero);
        self.keep_or(has_keys, total, 1.0)
    }

    /// The statistics of `query` after all its keys. If it sees none, its weights are zeros.
    pub(super) fn statistics(&mut self, query: Running, scale: Value) -> Statistics {
        let (total, weighted) = (self.divisor(query), self.across_quad("add.rn", query.weighted));
        let one = self.w.float(total.kind(), 1.0);
        let reciprocal = self.float_op(Div, one, total);
        let (shift, mean) = (self.shift_for(query.peak), self.float_op(Mul, weighted, reciprocal));
        Statistics { shift, reciprocal, mean, scale }
    }

    /// The weight of a pair with this `score`, or if that weight has a `cotangent`, that of the pair's dot product.
    pub(super) fn backward_weight(
        &mut self,
        query: Statistics,
        score: Value,
        cotangent: Option<Value>,
    ) -> Value {
        let exponential = self.exponential(score, query.shift);
        let weight = self.float_op(Mul, exponential, query.reciprocal);
        let Some(cotangent) = cotangent else { return weight };
        let excess = self.float_op(Sub, cotangent, query.mean);
        let of_score = self.float_op(Mul, weight, excess);
        let of_dot = self.float_op(Mul, of_score, query.scale);
        // Only a hidden pair may have -0.
        let zero = self.w.float(score.kind(), 0.0);
        self.float_op(Add, of_dot, zero)
    }

    fn shift_for(&mut self, peak: Value) -> Value {
        let lowest = self.w.float(peak.kind(), f64::NEG_INFINITY);
        let has_keys = self.w.test("neu", peak, lowest);
        self.keep_or(has_keys, peak, 0.0)
    }
}
