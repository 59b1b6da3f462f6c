//! The CUDA back end: `ptx` writes a plan's code, and the rest chooses each launch and runs them.

mod blas;
mod executable;
mod passes;
pub(crate) mod ptx;
mod queue;
mod run;
mod schedule;
mod sort;
mod variant;

pub(crate) use executable::Executable;
pub(crate) use passes::FitScatters;
pub(crate) use sort::argsort;
