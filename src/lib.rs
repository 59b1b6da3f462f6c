//! A tracing compiled-autograd engine.

// The derive macro names the crate, also where it is used inside it.
extern crate self as cranegrad;

mod cache;
mod cpu;
mod error;
mod fusion;
mod grad;
mod jit;
mod loops;
mod math;
mod memory;
mod ops;
pub mod optim;
mod plan;
mod program;
mod report;
mod tensor;
mod trace;
pub mod tree;

pub use cranegrad_derive::Tree;
pub use cranegrad_ir::DType;
pub use error::{Error, ErrorKind, Result};
pub use grad::{Pullback, grad, value_and_grad, value_and_grad_with_aux, vjp, vjp_with_aux};
pub use half::{bf16, f16};
pub use jit::{Args, Jit, jit};
pub use memory::release_memory;
pub use ops::{AttentionOptions, CrossEntropyOptions, GeluApproximation, Reduction};
pub use program::Backend;
pub use report::{KernelReport, PassReport, Report};
pub use tensor::{Element, Tensor};
pub use trace::Size;
pub use tree::Tree;
