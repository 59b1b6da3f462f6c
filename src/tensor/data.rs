//! Moving data into tensors and out of them.

use cranegrad_ir::{DType, Op, Type};
use half::{bf16, f16};

use super::Tensor;
use crate::error::{IrResult, Result, ensure, error};
use crate::memory::{Array, Dims};
use crate::trace::{self, op};

/// A Rust type that is the element of a [`DType`].
pub trait Element: Copy + sealed::Bits {
    /// The dtype.
    const DTYPE: DType;
}

mod sealed {
    pub trait Bits {
        fn into_bits(self) -> u64;
        fn of_bits(bits: u64) -> Self;
    }
}

macro_rules! elements {
    ($($element:ty: $dtype:ident, |$value:ident| $into:expr, |$bits:ident| $of:expr;)*) => {$(
        impl Element for $element {
            const DTYPE: DType = DType::$dtype;
        }

        impl sealed::Bits for $element {
            fn into_bits(self) -> u64 {
                let $value = self;
                $into
            }

            fn of_bits($bits: u64) -> Self {
                $of
            }
        }
    )*};
}

elements! {
    bool: Bool, |x| x.into(), |bits| bits != 0;
    u8: U8, |x| x.into(), |bits| bits as u8;
    i8: I8, |x| x as u64, |bits| bits as i8;
    i16: I16, |x| x as u64, |bits| bits as i16;
    i32: I32, |x| x as u64, |bits| bits as i32;
    i64: I64, |x| x as u64, |bits| bits as i64;
    f16: F16, |x| x.to_bits().into(), |bits| f16::from_bits(bits as u16);
    bf16: BF16, |x| x.to_bits().into(), |bits| bf16::from_bits(bits as u16);
    f32: F32, |x| x.to_bits().into(), |bits| f32::from_bits(bits as u32);
    f64: F64, |x| x.to_bits(), |bits| f64::from_bits(bits);
}

impl Tensor {
    /// A tensor with a copy of `elements`, in row-major order.
    pub fn from_slice<T: Element>(elements: &[T], shape: impl AsRef<[usize]>) -> Result<Tensor> {
        op("from_slice", [], || {
            let dims = holding(elements.len(), T::DTYPE, shape.as_ref())?;
            Array::from_fn(T::DTYPE, dims, |n| elements[n].into_bits()).map(Tensor::from_array)
        })
    }

    /// A tensor with a copy of the little-endian elements in `bytes`, in row-major order.
    pub fn from_bytes(bytes: &[u8], dtype: DType, shape: impl AsRef<[usize]>) -> Result<Tensor> {
        op("from_bytes", [], || {
            let (len, width) = (bytes.len(), dtype.bytes());
            ensure!(len % width == 0, Shape, "{len} bytes are no whole number of {dtype}");
            let bits = |n: usize| {
                bytes[n * width..][..width]
                    .iter()
                    .rfold(0, |bits, &byte| bits << 8 | u64::from(byte))
            };
            let dims = holding(len / width, dtype, shape.as_ref())?;
            Array::from_fn(dtype, dims, bits).map(Tensor::from_array)
        })
    }

    /// The elements in row-major order. `T` must be the tensor's own dtype: see [`Tensor::to`].
    pub fn to_vec<T: Element>(&self) -> Result<Vec<T>> {
        op("to_vec", [self], || {
            let array = self.array()?;
            let (own, asked) = (self.dtype(), T::DTYPE);
            ensure!(
                own == asked,
                DType,
                "the dtype is {own}, not {asked}; convert with `to` first"
            );
            array.collect(T::of_bits)
        })
    }

    /// The one element of a tensor that has only one. `T` must be the tensor's own dtype.
    pub fn item<T: Element>(&self) -> Result<T> {
        op("item", [self], || {
            let count = self.array()?.numel();
            ensure!(count == 1, Shape, "there are {count} elements, not one");
            Ok(self.to_vec()?[0])
        })
    }

    /// A view of this contiguous tensor's data, with strides and an offset counted in elements.
    /// The view may repeat or skip elements, but not reach past them. A traced tensor has no data
    /// to view.
    pub fn as_strided(&self, shape: &[usize], strides: &[usize], offset: usize) -> Result<Tensor> {
        op("as_strided", [self], || {
            checked_type(self.dtype(), shape)?;
            let view = self.array()?.restride(shape, strides, offset)?;
            Ok(Tensor::from_source(view.ty(), super::Source::Stored(view)))
        })
    }

    /// The same values, stored in row-major order. In a trace the compiler chooses the layouts, and
    /// this does nothing.
    pub fn contiguous(&self) -> Result<Tensor> {
        op("contiguous", [self], || match self.source() {
            super::Source::Stored(array) if array.is_row_major() => Ok(self.clone()),
            // A conversion is computed, never viewed.
            _ => trace::apply(Op::Convert(self.dtype()), &[self]),
        })
    }
}

fn checked_type(dtype: DType, dims: &[usize]) -> Result<Type> {
    let ty = Type::new(dtype, dims.iter().map(|&size| i64::try_from(size).unwrap_or(i64::MAX)));
    ty.validate().lift().map(|()| ty)
}

/// `dims`, if they are a legal shape for `count` elements.
fn holding(count: usize, dtype: DType, dims: &[usize]) -> Result<&[usize]> {
    let fits = checked_type(dtype, dims)?.numel() == count as i64;
    ensure!(fits, Shape, "{count} elements do not fill the shape {dims:?}");
    Ok(dims)
}

/// The dims of a type that mentions no symbol.
pub(super) fn static_dims(ty: &Type) -> Result<Dims> {
    ty.dims_at(&[]).ok_or_else(|| error!(TraceEnded, "the dynamic shape {ty} is outside its trace"))
}
