//! What models are written with: operations, layers, optimisers, random draws, files and the operator
//! families. It composes primitives, and knows nothing of back ends.

pub(crate) mod families;
pub mod nn;
pub(crate) mod ops;
pub mod optim;
pub(crate) mod random;
#[cfg(feature = "safetensors")]
pub(crate) mod replace;
#[cfg(feature = "safetensors")]
pub mod safetensors;
