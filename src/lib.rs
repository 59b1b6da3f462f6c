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

// The layers, from the bottom. Each imports only from those before it, as `tests/layers.rs` checks.
mod error;

mod runtime;

mod lower;

mod backend;

mod program;

mod tensor;

mod transforms;

mod library;

mod interop;

pub mod testing;

#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod cli;

pub use cranegrad_derive::Tree;
pub use cranegrad_ir::{self as ir, DType};
pub use error::{Error, ErrorKind, Result};
pub use half::{bf16, f16};
#[cfg(feature = "burn")]
pub use interop::burn;
#[cfg(feature = "candle")]
pub use interop::candle;
#[cfg(feature = "onnx")]
pub use interop::onnx;
pub use interop::{cuda, host};
pub use library::families::{aqlm, float8, nested, quantized, sparse};
pub use library::ops::{
    AttentionOptions, AvgPoolOptions, BagMode, BatchNormOptions, BinaryCrossEntropyOptions,
    ConvOptions, CrossEntropyOptions, EmbeddingBagOptions, GeluApproximation, GridPadding, Indices,
    Interpolation, MaxPoolOptions, PadMode, Reduction, ScatterReduce, autocast,
};
pub use library::random::Generator;
#[cfg(feature = "safetensors")]
pub use library::safetensors;
pub use library::{nn, optim};
pub use program::Backend;
pub use program::report::{KernelReport, PassReport, Report};
pub use runtime::activity::{Counters, counters, take_recompiles};
pub use runtime::device::Device;
#[cfg(feature = "unstable-driver")]
#[doc(hidden)]
pub use runtime::driver;
pub use runtime::memory::{Element, release_memory};
pub use runtime::profile::{Profile, StepKind, StepProfile, profile};
pub use runtime::threads::Threads;
pub use tensor::tape::backward;
pub use tensor::trace::{Size, named_scope, no_grad, retain_graph};
pub use tensor::tree::{self, Tree};
pub use tensor::{Elements, Tensor, eval};
pub use transforms::control::{cond, while_loop};
pub use transforms::custom::{self, checkpoint::checkpoint};
pub use transforms::grad::{Pullback, grad, hessian, jacobian, jvp, vjp, vjp_with_aux};
pub use transforms::grad::{value_and_grad, value_and_grad_with_aux};
pub use transforms::jit::{Args, Jit, jit};
pub use transforms::scan::scan;
pub use transforms::vmap::vmap;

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
#[doc = include_str!("../docs/onnx.md")]
#[doc = include_str!("../docs/quantized.md")]
#[doc = include_str!("../docs/sparse.md")]
#[doc = include_str!("../docs/testing.md")]
#[doc = include_str!("../docs/training.md")]
#[doc = include_str!("../docs/transforms.md")]
#[doc = include_str!("../docs/tensors.md")]
#[cfg_attr(feature = "burn", doc = include_str!("../docs/burn.md"))]
#[cfg_attr(feature = "candle", doc = include_str!("../docs/candle.md"))]
struct Manual;
