//! Other people's memory, code and models: a host's buffers, the adapters for candle and burn, ONNX files, and a
//! user's PTX. It knows nothing of fusion.

#[cfg(any(feature = "burn", feature = "candle"))]
mod adapter;
#[cfg(feature = "burn")]
pub mod burn;
#[cfg(feature = "candle")]
pub mod candle;
pub mod cuda;
pub mod host;
#[cfg(feature = "onnx")]
pub mod onnx;
