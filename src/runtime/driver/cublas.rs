//! cuBLAS, which is looked for when a large matmul is first scheduled, and is never required.

use std::ffi::{c_int, c_void};
use std::ptr::null_mut;
use std::sync::Mutex;

use cranegrad_ir::DType;
use libloading::Library;

use super::libcuda::{Handle, Status};
use super::nvidia::PrimaryContext;
use super::{Blas, Gemm};
use crate::error::{Error, ErrorKind, Result};
use crate::runtime::lock;

/// The major versions, whose functions here are alike. A driver may be too old for the latest.
const VERSIONS: [u32; 3] = [13, 12, 11];
/// Set to 0, it keeps cuBLAS from being used.
const VARIABLE: &str = "CRANEGRAD_CUBLAS";

const ALLOCATION_FAILED: c_int = 3;
/// The compute types of `f32`, which does not allow TF32, and of `f64`.
const COMPUTE_F32: c_int = 68;
const COMPUTE_F64: c_int = 70;
const DEFAULT_ALGORITHM: c_int = -1;

type Create = unsafe extern "system" fn(*mut Handle) -> c_int;
#[rustfmt::skip]
type Multiply = unsafe extern "system" fn(
    Handle, c_int, c_int, c_int, c_int, c_int,
    *const c_void, u64, c_int, c_int, i64, u64, c_int, c_int, i64,
    *const c_void, u64, c_int, c_int, i64,
    c_int, c_int, c_int,
) -> c_int;

pub(super) struct Cublas {
    context: PrimaryContext,
    /// It works on the default stream, and is never destroyed.
    handle: Mutex<Handle>,
    multiply: Multiply,
    _library: Library,
}

// SAFETY: a handle is valid on any thread.
unsafe impl Send for Cublas {}
// SAFETY: one thread at a time uses the handle.
unsafe impl Sync for Cublas {}

impl Cublas {
    pub fn open(context: PrimaryContext) -> Option<Cublas> {
        let is_wanted = std::env::var_os(VARIABLE).is_none_or(|value| value != "0");
        VERSIONS.into_iter().filter(|_| is_wanted).find_map(|version| Cublas::of(context, version))
    }

    fn of(context: PrimaryContext, version: u32) -> Option<Cublas> {
        let file = match cfg!(windows) {
            true => format!("cublas64_{version}.dll"),
            false => format!("libcublas.so.{version}"),
        };
        // SAFETY: any user of cuBLAS loads this library. The types are those of `cublas_api.h`, and the functions
        // are kept with the library that holds them.
        let (create, multiply, library): (Create, Multiply, _) = unsafe {
            let library = Library::new(&file).ok()?;
            let create = *library.get(b"cublasCreate_v2").ok()?;
            (create, *library.get(b"cublasGemmStridedBatchedEx").ok()?, library)
        };
        let mut handle = null_mut();
        // SAFETY: it sets a variable.
        let created = within(context, || unsafe { create(&mut handle) });
        tracing::info!(file, ?created, "loaded cuBLAS");
        created.ok().map(|()| Cublas {
            context,
            handle: handle.into(),
            multiply,
            _library: library,
        })
    }
}

/// Makes a `call` of cuBLAS, which works in the thread's context.
fn within(context: PrimaryContext, call: impl FnOnce() -> c_int) -> Result<()> {
    let mut status = 0;
    context.enter(|_| {
        status = call();
        Status::SUCCESS
    })?;
    if status == 0 {
        return Ok(());
    }
    // An earlier kernel's fault makes cuBLAS fail too, and the driver names it.
    super::Driver::synchronize(&context)?;
    let kind = if status == ALLOCATION_FAILED { ErrorKind::OutOfMemory } else { ErrorKind::Device };
    Err(Error::new(kind, format!("cuBLAS gave status {status}; {VARIABLE}=0 does without it")))
}

impl Blas for Cublas {
    unsafe fn multiply(&self, gemm: &Gemm) -> Result<()> {
        let Gemm { sizes: [count, m, n, k], matrices: [a, b, c] } = *gemm;
        let code = |dtype| match dtype {
            DType::F32 => 0,
            DType::F64 => 1,
            DType::F16 => 2,
            DType::BF16 => 14,
            _ => unreachable!("a matmul takes no {dtype}"),
        };
        // With a factor of 0 for the old result, that is not read.
        let (compute, one, zero): (_, *const c_void, _) = match c.dtype {
            DType::F64 => (COMPUTE_F64, std::ptr::from_ref(&1_f64).cast(), &0_u64),
            _ => (COMPUTE_F32, std::ptr::from_ref(&1_f32).cast(), &0_u64),
        };
        let handle = lock(&self.handle);
        // SAFETY: the factors are static and of the compute type, and the caller vouches for the matrices.
        #[rustfmt::skip]
        let call = || unsafe {
            (self.multiply)(
                *handle, a.is_transposed.into(), b.is_transposed.into(), m, n, k,
                one,
                a.address, code(a.dtype), a.leading, a.stride,
                b.address, code(b.dtype), b.leading, b.stride,
                std::ptr::from_ref(zero).cast(),
                c.address, code(c.dtype), c.leading, c.stride,
                count, compute, DEFAULT_ALGORITHM,
            )
        };
        within(self.context, call)
    }
}
