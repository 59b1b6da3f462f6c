//! Where tensors live, and where work on them runs.
//!
//! A tensor's *placement* is its device, or none. Constants, CPU data of rank 0 and whatever is made
//! only from those have none: they go wherever they are used.

use std::fmt;
use std::str::FromStr;

use crate::error::{Error, Result, error};

/// Where a tensor's elements are: see [`Tensor::to_device`](crate::Tensor::to_device).
///
/// It prints and parses as in PyTorch: `cpu`, `cuda` or `cuda:1`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Device {
    /// The CPU's memory and cores.
    #[default]
    Cpu,
    /// The NVIDIA GPU with this number. It takes the `cuda` feature and a driver.
    Cuda(usize),
}

/// The generations of NVIDIA GPU that PTX is written for. Each also runs on all later ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Architecture {
    /// Turing, with tensor cores for `f16`.
    Sm75,
    /// Ampere, which adds `bf16`.
    Sm80,
    /// Ada, which adds conversions of float8.
    Sm89,
    /// Hopper.
    Sm90,
}

impl Device {
    /// The placement of what is computed from operands with these `placements`.
    pub(crate) fn common(
        placements: impl IntoIterator<Item = Option<Device>>,
    ) -> Result<Option<Device>> {
        let mut placed = placements.into_iter().flatten();
        let first = placed.next();
        match first.zip(placed.find(|&other| Some(other) != first)) {
            Some((one, other)) => Err(error!(
                Device,
                "the tensors are on both {one} and {other}; move them to one with `to_device`"
            )),
            None => Ok(first),
        }
    }
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Device::Cpu => f.write_str("cpu"),
            Device::Cuda(ordinal) => write!(f, "cuda:{ordinal}"),
        }
    }
}

impl FromStr for Device {
    type Err = Error;

    fn from_str(name: &str) -> Result<Device> {
        let numbered = || name.strip_prefix("cuda:")?.parse().ok().map(Device::Cuda);
        match name {
            "cpu" => Ok(Device::Cpu),
            "cuda" => Ok(Device::Cuda(0)),
            _ => numbered().ok_or_else(|| {
                error!(Argument, "a device is `cpu`, `cuda` or `cuda:N`, not `{name}`")
            }),
        }
    }
}

impl Architecture {
    /// Every one, oldest first.
    pub const ALL: &[Architecture] = &[Self::Sm75, Self::Sm80, Self::Sm89, Self::Sm90];

    /// Its compute capability, as 75 for 7.5.
    pub fn capability(self) -> u32 {
        match self {
            Self::Sm75 => 75,
            Self::Sm80 => 80,
            Self::Sm89 => 89,
            Self::Sm90 => 90,
        }
    }
}

/// As NVIDIA's tools name it: `sm_75`.
impl fmt::Display for Architecture {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "sm_{}", self.capability())
    }
}

impl FromStr for Architecture {
    type Err = Error;

    fn from_str(name: &str) -> Result<Architecture> {
        Self::ALL.iter().copied().find(|own| own.to_string() == name).ok_or_else(|| {
            let names: Vec<_> = Self::ALL.iter().map(Self::to_string).collect();
            error!(Argument, "an architecture is one of {}, not `{name}`", names.join(", "))
        })
    }
}
