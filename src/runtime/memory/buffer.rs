//! Aligned blocks of memory, on the CPU or on a GPU, recycled through pools.
//!
//! A system allocator hands large blocks back to the kernel, so a step that allocates its results
//! afresh pays a page fault for every 4 KiB of them, which costs more than computing them.

use std::sync::atomic::AtomicBool;

use super::Array;
use super::cpu::CpuBlock;
use super::gpu::{self, GpuBlock};
use super::pool::{Block, Pool};
use crate::error::Result;
use crate::runtime::driver::Gpu;

/// Below this size, the system allocator recycles well enough.
const POOLED_BYTES: usize = 32 << 10;

static POOL: Pool<CpuBlock> = Pool::new();

/// Uninitialised memory that is owned alone, or memory that a host has lent.
pub(crate) struct Buffer {
    memory: Memory,
    /// Whether anything may have been [derived](Array::derived) from it.
    pub(super) has_copies: AtomicBool,
}

enum Memory {
    Cpu(CpuBlock),
    Gpu(GpuBlock),
    /// A host's memory, at this exposed address.
    Borrowed {
        start: usize,
        is_writable: bool,
    },
    Dropped,
}

impl Buffer {
    fn of(memory: Memory) -> Buffer {
        Buffer { memory, has_copies: AtomicBool::new(false) }
    }

    /// At least `bytes` bytes of CPU memory.
    pub fn new(bytes: usize) -> Result<Buffer> {
        Buffer::on(None, bytes)
    }

    /// At least `bytes` bytes on `gpu`, or else of CPU memory.
    pub fn on(gpu: Option<&'static Gpu>, bytes: usize) -> Result<Buffer> {
        Buffer::obtain(gpu, bytes, false)
    }

    /// Memory for the length of one call. Any idle block will do, and however small, it is kept.
    pub fn transient(gpu: Option<&'static Gpu>, bytes: usize) -> Result<Buffer> {
        Buffer::obtain(gpu, bytes, true)
    }

    fn obtain(gpu: Option<&'static Gpu>, bytes: usize, is_transient: bool) -> Result<Buffer> {
        crate::runtime::activity::count(|counters| {
            counters.allocated_bytes = counters.allocated_bytes.saturating_add(bytes as u64)
        });
        Ok(Buffer::of(match gpu {
            Some(gpu) => Memory::Gpu(GpuBlock::obtain(gpu, bytes, is_transient)?),
            None if bytes < POOLED_BYTES && !is_transient => Memory::Cpu(CpuBlock::new(bytes)?),
            None => {
                Memory::Cpu(POOL.obtain(bytes.max(POOLED_BYTES), is_transient, CpuBlock::new)?)
            }
        }))
    }

    /// Memory that a host owns, from `start` on. Whoever dereferences that answers for the access.
    pub(super) fn borrowed(start: *mut u8, is_writable: bool) -> Buffer {
        Buffer::of(Memory::Borrowed { start: start.expose_provenance(), is_writable })
    }

    /// How much memory dropping it would free.
    pub(super) fn bytes(&self) -> usize {
        match &self.memory {
            Memory::Cpu(block) => block.bytes(),
            Memory::Gpu(block) => block.bytes(),
            Memory::Borrowed { .. } | Memory::Dropped => 0,
        }
    }

    pub(super) fn is_borrowed(&self) -> bool {
        matches!(self.memory, Memory::Borrowed { .. })
    }

    /// Whether a host has lent it to be written.
    pub(super) fn is_writable(&self) -> bool {
        matches!(self.memory, Memory::Borrowed { is_writable: true, .. })
    }

    /// The first byte. Unless it is borrowed, it is aligned for every dtype.
    ///
    /// # Panics
    /// If the buffer is on a GPU. So no CPU code can come to dereference a GPU's address.
    pub fn as_ptr(&self) -> *mut u8 {
        match &self.memory {
            Memory::Cpu(block) => block.start.as_ptr(),
            Memory::Borrowed { start, .. } => std::ptr::with_exposed_provenance_mut(*start),
            _ => panic!("the buffer is on a GPU"),
        }
    }

    /// The GPU that it is on, if it is on one, and its address there.
    pub fn remote(&self) -> Option<(&'static Gpu, u64)> {
        if let Memory::Gpu(block) = &self.memory { Some((block.gpu, block.address)) } else { None }
    }
}

impl Array {
    /// How much memory it keeps alive.
    pub fn buffer_bytes(&self) -> usize {
        self.buffer.bytes()
    }

    /// This array, with one position left of each dim along which it only repeats.
    pub fn unexpanded(&self) -> Array {
        let once =
            |(&size, &stride): (&usize, &usize)| if stride == 0 { size.min(1) } else { size };
        let dims = self.dims().iter().zip(self.strides()).map(once).collect();
        // SAFETY: each of those positions is one of this array's.
        unsafe { self.rearranged(dims, self.strides().into(), 0) }
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        self.forget_copies();
        match std::mem::replace(&mut self.memory, Memory::Dropped) {
            Memory::Cpu(block) if block.bytes() >= POOLED_BYTES => POOL.give_back(block),
            Memory::Gpu(block) => block.give_back(),
            _ => {}
        }
    }
}

/// Frees the memory that cranegrad keeps for reuse, on every device.
///
/// Large buffers are kept when their tensors are dropped, up to the most that was ever in use at
/// once, so that the next step finds them ready. So are up to 256 MiB of weights that the CPU has packed
/// for its kernels and of constants that have been uploaded to a GPU, until those are written or dropped.
pub fn release_memory() {
    super::derived::release();
    POOL.release();
    gpu::release();
}
