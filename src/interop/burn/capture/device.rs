//! Capture devices, used again and again: a process can make only 65,536, and each has one scope at a time.

use std::sync::Mutex;

use burn_backend::{Backend, DeviceSettings, get_or_init_device_settings, set_default_dtypes};
use burn_dispatch::backends::Capture;
use burn_dispatch::{Dispatch, DispatchDevice};
use burn_flex::{Flex, FlexDevice};
use burn_tensor::{CapturedGraph, Device};

use super::caught;
use crate::error::{Result, error};
use crate::runtime::lock;

static IDLE: Mutex<Vec<Device>> = Mutex::new(Vec::new());

/// Runs `body` on a capture device that has the default dtypes of `flex`, and gives what that recorded too.
pub fn record<R>(body: impl FnOnce(&Device) -> Result<R>) -> Result<(R, CapturedGraph)> {
    let idle = lock(&IDLE).pop();
    let device = idle.map_or_else(new_device, Ok)?;
    let recorded = in_scope(&device, || caught(|| body(&device)));
    lock(&IDLE).push(device);
    recorded
}

fn in_scope<R>(device: &Device, body: impl FnOnce() -> Result<R>) -> Result<(R, CapturedGraph)> {
    let mut outcome = Err(error!(Internal, "burn opened no scope"));
    let graph = device.capture_scope(|scope| {
        outcome = body();
        // Stand-ins are made by operations, so the graph has no inputs in burn's eyes.
        scope.complete([], [])
    });
    Ok((outcome?, graph.map_err(|cause| error!(Internal, "burn's capture failed: {cause}"))?))
}

fn new_device() -> Result<Device> {
    let device = Device::capture();
    // It tells which dtypes it supports only within a scope.
    in_scope(&device, || configure(&device))?;
    Ok(device)
}

/// burn keeps a device's defaults twice: for its tensors, and for the back end beneath them.
fn configure(device: &Device) -> Result<()> {
    copy_defaults::<Dispatch>(device.as_dispatch(), Device::flex().settings())?;
    if let DispatchDevice::Capture(inner) = device.as_dispatch() {
        copy_defaults::<Capture>(inner, get_or_init_device_settings::<Flex>(&FlexDevice))?;
    }
    Ok(())
}

fn copy_defaults<B: Backend>(device: &B::Device, from: DeviceSettings) -> Result<()> {
    set_default_dtypes::<B>(device, from.float_dtype, from.int_dtype, from.bool_dtype)
        .map_err(|cause| error!(Device, "burn's capture device cannot be set up: {cause}"))
}
