//! Reductions, whose terms may be combined in any order.

use super::Allowed;
use super::element::{self, Element, ROUNDING, Regrouping};
use crate::{DType, Op, ReduceOp};

/// A reduction of the elements that it has been given so far.
#[derive(Clone)]
pub(super) struct Total {
    reduction: ReduceOp,
    dtype: DType,
    /// For a sum of floats, it is not rounded.
    so_far: Allowed,
    regrouping: Regrouping,
    count: f64,
}

impl Total {
    pub fn new(reduction: ReduceOp, dtype: DType) -> Total {
        let (so_far, regrouping) = (Allowed::Only(reduction.identity(dtype)), Regrouping::EMPTY);
        Total { reduction, dtype, so_far, regrouping, count: 0.0 }
    }

    fn rounds(&self) -> bool {
        self.reduction == ReduceOp::Sum && self.dtype.is_float()
    }

    pub fn push(&mut self, term: Element) {
        if !self.rounds() {
            let combiner = Op::Binary(self.reduction.combiner());
            self.so_far =
                element::apply(&combiner, &[self.so_far.into(), term], self.dtype).allowed;
            return;
        }
        self.so_far = match (self.so_far.ends(), term.allowed.ends()) {
            // Opposite infinities may meet, or may not.
            (Some([low, high]), Some([least, most]))
                if (low < high || least < most)
                    && ((low + most).is_nan() || (high + least).is_nan()) =>
            {
                Allowed::Any
            }
            (Some(sum), Some(term)) => Allowed::between(sum[0] + term[0], sum[1] + term[1]),
            _ => Allowed::Any,
        };
        self.regrouping = self.regrouping.plus(term.as_expression());
        self.count += 1.0;
    }

    pub fn result(&self) -> Element {
        if !self.dtype.is_float() {
            return self.so_far.into();
        } else if !self.rounds() {
            return self.so_far.with_either_zero().into();
        }
        let (limits, terms) = (self.dtype.limits(), self.regrouping.terms);
        let accumulator = self.dtype.widened().limits();
        let is_exact = self.regrouping.is_short && 4.0 * terms * limits.epsilon <= 1.0;
        // A GPU's atomic adds take a subnormal for zero.
        let each_step = accumulator.epsilon * terms + accumulator.smallest_normal;
        let margin = ROUNDING * limits.epsilon * terms + self.count * each_step;
        let allowed = match self.regrouping.stays_within(limits) {
            true => self.so_far.rounded(self.dtype, 0.0, if is_exact { 0.0 } else { margin }),
            false => Allowed::Any,
        };
        let regrouping = Some(self.regrouping.giving(allowed));
        Element { allowed: allowed.with_either_zero(), regrouping }
    }
}
