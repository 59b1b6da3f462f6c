//! Strided arrays.
//!
//! Invariants: every position within an array's dims lies inside the initialised start of its
//! buffer, a `bool` is 0 or 1, and a buffer is written only while a single array is on it.

use std::mem::MaybeUninit;
use std::sync::Arc;

use cranegrad_ir::{DType, Literal, Op, Scalar, Size, Type, strides};
use smallvec::SmallVec;

use super::{Buffer, Element, Layout, layout};
use crate::error::{IrResult, Result, ensure, error};
use crate::runtime::device::Device;
use crate::runtime::workers::in_parallel;

/// Fewer elements than this are cleared before another thread could wake.
const ZEROS_PER_TASK: usize = 1 << 18;

pub(crate) type Dims = SmallVec<[usize; 4]>;

/// Elements of one dtype, at `offset + Σ position[d] * strides[d]` in a shared buffer.
#[derive(Clone)]
pub(crate) struct Array {
    pub(super) buffer: Arc<Buffer>,
    dtype: DType,
    dims: Dims,
    strides: Dims,
    offset: usize,
}

impl Array {
    /// A row-major array over the start of `buffer`.
    ///
    /// # Safety
    /// `buffer` must hold that many initialised elements, with every `bool` 0 or 1, and must not
    /// be written again.
    pub unsafe fn from_buffer(buffer: Arc<Buffer>, dtype: DType, dims: Dims) -> Array {
        Array { buffer, dtype, strides: row_major_strides(&dims), dims, offset: 0 }
    }

    /// An array with these `strides`, from the start of `buffer`.
    ///
    /// # Safety
    /// Before the array is read, each of its positions must be a valid element in `buffer`.
    pub(super) unsafe fn strided(
        buffer: Arc<Buffer>,
        dtype: DType,
        dims: Dims,
        strides: Dims,
    ) -> Array {
        Array { buffer, dtype, dims, strides, offset: 0 }
    }

    /// A row-major array whose element `n` has the bits `bits(n)`. The dims must be a legal shape.
    pub fn from_fn(dtype: DType, dims: &[usize], bits: impl Fn(usize) -> u64) -> Result<Array> {
        let count = dims.iter().product::<usize>();
        let buffer = Buffer::new(count * dtype.bytes())?;
        let start = buffer.as_ptr();
        // SAFETY: the buffer is aligned, and has room for the `count` elements that are written.
        // That initialises all of the array, with bools as 0 or 1.
        unsafe {
            match dtype.bytes() {
                _ if dtype == DType::Bool => fill(start, count, |n| u8::from(bits(n) != 0)),
                1 => fill(start, count, |n| bits(n) as u8),
                2 => fill(start, count, |n| bits(n) as u16),
                4 => fill(start, count, |n| bits(n) as u32),
                _ => fill(start, count, bits),
            }
            Ok(Array::from_buffer(Arc::new(buffer), dtype, dims.into()))
        }
    }

    /// A row-major array of zeros that `fill` has changed. The dims must be a legal shape.
    pub fn build<T: Element>(
        dims: &[usize],
        fill: impl FnOnce(&mut [T]) -> Result<()>,
    ) -> Result<Array> {
        let count = dims.iter().product::<usize>();
        let buffer = Buffer::new(count * size_of::<T>())?;
        let start = buffer.as_ptr().cast::<T>();
        // SAFETY: the buffer is aligned, unshared and has room for `count` elements. Zero bits are a
        // value of each `Element`, and safe code can leave only values in the slice.
        unsafe {
            let fresh = std::slice::from_raw_parts_mut(start.cast::<MaybeUninit<T>>(), count);
            in_parallel(fresh.chunks_mut(ZEROS_PER_TASK), |part| part.fill(MaybeUninit::zeroed()));
            fill(std::slice::from_raw_parts_mut(start, count))?;
            Ok(Array::from_buffer(Arc::new(buffer), T::DTYPE, dims.into()))
        }
    }

