//! The PTX simulator as a `libcuda.so.1`, with one device of compute capability 9.0. It is for tests.
//! A link to it is a cuBLAS too.
//!
//! As NVIDIA's driver does, it needs a context, allows 48 KB of shared memory unless it is asked for more, and
//! reports a kernel's fault from the next call on, for good.
//!
//! | variable | effect |
//! | --- | --- |
//! | `STAND_IN_FAULTS_ON` | a kernel whose PTX has this text faults |
//! | `STAND_IN_IS_STUB` | it behaves as a toolkit's stub does |

#![allow(
    non_snake_case,
    missing_docs,
    clippy::missing_safety_doc,
    reason = "`cuda.h` has the names and contracts"
)]

mod cublas;
mod graph;
mod launch;

use std::cell::Cell;
use std::env;
use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::slice;
use std::sync::{LazyLock, Mutex};

use ptx_sim::{Device, ErrorKind};

use launch::{KernelNode, Launch};

const DEFAULT_SHARED_BYTES: usize = 48 << 10;
const MAX_SHARED_BYTES: usize = 227 << 10;

#[derive(Clone, Copy, PartialEq)]
#[repr(u32)]
pub enum Status {
    Success = 0,
    InvalidValue = 1,
    OutOfMemory = 2,
    StubLibrary = 34,
    InvalidContext = 201,
    InvalidPtx = 218,
    NotFound = 500,
    IllegalAddress = 700,
}

use Status::*;

/// It is also the handle of its function.
pub struct Module {
    parsed: ptx_sim::Module,
    entry: String,
    is_faulty: bool,
    shared_bytes: usize,
}

/// The device, until a kernel faults.
static DEVICE: LazyLock<Mutex<Option<Device>>> = LazyLock::new(|| {
    let mut device = Device::new(1 << 32);
    device.set_step_budget(1 << 30);
    device.set_shared_limit(MAX_SHARED_BYTES);
    Mutex::new(Some(device))
});

thread_local! {
    static CONTEXTS: Cell<usize> = const { Cell::new(0) };
}

fn on_device(call: impl FnOnce(&mut Device) -> ptx_sim::Result<Status>) -> Status {
    let mut slot = DEVICE.lock().expect("a panic ends the process");
    let Some(device) = slot.as_mut() else { return IllegalAddress };
    if CONTEXTS.get() == 0 {
        return InvalidContext;
    }
    match call(device) {
        Ok(IllegalAddress) => {
            *slot = None;
            Success
        }
        Ok(status) => status,
        Err(error) if error.kind == ErrorKind::OutOfMemory => OutOfMemory,
        Err(error) => {
            eprintln!("stand-in libcuda: {error}");
            InvalidValue
        }
    }
}

#[unsafe(no_mangle)]
pub extern "system" fn cuInit(_: c_uint) -> Status {
    if env::var_os("STAND_IN_IS_STUB").is_some() { StubLibrary } else { Success }
}

#[unsafe(no_mangle)]
pub extern "system" fn cuGetErrorName(status: Status, text: &mut *const c_char) -> Status {
    *text = match status {
        StubLibrary => return StubLibrary,
        IllegalAddress => c"CUDA_ERROR_ILLEGAL_ADDRESS".as_ptr(),
        _ => c"CUDA_ERROR".as_ptr(),
    };
    Success
}

#[unsafe(no_mangle)]
pub extern "system" fn cuGetErrorString(status: Status, text: &mut *const c_char) -> Status {
    if status == StubLibrary {
        return status;
    }
    *text = c"the stand-in failed".as_ptr();
    Success
}

#[unsafe(no_mangle)]
pub extern "system" fn cuDeviceGetCount(count: &mut c_int) -> Status {
    *count = 1;
    Success
}

#[unsafe(no_mangle)]
pub extern "system" fn cuDeviceGet(device: &mut c_int, ordinal: c_int) -> Status {
    *device = ordinal;
    Success
}

#[unsafe(no_mangle)]
pub extern "system" fn cuDeviceGetAttribute(value: &mut c_int, name: c_uint, _: c_int) -> Status {
    *value = match name {
        75 => 9,
        76 => 0,
        _ => return InvalidValue,
    };
    Success
}

#[unsafe(no_mangle)]
pub extern "system" fn cuDevicePrimaryCtxRetain(context: &mut usize, _: c_int) -> Status {
    *context = 1;
    Success
}

#[unsafe(no_mangle)]
pub extern "system" fn cuCtxPushCurrent_v2(context: usize) -> Status {
    CONTEXTS.set(CONTEXTS.get() + 1);
    if context == 1 { Success } else { InvalidContext }
}

#[unsafe(no_mangle)]
pub extern "system" fn cuCtxPopCurrent_v2(context: &mut usize) -> Status {
    let Some(left) = CONTEXTS.get().checked_sub(1) else { return InvalidContext };
    CONTEXTS.set(left);
    *context = 1;
    Success
}

