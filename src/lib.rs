//! A tracing compiled-autograd engine.
//!
//! Write a model with the operations of [`Tensor`]. [`grad`] differentiates it, and [`jit`] traces
//! forward, backward and an [optimiser's](optim) update into one program of fused machine code.
//! Both take a [`Tree`] of tensors, such as a struct of your own.
//!
//! ```
//! use cranegrad::{Tensor, jit, value_and_grad};
//!
//! let step = jit(|(w, x): (&Tensor, &Tensor)| value_and_grad(w, |w| x.mul(w)?.square()?.sum_all()));
//! let w = Tensor::from_slice(&[1.0_f32, 2.0], [2])?;
//! let x = Tensor::from_slice(&[3.0_f32, 1.0], [2])?;
//! let (loss, gradient) = step.call((&w, &x))?;
//! assert_eq!(loss.item::<f32>()?, 13.0);
//! assert_eq!(gradient.to_vec::<f32>()?, [18.0, 4.0]);
//! # Ok::<(), cranegrad::Error>(())
//! ```
//!
//! Where control flow depends on data, define by run instead: see [`Tensor::with_grad`]. An
//! operation with a backward of your own is a [`custom`] op.
//!
//! Whatever can fail gives an [`Error`] that names the operation, its operands and the cause.
//! [`Jit::inspect`] shows what the compiler made of a function.

// The derive macro names the crate, also where it is used inside it.
extern crate self as cranegrad;

mod activity;
#[cfg(any(feature = "burn", feature = "candle"))]
mod adapter;
#[cfg(feature = "burn")]
pub mod burn;
mod cache;
#[cfg(feature = "candle")]
pub mod candle;
#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod cli;
mod cpu;
pub mod cuda;
pub mod custom;
mod deferred;
mod device;
#[cfg(feature = "unstable-driver")]
#[doc(hidden)]
pub mod driver;
#[cfg(not(feature = "unstable-driver"))]
mod driver;
mod error;
mod families;
mod float_mode;
mod fusion;
mod grad;
pub mod host;
mod isa;
mod jit;
mod loops;
mod math;
mod memory;
pub mod nn;
mod ops;
pub mod optim;
mod plan;
mod print;
mod profile;
mod program;
mod ptx;
mod random;
mod report;
#[cfg(feature = "safetensors")]
pub mod safetensors;
mod scan;
mod tape;
mod team;
mod tensor;
pub mod testing;
mod threads;
mod thresholds;
mod trace;
pub mod tree;
mod vmap;

pub use activity::{Counters, counters, take_recompiles};
pub use cranegrad_derive::Tree;
pub use cranegrad_ir::{self as ir, DType};
pub use custom::checkpoint::checkpoint;
pub use device::Device;
pub use error::{Error, ErrorKind, Result};
pub use families::*;
pub use grad::{Pullback, grad, value_and_grad, value_and_grad_with_aux, vjp, vjp_with_aux};
pub use grad::{hessian, jacobian, jvp};
pub use half::{bf16, f16};
pub use jit::{Args, Jit, jit};
pub use memory::release_memory;
pub use ops::{
    AttentionOptions, AvgPoolOptions, BagMode, BatchNormOptions, BinaryCrossEntropyOptions,
    ConvOptions, CrossEntropyOptions, EmbeddingBagOptions, GeluApproximation, Indices,
    MaxPoolOptions, Reduction,
};
pub use profile::{Profile, StepKind, StepProfile, profile};
pub use program::Backend;
pub use random::Generator;
pub use report::{KernelReport, PassReport, Report};
pub use scan::scan;
pub use tape::backward;
pub use tensor::{Element, Elements, Tensor, eval};
pub use threads::Threads;
pub use trace::{Size, no_grad, retain_graph};
pub use tree::Tree;
pub use vmap::vmap;

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
#[doc = include_str!("../docs/aqlm.md")]
#[doc = include_str!("../docs/autograd.md")]
#[doc = include_str!("../docs/cuda.md")]
#[doc = include_str!("../docs/custom-ops.md")]
#[doc = include_str!("../docs/embedding.md")]
#[doc = include_str!("../docs/float8.md")]
#[doc = include_str!("../docs/getting-started.md")]
#[doc = include_str!("../docs/nested.md")]
#[doc = include_str!("../docs/quantized.md")]
#[doc = include_str!("../docs/sparse.md")]
#[doc = include_str!("../docs/testing.md")]
#[doc = include_str!("../docs/transforms.md")]
#[doc = include_str!("../docs/tensors.md")]
#[cfg_attr(feature = "burn", doc = include_str!("../docs/burn.md"))]
#[cfg_attr(feature = "candle", doc = include_str!("../docs/candle.md"))]
struct Manual;
