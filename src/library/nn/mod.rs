//! The layers that most models have, and gradient clipping.
//!
//! A layer is a plain struct and a [`Tree`](crate::Tree). Its fields are public, with PyTorch's
//! names and shapes, so it is built from any tensors, or by `new` as PyTorch initialises it.
//! `forward` checks that they fit.
//!
//! ```
//! use cranegrad::nn::{Linear, clip_grad_norm};
//! use cranegrad::{DType, Tensor, grad};
//!
//! let layer = Linear { weight: Tensor::eye(2, DType::F32)?, bias: None };
//! let x = Tensor::from_slice(&[3.0_f32, 4.0], [2])?;
//! let grads = grad(&layer, |layer| layer.forward(&x)?.i(0))?;
//! let (grads, norm) = clip_grad_norm(&grads, 1.0)?;
//! assert_eq!(norm.item::<f32>()?, 5.0);
//! assert_eq!(format!("{:.3}", grads.weight), "[[0.6 0.8]\n [0.  0. ]]");
//! # Ok::<(), cranegrad::Error>(())
//! ```

mod attention;
mod clip;
mod conv;
mod layers;
mod lora;
mod norms;
mod recurrent;

pub use attention::{AttentionInputs, KvCache, MultiHeadAttention, Rotary};
pub use clip::clip_grad_norm;
pub use conv::{Conv, ConvTranspose};
pub use layers::{Dropout, Embedding, Linear, Projection};
pub use lora::Lora;
pub use norms::{BatchNorm, GroupNorm, LayerNorm, RmsNorm};
pub use recurrent::{Gru, Lstm};
