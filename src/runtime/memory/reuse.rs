//! Writing into an array that nothing else holds, and undoing that.

use std::sync::Arc;

use super::{Array, Buffer, Dims};
use crate::error::Result;

/// What a part of a row-major array held before it was overwritten.
pub(crate) struct Backup {
    dims: Dims,
    strides: Dims,
    offset: usize,
    bits: Vec<u64>,
}

impl Array {
    /// Whether no other array is on this one's buffer, and no host owns that. Every write asks this first,
    /// so what was derived from such a buffer is dropped.
    pub fn is_exclusive(&mut self) -> bool {
        let own = Arc::get_mut(&mut self.buffer).filter(|buffer| !buffer.is_borrowed());
        own.map(Buffer::forget_copies).is_some()
    }

    /// Makes this row-major array the only one on its buffer, by copying it if it is not. Only
    /// then may a program write into it.
    pub fn make_exclusive(&mut self) -> Result<()> {
        assert!(self.is_row_major(), "only a row-major array is written");
        if !self.is_exclusive() {
            *self = self.copied(self.gpu())?;
        }
        Ok(())
    }

    /// The bytes of this row-major array. Only elements of its dtype may be left in them.
    pub(super) fn bytes_mut(&mut self) -> Result<&mut [u8]> {
        self.make_exclusive()?;
        let bytes = self.bytes();
        // SAFETY: a row-major array is that many initialised bytes, and while this one is borrowed,
        // no other can come to share its buffer.
        Ok(unsafe { std::slice::from_raw_parts_mut(self.as_ptr().cast_mut(), bytes) })
    }

    /// Overwrites position `number` of dim 0 of this row-major array with the row-major `row`.
    pub fn set_row(&mut self, number: usize, row: &Array) -> Result<()> {
        self.make_exclusive()?;
        let target = self.row(number);
        assert!(row.is_row_major() && row.ty() == target.ty(), "the row must fit");
        // SAFETY: both are as many elements of one dtype, and only `target` shares this array's buffer.
        unsafe { row.copy_span_to(&target) }
    }

    pub fn back_up(&self, dims: Dims, strides: Dims, offset: usize) -> Result<Backup> {
        let bits = self.restride(&dims, &strides, offset)?.collect(|bits| bits)?;
        Ok(Backup { dims, strides, offset, bits })
    }

    /// Puts back what was backed up from this array.
    pub fn restore(&mut self, Backup { dims, strides, offset, bits }: Backup) -> Result<()> {
        self.make_exclusive()?;
        let (window, width) = (self.restride(&dims, &strides, offset)?, self.dtype().bytes());
        for (number, bits) in bits.into_iter().enumerate() {
            let target = window.as_ptr().cast_mut().wrapping_add(window.offset_of(number) * width);
            // SAFETY: the window was checked to lie within this array, no other array but the
            // window is on its buffer, and the bits are those of an element, lowest byte first.
            unsafe { target.copy_from_nonoverlapping(bits.to_le_bytes().as_ptr(), width) };
        }
        Ok(())
    }
}