    /// A row-major array of zeros whose bytes `fill` has changed. Any byte but 0 is a true `bool`.
    /// The dims must be a legal shape.
    #[cfg(feature = "safetensors")]
    pub fn build_bytes(
        dtype: DType,
        dims: &[usize],
        fill: impl FnOnce(&mut [u8]) -> Result<()>,
    ) -> Result<Array> {
        let mut array = Array::zeros(None, dtype, dims)?;
        let bytes = array.bytes_mut()?;
        fill(bytes)?;
        if dtype == DType::Bool {
            bytes.iter_mut().for_each(|byte| *byte = u8::from(*byte != 0));
        }
        Ok(array)
    }

    /// The elements in row-major order, as files hold them.
    #[cfg(feature = "safetensors")]
    pub fn to_le_bytes(&self) -> Result<Vec<u8>> {
        Ok(match self.dtype().bytes() {
            1 => self.collect(|bits| bits as u8)?,
            2 => self.collect(|bits| (bits as u16).to_le_bytes())?.into_flattened(),
            4 => self.collect(|bits| (bits as u32).to_le_bytes())?.into_flattened(),
            _ => self.collect(u64::to_le_bytes)?.into_flattened(),
        })
    }

    pub fn scalar(value: Scalar, dtype: DType) -> Result<Array> {
        Array::from_fn(dtype, &[], |_| value.to_bits(dtype))
    }

    pub fn from_literal(literal: &Literal) -> Result<Array> {
        let dtype = literal.dtype();
        Array::from_fn(dtype, literal.dims(), |n| literal.elements()[n].to_bits(dtype))
    }

    pub fn to_literal(&self) -> Result<Literal> {
        let elements = self.collect(|bits| Scalar::from_bits(bits, self.dtype))?;
        Literal::new(self.dtype, &self.dims, elements).lift()
    }

    pub fn dtype(&self) -> DType {
        self.dtype
    }

    pub fn dims(&self) -> &[usize] {
        &self.dims
    }

    pub fn strides(&self) -> &[usize] {
        &self.strides
    }

    pub fn ty(&self) -> Type {
        Type::new(self.dtype, self.dims.iter().map(|&size| size as i64))
    }

    pub fn numel(&self) -> usize {
        self.dims.iter().product()
    }

    /// The bytes that its elements take, if none repeats.
    pub fn bytes(&self) -> usize {
        self.numel() * self.dtype.bytes()
    }

    /// The address of the first element. It panics if the array is on a GPU.
    pub fn as_ptr(&self) -> *const u8 {
        self.buffer.as_ptr().wrapping_add(self.offset_bytes())
    }

    pub(super) fn offset_bytes(&self) -> usize {
        self.offset * self.dtype.bytes()
    }

    pub fn is_row_major(&self) -> bool {
        layout::is_row_major(&self.dims, &self.strides)
    }

    pub fn layout(&self) -> Layout {
        Layout::of(&self.dims, &self.strides)
    }

    pub fn fits(&self, layout: &Layout) -> bool {
        layout.fits(&self.dims, &self.strides)
    }

    /// The elements from the first to the last, with whatever lies between them.
    ///
    /// # Panics
    /// Unless `T` is the dtype, and the array is in CPU memory.
    pub fn span<T: Element>(&self) -> &[T] {
        assert_eq!(T::DTYPE, self.dtype);
        if self.dims.contains(&0) {
            return &[];
        }
        // SAFETY: both ends are in the buffer, all of which between them holds valid elements of the
        // sealed type `T`, and nothing writes to it while this array is borrowed.
        unsafe { std::slice::from_raw_parts(self.as_ptr().cast(), self.span_len()) }
    }

    /// The length of the [span](Array::span).
    fn span_len(&self) -> usize {
        if self.dims.contains(&0) {
            return 0;
        }
        let reach = |(size, stride): (&usize, &usize)| (size - 1) * stride;
        1 + self.dims.iter().zip(&self.strides).map(reach).sum::<usize>()
    }

