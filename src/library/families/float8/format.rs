//! The two formats, and the ways to cast an operand to them.

use cranegrad::DType;

use super::impl_from_str;

/// An 8-bit float. It parses from `e4m3` and `e5m2`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Format {
    /// Three bits of fraction. It reaches 448, and has no infinities.
    E4M3,
    /// Two bits of fraction. It reaches 57344.
    E5M2,
}

impl Format {
    pub(super) fn dtype(self) -> DType {
        match self {
            Format::E4M3 => DType::F8E4M3,
            Format::E5M2 => DType::F8E5M2,
        }
    }

    pub(super) fn largest(self) -> f64 {
        match self {
            Format::E4M3 => 448.0,
            Format::E5M2 => 57344.0,
        }
    }
}

impl_from_str!(Format, "a format must be `e4m3` or `e5m2`", {
    "e4m3" => Self::E4M3,
    "e5m2" => Self::E5M2,
});

/// How one operand of a matmul is cast. It parses from `e4m3`, `e5m2`, `e4m3_axis` and `e5m2_axis`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Cast {
    /// With one scale.
    Tensorwise(Format),
    /// With a scale for each line along the axis that the matmul sums.
    Axiswise(Format),
}

impl_from_str!(Cast, "a cast must be `e4m3`, `e5m2`, `e4m3_axis` or `e5m2_axis`", {
    "e4m3" => Self::Tensorwise(Format::E4M3),
    "e5m2" => Self::Tensorwise(Format::E5M2),
    "e4m3_axis" => Self::Axiswise(Format::E4M3),
    "e5m2_axis" => Self::Axiswise(Format::E5M2),
});