#[unsafe(no_mangle)]
pub extern "system" fn cuMemAlloc_v2(address: &mut u64, bytes: usize) -> Status {
    on_device(|device| {
        *address = device.allocate(bytes)?;
        Ok(Success)
    })
}

#[unsafe(no_mangle)]
pub extern "system" fn cuMemFree_v2(address: u64) -> Status {
    on_device(|device| device.free(address).map(|()| Success))
}

#[unsafe(no_mangle)]
pub unsafe extern "system" fn cuMemcpyHtoD_v2(to: u64, from: *const u8, bytes: usize) -> Status {
    // SAFETY: the caller gives so many bytes.
    let from = unsafe { slice::from_raw_parts(from, bytes) };
    on_device(|device| device.copy_in(to, from).map(|()| Success))
}

#[unsafe(no_mangle)]
pub unsafe extern "system" fn cuMemcpyDtoH_v2(to: *mut u8, from: u64, bytes: usize) -> Status {
    // SAFETY: the caller gives so many bytes.
    let to = unsafe { slice::from_raw_parts_mut(to, bytes) };
    on_device(|device| device.copy_out(to, from).map(|()| Success))
}

#[unsafe(no_mangle)]
pub extern "system" fn cuMemcpyDtoDAsync_v2(to: u64, from: u64, bytes: usize, _: usize) -> Status {
    on_device(|device| device.copy(to, from, bytes).map(|()| Success))
}

#[unsafe(no_mangle)]
pub extern "system" fn cuMemsetD8Async(to: u64, value: u8, bytes: usize, _: usize) -> Status {
    on_device(|device| device.fill(to, value, bytes).map(|()| Success))
}

#[unsafe(no_mangle)]
pub unsafe extern "system" fn cuModuleLoadDataEx(
    module: &mut *mut Module,
    ptx: *const c_char,
    count: c_uint,
    options: &[c_uint; 2],
    [log, log_bytes]: &[*mut u8; 2],
) -> Status {
    assert_eq!((count, options), (2, &[5, 6]), "the options are a log of errors, and its size");
    // SAFETY: the caller gives a string, and a log of that size.
    let (ptx, log) = unsafe {
        (CStr::from_ptr(ptx).to_string_lossy(), slice::from_raw_parts_mut(*log, log_bytes.addr()))
    };
    on_device(|_| match ptx_sim::Module::parse(&ptx) {
        Ok(parsed) => {
            let is_faulty = env::var("STAND_IN_FAULTS_ON").is_ok_and(|text| ptx.contains(&text));
            let own = Module {
                parsed,
                entry: String::new(),
                is_faulty,
                shared_bytes: DEFAULT_SHARED_BYTES,
            };
            *module = Box::into_raw(own.into());
            Ok(Success)
        }
        Err(error) => {
            log.iter_mut().zip(error.to_string().bytes()).for_each(|(to, byte)| *to = byte);
            Ok(InvalidPtx)
        }
    })
}

#[unsafe(no_mangle)]
pub extern "system" fn cuModuleUnload(module: Box<Module>) -> Status {
    drop(module);
    on_device(|_| Ok(Success))
}

#[unsafe(no_mangle)]
pub unsafe extern "system" fn cuModuleGetFunction(
    function: &mut *mut Module,
    module: *mut Module,
    name: *const c_char,
) -> Status {
    *function = module;
    // SAFETY: the caller gives a module that it has just loaded, and a string.
    let (module, name) = unsafe { (&mut *module, CStr::from_ptr(name).to_string_lossy()) };
    module.entry = name.into();
    on_device(|_| Ok(module.parsed.parameter_bytes(&module.entry).map_or(NotFound, |_| Success)))
}

#[unsafe(no_mangle)]
pub unsafe extern "system" fn cuFuncSetAttribute(
    function: *mut Module,
    name: c_uint,
    value: c_int,
) -> Status {
    on_device(|_| {
        if name != 8 || value as usize > MAX_SHARED_BYTES {
            return Ok(InvalidValue);
        }
        // SAFETY: the caller gives a function, which is used only while the device is locked.
        unsafe { (*function).shared_bytes = value as usize };
        Ok(Success)
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "system" fn cuLaunchKernel(
    function: *const Module,
    grid_x: c_uint,
    grid_y: c_uint,
    grid_z: c_uint,
    block_x: c_uint,
    block_y: c_uint,
    block_z: c_uint,
    shared_bytes: c_uint,
    _: usize,
    parameters: *const *const u8,
    extra: *const c_void,
) -> Status {
    let (grid, block) = ([grid_x, grid_y, grid_z], [block_x, block_y, block_z]);
    let node = KernelNode { function, grid, block, shared_bytes, parameters, extra };
    // SAFETY: the caller gives a function, and its parameters.
    on_device(|device| unsafe { Launch::of(&node).map_or(Ok(InvalidValue), |own| own.run(device)) })
}

#[unsafe(no_mangle)]
pub extern "system" fn cuStreamSynchronize(_: usize) -> Status {
    on_device(|_| Ok(Success))
}
