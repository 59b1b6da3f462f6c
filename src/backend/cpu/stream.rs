//! Non-temporal (streaming) stores. An ordinary store first reads its cache line, which for a result that
//! does not fit in cache is half as much traffic again.

use std::collections::HashSet;

use super::wide::{self, CACHE_LINE, Width};
use crate::lower::loops::{Access, Kernel, Memory, VectorLoop};
use crate::lower::thresholds::Thresholds;

/// The fewest iterations that a routine can stream. The first and last cache line are stored as usual.
const MIN_COUNT: usize = 128;

/// Which vector loops of one kernel may stream.
pub(super) struct StreamPolicy {
    only_stored: Vec<usize>,
    min_row_bytes: usize,
}

impl StreamPolicy {
    pub fn new(kernel: &Kernel, width: Option<Width>, thresholds: &Thresholds) -> StreamPolicy {
        let min_row_bytes =
            if width == Some(Width::Avx2) { thresholds.streamed_row_bytes } else { 0 };
        StreamPolicy { only_stored: only_stored(kernel), min_row_bytes }
    }

    /// The stores of `vector_loop` that may stream, and from how many iterations on. The stores have
    /// one offset, so they are aligned together.
    pub fn streamed(
        &self,
        kernel: &Kernel,
        vector_loop: &VectorLoop,
    ) -> Option<(Vec<Access>, i64)> {
        let is_result = |access: &&Access| matches!(access.memory, Memory::Buffer(n) if self.only_stored.contains(&n));
        let stores = vector_loop.stores().map(|store| &store.access).filter(is_result);
        let stores: Vec<_> = stores.collect();
        let first = stores.first()?;
        let min_count =
            (self.min_row_bytes / kernel.dtype(first.memory).bytes()).max(MIN_COUNT) as i64;
        let aligned = stores.iter().copied().filter(|own| own.offset == first.offset).cloned();
        let is_long = vector_loop.count().is_none_or(|count| count >= min_count);
        (is_long && !wide::has_byte_lanes(kernel, vector_loop))
            .then(|| (aligned.collect(), min_count))
    }
}

/// The arguments that `kernel` never reads.
pub(super) fn only_stored(kernel: &Kernel) -> Vec<usize> {
    let read: HashSet<_> = kernel.vector_loops().into_iter().flat_map(VectorLoop::reads).collect();
    (0..kernel.buffers.len()).filter(|&number| !read.contains(&Memory::Buffer(number))).collect()
}

/// Whether a buffer that starts there can be streamed to.
pub(super) fn is_aligned(start: *const u8) -> bool {
    start.addr().is_multiple_of(CACHE_LINE)
}

/// Lets other threads see what this one has streamed.
pub(super) fn fence() {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 processor has the instruction.
    unsafe {
        std::arch::x86_64::_mm_sfence();
    }
}
