//! Numbers of 128 bits, to measure the error of an `f64` result against.

#![allow(dead_code, reason = "the unit tests and the API tests each use their own part")]

use std::cell::RefCell;
use std::ops::{Add, Div, Mul, Sub};

use astro_float_num::{BigFloat, Consts, RoundingMode, WORD_BIT_SIZE};

const BITS: usize = 128;
/// Correct rounding would cost much, for bits that no measurement needs.
const ROUNDING: RoundingMode = RoundingMode::None;

thread_local! {
    static CONSTANTS: RefCell<Consts> = RefCell::new(Consts::new().unwrap());
}

#[derive(Clone, Debug)]
pub struct Precise(BigFloat);

impl From<f64> for Precise {
    fn from(value: f64) -> Self {
        // `from_f64` does not read a subnormal exactly, so it is given the fraction alone.
        let (fraction, exponent) = libm::frexp(value);
        let mut number = BigFloat::from_f64(fraction, BITS);
        if value != 0.0 {
            number.set_exponent(exponent);
        }
        Precise(number)
    }
}

macro_rules! operators {
    ($($trait:ident $method:ident),*) => {$(
        impl<T: Into<Precise>> $trait<T> for Precise {
            type Output = Precise;

            fn $method(self, other: T) -> Precise {
                Precise(BigFloat::$method(&self.0, &other.into().0, BITS, RoundingMode::ToEven))
            }
        }
    )*};
}

operators!(Add add, Sub sub, Mul mul, Div div);

macro_rules! functions {
    ($($name:ident),*) => {$(
        pub fn $name(&self) -> Precise {
            Precise(CONSTANTS.with_borrow_mut(|constants| self.0.$name(BITS, ROUNDING, constants)))
        }
    )*};
}

impl Precise {
    functions!(exp, ln, sin, cos);

    pub fn root_of_pi() -> Precise {
        Precise(CONSTANTS.with_borrow_mut(|c| c.pi(BITS, ROUNDING)).sqrt(BITS, ROUNDING))
    }

    /// How far `actual` is from this number, in ulp of `f64`.
    pub fn ulps_to(&self, actual: f64) -> f64 {
        assert!(!self.0.is_nan() && !self.0.is_inf(), "the reference is not finite");
        if !actual.is_finite() {
            return f64::INFINITY;
        }
        let binade = self.0.exponent().filter(|_| !self.0.is_zero());
        let binade = binade.unwrap_or(f64::MIN_EXP).max(f64::MIN_EXP);
        let difference = (self.clone() - actual).0;
        let (words, _, _, exponent, _) = difference.as_raw_parts().unwrap();
        let leading = words.last().map_or(0.0, |&word| word as f64);
        let ulp = binade - f64::MANTISSA_DIGITS as i32;
        libm::scalbn(leading, exponent - WORD_BIT_SIZE as i32 - ulp)
    }
}
