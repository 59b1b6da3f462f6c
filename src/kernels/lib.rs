//! The CPU kernels of cranegrad that are written by hand. This crate is no stable interface.
//!
//! It is apart so that a debug build of cranegrad can still optimise it. Unlike a BLAS, it reads
//! operands in place whatever their strides, widens `f16` and `bf16` on the way, and allocates nothing
//! while it runs. Nearly all is built on two loops: `pack` copies a matrix into scratch, and `tile`
//! multiplies.
//!
//! The order of each sum depends only on sizes and strides. So the bits do not depend on the threads.

mod attention;
mod axis;
mod bags;
mod convolution;
#[cfg(feature = "linalg")]
pub mod linalg;
mod matmul;
mod operation;
mod pack;
mod partials;
mod quantized;
mod scratch;
mod simd;
mod sort;
mod tile;
mod unpack;
mod window;
mod window_argmax;

pub use attention::Attention;
pub use axis::Axis;
pub use bags::Bags;
pub use convolution::{Convolution, ConvolutionResult};
pub use matmul::{Block, Matmul, Operand};
pub use operation::{Layout, Memory, Needs, Operation, Packing, Setting, Workers};
pub use quantized::QuantizedLinear;
pub use sort::TopK;
pub use tile::Output;
pub use window::Sliding;
pub use window_argmax::WindowArgmax;

/// The vector instructions to use.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Vectors {
    /// 128 bits: NEON on AArch64, and elsewhere whatever the compiler makes of arrays.
    Baseline,
    /// AVX2, FMA and F16C.
    Avx2,
    /// AVX-512 F, DQ, VL and BW.
    Avx512,
}

/// What an array holds. If one float operand is `F64`, all are, and otherwise results are `F32`.
#[derive(Clone, Copy, Debug, PartialEq)]
#[allow(missing_docs, reason = "they are the dtypes")]
pub enum Element {
    Bool,
    U8,
    I8,
    I32,
    I64,
    F16,
    Bf16,
    F32,
    F64,
}

impl Element {
    /// Its size.
    pub fn bytes(self) -> usize {
        match self {
            Element::Bool | Element::U8 | Element::I8 => 1,
            Element::F16 | Element::Bf16 => 2,
            Element::I32 | Element::F32 => 4,
            Element::I64 | Element::F64 => 8,
        }
    }

    /// Whether it is a float that has to be widened.
    fn is_narrow(self) -> bool {
        matches!(self, Element::F16 | Element::Bf16)
    }
}
