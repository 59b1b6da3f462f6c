//! The tensors of a suite, as they are stored.

use cranegrad::{DType, Tensor};
use safetensors::Dtype;
use safetensors::tensor::TensorView;

use crate::failure::{Result, fail};

pub struct Recorded {
    pub dtype: DType,
    pub shape: Vec<usize>,
    /// The elements, little-endian and in row-major order.
    pub bytes: Vec<u8>,
}

impl Recorded {
    pub fn new(view: &TensorView) -> Result<Recorded> {
        let dtype = match view.dtype() {
            Dtype::BOOL => DType::Bool,
            Dtype::U8 => DType::U8,
            Dtype::I8 => DType::I8,
            Dtype::I16 => DType::I16,
            Dtype::I32 => DType::I32,
            Dtype::I64 => DType::I64,
            Dtype::F8_E4M3 => DType::F8E4M3,
            Dtype::F8_E5M2 => DType::F8E5M2,
            Dtype::F16 => DType::F16,
            Dtype::BF16 => DType::BF16,
            Dtype::F32 => DType::F32,
            Dtype::F64 => DType::F64,
            other => fail!("the dtype {other} is not supported"),
        };
        Ok(Recorded { dtype, shape: view.shape().into(), bytes: view.data().into() })
    }

    pub fn to_tensor(&self) -> Result<Tensor> {
        Ok(Tensor::from_bytes(&self.bytes, self.dtype, &self.shape)?)
    }
}
