//! Arrays between margins of poison, for checked runs.

use super::{Array, Buffer};
use crate::error::Result;

/// In every float dtype this byte makes a NaN, and in every signed integer -1, which is no index.
pub(crate) const POISON: u8 = 0xff;

impl Array {
    /// Moves this array into a buffer of its own, with `margin` bytes of poison on each side. Gives the
    /// number of bytes between them.
    pub fn surround(&mut self, margin: usize) -> Result<usize> {
        let (dtype, bytes) = (self.dtype(), self.span_bytes());
        let buffer = Buffer::new(bytes + 2 * margin)?;
        // SAFETY: the span is that many initialised bytes, and the buffer has room for it and both
        // margins. All of the buffer is written, and the new array's positions are those of the span.
        *self = unsafe {
            buffer.as_ptr().write_bytes(POISON, bytes + 2 * margin);
            buffer.as_ptr().add(margin).copy_from_nonoverlapping(self.as_ptr(), bytes);
            let start =
                Array::strided(buffer.into(), dtype, self.dims().into(), self.strides().into());
            start.shifted(margin / dtype.bytes())
        };
        Ok(bytes)
    }
}
