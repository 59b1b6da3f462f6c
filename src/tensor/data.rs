//! Moving data into tensors and out of them.

use std::fmt;
use std::marker::PhantomData;
use std::ops::Deref;

use cranegrad_ir::{DType, Type};

use super::{Access, Tensor};
use crate::error::{Error, IrResult, Result, ensure, error};
use crate::runtime::device::Device;
use crate::runtime::memory::{Array, Element};
use crate::tensor::deferred::{self, LazyValue};
use crate::tensor::tape::Variable;
use crate::tensor::trace::{self, named, op};
use crate::tensor::tree::{self, Tree};

impl Tensor {
    /// A tensor with a copy of `elements`, in row-major order.
    pub fn from_slice<T: Element>(elements: &[T], shape: impl AsRef<[usize]>) -> Result<Tensor> {
        op("from_slice", [], || {
            let dims = holding(elements.len(), T::DTYPE, shape.as_ref())?;
            let array = Array::from_fn(T::DTYPE, dims, |n| elements[n].into_bits())?;
            Ok(Tensor::from_array(array, Access::Free))
        })
    }

    /// A tensor of `elements`, in row-major order. They are copied, into memory that is aligned for kernels.
    pub fn from_vec<T: Element>(elements: Vec<T>, shape: impl AsRef<[usize]>) -> Result<Tensor> {
        op("from_vec", [], || Tensor::from_slice(&elements, shape))
    }

    /// A tensor of zeros that `fill` changes, in row-major order. Nothing is copied, so this is how a
    /// kernel makes a large result.
    pub fn build<T: Element>(
        shape: impl AsRef<[usize]>,
        fill: impl FnOnce(&mut [T]) -> Result<()>,
    ) -> Result<Tensor> {
        named("build", [], || checked_type(T::DTYPE, shape.as_ref()))?;
        let built = Tensor::from_array(Array::build(shape.as_ref(), fill)?, Access::Free);
        // A write in a trace must not reach the data that each call starts from.
        if trace::is_open() { built.copied() } else { Ok(built) }
    }

    /// A tensor with a copy of the little-endian elements in `bytes`, in row-major order.
    pub fn from_bytes(bytes: &[u8], dtype: DType, shape: impl AsRef<[usize]>) -> Result<Tensor> {
        op("from_bytes", [], || {
            let (len, width) = (bytes.len(), dtype.bytes());
            ensure!(len % width == 0, Shape, "{len} bytes are no whole number of {dtype}");
            let bits = |n: usize| {
                let element = &bytes[n * width..][..width];
                element.iter().rfold(0, |bits, &byte| bits << 8 | u64::from(byte))
            };
            let dims = holding(len / width, dtype, shape.as_ref())?;
            Array::from_fn(dtype, dims, bits).map(|array| Tensor::from_array(array, Access::Free))
        })
    }

    /// The elements in row-major order. `T` must be the tensor's own dtype: see [`Tensor::to`].
    pub fn to_vec<T: Element>(&self) -> Result<Vec<T>> {
        named("to_vec", [self], || self.data::<T>()?.array()?.to_vec())
    }

    /// The one element of a tensor that has only one. `T` must be the tensor's own dtype.
    pub fn item<T: Element>(&self) -> Result<T> {
        named("item", [self], || {
            let (data, count) = (self.data::<T>()?, self.ty().numel());
            ensure!(count == 1, Shape, "there are {count} elements, not one");
            Ok(data.array()?.collect(T::of_bits)?[0])
        })
    }

    /// The elements in row-major order, as a slice. They are copied only if they do not lie so in
    /// CPU memory.
    pub fn as_slice<T: Element>(&self) -> Result<Elements<T>> {
        named("as_slice", [self], || Elements::of(&deferred::row_major(&self.data::<T>()?)?))
    }

    /// The elements as they lie, with no copy but that from a GPU: see [`Elements::strides`].
    pub fn as_strided_slice<T: Element>(&self) -> Result<Elements<T>> {
        named("as_strided_slice", [self], || Elements::of(&self.data::<T>()?))
    }

