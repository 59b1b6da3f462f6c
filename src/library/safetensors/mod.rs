//! Named tensors in [safetensors](https://github.com/huggingface/safetensors) files. This needs the
//! feature `safetensors`.
//!
//! ```
//! use cranegrad::{Tensor, safetensors};
//!
//! let path = std::env::temp_dir().join(format!("weights-{}.safetensors", std::process::id()));
//! let weight = Tensor::from_slice(&[1.0_f32, 2.0], [2])?;
//! safetensors::save(&path, [("weight", &weight)])?;
//! assert_eq!(safetensors::load(&path)?["weight"].to_vec::<f32>()?, [1.0, 2.0]);
//! # std::fs::remove_file(path).unwrap();
//! # Ok::<(), cranegrad::Error>(())
//! ```

mod archive;
mod load;
mod save;
mod shards;

use ::safetensors::Dtype;
pub use archive::{Archive, load_tree, save_tree};
pub use load::load;
pub use save::save;

use crate::DType;
use crate::error::Error;
use crate::library::replace::io_error;

/// The entry of the metadata that says how to read the file. Other writers leave it out.
const VERSION_KEY: &str = "cranegrad_format_version";
const VERSION: &str = "1";

/// The metadata of every file that is written. Python's `transformers` can refuse one that names no framework,
/// and our layout is PyTorch's.
const RESERVED: [(&str, &str); 2] = [(VERSION_KEY, VERSION), ("format", "pt")];

/// The longest header that the format allows.
const MAX_HEADER_BYTES: u64 = 100_000_000;

const DTYPES: [(DType, Dtype); 12] = [
    (DType::Bool, Dtype::BOOL),
    (DType::U8, Dtype::U8),
    (DType::I8, Dtype::I8),
    (DType::I16, Dtype::I16),
    (DType::I32, Dtype::I32),
    (DType::I64, Dtype::I64),
    (DType::F8E4M3, Dtype::F8_E4M3),
    (DType::F8E5M2, Dtype::F8_E5M2),
    (DType::F16, Dtype::F16),
    (DType::BF16, Dtype::BF16),
    (DType::F32, Dtype::F32),
    (DType::F64, Dtype::F64),
];

/// `error`, with the name of the tensor that it is about.
fn of_tensor(name: &str, error: Error) -> Error {
    Error::new(error.kind(), format_args!("tensor `{name}`: {error}"))
}
