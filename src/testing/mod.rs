//! Tools to test functions, custom ops and passes of your own. `docs/testing.md` is the guide.

#[cfg(feature = "generate")]
mod compiled;
mod gradcheck;
mod op_check;
#[cfg(feature = "proptest")]
pub mod strategies;

#[cfg(feature = "generate")]
pub use compiled::{compiled_code_agrees, compiled_code_agrees_on};
pub use gradcheck::{
    Comparison, Coverage, Discrepancy, GradcheckOptions, gradcheck, gradcheck_with,
};
pub use op_check::{OpCoverage, OpOptions, check_op, check_op_with};

/// What lies in the gaps of a strided storage, where nothing should read.
const FILLER: u8 = 77;

/// Puts the row-major `elements` of an array with this `shape` where its `strides` place them.
fn scatter<T: Copy>(elements: &[T], shape: &[usize], strides: &[usize], storage: &mut [T]) {
    for (number, &element) in elements.iter().enumerate() {
        storage[crate::runtime::memory::offset_in(shape, strides, number)] = element;
    }
}
