//! NVIDIA's driver, which is looked for when a device is first asked for.
//!
//! All work goes to the default stream of the device's primary context, which other libraries share.

use std::any::Any;
use std::ffi::{CStr, CString, c_int, c_void};
use std::ptr::null_mut;
use std::sync::{Mutex, OnceLock};

use smallvec::SmallVec;

use super::cublas::Cublas;
use super::graph::Chain;
use super::libcuda::{self, Handle, KernelNode, Libcuda, Status};
use super::{Argument, Blas, Driver, Function, Graph, Launch, Shape};
use crate::error::{Error, Result, ensure, error};
use crate::runtime::device::Architecture;
use crate::runtime::lock;

pub(super) const STREAM: Handle = null_mut();
/// How much of the assembler's complaints an error holds.
const LOG_BYTES: usize = 4096;

/// A primary context. It is never released.
#[derive(Clone, Copy)]
pub(super) struct PrimaryContext {
    pub libcuda: &'static Libcuda,
    blas: &'static OnceLock<Option<Cublas>>,
    handle: Handle,
    architecture: Architecture,
}

pub(super) struct Module {
    context: PrimaryContext,
    handle: Handle,
    function: Handle,
    /// The most dynamic shared memory that the driver has been told to allow. Unasked, it allows 48 KB in all.
    shared_bytes: Mutex<u32>,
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
        let absent = |cause: Error| error!(Device, "there is no cuda:{ordinal}: {cause}");
        let libcuda = Libcuda::get().map_err(absent)?;
        let (mut count, mut device, mut capability, mut handle) = (0, 0, [0; 2], null_mut());
        // SAFETY: it sets a variable.
        libcuda.check(unsafe { (libcuda.device_count)(&mut count) }).map_err(absent)?;
        if ordinal >= count as usize {
            return Err(absent(error!(Device, "the number of devices is {count}")));
        }
        // SAFETY: it sets a variable.
        libcuda.check(unsafe { (libcuda.device)(&mut device, ordinal as c_int) })?;
        for (part, name) in capability.iter_mut().zip(libcuda::COMPUTE_CAPABILITY) {
            // SAFETY: the driver has just given this device.
            libcuda.check(unsafe { (libcuda.device_attribute)(part, name, device) })?;
        }
        let [major, minor] = capability;
        let runs = |own: &&Architecture| own.capability() as i32 <= 10 * major + minor;
        let &architecture = Architecture::ALL.iter().rfind(runs).ok_or_else(|| {
            error!(
                Device,
                "cuda:{ordinal} has compute capability {major}.{minor}, and 7.5 is needed"
            )
        })?;
        // SAFETY: the driver has just given this device.
        libcuda.check(unsafe { (libcuda.retain_context)(&mut handle, device) })?;
        Ok(PrimaryContext { libcuda, blas: Box::leak(Box::default()), handle, architecture })
    }

    /// Runs `call` in this context, and leaves the thread in the one that it had.
    pub fn enter(&self, call: impl FnOnce(&Libcuda) -> Status) -> Result<()> {
        let libcuda = self.libcuda;
        // SAFETY: the context is never released.
        libcuda.check(unsafe { (libcuda.push_context)(self.handle) })?;
        let status = call(libcuda);
        // SAFETY: it pops what was pushed above, into a variable.
        let popped = unsafe { (libcuda.pop_context)(&mut null_mut()) };
        libcuda.check(status).and(libcuda.check(popped))
    }
}

// SAFETY: each method is the driver's call of that meaning.
unsafe impl Driver for PrimaryContext {
    fn architecture(&self) -> Architecture {
        self.architecture
    }

    fn allocate(&self, bytes: usize) -> Result<u64> {
        let mut address = 0;
        // SAFETY: an allocation touches nothing that exists.
        self.enter(|libcuda| unsafe { (libcuda.allocate)(&mut address, bytes) })?;
        Ok(address)
    }

    unsafe fn free(&self, address: u64) {
        // SAFETY: no work is left that could use it. If the driver has failed, it keeps the memory.
        let free = |libcuda: &Libcuda| unsafe { (libcuda.free)(address) };
        let _ = self.synchronize().and_then(|()| self.enter(free));
    }

    unsafe fn upload(&self, to: u64, from: &[u8]) -> Result<()> {
        // SAFETY: by the caller's promise. The call returns only once it has read the slice.
        self.enter(|libcuda| unsafe { (libcuda.upload)(to, from.as_ptr(), from.len()) })
    }

    unsafe fn download(&self, to: &mut [u8], from: u64) -> Result<()> {
        // SAFETY: by the caller's promise. The call returns only once it has filled the slice.
        self.enter(|libcuda| unsafe { (libcuda.download)(to.as_mut_ptr(), from, to.len()) })
    }

    unsafe fn copy(&self, to: u64, from: u64, bytes: usize) -> Result<()> {
        // SAFETY: by the caller's promise.
        self.enter(|libcuda| unsafe { (libcuda.copy)(to, from, bytes, STREAM) })
    }

    unsafe fn clear(&self, to: u64, bytes: usize) -> Result<()> {
        // SAFETY: by the caller's promise.
        self.enter(|libcuda| unsafe { (libcuda.fill)(to, 0, bytes, STREAM) })
    }

