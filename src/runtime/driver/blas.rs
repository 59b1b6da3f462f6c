//! Matmuls by a library, in the terms of BLAS.

#![cfg_attr(not(feature = "cuda"), allow(dead_code, reason = "only a driver reads them"))]

use cranegrad_ir::DType;

use crate::Result;

/// A library that multiplies matrices on a device, in order with its other work.
pub trait Blas {
    /// Starts `gemm`. It sums in the result's dtype, and rounds no operand.
    ///
    /// # Safety
    /// Each batch of matrices must lie in one allocation, and the result must be free to change.
    unsafe fn multiply(&self, gemm: &Gemm) -> Result<()>;
}

/// `c = a b`, for each of a batch.
#[derive(Clone, Copy, Debug)]
pub struct Gemm {
    /// How many matrices there are, the rows and the columns of `c`, and the columns of `a`.
    pub sizes: [i32; 4],
    /// `a`, `b` and `c`.
    pub matrices: [Matrices; 3],
}

/// A batch of column-major matrices. Distances are in elements.
#[derive(Clone, Copy, Debug)]
pub struct Matrices {
    /// The address of the first element.
    pub address: u64,
    /// A float of at least 16 bits.
    pub dtype: DType,
    /// Whether what is stored is the transpose.
    pub is_transposed: bool,
    /// The distance between stored columns.
    pub leading: i32,
    /// The distance between matrices.
    pub stride: i64,
}
