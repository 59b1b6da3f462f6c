//! NVIDIA's driver, which is looked for when a device is first asked for.
//!
//! All work goes to the default stream of the device's primary context, which other libraries share.

use std::ffi::{CStr, CString, c_void};
use std::ptr::null_mut;

use cudarc::driver::result::{self, DriverError};
use cudarc::driver::sys::{self, CUdevice_attribute, CUjit_option, CUresult};
use smallvec::SmallVec;

use super::{Argument, Driver, Function, Shape};
use crate::error::{Error, ErrorKind, Result, ensure, error};
use crate::runtime::device::Architecture;

const STREAM: sys::CUstream = null_mut();
/// How much of the assembler's complaints an error holds.
const LOG_BYTES: usize = 4096;

/// A primary context. It is never released.
#[derive(Clone, Copy)]
pub(super) struct PrimaryContext {
    handle: sys::CUcontext,
    architecture: Architecture,
}

struct Module {
    context: PrimaryContext,
    handle: sys::CUmodule,
    function: sys::CUfunction,
}

// SAFETY: the driver's handles are valid on any thread, and its calls are thread-safe.
unsafe impl Send for PrimaryContext {}
// SAFETY: the driver's calls are thread-safe.
unsafe impl Sync for PrimaryContext {}
// SAFETY: the driver's handles are valid on any thread.
unsafe impl Send for Module {}
// SAFETY: the driver's calls are thread-safe.
unsafe impl Sync for Module {}