    /// A tensor of the elements of the contiguous `storage` that these strides and this offset pick
    /// out, both counted in elements. Nothing is copied, but a write to one of the two does not show
    /// in the other. A stride of 0 [expands](Tensor::expand); elements that are picked twice in any
    /// other way are separate for a write.
    pub fn from_strided(
        storage: &Tensor,
        shape: &[usize],
        strides: &[usize],
        offset: usize,
    ) -> Result<Tensor> {
        named("from_strided", [storage], || {
            ensure!(!trace::is_open(), TracedData, "a trace has no data to pick from");
            let ty = checked_type(storage.dtype(), shape)?;
            ensure!(storage.is_contiguous(), Argument, "the storage must be contiguous");
            let Variable { lazy, link } = storage.operand()?;
            ensure!(link.is_none(), Gradient, "no gradient would reach the storage; detach it");
            let whole = deferred::row_major(&lazy)?.array()?.to(storage.device())?;
            whole.restride(shape, strides, offset)?;
            let kept =
                |(&size, &stride): (&usize, &usize)| if stride == 0 { size.min(1) } else { size };
            let unexpanded: Vec<_> = shape.iter().zip(strides).map(kept).collect();
            Tensor::from_array(whole.restride(&unexpanded, strides, offset)?, Access::Free)
                .broadcast_to(&ty.shape)
        })
    }

    /// The value to read. A trace refuses, since its program would not see a later write.
    fn data<T: Element>(&self) -> Result<LazyValue> {
        if trace::is_open() && self.as_number().is_none() {
            return Err(no_data());
        }
        let (own, asked) = (self.dtype(), T::DTYPE);
        ensure!(own == asked, DType, "the dtype is {own}, not {asked}; convert with `to` first");
        Ok(self.variable()?.lazy)
    }
}

/// Computes the tensors of `tree` now, in one program, if they are still deferred. Reading them one
/// by one would take a program for each that the earlier ones do not depend on.
pub fn eval(tree: &impl Tree) -> Result<()> {
    ensure!(!trace::is_open(), TracedData, "nothing is computed while it is traced");
    let values = tree::flatten(tree)?.leaves.into_iter().map(|leaf| Ok(leaf.variable()?.lazy));
    deferred::force_all(&values.collect::<Result<Vec<_>>>()?)
}

/// A tensor's elements as they were when it was made, whatever is written to the tensor later. It
/// derefs to a slice from the first element to the last.
pub struct Elements<T>(Array, PhantomData<T>);

impl<T> Elements<T> {
    fn of(lazy: &LazyValue) -> Result<Self> {
        Ok(Elements(lazy.array()?.to(Device::Cpu)?, PhantomData))
    }

    /// How far apart in the slice the neighbours along each dim are.
    pub fn strides(&self) -> &[usize] {
        self.0.strides()
    }
}

impl<T: Element> Deref for Elements<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        self.0.span()
    }
}

impl<T> fmt::Debug for Elements<T> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Elements").field("strides", &self.strides()).finish_non_exhaustive()
    }
}

pub(super) fn no_data() -> Error {
    error!(
        TracedData,
        "a traced tensor has no data to read; return it from the traced function instead"
    )
}

pub(crate) fn checked_type(dtype: DType, dims: &[usize]) -> Result<Type> {
    let ty = Type::new(dtype, dims.iter().map(|&size| i64::try_from(size).unwrap_or(i64::MAX)));
    ty.validate().lift().map(|()| ty)
}

/// `dims`, if they are a legal shape for `count` elements.
pub(crate) fn holding(count: usize, dtype: DType, dims: &[usize]) -> Result<&[usize]> {
    let fits = checked_type(dtype, dims)?.numel() == count as i64;
    ensure!(fits, Shape, "{count} elements do not fill the shape {dims:?}");
    Ok(dims)
}
