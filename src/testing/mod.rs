//! Tools to test functions, custom ops and passes of your own. `docs/testing.md` is the guide.

#[cfg(feature = "generate")]
mod compiled;
mod gradcheck;
#[cfg(feature = "proptest")]
pub mod strategies;

#[cfg(feature = "generate")]
pub use compiled::{compiled_code_agrees, compiled_code_agrees_on};
pub use gradcheck::{
    Comparison, Coverage, Discrepancy, GradcheckOptions, gradcheck, gradcheck_with,
};
