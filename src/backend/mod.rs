//! The back ends. Each compiles a plan's kernels and runs its steps, and knows nothing of fusion or
//! tensors.

pub(crate) mod cpu;
pub(crate) mod cuda;
