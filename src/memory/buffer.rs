//! Aligned blocks of memory, recycled through a pool.
//!
//! A system allocator hands large blocks back to the kernel, so a step that allocates its results
//! afresh pays a page fault for every 4 KiB of them, which costs more than computing them.

use std::alloc::{self, Layout};
use std::collections::VecDeque;
use std::ops::RangeInclusive;
use std::ptr::NonNull;
use std::sync::Mutex;

use super::lock;
use crate::error::{Result, error};

/// A cache line, so that threads which write neighbouring buffers share none.
const ALIGNMENT: usize = 64;

/// Below this size, the system allocator recycles well enough.
const POOLED_BYTES: usize = 32 << 10;

static POOL: Mutex<Pool> =
    Mutex::new(Pool { idle: VecDeque::new(), idle_bytes: 0, live_bytes: 0, peak_bytes: 0 });

/// Uninitialised memory, owned alone.
pub(crate) struct Buffer(Option<Block>);

impl Buffer {
    /// At least `bytes` bytes.
    pub fn new(bytes: usize) -> Result<Buffer> {
        Buffer::obtain(bytes, false)
    }

    /// The same, for the length of one call. Any idle block will do, and however small, it is kept.
    pub fn transient(bytes: usize) -> Result<Buffer> {
        Buffer::obtain(bytes, true)
    }

    fn obtain(bytes: usize, is_transient: bool) -> Result<Buffer> {
        crate::activity::count(|counters| {
            counters.allocated_bytes = counters.allocated_bytes.saturating_add(bytes as u64)
        });
        let bytes = if is_transient { bytes.max(POOLED_BYTES) } else { bytes };
        if bytes < POOLED_BYTES {
            return Block::new(bytes.max(1)).map(|block| Buffer(Some(block)));
        }
        // A little room lets a size that grows reuse its block for a while.
        let bytes = bytes.checked_next_multiple_of(1 << (bytes.ilog2() - 6)).unwrap_or(bytes);
        let most = if is_transient { usize::MAX } else { bytes.saturating_add(bytes / 8) };
        let recycled = lock(&POOL).take(bytes..=most);
        let block = recycled.map_or_else(|| Block::new(bytes), Ok).or_else(|_| {
            release_memory();
            Block::new(bytes)
        })?;
        lock(&POOL).note_in_use(block.bytes());
        Ok(Buffer(Some(block)))
    }

    /// The first byte, aligned for every dtype.
    pub fn as_ptr(&self) -> *mut u8 {
        self.0.as_ref().expect("only `drop` takes the block").start.as_ptr()
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        if let Some(block) = self.0.take().filter(|block| block.bytes() >= POOLED_BYTES) {
            lock(&POOL).give_back(block);
        }
    }
}

/// Frees the memory that cranegrad keeps for reuse.
///
/// Large buffers are kept when their tensors are dropped, up to the most that was ever in use at
/// once, so that the next step finds them ready.
pub fn release_memory() {
    let mut pool = lock(&POOL);
    pool.idle.clear();
    pool.idle_bytes = 0;
    pool.peak_bytes = pool.live_bytes;
}

struct Pool {
    /// Oldest first.
    idle: VecDeque<Block>,
    idle_bytes: usize,
    live_bytes: usize,
    peak_bytes: usize,
}

impl Pool {
    /// The smallest idle block of such a size. Of those, the newest is the likeliest to be in cache.
    fn take(&mut self, bytes: RangeInclusive<usize>) -> Option<Block> {
        let fits = |(_, block): &(usize, &Block)| bytes.contains(&block.bytes());
        let (position, block) = self
            .idle
            .iter()
            .enumerate()
            .rev()
            .filter(fits)
            .min_by_key(|(_, block)| block.bytes())?;
        self.idle_bytes -= block.bytes();
        self.idle.remove(position)
    }

    fn note_in_use(&mut self, bytes: usize) {
        self.live_bytes += bytes;
        self.peak_bytes = self.peak_bytes.max(self.live_bytes);
    }

    fn give_back(&mut self, block: Block) {
        self.live_bytes -= block.bytes();
        self.idle_bytes += block.bytes();
        self.idle.push_back(block);
        while self.idle_bytes > self.peak_bytes
            && let Some(oldest) = self.idle.pop_front()
        {
            self.idle_bytes -= oldest.bytes();
        }
    }
}

/// One allocation.
struct Block {
    start: NonNull<u8>,
    layout: Layout,
}

// SAFETY: a block owns its memory, and only gives out a raw pointer to it.
unsafe impl Send for Block {}
// SAFETY: as above; whoever dereferences the pointer answers for the access.
unsafe impl Sync for Block {}

impl Block {
    fn new(bytes: usize) -> Result<Block> {
        let refused = || error!(OutOfMemory, "cannot allocate {bytes} bytes");
        let layout = Layout::from_size_align(bytes.max(1), ALIGNMENT).map_err(|_| refused())?;
        // SAFETY: the layout's size is not zero.
        let start = NonNull::new(unsafe { alloc::alloc(layout) }).ok_or_else(refused)?;
        #[cfg(target_os = "linux")]
        advise_huge_pages(start.as_ptr(), bytes);
        Ok(Block { start, layout })
    }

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

impl Drop for Block {
    fn drop(&mut self) {
        // SAFETY: `new` allocated `start` with this layout, and nothing else frees it.
        unsafe { alloc::dealloc(self.start.as_ptr(), self.layout) }
    }
}
