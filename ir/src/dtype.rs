//! Element types.

use crate::named::named_enum;

named_enum! {
    /// The type of a tensor's elements.
    DType {
        /// `false` or `true`, stored in one byte.
        Bool = "bool",
        /// An unsigned 8-bit integer.
        U8 = "u8",
        /// A signed 8-bit integer.
        I8 = "i8",
        /// A signed 16-bit integer.
        I16 = "i16",
        /// A signed 32-bit integer.
        I32 = "i32",
        /// A signed 64-bit integer.
        I64 = "i64",
        /// An 8-bit float with no infinities: PyTorch's `float8_e4m3fn`.
        F8E4M3 = "f8e4m3",
        /// An 8-bit float with the range of `f16`.
        F8E5M2 = "f8e5m2",
        /// IEEE half precision.
        F16 = "f16",
        /// The upper half of an `f32`.
        BF16 = "bf16",
        /// IEEE single precision.
        F32 = "f32",
        /// IEEE double precision.
        F64 = "f64",
    }
}

/// The families of dtypes, in the order of promotion.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum DTypeKind {
    /// `bool`.
    Bool,
    /// The integers.
    Int,
    /// The floats.
    Float,
}

/// The bit layout of a float narrower than `f32`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct FloatFormat {
    /// The width of the exponent field.
    pub exponent_bits: u32,
    /// The width of the stored fraction.
    pub fraction_bits: u32,
    /// If not, the top exponent holds numbers too, and only the all-ones pattern is NaN.
    pub has_infinity: bool,
}

/// The precision and the range of a float dtype.
#[derive(Clone, Copy, Debug, PartialEq)]
#[doc(hidden)]
pub struct FloatLimits {
    /// The distance from 1 to the next number.
    pub epsilon: f64,
    /// The smallest positive number that has every digit.
    pub smallest_normal: f64,
    /// The largest finite number.
    pub largest: f64,
}

impl DType {
    /// The family that this dtype belongs to.
    pub fn kind(self) -> DTypeKind {
        match self {
            Self::Bool => DTypeKind::Bool,
            Self::U8 | Self::I8 | Self::I16 | Self::I32 | Self::I64 => DTypeKind::Int,
            _ => DTypeKind::Float,
        }
    }

    /// Whether this is a float of any width.
    pub fn is_float(self) -> bool {
        self.kind() == DTypeKind::Float
    }

    /// Whether this is an integer of any width.
    pub fn is_int(self) -> bool {
        self.kind() == DTypeKind::Int
    }

    /// The size of one element in memory.
    pub fn bytes(self) -> usize {
        match self {
            Self::Bool | Self::U8 | Self::I8 | Self::F8E4M3 | Self::F8E5M2 => 1,
            Self::I16 | Self::F16 | Self::BF16 => 2,
            Self::I32 | Self::F32 => 4,
            Self::I64 | Self::F64 => 8,
        }
    }

    /// The bit layout, if this is a float narrower than `f32`.
    pub fn narrow_format(self) -> Option<FloatFormat> {
        let (exponent_bits, fraction_bits, has_infinity) = match self {
            Self::F8E4M3 => (4, 3, false),
            Self::F8E5M2 => (5, 2, true),
            Self::F16 => (5, 10, true),
            Self::BF16 => (8, 7, true),
            _ => return None,
        };
        Some(FloatFormat { exponent_bits, fraction_bits, has_infinity })
    }

    /// The limits of a float; for any other dtype, those of `f64`.
    #[doc(hidden)]
    pub fn limits(self) -> FloatLimits {
        let [epsilon, smallest_normal, largest] = match self.narrow_format() {
            Some(format) => [
                libm::scalbn(1.0, -(format.fraction_bits as i32)),
                libm::scalbn(1.0, 1 - format.bias()),
                format.decode(format.largest_bits()).into(),
            ],
            None if self == Self::F32 => [f32::EPSILON, f32::MIN_POSITIVE, f32::MAX].map(f64::from),
            None => [f64::EPSILON, f64::MIN_POSITIVE, f64::MAX],
        };
        FloatLimits { epsilon, smallest_normal, largest }
    }

    /// The dtype that arithmetic is done in: `f32` for the narrow floats, otherwise this one.
    pub fn widened(self) -> DType {
        if self.narrow_format().is_some() { Self::F32 } else { self }
    }
}

impl FloatFormat {
    /// The amount by which a stored exponent exceeds the true one.
    pub fn bias(self) -> i32 {
        (1 << (self.exponent_bits - 1)) - 1
    }

    /// The sign bit.
    #[doc(hidden)]
    pub fn sign_mask(self) -> u32 {
        1 << (self.exponent_bits + self.fraction_bits)
    }

    /// The bits of the NaN that rounding produces.
    #[doc(hidden)]
    pub fn nan_bits(self) -> u32 {
        self.sign_mask() - 1
    }

    /// The bits of the largest finite number.
    #[doc(hidden)]
    pub fn largest_bits(self) -> u32 {
        let infinity = ((1 << self.exponent_bits) - 1) << self.fraction_bits;
        (if self.has_infinity { infinity } else { self.nan_bits() }) - 1
    }

    /// The bits that an overflow rounds to: infinity, or the largest number where there is none.
    #[doc(hidden)]
    pub fn overflow_bits(self) -> u32 {
        self.largest_bits() + u32::from(self.has_infinity)
    }

    /// The number that `bits` stand for.
    pub fn decode(self, bits: u32) -> f32 {
        let magnitude = bits & self.nan_bits();
        let exponent = (magnitude >> self.fraction_bits) as i32;
        let fraction = magnitude & ((1 << self.fraction_bits) - 1);
        let value = if magnitude > self.overflow_bits() {
            f64::NAN
        } else if magnitude > self.largest_bits() {
            f64::INFINITY
        } else {
            let implicit_one = u32::from(exponent > 0) << self.fraction_bits;
            f64::from(implicit_one + fraction) * self.spacing(exponent.max(1))
        };
        (if bits & self.sign_mask() == 0 { value } else { -value }) as f32
    }

    /// The bits of the number nearest to `value`, with ties to even.
    pub fn encode(self, value: f32) -> u32 {
        if value.is_nan() {
            return self.nan_bits();
        }
        let exponent = ((value.abs().to_bits() >> 23) as i32 - 127 + self.bias()).max(1);
        let steps = (f64::from(value.abs()) / self.spacing(exponent)).round_ties_even() as u32;
        // `steps` counts the implicit one, so a fraction that rounds up carries into the exponent.
        let magnitude = ((exponent as u32 - 1) << self.fraction_bits).saturating_add(steps);
        let sign = if value.is_sign_negative() { self.sign_mask() } else { 0 };
        sign | magnitude.min(self.overflow_bits())
    }

    /// The distance between neighbouring numbers that have this stored exponent.
    fn spacing(self, exponent: i32) -> f64 {
        libm::scalbn(1.0, exponent - self.bias() - self.fraction_bits as i32)
    }
}
