//! Lending candle's storage to a function, and giving it the results.

use std::collections::BTreeMap;

use candle_core::{CpuStorage, Shape, Storage, StorageRef, Tensor};

use super::{is_tracked, wrap};
use crate::interop::adapter::{Filled, TypedVec, refusal};
use crate::interop::host::View;
use crate::{ErrorKind, Result};

/// The storages of some tensors, locked for reading.
///
/// Each is locked once, and in a fixed order: a second lock would wait behind a writer that waits for the first.
pub struct Storages<'a> {
    storages: BTreeMap<*const Storage, StorageRef<'a>>,
    tensors: Vec<(&'a Tensor, *const Storage)>,
}

impl<'a> Storages<'a> {
    pub fn new(tensors: impl IntoIterator<Item = &'a Tensor>) -> Storages<'a> {
        let address =
            |tensor: &Tensor| std::ptr::from_ref::<Storage>(&tensor.storage_and_layout().0);
        let tensors: Vec<_> = tensors.into_iter().map(|tensor| (tensor, address(tensor))).collect();
        let owners: BTreeMap<_, _> =
            tensors.iter().map(|&(tensor, address)| (address, tensor)).collect();
        let lock = |(address, owner): (_, &'a Tensor)| (address, owner.storage_and_layout().0);
        Storages { storages: owners.into_iter().map(lock).collect(), tensors }
    }

    /// A view of each tensor, in their order, which is tracked if the tensor is.
    pub fn views(&self) -> Result<Vec<View<'_>>> {
        let view = |(number, &(tensor, address))| view(number, tensor, &self.storages[&address]);
        self.tensors.iter().enumerate().map(view).collect()
    }
}

fn view<'a>(number: usize, tensor: &Tensor, storage: &'a Storage) -> Result<View<'a>> {
    let (shape, strides, offset) = (tensor.dims(), tensor.stride(), tensor.layout().start_offset());
    let refuse = |kind, cause: &str| {
        refusal(kind, format!("input {number} is {}{shape:?}, {cause}", tensor.dtype().as_str()))
    };
    let Storage::Cpu(storage) = storage else {
        let device = tensor.device().location();
        return Err(refuse(ErrorKind::Device, &format!("on {device:?}, but must be on the CPU")));
    };
    let view = match storage {
        CpuStorage::U8(elements) => View::strided(elements, shape, strides, offset),
        CpuStorage::U32(elements) => View::unsigned(elements, shape, strides, offset),
        CpuStorage::I16(elements) => View::strided(elements, shape, strides, offset),
        CpuStorage::I32(elements) => View::strided(elements, shape, strides, offset),
        CpuStorage::I64(elements) => View::strided(elements, shape, strides, offset),
        CpuStorage::F16(elements) => View::strided(elements, shape, strides, offset),
        CpuStorage::BF16(elements) => View::strided(elements, shape, strides, offset),
        CpuStorage::F32(elements) => View::strided(elements, shape, strides, offset),
        CpuStorage::F64(elements) => View::strided(elements, shape, strides, offset),
        _ => Err(refuse(ErrorKind::DType, "but a float must have at least 16 bits")),
    };
    Ok(view?.tracked(is_tracked(tensor)))
}

/// Hands a result's memory over to candle.
pub fn adopt(Filled { elements, shape }: Filled) -> candle_core::Result<(CpuStorage, Shape)> {
    let storage = match elements {
        TypedVec::Bool(elements) => CpuStorage::U8(elements.into_iter().map(u8::from).collect()),
        TypedVec::U8(elements) => CpuStorage::U8(elements),
        TypedVec::I8(_) => {
            let cause = format!("a result is i8{shape:?}, but candle has no i8");
            return Err(wrap(refusal(ErrorKind::DType, cause)));
        }
        TypedVec::I16(elements) => CpuStorage::I16(elements),
        TypedVec::I32(elements) => CpuStorage::I32(elements),
        TypedVec::I64(elements) => CpuStorage::I64(elements),
        TypedVec::F16(elements) => CpuStorage::F16(elements),
        TypedVec::BF16(elements) => CpuStorage::BF16(elements),
        TypedVec::F32(elements) => CpuStorage::F32(elements),
        TypedVec::F64(elements) => CpuStorage::F64(elements),
    };
    Ok((storage, shape.into()))
}
