//! The conversions of `cvt`.

use super::format::Rounding;
use crate::types::{Class, F64, Format, Type};

#[derive(Clone, Copy)]
pub(crate) struct Conversion {
    pub to: Type,
    pub from: Type,
    /// The destination's type, which may be wider than `to`.
    pub register: Type,
    pub rounding: Rounding,
    /// Whether the rounding is to a whole number.
    pub integral: bool,
    pub clamp: Clamp,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Clamp {
    None,
    /// `.sat`: to the range of an integer, or for a float to between 0 and 1.
    Saturate,
    /// `.satfinite`.
    Finite,
}

impl Conversion {
    /// `b` matters only if two floats make a pair, of which it becomes the low half.
    #[inline]
    pub(super) fn apply(&self, a: u64, b: u64) -> u64 {
        let result = match (self.to.class, self.from.class) {
            (Class::Pair(to), Class::Pair(from)) => self.pair(to, from, a >> from.bits(), a),
            (Class::Pair(to), Class::Float(from)) => self.pair(to, from, a, b),
            (Class::Float(to), Class::Float(from)) => self.float_to_float(to, from.decode(a)),
            (Class::Float(to), _) => self.integer_to_float(to, self.from.integer(a)),
            (_, Class::Float(from)) => self.float_to_integer(from.decode(a)),
            _ if self.clamp == Clamp::Saturate => self.saturate(self.from.integer(a)),
            _ => self.from.extend(a),
        };
        self.register.truncate(self.to.extend(result))
    }

    fn pair(&self, to: Format, from: Format, high: u64, low: u64) -> u64 {
        let [high, low] = [high, low].map(|bits| self.float_to_float(to, from.decode(bits)));
        high << to.bits() | low
    }

    fn float_to_float(&self, to: Format, value: f64) -> u64 {
        let value = if self.integral { self.rounding.to_integral(value) } else { value };
        match self.clamp {
            Clamp::None => to.encode(value, self.rounding),
            Clamp::Finite => to.encode_finite(value, self.rounding),
            Clamp::Saturate if value > 0.0 => to.encode(value.min(1.0), self.rounding),
            Clamp::Saturate => 0,
        }
    }

    fn integer_to_float(&self, to: Format, value: i128) -> u64 {
        let value = if self.clamp == Clamp::Saturate { value.clamp(0, 1) } else { value };
        to.round(value < 0, value.unsigned_abs() as u64, 0, self.rounding)
    }

    fn float_to_integer(&self, value: f64) -> u64 {
        if !value.is_nan() {
            self.saturate(self.rounding.to_integral(value) as i128)
        } else if self.from == F64 || self.to.bits == 64 {
            1 << (self.to.bits - 1)
        } else {
            0
        }
    }

    fn saturate(&self, value: i128) -> u64 {
        let (least, greatest) = self.to.range();
        value.clamp(least, greatest) as u64
    }
}
