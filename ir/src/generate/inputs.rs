//! The values that parameters take.

use super::Choices;
use super::edges::Edges;
use super::range::Range;
use crate::{DType, DTypeKind, Literal, Scalar, Size};

/// The set that a parameter's elements come from.
#[derive(Clone, Debug)]
pub(super) enum Domain {
    /// Floats from -2 to 2.
    Real,
    /// Multiples of a half from -2 to 2, small integers, or bools.
    Small,
    /// Mostly `Small` values, with a few of the dtype's awkward ones.
    Awkward,
    /// Positions in a dim of this size. If they are stray, one is out of range about half the time.
    Index { size: Size, is_stray: bool },
    /// Bools, of which one is false about half the time.
    MostlyTrue,
    /// Whatever [`Edges`] draws.
    Edges,
}

const FLOAT_BOUND: f64 = 2.0;

impl Domain {
    /// What holds for the floats of every domain.
    pub fn range() -> Range {
        Range { bound: FLOAT_BOUND, fraction_bits: 1, ..Range::default() }
    }

    /// An input of `dtype` and `dims`, after the `earlier` ones of its program.
    pub fn sample(
        &self,
        (dtype, dims): (DType, &[usize]),
        sizes: &[i64],
        (edges, earlier): (&Edges, &[Literal]),
        data: &mut Choices,
    ) -> Literal {
        if let Self::Edges = self {
            return edges.input((dtype, dims), earlier, data);
        }
        let count: usize = dims.iter().product();
        // Too many NaNs would leave nothing else in a sum.
        let rarity = (count / 4).max(4);
        let element = |_| match self {
            Self::Real => Scalar::Float(FLOAT_BOUND * data.signed_unit()),
            Self::Index { size, is_stray } => {
                let size = size.at(sizes).unwrap_or(0);
                Scalar::Int(match *is_stray && data.one_in(count + 1) {
                    true => data.pick(&[size, size, -1, -size - 1, 1 << 32, i64::MIN, i64::MAX]),
                    false => data.between(0, size - 1),
                })
            }
            Self::MostlyTrue => Scalar::Bool(!data.one_in(count + 1)),
            Self::Awkward if data.one_in(rarity) => awkward(dtype, data),
            _ => match dtype.kind() {
                DTypeKind::Bool => Scalar::Bool(data.one_in(2)),
                DTypeKind::Int => Scalar::Int(data.between(-9, 9)),
                DTypeKind::Float => Scalar::Float(data.between(-4, 4) as f64 / 2.0),
            },
        };
        Literal::new(dtype, dims, (0..count).map(element)).expect("the input fits in memory")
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