    pub fn span_bytes(&self) -> usize {
        self.span_len() * self.dtype.bytes()
    }

    /// The elements in row-major order.
    ///
    /// # Panics
    /// Unless `T` is the dtype.
    pub fn to_vec<T: Element>(&self) -> Result<Vec<T>> {
        if self.gpu().is_some() || !self.is_row_major() {
            return self.collect(T::of_bits);
        }
        let mut elements = with_room(self.numel())?;
        elements.extend_from_slice(self.span());
        Ok(elements)
    }

    /// Applies `convert` to the bits of each element, in row-major order.
    pub fn collect<T>(&self, convert: impl Fn(u64) -> T) -> Result<Vec<T>> {
        if self.gpu().is_some() {
            return self.to(Device::Cpu)?.collect(convert);
        }
        let count = self.numel();
        let mut elements = with_room(count)?;
        let (len, stride, outer) = match self.dims.split_last() {
            Some((&len, outer)) if !self.is_row_major() => (len, self.strides[outer.len()], outer),
            _ => (count, 1, &[][..]),
        };
        for row in 0..count.checked_div(len).unwrap_or(0) {
            let first = offset_in(outer, &self.strides, row);
            // SAFETY: each offset is that of a position within the dims.
            elements.extend((0..len).map(|i| convert(unsafe { self.bits(first + i * stride) })));
        }
        Ok(elements)
    }

    /// The bits of element `number`, counted in row-major order. The array must be in CPU memory.
    pub fn element(&self, number: usize) -> u64 {
        assert!(number < self.numel(), "there is no such element");
        // SAFETY: the element is within the dims.
        unsafe { self.bits(self.offset_of(number)) }
    }

    /// How far element `number`, counted in row-major order, is from the first.
    pub(super) fn offset_of(&self, number: usize) -> usize {
        offset_in(&self.dims, &self.strides, number)
    }

    /// # Safety
    /// `offset` must be that of a position within the dims.
    #[inline]
    unsafe fn bits(&self, offset: usize) -> u64 {
        let start = self.as_ptr();
        // SAFETY: by the invariant, such an element is inside the buffer and initialised.
        unsafe {
            match self.dtype.bytes() {
                1 => start.add(offset).read().into(),
                2 => start.cast::<u16>().add(offset).read().into(),
                4 => start.cast::<u32>().add(offset).read().into(),
                _ => start.cast::<u64>().add(offset).read(),
            }
        }
    }

    /// Other dims and strides over this row-major array's elements. The dims must be a legal shape.
    pub fn restride(&self, dims: &[usize], strides: &[usize], offset: usize) -> Result<Array> {
        ensure!(self.is_row_major(), Argument, "the tensor must be contiguous");
        let (rank, count) = (dims.len(), self.numel());
        ensure!(strides.len() == rank, Shape, "{} strides for {rank} dims", strides.len());
        if dims.contains(&0) {
            return Ok(self.with(dims.into(), row_major_strides(dims), 0));
        }
        // The stride of a dim of size 1 is never used, so it may be anything: do not keep it.
        let used =
            dims.iter().zip(strides).map(|(&size, &stride)| if size > 1 { stride } else { 0 });
        let strides: Dims = used.collect();
        let mut spans = dims.iter().zip(&strides);
        let last = spans.try_fold(offset, |last, (size, stride)| {
            last.checked_add((size - 1).checked_mul(*stride)?)
        });
        let fits = last.is_some_and(|last| last < count);
        ensure!(
            fits,
            Index,
            "sizes {dims:?}, strides {strides:?} and offset {offset} reach past {count} elements"
        );
        Ok(self.with(dims.into(), strides, offset))
    }