impl PrimaryContext {
    pub fn open(ordinal: usize) -> Result<PrimaryContext> {
        let absent =
            |cause: &dyn std::fmt::Display| error!(Device, "there is no cuda:{ordinal}: {cause}");
        // SAFETY: this loads NVIDIA's library, as any user of CUDA does. Other calls would panic without it.
        if !unsafe { sys::is_culib_present() } {
            return Err(absent(&"NVIDIA's driver (libcuda) was not found"));
        }
        let count = result::init().and_then(|()| result::device::get_count());
        let count = count.map_err(|cause| absent(&failure(cause)))?;
        if ordinal >= count as usize {
            return Err(absent(&format_args!("the number of devices is {count}")));
        }
        let device = result::device::get(ordinal as i32).map_err(failure)?;
        // SAFETY: the driver has just given this device.
        let attribute =
            |name| unsafe { result::device::get_attribute(device, name) }.map_err(failure);
        let major = attribute(CUdevice_attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?;
        let minor = attribute(CUdevice_attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?;
        let runs = |own: &&Architecture| own.capability() as i32 <= 10 * major + minor;
        let &architecture = Architecture::ALL.iter().rfind(runs).ok_or_else(|| {
            error!(
                Device,
                "cuda:{ordinal} has compute capability {major}.{minor}, and 7.5 is needed"
            )
        })?;
        // SAFETY: the driver has just given this device.
        let handle = unsafe { result::primary_ctx::retain(device) }.map_err(failure)?;
        Ok(PrimaryContext { handle, architecture })
    }

    /// Runs `call` in this context, and leaves the thread in the one that it had.
    fn enter<T>(&self, call: impl FnOnce() -> Result<T, DriverError>) -> Result<T> {
        // SAFETY: the context is never released.
        unsafe { sys::cuCtxPushCurrent_v2(self.handle) }.result().map_err(failure)?;
        let outcome = call();
        // SAFETY: it pops what was pushed above, into a variable.
        let popped = unsafe { sys::cuCtxPopCurrent_v2(&mut null_mut()) }.result();
        outcome.and_then(|value| popped.map(|()| value)).map_err(failure)
    }
}

// SAFETY: each method is the driver's call of that meaning.
unsafe impl Driver for PrimaryContext {
    fn architecture(&self) -> Architecture {
        self.architecture
    }

    fn allocate(&self, bytes: usize) -> Result<u64> {
        // SAFETY: an allocation touches nothing that exists.
        self.enter(|| unsafe { result::malloc_sync(bytes) })
    }

    unsafe fn free(&self, address: u64) {
        // SAFETY: no work is left that could use it. If the driver has failed, it keeps the memory.
        let _ =
            self.synchronize().and_then(|()| self.enter(|| unsafe { result::free_sync(address) }));
    }

    unsafe fn upload(&self, to: u64, from: &[u8]) -> Result<()> {
        // SAFETY: by the caller's promise. The call returns only once it has read the slice.
        self.enter(|| unsafe { result::memcpy_htod_sync(to, from) })
    }

    unsafe fn download(&self, to: &mut [u8], from: u64) -> Result<()> {
        // SAFETY: by the caller's promise. The call returns only once it has filled the slice.
        self.enter(|| unsafe { result::memcpy_dtoh_sync(to, from) })
    }

    unsafe fn copy(&self, to: u64, from: u64, bytes: usize) -> Result<()> {
        // SAFETY: by the caller's promise.
        self.enter(|| unsafe { result::memcpy_dtod_async(to, from, bytes, STREAM) })
    }

    unsafe fn clear(&self, to: u64, bytes: usize) -> Result<()> {
        // SAFETY: by the caller's promise.
        self.enter(|| unsafe { result::memset_d8_async(to, 0, bytes, STREAM) })
    }

    fn load(&self, ptx: &str, entry: &str) -> Result<Box<dyn Function>> {
        let (Ok(ptx), Ok(name)) = (CString::new(ptx), CString::new(entry)) else {
            return Err(error!(Argument, "PTX cannot hold a zero byte"));
        };
        let (mut handle, mut log) = (null_mut(), vec![0_u8; LOG_BYTES + 1]);
        let mut options = [
            CUjit_option::CU_JIT_ERROR_LOG_BUFFER,
            CUjit_option::CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES,
        ];
        let mut values = [log.as_mut_ptr().cast(), std::ptr::without_provenance_mut(LOG_BYTES)];
        let loaded = self.enter(|| {
            let (options, values) = (options.as_mut_ptr(), values.as_mut_ptr());
            // SAFETY: the text ends in a zero, and the two options describe `log`.
            unsafe { sys::cuModuleLoadDataEx(&mut handle, ptx.as_ptr().cast(), 2, options, values) }
                .result()
        });
        loaded.map_err(|error| {
            let log = CStr::from_bytes_until_nul(&log).unwrap_or_default().to_string_lossy();
            Error::new(error.kind(), format!("the PTX was not loaded: {error}\n{log}").trim_end())
        })?;
        let mut module = Module { context: *self, handle, function: null_mut() };
        // SAFETY: the module has just been loaded.
        let found = self.enter(|| unsafe { result::module::get_function(handle, name) });
        ensure!(found.is_ok(), Argument, "the PTX has no entry `{entry}`");
        module.function = found?;
        Ok(Box::new(module))
    }

    fn synchronize(&self) -> Result<()> {
        // SAFETY: every context has a default stream.
        self.enter(|| unsafe { result::stream::synchronize(STREAM) })
    }
}

impl Function for Module {
    unsafe fn launch(&self, shape: Shape, arguments: &[Argument]) -> Result<()> {
        // The driver reads as many bytes as a parameter has, and every CPU that runs CUDA is little-endian.
        let mut words: SmallVec<[u64; 32]> = arguments.iter().map(|own| own.bits()).collect();
        let mut pointers: SmallVec<[*mut c_void; 32]> =
            words.iter_mut().map(|word| std::ptr::from_mut(word).cast()).collect();
        let (grid, block) = (shape.grid.into(), shape.block.into());
        // SAFETY: the module is loaded, the words are copied before the call returns, and the caller
        // vouches for what the kernel does with them.
        self.context.enter(|| unsafe {
            result::launch_kernel(
                self.function,
                grid,
                block,
                shape.shared_bytes,
                STREAM,
                &mut pointers,
            )
        })
    }
}

impl Drop for Module {
    fn drop(&mut self) {
        // SAFETY: no launch is left that runs its code, and nothing else has the handle.
        let unload = || unsafe { result::module::unload(self.handle) };
        let _ = self.context.synchronize().and_then(|()| self.context.enter(unload));
    }
}

fn failure(error: DriverError) -> Error {
    let is_full = error.0 == CUresult::CUDA_ERROR_OUT_OF_MEMORY;
    let kind = if is_full { ErrorKind::OutOfMemory } else { ErrorKind::Device };
    let [name, meaning] = [error.error_name(), error.error_string()]
        .map(|text| text.map_or("unknown".into(), CStr::to_string_lossy));
    Error::new(kind, format_args!("{meaning} ({name})"))
}
