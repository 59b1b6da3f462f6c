//! Arrays on memory that a host owns.
//!
//! Such an array must not outlive the call that it was lent for. Unlike others, it vouches only for its own
//! elements: what lies between them may be another thread's.

use std::sync::Arc;

use cranegrad_ir::DType;

use super::{Array, Buffer, Dims};
use crate::error::Result;

impl Array {
    /// The elements at `first + Σ position[d] * strides[d]`. The dims must be a legal shape.
    ///
    /// # Safety
    /// The elements must be valid and aligned, and must not change while the array or a clone exists.
    pub unsafe fn borrowed(first: *const u8, dtype: DType, dims: Dims, strides: Dims) -> Array {
        // SAFETY: by the caller's promise.
        unsafe {
            Array::strided(Buffer::borrowed(first.cast_mut(), false).into(), dtype, dims, strides)
        }
    }

    /// A vector of `len` elements from `first` on, for a run to put a result in.
    ///
    /// # Safety
    /// The elements must be valid and aligned, and have no other user while the array or a clone exists.
    pub unsafe fn writable(first: *mut u8, dtype: DType, len: usize) -> Array {
        let buffer = Arc::new(Buffer::borrowed(first, true));
        // SAFETY: by the caller's promise. Nothing reads it before the run that writes it is over.
        unsafe { Array::from_buffer(buffer, dtype, Dims::from_elem(len, 1)) }
    }

    pub fn is_borrowed(&self) -> bool {
        self.buffer.is_borrowed()
    }

    /// This array if it may be kept, and otherwise a row-major copy.
    pub fn owned(&self) -> Result<Array> {
        if !self.is_borrowed() {
            return Ok(self.clone());
        }
        if self.is_row_major() {
            return self.copied(None);
        }
        let bits = self.collect(|bits| bits)?;
        Array::from_fn(self.dtype(), self.dims(), |n| bits[n])
    }

    /// The buffer of this array, if it is [writable](Array::writable) and is so many `bytes` of `dtype`.
    pub fn destination(&self, dtype: DType, bytes: usize) -> Option<Arc<Buffer>> {
        let fits = self.buffer.is_writable() && self.offset_bytes() == 0 && self.is_row_major();
        (fits && self.dtype() == dtype && self.bytes() == bytes).then(|| self.buffer.clone())
    }

    /// Copies this row-major array into `destination`, unless it is there.
    pub fn deliver(&self, destination: &Array) -> Result<()> {
        let buffer =
            destination.destination(self.dtype(), self.bytes()).filter(|_| self.is_row_major());
        if Arc::ptr_eq(&self.buffer, &buffer.expect("the destination was checked")) {
            return Ok(());
        }
        // SAFETY: it has room, and nothing else overlaps or uses what is borrowed mutably.
        unsafe { self.copy_span_to(destination) }
    }
}
