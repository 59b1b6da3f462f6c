//! The CUDA back end: `ptx` writes a plan's code, and the rest chooses each launch and runs them.

mod executable;
mod passes;
pub(crate) mod ptx;
mod run;
mod schedule;
mod sort;
mod variant;

pub(crate) use executable::Executable;
pub(crate) use passes::{FitScatters, SplitMatmuls};
pub(crate) use sort::argsort;
