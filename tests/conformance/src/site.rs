//! Where cases run: on a device, or in the simulator of one.

use std::str::FromStr;

use cranegrad::Device;
use cranegrad::cuda::Architecture;

use crate::failure::{Failure, Result};

#[derive(Clone, Copy, PartialEq)]
pub enum Site {
    Real(Device),
    Simulator,
}

impl FromStr for Site {
    type Err = Failure;

    fn from_str(name: &str) -> Result<Site> {
        Ok(if name == "ptx-sim" { Site::Simulator } else { Site::Real(name.parse()?) })
    }
}

impl Site {
    /// It is an error if there is no such device.
    pub fn open(self, simulated: Architecture) -> Result<Device> {
        match self {
            Site::Real(device) => Ok(device.synchronize().map(|()| device)?),
            Site::Simulator => Ok(simulated_gpu::new(simulated)),
        }
    }
}
