//! The two formats, and the ways to cast an operand to them.

use std::str::FromStr;

use cranegrad::{DType, Error, ErrorKind, Result};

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

impl FromStr for Format {
    type Err = Error;

    fn from_str(name: &str) -> Result<Format> {
        match name {
            "e4m3" => Ok(Format::E4M3),
            "e5m2" => Ok(Format::E5M2),
            _ => Err(unknown("a format must be `e4m3` or `e5m2`", name)),
        }
    }
}

/// How one operand of a matmul is cast. It parses from `e4m3`, `e5m2`, `e4m3_axis` and `e5m2_axis`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Cast {
    /// With one scale.
    Tensorwise(Format),
    /// With a scale for each line along the axis that the matmul sums.
    Axiswise(Format),
}

impl FromStr for Cast {
    type Err = Error;

    fn from_str(name: &str) -> Result<Cast> {
        let cast = match name.strip_suffix("_axis") {
            Some(format) => format.parse().map(Cast::Axiswise),
            None => name.parse().map(Cast::Tensorwise),
        };
        cast.map_err(|_| unknown("a cast must be `e4m3`, `e5m2`, `e4m3_axis` or `e5m2_axis`", name))
    }
}

fn unknown(rule: &str, name: &str) -> Error {
    Error::new(ErrorKind::Argument, format_args!("{rule}, not `{name}`"))
}
