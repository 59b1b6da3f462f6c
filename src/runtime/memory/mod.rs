//! Memory, in the CPU's RAM or on a GPU: pooled buffers, and strided arrays over them.

mod array;
mod borrowed;
mod buffer;
mod cpu;
mod derived;
mod element;
mod gpu;
mod layout;
mod patch;
mod poison;
mod pool;
mod reuse;
mod transfer;

pub(crate) use array::offset_in;
pub(crate) use array::{Array, Dims, static_dims};
pub(crate) use buffer::Buffer;
pub use buffer::release_memory;
pub(crate) use derived::Recipe;
pub use element::Element;
pub(crate) use layout::Layout;
pub(crate) use patch::Patch;
pub(crate) use poison::POISON;
pub(crate) use reuse::Backup;

/// Asks the processor to start loading `elements`, for a kernel that will soon read them and whose
/// order it cannot guess. Of a long slice it loads the start, and the rest then streams.
#[inline]
pub fn prefetch<T>(elements: &[T]) {
    const LINE: usize = 64;
    const MAX_BYTES: usize = 8 * LINE;
    let _lines = (0..size_of_val(elements).min(MAX_BYTES)).step_by(LINE);
    #[cfg(target_arch = "x86_64")]
    for offset in _lines {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        // SAFETY: every x86-64 processor has SSE, and a prefetch changes nothing.
        unsafe { _mm_prefetch::<_MM_HINT_T0>(elements.as_ptr().cast::<i8>().wrapping_add(offset)) };
    }
}
