//! Reading the bits of each float format, and rounding into them.

use crate::types::Format;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Rounding {
    NearestEven,
    TowardZero,
    Down,
    Up,
}

impl Rounding {
    pub(super) fn to_integral(self, value: f64) -> f64 {
        match self {
            Rounding::NearestEven => value.round_ties_even(),
            Rounding::TowardZero => value.trunc(),
            Rounding::Down => value.floor(),
            Rounding::Up => value.ceil(),
        }
    }

    /// Whether every inexact value of this sign moves away from zero.
    fn is_outward(self, negative: bool) -> bool {
        self == if negative { Rounding::Down } else { Rounding::Up }
    }
}

impl Format {
    pub fn bits(self) -> u32 {
        1 + self.exponent_bits() + self.fraction_bits()
    }

    fn exponent_bits(self) -> u32 {
        match self {
            Format::E4m3 => 4,
            Format::E5m2 | Format::F16 => 5,
            Format::Bf16 | Format::F32 => 8,
            Format::F64 => 11,
        }
    }

    fn fraction_bits(self) -> u32 {
        match self {
            Format::E5m2 => 2,
            Format::E4m3 => 3,
            Format::Bf16 => 7,
            Format::F16 => 10,
            Format::F32 => 23,
            Format::F64 => 52,
        }
    }

    /// The power of two that the least subnormal is.
    fn least_exponent(self) -> i32 {
        2 - (1 << (self.exponent_bits() - 1)) - self.fraction_bits() as i32
    }

    fn sign(self) -> u64 {
        1 << (self.bits() - 1)
    }

    fn nan(self) -> u64 {
        self.sign() - 1
    }

    /// The bits that follow the greatest finite value: infinity, or NaN in `e4m3`, which has none.
    fn overflow(self) -> u64 {
        match self {
            Format::E4m3 => self.nan(),
            _ => self.sign() - (1 << self.fraction_bits()),
        }
    }

    /// The value of the low bits of `bits`, which is exact.
    #[inline]
    pub fn decode(self, bits: u64) -> f64 {
        let magnitude = bits & (self.sign() - 1);
        let value = match self {
            Format::F64 => return f64::from_bits(bits),
            Format::F32 => return f32::from_bits(bits as u32).into(),
            Format::Bf16 => return f32::from_bits((bits as u32) << 16).into(),
            _ if magnitude == self.nan() || magnitude > self.overflow() => f64::NAN,
            _ if magnitude == self.overflow() => f64::INFINITY,
            _ => {
                let (digits, exponent) = self.split(magnitude);
                digits as f64 * f64::from_bits(((exponent + 1023) as u64) << 52)
            }
        };
        if bits & self.sign() == 0 { value } else { -value }
    }

    /// A finite magnitude, as an integer times a power of two.
    fn split(self, magnitude: u64) -> (u64, i32) {
        let binade = (magnitude >> self.fraction_bits()).saturating_sub(1);
        (magnitude - (binade << self.fraction_bits()), self.least_exponent() + binade as i32)
    }

    pub fn encode(self, value: f64, rounding: Rounding) -> u64 {
        let negative = value.is_sign_negative();
        if value.is_nan() {
            self.nan()
        } else if self == Format::F32 && rounding == Rounding::NearestEven {
            (value as f32).to_bits().into()
        } else if value.is_infinite() {
            self.signed(negative, self.overflow())
        } else {
            let (digits, exponent) = Format::F64.split(value.abs().to_bits());
            self.round(negative, digits, exponent, rounding)
        }
    }

    /// As [`Format::encode`], with the greatest finite value in place of infinity.
    pub(super) fn encode_finite(self, value: f64, rounding: Rounding) -> u64 {
        let greatest = self.decode(self.overflow() - 1);
        self.encode(value.clamp(-greatest, greatest), rounding)
    }

    /// Rounds `digits` times 2 to the power of `exponent`.
    pub(super) fn round(self, negative: bool, digits: u64, exponent: i32, how: Rounding) -> u64 {
        let Some(top) = digits.checked_ilog2() else { return self.signed(negative, 0) };
        let unit = (exponent + top as i32 - self.fraction_bits() as i32).max(self.least_exponent());
        let kept = if unit <= exponent {
            digits << (exponent - unit)
        } else {
            // Dropping 65 digits already leaves less than half a unit.
            let dropped = (unit - exponent).min(65) as u32;
            let kept = digits.unbounded_shr(dropped);
            let (rest, half) = (u128::from(digits) % (1 << dropped), 1 << (dropped - 1));
            let outward = match how {
                Rounding::NearestEven => rest > half || rest == half && kept % 2 == 1,
                _ => rest != 0 && how.is_outward(negative),
            };
            kept + u64::from(outward)
        };
        // The leading digit, and any carry out of it, add to the exponent's field.
        let magnitude = (((unit - self.least_exponent()) as u64) << self.fraction_bits()) + kept;
        let may_overflow = how == Rounding::NearestEven || how.is_outward(negative);
        self.signed(negative, magnitude.min(self.overflow() - u64::from(!may_overflow)))
    }

    fn signed(self, negative: bool, magnitude: u64) -> u64 {
        if negative { self.sign() | magnitude } else { magnitude }
    }
}