    /// The result of the well-typed `op`, which has the dims `dims`, if strides can express it.
    pub fn view(&self, op: &Op, dims: Dims) -> Option<Array> {
        let (mut strides, mut offset) = (self.strides.clone(), 0);
        match op {
            Op::Detach | Op::Barrier => {}
            Op::Copy | Op::Reshape(_) if self.is_row_major() => return self.reshaped(dims),
            Op::Reshape(_) => {
                let sizes =
                    |dims: &Dims| dims.iter().map(|&n| Size::from(n as i64)).collect::<Vec<_>>();
                let found = strides::of_view(op, &sizes(&self.dims), &sizes(&strides), &Size::eq)?;
                strides = found.iter().map(|stride| stride.constant() as usize).collect();
            }
            Op::Permute(order) => strides = order.iter().map(|&dim| self.strides[dim]).collect(),
            Op::Broadcast(_) => {
                strides.iter_mut().zip(&self.dims).filter(|d| *d.1 == 1).for_each(|d| *d.0 = 0);
                strides.insert_many(0, std::iter::repeat_n(0, dims.len() - self.dims.len()));
            }
            Op::Slice { dim, start, step, .. } => {
                offset = start.as_const()? as usize * strides[*dim];
                strides[*dim] *= if dims[*dim] > 1 { *step as usize } else { 1 };
            }
            _ => return None,
        }
        Some(self.with(dims, strides, offset))
    }

    /// Position `number` of dim 0, without that dim.
    pub fn row(&self, number: usize) -> Array {
        assert!(number < self.dims[0], "there is no such row");
        self.with(self.dims[1..].into(), self.strides[1..].into(), number * self.strides[0])
    }

    /// This array's elements with other dims, if they are in row-major order and as many.
    pub fn reshaped(&self, dims: Dims) -> Option<Array> {
        let fits = self.is_row_major() && dims.iter().product::<usize>() == self.numel();
        fits.then(|| self.with(dims.clone(), row_major_strides(&dims), 0))
    }

    /// Other elements of the buffer, counted from this array's first.
    ///
    /// # Safety
    /// Unless there are none, they must all be in the buffer's initialised start.
    pub unsafe fn rearranged(&self, dims: Dims, strides: Dims, offset: usize) -> Array {
        self.with(dims, strides, offset)
    }

    /// This array, moved `offset` elements further on.
    ///
    /// # Safety
    /// The moved elements must all be in the buffer's initialised start.
    pub unsafe fn shifted(self, offset: usize) -> Array {
        Array { offset: self.offset + offset, ..self }
    }

    fn with(&self, dims: Dims, strides: Dims, offset: usize) -> Array {
        Array { dims, strides, offset: self.offset + offset, ..self.clone() }
    }
}

/// The offset of position `number` of `dims`, counted in row-major order.
#[inline]
pub(crate) fn offset_in(dims: &[usize], strides: &[usize], mut number: usize) -> usize {
    let mut offset = 0;
    for (size, stride) in dims.iter().zip(strides).rev() {
        offset += number % size * stride;
        number /= size;
    }
    offset
}

fn with_room<T>(count: usize) -> Result<Vec<T>> {
    let mut elements = Vec::new();
    let refused = |_| error!(OutOfMemory, "cannot allocate {count} elements");
    elements.try_reserve_exact(count).map_err(refused)?;
    Ok(elements)
}

fn row_major_strides(dims: &[usize]) -> Dims {
    let mut strides = Dims::from_elem(1, dims.len());
    (1..dims.len()).rev().for_each(|dim| strides[dim - 1] = strides[dim] * dims[dim]);
    strides
}

/// # Safety
/// `start` must be aligned for `T`, and valid for writing `count` of them.
unsafe fn fill<T>(start: *mut u8, count: usize, element: impl Fn(usize) -> T) {
    // SAFETY: the caller vouches for every element below `count`.
    (0..count).for_each(|n| unsafe { start.cast::<T>().add(n).write(element(n)) });
}

/// The dims of a type that mentions no symbol.
pub(crate) fn static_dims(ty: &Type) -> Result<Dims> {
    ty.dims_at(&[]).ok_or_else(|| error!(TraceEnded, "the dynamic shape {ty} is outside its trace"))
}
