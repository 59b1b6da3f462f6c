//! The two functions of cuBLAS that cranegrad calls.

use std::ffi::{c_int, c_void};

use ptx_sim::{Float, Matrices};

use crate::{Status, on_device};

const NOT_INITIALIZED: c_int = 1;
const INVALID_VALUE: c_int = 7;
const HANDLE: usize = 1;

#[unsafe(no_mangle)]
pub extern "system" fn cublasCreate_v2(handle: &mut usize) -> c_int {
    *handle = HANDLE;
    if on_device(|_| Ok(Status::Success)) == Status::Success { 0 } else { NOT_INITIALIZED }
}

#[unsafe(no_mangle)]
#[rustfmt::skip]
pub unsafe extern "system" fn cublasGemmStridedBatchedEx(
    handle: usize, transa: c_int, transb: c_int, m: c_int, n: c_int, k: c_int,
    alpha: *const c_void,
    a: u64, a_type: c_int, lda: c_int, a_stride: i64,
    b: u64, b_type: c_int, ldb: c_int, b_stride: i64,
    beta: *const c_void,
    c: u64, c_type: c_int, ldc: c_int, c_stride: i64,
    count: c_int, compute_type: c_int, algorithm: c_int,
) -> c_int {
    // SAFETY: the caller gives factors of the compute type.
    let factors = [alpha, beta].map(|factor| unsafe {
        match (compute_type, c_type) {
            (68, 0) => f64::from(*factor.cast::<f32>()),
            (70, 1) => *factor.cast::<f64>(),
            _ => f64::NAN,
        }
    });
    assert_eq!((handle, factors, algorithm), (HANDLE, [1.0, 0.0], -1), "only a plain product is simulated");
    let matrices = [
        matrices(a, a_type, transa, lda, a_stride),
        matrices(b, b_type, transb, ldb, b_stride),
        matrices(c, c_type, 0, ldc, c_stride),
    ];
    let sizes = [count, m, n, k].map(|size| size as u64);
    let status = on_device(|device| device.gemm(sizes, matrices).map(|()| Status::Success));
    if status == Status::Success { 0 } else { INVALID_VALUE }
}

fn matrices(address: u64, ty: c_int, operation: c_int, leading: c_int, stride: i64) -> Matrices {
    let float = match ty {
        0 => Float::F32,
        1 => Float::F64,
        2 => Float::F16,
        14 => Float::Bf16,
        _ => panic!("{ty} is no float's type"),
    };
    Matrices {
        address,
        float,
        is_transposed: operation == 1,
        leading: leading as u64,
        stride: stride as u64,
    }
}
