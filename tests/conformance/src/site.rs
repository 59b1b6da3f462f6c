//! Where cases run: on a device, or in the simulator of one.

use std::fs;
use std::path::Path;
use std::str::FromStr;
use std::sync::Arc;

use cranegrad::Device;
use cranegrad::cuda::Architecture;
use simulated_gpu::Log;

use crate::failure::{Context, Failure, Result, fail};

const SIMULATED_BYTES: usize = 4 << 30;

/// As the command line names it.
#[derive(Clone, Copy, PartialEq)]
pub enum SiteName {
    Real(Device),
    Simulator,
}

pub struct Site {
    pub device: Device,
    simulator: Option<Arc<Log>>,
}

impl FromStr for SiteName {
    type Err = Failure;

    fn from_str(name: &str) -> Result<SiteName> {
        Ok(if name == "ptx-sim" { SiteName::Simulator } else { SiteName::Real(name.parse()?) })
    }
}

impl Site {
    /// It is an error if there is no such device.
    pub fn open(name: SiteName, architecture: Architecture) -> Result<Site> {
        Ok(match name {
            SiteName::Real(device) => {
                device.synchronize().map(|()| Site { device, simulator: None })?
            }
            SiteName::Simulator => {
                let (device, log) = simulated_gpu::with_log(architecture, SIMULATED_BYTES);
                Site { device, simulator: Some(log) }
            }
        })
    }

    /// Writes each different module that the simulator has loaded into `folder`.
    pub fn save_ptx(&self, folder: &Path) -> Result<()> {
        let Some(log) = &self.simulator else { fail!("only `ptx-sim` has modules to save") };
        let mut modules =
            log.modules.lock().map_err(|_| "the simulator panicked").about("--save-ptx")?;
        modules.sort_unstable();
        modules.dedup();
        write_modules(&modules, folder)
    }
}

pub fn write_modules(modules: &[String], folder: &Path) -> Result<()> {
    fs::create_dir_all(folder).about_file(folder)?;
    let mut paths = (0..).map(|number| folder.join(format!("module-{number:04}.ptx"))).zip(modules);
    paths.try_for_each(|(path, text)| fs::write(&path, text).about_file(&path))
}
