//! Wide implementations of the maths functions, which kernels call on a tile at a time.
//!
//! They serve the vector loops that cannot have the functions written out. They are the definitions in
//! [`crate::lower::math`], compiled by LLVM once for each instruction set, and chosen among at run time.

mod lane;
mod pair;
#[cfg(test)]
mod tests;
mod tile;

use crate::lower::math::{Function, Precision};
use crate::runtime::isa::InstructionSet;
use lane::{Concrete, Lane};
use tile::{Tile, VectorFunction};

/// Sets `out[i]` to `f(first[i])`, or to `f(first[i], second[i])`, for each `i` below `len`.
///
/// # Safety
///
/// Each pointer must be aligned to the element and valid for `len` elements, and `out` must not
/// overlap an input. A unary function ignores `second`, which may then be anything.
pub(crate) type Routine =
    unsafe extern "C" fn(out: *mut u8, first: *const u8, second: *const u8, len: usize);

/// The fastest routine that this processor can run.
pub(crate) fn routine(function: Function, precision: Precision) -> Routine {
    match InstructionSet::current() {
        #[cfg(target_arch = "x86_64")]
        InstructionSet::Avx512 => Avx512::routine(function, precision),
        #[cfg(target_arch = "x86_64")]
        InstructionSet::Avx2 => Avx2::routine(function, precision),
        _ => Baseline::routine(function, precision),
    }
}

/// A set of processor features to compile for. Its routines may be run only if it is available.
trait Features<const FUSED: bool> {
    /// # Safety
    ///
    /// As for [`Routine`], and the instruction set must be available.
    unsafe extern "C" fn vectorised<R: Concrete, F: VectorFunction>(
        out: *mut u8,
        first: *const u8,
        second: *const u8,
        len: usize,
    );

    fn routine(function: Function, precision: Precision) -> Routine {
        match (function, precision) {
            (Function::Exp, _) => Self::unary::<tile::Exp>(precision),
            (Function::Expm1, _) => Self::unary::<tile::Expm1>(precision),
            (Function::Log, _) => Self::unary::<tile::Log>(precision),
            (Function::Log1p, _) => Self::unary::<tile::Log1p>(precision),
            (Function::Sin, _) => Self::unary::<tile::Sin>(precision),
            (Function::Cos, _) => Self::unary::<tile::Cos>(precision),
            (Function::Tanh, _) => Self::unary::<tile::Tanh>(precision),
            (Function::Sigmoid, _) => Self::unary::<tile::Sigmoid>(precision),
            (Function::Erf, _) => Self::unary::<tile::Erf>(precision),
            (Function::Pow, Precision::Single) => Self::vectorised::<Lane<f32, FUSED>, tile::Pow>,
            (Function::Pow, Precision::Double) => pow_double,
            (Function::Rem, Precision::Single) => remainder::<f32>,
            (Function::Rem, Precision::Double) => remainder::<f64>,
        }
    }

    fn unary<F: VectorFunction>(precision: Precision) -> Routine {
        match precision {
            Precision::Single => Self::vectorised::<Lane<f32, FUSED>, F>,
            Precision::Double => Self::vectorised::<Lane<f64, FUSED>, F>,
        }
    }
}

macro_rules! instruction_set {
    ($name:ident, fused: $fused:expr $(, features: [$($feature:tt),*])?) => {
        struct $name;

        impl Features<{ $fused }> for $name {
            $($(#[target_feature(enable = $feature)])*)?
            unsafe extern "C" fn vectorised<R: Concrete, F: VectorFunction>(
                out: *mut u8,
                first: *const u8,
                second: *const u8,
                len: usize,
            ) {
                let second = if F::IS_BINARY { second } else { first };
                // SAFETY: the caller keeps the contract of `Routine`, an ignored `second` has
                // been replaced, and `R` is a `Lane`, laid out as its element.
                unsafe { Tile::<R>::new(out, first, second, len) }.map::<F>();
            }
        }
    };
}

#[cfg(target_arch = "x86_64")]
instruction_set!(Avx512, fused: true, features: ["avx512f", "avx512dq", "avx512vl", "avx512bw"]);
#[cfg(target_arch = "x86_64")]
instruction_set!(Avx2, fused: true, features: ["avx2", "fma"]);
instruction_set!(Baseline, fused: cfg!(any(target_arch = "aarch64", target_feature = "fma")));

/// The platform's `pow`, since `libm`'s is 200 ulp out for some huge powers of values near one.
unsafe extern "C" fn pow_double(out: *mut u8, first: *const u8, second: *const u8, len: usize) {
    // SAFETY: the caller keeps the contract of `Routine`.
    unsafe { Tile::new(out, first, second, len) }.map_each(f64::powf);
}

unsafe extern "C" fn remainder<T: Copy + std::ops::Rem<Output = T>>(
    out: *mut u8,
    first: *const u8,
    second: *const u8,
    len: usize,
) {
    // SAFETY: the caller keeps the contract of `Routine`.
    unsafe { Tile::new(out, first, second, len) }.map_each(T::rem);
}
