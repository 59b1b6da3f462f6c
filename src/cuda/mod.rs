//! NVIDIA GPUs. `docs/cuda.md` is the guide.
//!
//! Move tensors there with [`to_device`](crate::Tensor::to_device), and everything runs as it does on
//! the CPU. That takes the `cuda` feature, and a driver at run time. This module has what is needed
//! beyond that: a way to launch PTX of your own, and the targets of
//! [`inspect_ptx`](crate::Jit::inspect_ptx).

mod code;
mod executable;
mod kernel;
mod passes;
mod run;
mod schedule;
mod sort;

pub use kernel::{Argument, Kernel};

pub use crate::device::Architecture;
pub(crate) use executable::Executable;
pub(crate) use passes::{FitScatters, SplitProducts};
pub(crate) use sort::argsort;
