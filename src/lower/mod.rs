//! From an optimised graph to a plan: a list of steps over buffers, whose kernels are in the loop IR.
//! It knows nothing of Cranelift or PTX: a back end says what it can do in a [`target::Target`].

pub(crate) mod fusion;
pub(crate) mod loops;
pub(crate) mod math;
pub(crate) mod plan;
pub(crate) mod target;
pub(crate) mod thresholds;
