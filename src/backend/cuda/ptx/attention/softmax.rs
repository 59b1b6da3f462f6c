//! The softmax of a query whose scores come a tile at a time, and the gradients of those scores.

use cranegrad_ir::BinaryOp::{self, Add, Div, Mul, Sub};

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

    /// `value` where `is_seen` holds, and elsewhere `number`.
    pub(super) fn seen_or(&mut self, is_seen: Value, value: Value, number: f64) -> Value {
        let number = self.w.float(value.kind(), number);
        self.w.choose(value.kind(), is_seen, [value, number])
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

    /// Raises the peak of `query` to its quad's `scores`, and shrinks its sums and `others` to match. Gives what
    /// to subtract from the scores.
    pub(super) fn raise_peak(
        &mut self,
        query: Running,
        scores: &[Value],
        others: &[Value],
    ) -> Value {
        let kind = query.peak.kind();
        // `max` passes over a NaN, which reaches the sums through its exponential.
        let peak = scores.iter().fold(query.peak, |peak, &score| {
            self.w.op(kind, format_args!("max.{kind}"), &[peak, score])
        });
        let peak = self.across_quad("max", peak);
        let shift = self.shift_for(peak);
        let factor = self.exponential(query.peak, shift);
        for &sum in [query.total, query.weighted].iter().chain(others) {
            let shrunk = self.float_op(Mul, sum, factor);
            self.w.assign(sum, shrunk);
        }
        self.w.assign(query.peak, peak);
        shift
    }

    /// The statistics of `query` after all its keys. If it sees none, its weights are zeros.
    pub(super) fn statistics(&mut self, query: Running, scale: Value) -> Statistics {
        let [total, weighted] =
            [query.total, query.weighted].map(|own| self.across_quad("add.rn", own));
        let [zero, one] = [0.0, 1.0].map(|own| self.w.float(total.kind(), own));
        let has_keys = self.w.test("neu", total, zero);
        let total = self.seen_or(has_keys, total, 1.0);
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
        self.seen_or(has_keys, peak, 0.0)
    }
}
