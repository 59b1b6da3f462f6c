//! The operations on tensors, as compositions of the IR's primitives.
//!
//! Each public operation runs inside [`op`](crate::tensor::trace::op), which names it in errors and
//! in the IR and makes its result fresh. A view or a write runs inside
//! [`named`](crate::tensor::trace::named). Operations read sizes as expressions, and ask
//! [`holds`](crate::tensor::trace::holds) only where the program must differ, since each answer about
//! a dynamic size becomes a guard.

mod activation;
mod advanced;
mod arithmetic;
mod attention;
mod autocast;
mod binary_cross_entropy;
mod bitwise;
mod blocks;
mod broadcast;
mod channel_norm;
mod choose;
mod compare;
mod conv;
mod conv_transpose;
mod create;
mod cross_entropy;
mod cumulative;
mod data_sized;
mod dims;
mod einsum;
mod embedding_bag;
mod ensure;
mod equation;
mod extremes;
mod formula;
mod grid_sample;
mod in_place;
mod index;
mod join;
#[cfg(feature = "linalg")]
mod linalg;
mod loss;
mod matmul;
mod moments;
mod norm;
mod operators;
mod pad;
mod pool;
mod power;
mod prod;
mod promote;
mod ranges;
mod rearrange;
mod reduce;
mod resample;
mod scatter;
mod sequence;
mod shape;
mod slice;
mod softmax;
mod sort;
mod special;
mod trigonometry;
mod unary;
mod vector_norm;
mod window;

pub use activation::GeluApproximation;
pub use attention::AttentionOptions;
pub use autocast::autocast;
pub use binary_cross_entropy::BinaryCrossEntropyOptions;
pub use channel_norm::BatchNormOptions;
pub use conv::ConvOptions;
pub use cross_entropy::CrossEntropyOptions;
pub use embedding_bag::{BagMode, EmbeddingBagOptions};
pub use grid_sample::GridPadding;
pub use loss::Reduction;
pub use pad::PadMode;
pub use pool::{AvgPoolOptions, MaxPoolOptions};
pub use ranges::Indices;
pub use resample::Interpolation;
pub use scatter::ScatterReduce;
