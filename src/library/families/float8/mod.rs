//! Scaled 8-bit floats, and a linear layer whose three matmuls each cast to them.
//!
//! ```
//! use cranegrad::float8::{self, Format};
//! use cranegrad::{DType, Tensor};
//!
//! let x = Tensor::from_slice(&[7.0_f32, 1.1, -0.5], [3])?;
//! let (data, scale) = float8::quantize(&x, Format::E4M3, None, false)?;
//! assert_eq!((data.dtype(), scale.item::<f32>()?), (DType::F8E4M3, 64.0));
//! assert_eq!(float8::dequantize(&data, &scale)?.to_vec::<f32>()?, [7.0, 1.125, -0.5]);
//! # Ok::<(), cranegrad::Error>(())
//! ```
//!
//! `docs/float8.md` is the guide.

mod delayed;
mod format;
mod layer;
mod linear;
mod scale;

pub use delayed::{Histories, linear_delayed};
pub use format::{Cast, Format};
pub use linear::{LinearOptions, linear, linear_with};
pub use scale::{dequantize, quantize};

use super::rules::{impl_from_str, require};
