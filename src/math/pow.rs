//! C's `pow` in single precision, by way of double precision.

use super::real::{Real, RealExt};
use super::{Precision, exp, log};

/// `x^y`. The exponential magnifies the error of `y ln |x|` by up to 2⁷, so this needs the spare
/// bits of a wider format, and has no double-precision form.
#[inline(always)]
pub(crate) fn pow_single<R: Real>(x: R, y: R) -> R {
    const { assert!(matches!(R::PRECISION, Precision::Single)) };
    R::from_double(pow_widened(x.to_double(), y.to_double()))
}

#[inline(always)]
fn pow_widened<R: Real>(x: R, y: R) -> R {
    let (zero, one) = (R::constant(0.0), R::constant(1.0));

    // These give one even when the other argument is infinite or NaN.
    let trivial = y.equal(zero) | x.abs().equal(one);
    let magnitude = R::select(trivial, one, exp(y * log(x.abs())));

    // Every single from 2²⁴ up is an even integer, and C counts infinity as one too.
    let capped = y.abs().at_most(f64::from(1 << 24));
    let rounded = capped + R::constant(R::ROUNDER);
    let is_integer = (rounded - R::constant(R::ROUNDER)).equal(capped);
    let odd = rounded.to_bits() << R::SIGN_BIT;

    let is_complex = x.less(zero) & R::constant(f64::NEG_INFINITY).less(x) & !is_integer;
    let result = R::select(is_integer, magnitude.flip_sign(odd & x.sign()), magnitude);
    R::select(is_complex, R::constant(f64::NAN), result)
}
