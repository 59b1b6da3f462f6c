//! The GPUs that have been opened, and the modules that each has loaded.

use std::sync::{Arc, Mutex};

use super::{Driver, Function};
use crate::error::Result;
use crate::runtime::cache::Cache;
use crate::runtime::device::Device;
use crate::runtime::lock;

/// Programs hold their own kernels, so this bounds only how many wait to be used again.
const MAX_MODULES: usize = 1024;

static OPEN: Mutex<Vec<&'static Gpu>> = Mutex::new(Vec::new());

/// An open GPU. It stays open until the process ends.
pub(crate) struct Gpu {
    pub device: Device,
    pub driver: Box<dyn Driver>,
    modules: Cache<CachedModule>,
}

struct CachedModule {
    ptx: String,
    entry: String,
    function: Arc<dyn Function>,
}

impl Gpu {
    /// The GPU that `device` names, unless that is the CPU.
    pub fn of(device: Device) -> Result<Option<&'static Gpu>> {
        let Device::Cuda(ordinal) = device else { return Ok(None) };
        let mut open = lock(&OPEN);
        Ok(Some(match open.iter().find(|gpu| gpu.device == device) {
            Some(gpu) => gpu,
            None => add(&mut open, device, connect(ordinal)?),
        }))
    }

    /// The kernel `entry` of `ptx`, which is compiled only if it is new.
    pub fn function(&self, ptx: &str, entry: &str) -> Result<Arc<dyn Function>> {
        let is_same = |module: &CachedModule| module.ptx == ptx && module.entry == entry;
        let load = || {
            let function = self.driver.load(ptx, entry)?.into();
            tracing::debug!(device = %self.device, entry, bytes = ptx.len(), "loaded a module");
            Ok(CachedModule { ptx: ptx.into(), entry: entry.into(), function })
        };
        Ok(self.modules.find_or_insert(is_same, load)?.function.clone())
    }
}

impl Device {
    /// Waits until all the work that has been started on this device is done. Reading a tensor does
    /// that by itself, so this is for timing. It is an error if there is no such device.
    pub fn synchronize(self) -> Result<()> {
        Gpu::of(self)?.map_or(Ok(()), |gpu| gpu.driver.synchronize())
    }
}

impl PartialEq for Gpu {
    fn eq(&self, other: &Gpu) -> bool {
        self.device == other.device
    }
}

/// Gives `driver` a number that no real device has.
#[cfg(feature = "unstable-driver")]
pub fn install(driver: impl Driver + 'static) -> Device {
    const FIRST: usize = 1 << 20;
    let mut open = lock(&OPEN);
    let device = Device::Cuda(FIRST + open.len());
    add(&mut open, device, Box::new(driver)).device
}

fn add(open: &mut Vec<&'static Gpu>, device: Device, driver: Box<dyn Driver>) -> &'static Gpu {
    tracing::info!(%device, architecture = %driver.architecture(), "opened a GPU");
    let gpu = Box::leak(Box::new(Gpu { device, driver, modules: Cache::new(MAX_MODULES) }));
    open.push(gpu);
    gpu
}

#[cfg(feature = "cuda")]
fn connect(ordinal: usize) -> Result<Box<dyn Driver>> {
    Ok(Box::new(super::nvidia::PrimaryContext::open(ordinal)?))
}

#[cfg(not(feature = "cuda"))]
fn connect(ordinal: usize) -> Result<Box<dyn Driver>> {
    Err(crate::error::error!(
        Device,
        "there is no cuda:{ordinal}: cranegrad was built without its `cuda` feature"
    ))
}
