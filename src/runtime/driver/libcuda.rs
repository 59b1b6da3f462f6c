//! The functions of NVIDIA's driver that cranegrad calls, and their errors.
//!
//! They are found at run time with no crate of bindings. Those crates choose a version of CUDA by a feature, which
//! would clash with the choice of another library in the same build.

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::ptr::null;
use std::sync::LazyLock;

use libloading::Library;

use crate::error::{Error, ErrorKind, Result, error};

/// The name without a version may be a toolkit's stub, which is only for linking.
const FILE: &str = if cfg!(windows) { "nvcuda.dll" } else { "libcuda.so.1" };

pub(super) const COMPUTE_CAPABILITY: [c_uint; 2] = [75, 76];
pub(super) const MAX_DYNAMIC_SHARED_BYTES: c_uint = 8;
/// The options that give the assembler a buffer for its complaints, and the size of that.
pub(super) const ERROR_LOG: [c_uint; 2] = [5, 6];

/// A context, a module, a function, a stream, a graph or one of its nodes.
pub(super) type Handle = *mut c_void;

/// A launch, as the first version of `CUDA_KERNEL_NODE_PARAMS` has it. The functions without a suffix take that.
#[repr(C)]
pub(super) struct KernelNode {
    pub function: Handle,
    pub grid: [c_uint; 3],
    pub block: [c_uint; 3],
    pub shared_bytes: c_uint,
    pub parameters: *mut *mut c_void,
    pub extra: *mut *mut c_void,
}

#[derive(Clone, Copy, PartialEq)]
#[must_use]
#[repr(transparent)]
pub(super) struct Status(c_uint);

impl Status {
    pub const SUCCESS: Status = Status(0);
    const OUT_OF_MEMORY: Status = Status(2);
    const STUB_LIBRARY: Status = Status(34);
    pub const NOT_FOUND: Status = Status(500);

    /// Whether a kernel has faulted. The driver then gives this for all that the process asks of the device.
    fn is_sticky(self) -> bool {
        matches!(self.0, 700 | 702 | 710 | 714..=719)
    }
}

macro_rules! functions {
    ($($field:ident = $symbol:ident($($parameter:ty),*);)*) => {
        pub(super) struct Libcuda {
            $(pub $field: unsafe extern "system" fn($($parameter),*) -> Status,)*
            _library: Library,
        }

        impl Libcuda {
            fn load() -> Result<Libcuda, libloading::Error> {
                // SAFETY: any user of CUDA loads this library. The types are those of `cuda.h`, and the functions
                // are kept with the library that holds them.
                unsafe {
                    let library = Library::new(FILE)?;
                    Ok(Libcuda {
                        $($field: *library.get(stringify!($symbol).as_bytes())?,)*
                        _library: library,
                    })
                }
            }
        }
    };
}

functions! {
    init = cuInit(c_uint);
    error_name = cuGetErrorName(Status, *mut *const c_char);
    error_meaning = cuGetErrorString(Status, *mut *const c_char);
    device_count = cuDeviceGetCount(*mut c_int);
    device = cuDeviceGet(*mut c_int, c_int);
    device_attribute = cuDeviceGetAttribute(*mut c_int, c_uint, c_int);
    retain_context = cuDevicePrimaryCtxRetain(*mut Handle, c_int);
    push_context = cuCtxPushCurrent_v2(Handle);
    pop_context = cuCtxPopCurrent_v2(*mut Handle);
    allocate = cuMemAlloc_v2(*mut u64, usize);
    free = cuMemFree_v2(u64);
    upload = cuMemcpyHtoD_v2(u64, *const u8, usize);
    download = cuMemcpyDtoH_v2(*mut u8, u64, usize);
    copy = cuMemcpyDtoDAsync_v2(u64, u64, usize, Handle);
    fill = cuMemsetD8Async(u64, u8, usize, Handle);
    load_module = cuModuleLoadDataEx(*mut Handle, *const c_char, c_uint, *mut c_uint, *mut *mut c_void);
    unload_module = cuModuleUnload(Handle);
    function = cuModuleGetFunction(*mut Handle, Handle, *const c_char);
    set_function_attribute = cuFuncSetAttribute(Handle, c_uint, c_int);
    launch = cuLaunchKernel(
        Handle, c_uint, c_uint, c_uint, c_uint, c_uint, c_uint, c_uint, Handle, *mut *mut c_void, *mut *mut c_void
    );
    create_graph = cuGraphCreate(*mut Handle, c_uint);
    add_kernel = cuGraphAddKernelNode(*mut Handle, Handle, *const Handle, usize, *const KernelNode);
    instantiate = cuGraphInstantiate_v2(*mut Handle, Handle, *mut Handle, *mut c_char, usize);
    set_kernel = cuGraphExecKernelNodeSetParams(Handle, Handle, *const KernelNode);
    launch_graph = cuGraphLaunch(Handle, Handle);
    destroy_executable = cuGraphExecDestroy(Handle);
    destroy_graph = cuGraphDestroy(Handle);
    synchronize = cuStreamSynchronize(Handle);
}

impl Libcuda {
    /// The driver, initialised.
    pub fn get() -> Result<&'static Libcuda> {
        static LOADED: LazyLock<Result<Libcuda>> = LazyLock::new(|| {
            Libcuda::load()
                .map_err(|cause| error!(Device, "NVIDIA's driver was not loaded: {cause}"))
        });
        let libcuda = LOADED.as_ref().map_err(Error::clone)?;
        // SAFETY: it may be called any number of times.
        libcuda.check(unsafe { (libcuda.init)(0) }).map(|()| libcuda)
    }

    pub fn check(&self, status: Status) -> Result<()> {
        if status == Status::SUCCESS {
            return Ok(());
        }
        let [name, meaning] = [self.error_name, self.error_meaning].map(|describe| {
            let mut text = null();
            // SAFETY: the call sets the variable to a static string, or else leaves it null.
            unsafe {
                let _ = describe(status, &mut text);
                (!text.is_null()).then(|| CStr::from_ptr(text).to_string_lossy())
            }
        });
        let cause = match name.zip(meaning) {
            Some((name, meaning)) => format!("{meaning} ({name}, error {})", status.0),
            None => format!("the driver gave error {}", status.0),
        };
        let advice = match status {
            Status::STUB_LIBRARY => format!("; the {FILE} that was found is a toolkit's stub, and no driver"),
            _ if status.is_sticky() => {
                "; this kernel or an earlier one has faulted, and the GPU is lost until the process restarts".into()
            }
            _ => String::new(),
        };
        let is_full = status == Status::OUT_OF_MEMORY;
        Err(Error::new(
            if is_full { ErrorKind::OutOfMemory } else { ErrorKind::Device },
            cause + &advice,
        ))
    }
}
