//! The operations on tensors, as compositions of the IR's primitives.
//!
//! Each public operation runs inside [`op`](crate::trace::op), which names it in errors and in the
//! IR and makes its result fresh; a view or a write runs inside [`named`](crate::trace::named). It
//! reads sizes as expressions, and asks [`holds`](crate::trace::holds) only where the program
//! must differ, since each answer about a dynamic size becomes a guard.

mod activation;
mod arithmetic;
mod attention;
mod broadcast;
mod choose;
mod compare;
mod create;
mod dims;
mod extremes;
mod in_place;
mod index;
mod join;
mod loss;
mod matmul;
mod norm;
mod operators;
mod power;
mod promote;
mod ranges;
mod reduce;
mod sequence;
mod shape;
mod slice;
mod softmax;
mod unary;

pub use activation::GeluApproximation;
pub use attention::AttentionOptions;
pub(crate) use dims::axis;
pub use loss::{CrossEntropyOptions, Reduction};
pub use ranges::Indices;
