//! Functions of functions: `jit`, gradients, `vmap`, `scan` and custom ops. They trace a user's code
//! and work on its graph, and know nothing of the loop IR.

pub(crate) mod control;
pub mod custom;
pub(crate) mod grad;
pub(crate) mod jit;
pub(crate) mod scan;
pub(crate) mod vmap;
