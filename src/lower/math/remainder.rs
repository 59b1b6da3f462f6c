//! C's `fmod`, where the quotient is small.

use super::real::Real;

/// The quotients below this are whole numbers that any float holds exactly.
pub(crate) const QUOTIENT_LIMIT: f64 = (1 << 22) as f64;

/// It needs a fused multiply-add, a finite `y`, and a quotient below [`QUOTIENT_LIMIT`].
pub(super) fn remainder<'a>(x: Real<'a>, y: Real<'a>) -> Real<'a> {
    let (dividend, divisor) = (x.abs(), y.abs());
    // The rounded quotient is the true one or one more, and either leaves a rest that is exact.
    let rest = (-(dividend / divisor).trunc()).mul_add(divisor, dividend);
    rest.less(x.constant(0.0)).select(rest + divisor, rest).flip_sign(x.sign())
}
