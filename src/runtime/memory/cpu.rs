//! Allocations in CPU memory.

use std::alloc::{self, Layout};
use std::ptr::NonNull;

use super::pool::Block;
use crate::error::{Result, error};

/// A cache line, so that threads which write neighbouring buffers share none.
const ALIGNMENT: usize = 64;

pub(super) struct CpuBlock {
    pub start: NonNull<u8>,
    layout: Layout,
}

// SAFETY: a block owns its memory, and only gives out a raw pointer to it.
unsafe impl Send for CpuBlock {}
// SAFETY: a block only gives out a raw pointer, and whoever dereferences that answers for the access.
unsafe impl Sync for CpuBlock {}

impl CpuBlock {
    pub fn new(bytes: usize) -> Result<CpuBlock> {
        let refused = || error!(OutOfMemory, "cannot allocate {bytes} bytes");
        let layout = Layout::from_size_align(bytes.max(1), ALIGNMENT).map_err(|_| refused())?;
        // SAFETY: the layout's size is not zero.
        let start = NonNull::new(unsafe { alloc::alloc(layout) }).ok_or_else(refused)?;
        #[cfg(target_os = "linux")]
        advise_huge_pages(start.as_ptr(), bytes);
        Ok(CpuBlock { start, layout })
    }
}

impl Block for CpuBlock {
    fn bytes(&self) -> usize {
        self.layout.size()
    }
}

/// Asks for huge pages within a large block, which then takes far fewer faults and TLB misses.
#[cfg(target_os = "linux")]
fn advise_huge_pages(start: *mut u8, bytes: usize) {
    const HUGE_PAGE: usize = 2 << 20;
    let skipped = start.align_offset(HUGE_PAGE);
    let whole_pages = bytes.saturating_sub(skipped) / HUGE_PAGE * HUGE_PAGE;
    if whole_pages > 0 {
        // SAFETY: the range lies inside the block, and the advice changes no byte. If it is
        // refused, the block keeps its small pages.
        unsafe { libc::madvise(start.add(skipped).cast(), whole_pages, libc::MADV_HUGEPAGE) };
    }
}

impl Drop for CpuBlock {
    fn drop(&mut self) {
        // SAFETY: `new` allocated `start` with this layout, and nothing else frees it.
        unsafe { alloc::dealloc(self.start.as_ptr(), self.layout) }
    }
}
