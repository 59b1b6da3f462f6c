//! Allocations in a GPU's memory. All are pooled, since to free one is to wait for the device.

use std::sync::Mutex;

use super::pool::{Block, Pool};
use crate::error::{Error, Result};
use crate::runtime::driver::Gpu;
use crate::runtime::lock;

/// Smaller sizes are rounded up to a multiple of this, so that they share blocks.
const GRANULE: usize = 512;

static POOLS: Mutex<Vec<(&'static Gpu, &'static Pool<GpuBlock>)>> = Mutex::new(Vec::new());

pub(super) struct GpuBlock {
    pub gpu: &'static Gpu,
    pub address: u64,
    bytes: usize,
}

impl GpuBlock {
    pub fn obtain(gpu: &'static Gpu, bytes: usize, is_transient: bool) -> Result<GpuBlock> {
        let rounded = bytes.max(1).checked_next_multiple_of(GRANULE).unwrap_or(bytes);
        let allocate = |bytes| Ok(GpuBlock { gpu, address: gpu.driver.allocate(bytes)?, bytes });
        let block = pool(gpu).obtain(rounded, is_transient, allocate).map_err(|cause| {
            let text = format!("cannot allocate {bytes} bytes on {}: {cause}", gpu.device);
            Error::new(cause.kind(), text)
        })?;
        gpu.driver.discard(block.address, rounded);
        Ok(block)
    }

    pub fn give_back(self) {
        pool(self.gpu).give_back(self);
    }
}

fn pool(gpu: &'static Gpu) -> &'static Pool<GpuBlock> {
    let mut pools = lock(&POOLS);
    let known = pools.iter().find(|(own, _)| *own == gpu).map(|&(_, pool)| pool);
    known.unwrap_or_else(|| pools.push_mut((gpu, Box::leak(Box::new(Pool::new())))).1)
}

pub(super) fn release() {
    let pools = lock(&POOLS).clone();
    pools.into_iter().for_each(|(_, pool)| pool.release());
}

impl Block for GpuBlock {
    fn bytes(&self) -> usize {
        self.bytes
    }
}

impl Drop for GpuBlock {
    fn drop(&mut self) {
        // SAFETY: this block alone has the allocation.
        unsafe { self.gpu.driver.free(self.address) }
    }
}
