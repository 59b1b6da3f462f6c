//! Layers with 8-bit or 4-bit weights, matmuls of 8-bit integers, and fake quantisation to train for those.
//!
//! ```
//! use cranegrad::quantized::{self, Grid};
//! use cranegrad::{DType, Tensor};
//!
//! let grid = Grid::new(0.25, 3);
//! let x = Tensor::from_slice(&[-1.0_f32, 0.3, 100.0], [3])?;
//! let levels = quantized::quantize(&x, &grid, DType::I8)?;
//! assert_eq!(levels.to_vec::<i8>()?, [-1, 4, 127]);
//! assert_eq!(quantized::dequantize(&levels, &grid)?.to_vec::<f32>()?, [-1.0, 0.25, 31.0]);
//! # Ok::<(), cranegrad::Error>(())
//! ```
//!
//! `docs/quantized.md` is the guide.

mod grid;
mod kernel;
mod levels;
mod linear;
mod matmul;
mod pack;
mod sums;
mod tile;

pub use grid::{Grid, dequantize, fake_quantize, quantize};
pub use linear::{Bits, Linear};
pub use matmul::{Requantization, fake_matmul, matmul};

use super::rules::require;