    fn load(&self, ptx: &str, entry: &str) -> Result<Box<dyn Function>> {
        let (Ok(ptx), Ok(name)) = (CString::new(ptx), CString::new(entry)) else {
            return Err(error!(Argument, "PTX cannot hold a zero byte"));
        };
        let (mut handle, mut log) = (null_mut(), vec![0_u8; LOG_BYTES + 1]);
        let mut options = libcuda::ERROR_LOG;
        let mut values = [log.as_mut_ptr().cast(), std::ptr::without_provenance_mut(LOG_BYTES)];
        let loaded = self.enter(|libcuda| {
            let (options, values) = (options.as_mut_ptr(), values.as_mut_ptr());
            // SAFETY: the text ends in a zero, and the two options describe `log`.
            unsafe { (libcuda.load_module)(&mut handle, ptx.as_ptr(), 2, options, values) }
        });
        loaded.map_err(|error| {
            let log = CStr::from_bytes_until_nul(&log).unwrap_or_default().to_string_lossy();
            Error::new(error.kind(), format!("the PTX was not loaded: {error}\n{log}").trim_end())
        })?;
        let mut module =
            Module { context: *self, handle, function: null_mut(), shared_bytes: Mutex::new(0) };
        let mut is_absent = false;
        let found = self.enter(|libcuda| {
            // SAFETY: the module has just been loaded.
            let status = unsafe { (libcuda.function)(&mut module.function, handle, name.as_ptr()) };
            is_absent = status == Status::NOT_FOUND;
            status
        });
        ensure!(!is_absent, Argument, "the PTX has no entry `{entry}`");
        found?;
        Ok(Box::new(module))
    }

    fn record(&self, launches: &[Launch]) -> Result<Box<dyn Graph>> {
        Ok(Box::new(Chain::new(*self, launches)?))
    }

    fn blas(&self) -> Option<&dyn Blas> {
        self.blas.get_or_init(|| Cublas::open(*self)).as_ref().map(|own| own as _)
    }

    fn synchronize(&self) -> Result<()> {
        // SAFETY: every context has a default stream.
        self.enter(|libcuda| unsafe { (libcuda.synchronize)(STREAM) })
    }
}

impl Module {
    pub fn of(function: &dyn Function) -> &Module {
        (function as &dyn Any).downcast_ref().expect("this driver has loaded it")
    }

    /// Gives `call` a launch of the kernel in the driver's terms, which are valid until it returns.
    pub fn describe(
        &self,
        Shape { grid, block, shared_bytes }: Shape,
        arguments: &[Argument],
        call: impl FnOnce(&Libcuda, &KernelNode) -> Status,
    ) -> Result<()> {
        self.allow_shared(shared_bytes)?;
        // The driver reads as many bytes as a parameter has, and every CPU that runs CUDA is little-endian.
        let mut words: SmallVec<[u64; 32]> = arguments.iter().map(|own| own.bits()).collect();
        let mut pointers: SmallVec<[*mut c_void; 32]> =
            words.iter_mut().map(|word| std::ptr::from_mut(word).cast()).collect();
        let (function, parameters, extra) = (self.function, pointers.as_mut_ptr(), null_mut());
        let kernel = KernelNode { function, grid, block, shared_bytes, parameters, extra };
        self.context.enter(|libcuda| call(libcuda, &kernel))
    }

    fn allow_shared(&self, bytes: u32) -> Result<()> {
        let mut allowed = lock(&self.shared_bytes);
        if bytes > *allowed {
            let value = c_int::try_from(bytes).unwrap_or(c_int::MAX);
            // SAFETY: the module is loaded.
            let set = self.context.enter(|libcuda| unsafe {
                (libcuda.set_function_attribute)(
                    self.function,
                    libcuda::MAX_DYNAMIC_SHARED_BYTES,
                    value,
                )
            });
            set.map_err(|cause| {
                error!(Device, "a block cannot have {bytes} bytes of shared memory: {cause}")
            })?;
            *allowed = bytes;
        }
        Ok(())
    }
}

impl Function for Module {
    unsafe fn launch(&self, shape: Shape, arguments: &[Argument]) -> Result<()> {
        self.describe(shape, arguments, |libcuda, kernel| {
            let &KernelNode { function, grid, block, shared_bytes, parameters, extra } = kernel;
            let ([x, y, z], [width, height, depth]) = (grid, block);
            // SAFETY: the module is loaded, the parameters are copied before the call returns, and the caller
            // vouches for what the kernel does with them.
            unsafe {
                (libcuda.launch)(
                    function,
                    x,
                    y,
                    z,
                    width,
                    height,
                    depth,
                    shared_bytes,
                    STREAM,
                    parameters,
                    extra,
                )
            }
        })
    }
}

impl Drop for Module {
    fn drop(&mut self) {
        // SAFETY: no launch is left that runs its code, and nothing else has the handle.
        let unload = |libcuda: &Libcuda| unsafe { (libcuda.unload_module)(self.handle) };
        let _ = self.context.synchronize().and_then(|()| self.context.enter(unload));
    }
}
