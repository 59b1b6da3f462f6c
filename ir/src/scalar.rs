//! Single elements, and the conversions between dtypes.

use std::fmt;
use std::hash::{Hash, Hasher};

use crate::{DType, DTypeKind};

/// One element of any dtype, held in the widest type of its kind.
///
/// Scalars compare by bits, so `0.0` and `-0.0` differ, but all NaNs are equal.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Scalar {
    /// A `bool`.
    Bool(bool),
    /// An integer.
    Int(i64),
    /// A float.
    Float(f64),
}

impl Scalar {
    /// The family of dtypes that this scalar belongs to.
    pub fn kind(self) -> DTypeKind {
        match self {
            Self::Bool(_) => DTypeKind::Bool,
            Self::Int(_) => DTypeKind::Int,
            Self::Float(_) => DTypeKind::Float,
        }
    }

    /// The nearest `f64`.
    pub fn to_f64(self) -> f64 {
        match self {
            Self::Bool(value) => f64::from(u8::from(value)),
            Self::Int(value) => value as f64,
            Self::Float(value) => value,
        }
    }

    /// As an `i64`. A float is truncated and saturates, and NaN becomes 0.
    pub fn to_i64(self) -> i64 {
        match self {
            Self::Bool(value) => value.into(),
            Self::Int(value) => value,
            Self::Float(value) => value as i64,
        }
    }

    fn to_f32(self) -> f32 {
        match self {
            Self::Int(value) => value as f32,
            _ => self.to_f64() as f32,
        }
    }

    /// What the `convert` primitive gives. Integers wrap; narrow floats round by way of `f32`.
    pub fn convert(self, dtype: DType) -> Scalar {
        Self::from_bits(self.to_bits(dtype), dtype)
    }

    /// The bits that `self.convert(dtype)` has in memory, in the low `dtype.bytes()` bytes.
    pub fn to_bits(self, dtype: DType) -> u64 {
        match dtype {
            DType::Bool => (self.to_f64() != 0.0).into(),
            DType::F32 => self.to_f32().to_bits().into(),
            DType::F64 => self.to_f64().to_bits(),
            _ => match dtype.narrow_format() {
                Some(format) => format.encode(self.to_f32()).into(),
                None => self.to_i64() as u64 & (u64::MAX >> (64 - 8 * dtype.bytes())),
            },
        }
    }

    /// The element of `dtype` that is stored as the low `dtype.bytes()` bytes of `bits`.
    pub fn from_bits(bits: u64, dtype: DType) -> Scalar {
        match dtype {
            DType::Bool => Self::Bool(bits as u8 != 0),
            DType::U8 => Self::Int((bits as u8).into()),
            DType::I8 => Self::Int((bits as i8).into()),
            DType::I16 => Self::Int((bits as i16).into()),
            DType::I32 => Self::Int((bits as i32).into()),
            DType::I64 => Self::Int(bits as i64),
            DType::F64 => Self::Float(f64::from_bits(bits)),
            _ => Self::Float(f64::from(match dtype.narrow_format() {
                Some(format) => format.decode(bits as u32),
                None => f32::from_bits(bits as u32),
            })),
        }
    }

    fn identity(self) -> (u8, u64) {
        match self {
            Self::Bool(value) => (0, value.into()),
            Self::Int(value) => (1, value as u64),
            Self::Float(value) => (2, if value.is_nan() { f64::NAN } else { value }.to_bits()),
        }
    }
}

impl PartialEq for Scalar {
    fn eq(&self, other: &Self) -> bool {
        self.identity() == other.identity()
    }
}

impl Eq for Scalar {}

impl Hash for Scalar {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.identity().hash(state);
    }
}

impl fmt::Display for Scalar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Bool(value) => write!(f, "{value}"),
            Self::Int(value) => write!(f, "{value}"),
            Self::Float(value) if value.is_nan() => f.write_str("nan"),
            Self::Float(value) => write!(f, "{value:?}"),
        }
    }
}
