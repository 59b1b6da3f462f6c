//! The values that parameters take.

use super::Choices;
use super::range::Range;
use crate::{DType, DTypeKind, Literal, Scalar, Size, Type};

/// The set that a parameter's elements come from.
#[derive(Clone, Debug)]
pub(super) enum Domain {
    /// Floats from -2 to 2.
    Real,
    /// Multiples of a half from -2 to 2, small integers, or bools.
    Small,
    /// Mostly `Small` values, with a few of the dtype's awkward ones.
    Awkward,
    /// Positions in a dim of this size.
    Index(Size),
}

const FLOAT_BOUND: f64 = 2.0;

impl Domain {
    /// What holds for the floats of every domain.
    pub fn range() -> Range {
        Range { bound: FLOAT_BOUND, fraction_bits: 1, ..Range::default() }
    }

    pub fn sample(&self, ty: &Type, sizes: &[i64], data: &mut Choices) -> Literal {
        let dims = ty.dims_at(sizes).expect("the sizes are within their limits");
        let count: usize = dims.iter().product();
        // Too many NaNs would leave nothing else in a sum.
        let rarity = (count / 4).max(4);
        let element = |_| match self {
            Self::Real => Scalar::Float(FLOAT_BOUND * data.signed_unit()),
            Self::Index(size) => Scalar::Int(data.between(0, size.at(sizes).unwrap_or(0) - 1)),
            Self::Awkward if data.one_in(rarity) => awkward(ty.dtype, data),
            Self::Small | Self::Awkward => match ty.dtype.kind() {
                DTypeKind::Bool => Scalar::Bool(data.one_in(2)),
                DTypeKind::Int => Scalar::Int(data.between(-9, 9)),
                DTypeKind::Float => Scalar::Float(data.between(-4, 4) as f64 / 2.0),
            },
        };
        Literal::new(ty.dtype, &dims, (0..count).map(element)).expect("the input fits in memory")
    }
}

/// A value at an edge of `dtype`. A float is one that any [`Range`] allows.
pub(super) fn awkward(dtype: DType, choices: &mut Choices) -> Scalar {
    let value = match dtype {
        DType::F8E4M3 => Scalar::Float(choices.pick(&[f64::NAN, -0.0])),
        _ if dtype.is_float() => {
            Scalar::Float(choices.pick(&[f64::NAN, -0.0, f64::INFINITY, f64::NEG_INFINITY]))
        }
        _ => {
            let highest = i64::MAX >> (64 - 8 * dtype.bytes());
            Scalar::Int(choices.pick(&[highest, !highest, highest / 3]))
        }
    };
    value.convert(dtype)
}
