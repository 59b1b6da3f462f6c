//! The exponential, for a softmax.
//!
//! It writes its argument as `n ln 2 + r`, takes `e^r` from Taylor's series, and builds `2^n` from bits.

use std::f64::consts::{LN_2, LOG2_E};

use super::Simd;

/// `ln 2`, cut to 15 bits, so that its product with `n` is exact.
const LN_2_HIGH: f64 = 22713.0 / 32768.0;
/// What an `f64` lacks of `ln 2`.
const LN_2_ROUNDING: f64 = 2.3190468138462996e-17;

const INVERSE_FACTORIALS: [f64; 14] = {
    let (mut terms, mut n) = ([1.0; 14], 1);
    while n < terms.len() {
        terms[n] = terms[n - 1] / n as f64;
        n += 1;
    }
    terms
};

/// # Safety
/// The instructions must exist.
#[inline(always)]
pub(super) unsafe fn exp<S: Simd>(x: S) -> S {
    let (fraction_bits, bias, degree) = if S::IS_F32 { (23, 127.0, 7) } else { (52, 1023.0, 13) };
    // SAFETY: the caller vouches for the instructions.
    unsafe {
        // The sum has an ulp of 1, so its low bits are the biased exponent.
        let rounder = S::constant((1_u64 << fraction_bits) as f64 * 1.5 + bias);
        let rounded = x.mul_add(S::constant(LOG2_E), rounder);
        let minus_n = rounder.sub(rounded);
        let r = minus_n.mul_add(S::constant(LN_2_HIGH), x);
        let r = minus_n.mul_add(S::constant(LN_2 - LN_2_HIGH + LN_2_ROUNDING), r);
        let mut sum = S::constant(INVERSE_FACTORIALS[degree]);
        for n in (0..degree).rev() {
            sum = sum.mul_add(r, S::constant(INVERSE_FACTORIALS[n]));
        }
        let least = S::constant((1.0 - bias) * LN_2);
        x.if_less(least, S::zero(), sum.mul(rounded.low_bits_as_exponent()))
    }
}
