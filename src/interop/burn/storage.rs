//! Lending the storage of `flex` to a function, and giving it the results.

use burn_dispatch::BackendTensor::{Autodiff, Bool, Float, Int, Quantized};
use burn_flex::FlexTensor;
use burn_tensor::{BoolStore, DType, TensorData};

use super::AnyTensor;
use crate::interop::adapter::{Filled, TypedVec, refusal};
use crate::interop::host::View;
use crate::{ErrorKind, Result, bf16, f16};

/// An input's elements, apart from the graph. While this shares them, burn does not write to them.
pub struct Input {
    tensor: FlexTensor,
    is_tracked: bool,
}

impl Input {
    pub fn new(number: usize, input: &AnyTensor) -> Result<Input> {
        let refuse = |kind, cause| refusal(kind, format!("input {number} is {input:?}, {cause}"));
        let tensor = match input.on_flex() {
            Some(Autodiff(tensor)) => tensor.primitive(),
            Some(Float(tensor) | Int(tensor) | Bool(tensor)) => tensor,
            Some(Quantized(_)) => return Err(refuse(ErrorKind::DType, "but must be dequantized")),
            None => return Err(refuse(ErrorKind::Device, "on another back end than `flex`")),
        };
        Ok(Input { tensor: unflipped(tensor.clone()), is_tracked: input.tracked().is_some() })
    }

    pub fn views(inputs: &[Input]) -> Result<Vec<View<'_>>> {
        let mut views = Vec::new();
        for (number, Input { tensor, is_tracked }) in inputs.iter().enumerate() {
            views.push(view(number, tensor, tensor.layout().num_dims())?.tracked(*is_tracked));
        }
        Ok(views)
    }
}

/// The tensor, or a copy if it runs backwards through memory, which a view cannot.
pub fn unflipped(tensor: FlexTensor) -> FlexTensor {
    let layout = tensor.layout();
    let is_flipped =
        layout.shape().iter().zip(layout.strides()).any(|(&size, &stride)| size > 1 && stride < 0);
    if is_flipped { tensor.to_contiguous() } else { tensor }
}

/// The first `rank` dims of `tensor`, which is [`unflipped`].
pub fn view(number: usize, tensor: &FlexTensor, rank: usize) -> Result<View<'_>> {
    let layout = tensor.layout();
    let (shape, offset) = (&layout.shape()[..rank], layout.start_offset());
    let strides = &Vec::from_iter(layout.strides()[..rank].iter().map(|x| x.unsigned_abs()));
    let refuse = |cause| {
        let dtype = tensor.dtype().name();
        refusal(ErrorKind::DType, format!("input {number} is {dtype}{shape:?}, {cause}"))
    };
    match tensor.dtype() {
        DType::Bool(BoolStore::Native | BoolStore::U8) => {
            let elements =
                bools(tensor.bytes()).ok_or_else(|| refuse("but holds more than 0 and 1"))?;
            View::strided(elements, shape, strides, offset)
        }
        DType::U8 => View::strided(tensor.storage::<u8>(), shape, strides, offset),
        DType::U32 => View::unsigned(tensor.storage(), shape, strides, offset),
        DType::I8 => View::strided(tensor.storage::<i8>(), shape, strides, offset),
        DType::I16 => View::strided(tensor.storage::<i16>(), shape, strides, offset),
        DType::I32 => View::strided(tensor.storage::<i32>(), shape, strides, offset),
        DType::I64 => View::strided(tensor.storage::<i64>(), shape, strides, offset),
        DType::F16 => View::strided(tensor.storage::<f16>(), shape, strides, offset),
        DType::BF16 => View::strided(tensor.storage::<bf16>(), shape, strides, offset),
        DType::F32 => View::strided(tensor.storage::<f32>(), shape, strides, offset),
        DType::F64 => View::strided(tensor.storage::<f64>(), shape, strides, offset),
        _ => Err(refuse("and cranegrad has no such dtype")),
    }
}

fn bools(bytes: &[u8]) -> Option<&[bool]> {
    let are_bools = bytes.iter().fold(0, |bits, byte| bits | byte) <= 1;
    // SAFETY: a `bool` is a byte that is 0 or 1, as each of these is.
    are_bools.then(|| unsafe { std::slice::from_raw_parts(bytes.as_ptr().cast(), bytes.len()) })
}

/// Hands a result's memory over to burn. burn has no rank 0, so that shape becomes `[1]`.
pub fn adopt(Filled { elements, shape }: Filled) -> FlexTensor {
    let shape = if shape.is_empty() { vec![1] } else { shape };
    FlexTensor::from_data(match elements {
        TypedVec::Bool(elements) => TensorData::new(elements, shape),
        TypedVec::U8(elements) => TensorData::new(elements, shape),
        TypedVec::I8(elements) => TensorData::new(elements, shape),
        TypedVec::I16(elements) => TensorData::new(elements, shape),
        TypedVec::I32(elements) => TensorData::new(elements, shape),
        TypedVec::I64(elements) => TensorData::new(elements, shape),
        TypedVec::F16(elements) => TensorData::new(elements, shape),
        TypedVec::BF16(elements) => TensorData::new(elements, shape),
        TypedVec::F32(elements) => TensorData::new(elements, shape),
        TypedVec::F64(elements) => TensorData::new(elements, shape),
    })
}
