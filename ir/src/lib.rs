//! The typed IR of cranegrad.
//!
//! A [`Graph`] is a list of instructions in SSA form. Every [`Value`] has a [`Type`]: a [`DType`]
//! and a list of [`Size`]s, which may be symbolic. This crate builds, verifies, prints, parses,
//! interprets, differentiates and optimises graphs. It knows nothing of tensors, threads or back
//! ends. Short lists, such as a [`Shape`], are `SmallVec`s of smallvec 1: `into` makes one from a slice
//! or a `Vec`.
//!
//! ```
//! use cranegrad_ir::{DType, Graph, Literal, Scalar, autodiff, interpret};
//!
//! let square: Graph = "
//!     cranegrad-ir 1
//!     graph(%x: f32[s0]) {
//!       %y: f32[s0] = mul %x, %x
//!       return %y
//!     }"
//! .parse()?;
//!
//! // The same program, with the result's cotangent as a parameter and the gradient as a result.
//! let with_gradient = autodiff::vjp(&square, &[true], &[true])?.joint()?;
//! let vector = |x: f64| Literal::new(DType::F32, &[1], [Scalar::Float(x)]);
//! let results = interpret(&with_gradient, &[vector(3.0)?, vector(1.0)?])?;
//! assert_eq!(results, [vector(9.0)?, vector(6.0)?]);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

#![forbid(unsafe_code)]

pub mod autodiff;
mod batch;
mod blocks;
mod builder;
mod call;
mod composite;
mod defined;
mod dtype;
mod function;
#[cfg(feature = "generate")]
pub mod generate;
mod graph;
mod indices;
mod interpret;
mod limits;
mod named;
mod op;
mod origin;
pub mod passes;
pub mod poly;
mod preconditions;
mod scalar;
mod scan;
mod scatter;
mod size;
// Only cranegrad's own crates may rely on the hidden items.
#[doc(hidden)]
pub mod strides;
mod text;
#[doc(hidden)]
pub mod threefry;
mod types;
mod typing;
mod verify;

pub use blocks::Blocks;
pub use builder::Builder;
pub use call::{
    Attribute, Attributes, Call, CallKind, Callee, Handler, HandlerError, Need, Registry, Sweep,
};
#[doc(hidden)]
pub use composite::Window;
pub use composite::{Composite, Convolution, ConvolutionResult, Sliding, WindowArgmax};
#[doc(hidden)]
pub use dtype::FloatLimits;
pub use dtype::{DType, DTypeKind, FloatFormat};
pub use function::{BinaryOp, CompareOp, ReduceOp, ScatterOp, UnaryOp};
pub use graph::{Graph, Inst, Results, Value};
#[doc(hidden)]
pub use indices::check_unread_indices;
pub use interpret::{
    CallFailure, InterpretError, Literal, interpret, interpret_in_place, interpret_with_sizes,
};
pub use limits::{MAX_INSTRUCTIONS, MAX_NESTING, MAX_TEXT_BYTES};
pub use op::Op;
pub use origin::Origin;
#[doc(hidden)]
pub use preconditions::Preconditions;
pub use scalar::Scalar;
#[doc(hidden)]
pub use scan::Course;
pub use scan::{Guard, Scan};
pub use size::{Condition, Size, Symbol};
#[doc(hidden)]
pub use text::SourceMap;
pub use text::{ParseError, TEXT_VERSION};
pub use types::{MAX_ELEMENTS, MAX_RANK, Shape, Type};
pub use typing::{Conditions, TypeError, Typing};
pub use verify::VerifyError;

use typing::ensure;

type Result<T = Value> = std::result::Result<T, TypeError>;
