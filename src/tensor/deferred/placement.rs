//! Which device each lazy value is on: see [`crate::runtime::device`].
//!
//! A value's placement never changes. Its array may still lie elsewhere, if it was computed along with
//! other work; whatever reads it then fetches it.

use cranegrad_ir::{Op, Type};

use super::{LazyValue, Progress, pending, row_major};
use crate::error::Result;
use crate::runtime::device::Device;
use crate::runtime::driver::Gpu;
use crate::runtime::memory::Array;

/// The placement of a value of the type `ty` that is computed or stored on `device`.
pub(super) fn of(ty: &Type, device: Option<Device>) -> Option<Device> {
    device.filter(|&device| device != Device::Cpu || ty.rank() > 0)
}

impl LazyValue {
    /// A value whose data goes wherever it is used.
    pub fn unplaced(array: Array) -> LazyValue {
        LazyValue::placed(array, None)
    }

    /// A known value that takes the place of one with this `placement`.
    pub fn placed(array: Array, placement: Option<Device>) -> LazyValue {
        LazyValue::new(array.ty(), placement, Progress::Known(array))
    }

    pub fn placement(&self) -> Option<Device> {
        self.0.placement
    }

    /// The placement of what is computed from `values`.
    pub fn common_placement<'a>(
        values: impl IntoIterator<Item = &'a LazyValue>,
    ) -> Result<Option<Device>> {
        Device::common(values.into_iter().map(LazyValue::placement))
    }

    /// This lazy value, to take the place of one with that `placement`: a tensor stays on its device.
    pub fn kept_on(self, placement: Option<Device>) -> Result<LazyValue> {
        match (self.placement(), Device::common([placement, self.placement()])?) {
            (None, Some(device)) => moved(&self, device),
            _ => Ok(self),
        }
    }
}

/// A row-major lazy value on `device` that equals `lazy`. What could go anywhere is made there later.
pub(crate) fn moved(lazy: &LazyValue, device: Device) -> Result<LazyValue> {
    Gpu::of(device)?;
    match lazy.placement() {
        None => {
            pending(&None, &Op::Copy, std::slice::from_ref(lazy), lazy.ty().clone(), Some(device))
        }
        Some(_) => row_major(lazy)?.array()?.to(device).map(LazyValue::known),
    }
}
