//! Storing past the cache. An ordinary store first reads its cache line, which for a result that
//! does not fit in cache is half as much traffic again.

use std::collections::HashSet;

use super::wide::CACHE_LINE;
use crate::loops::{Access, Kernel, Memory, Stmt, Sweep};

/// The fewest iterations of a sweep that streams. Its first and last line are stored as usual.
pub(super) const MIN_STREAM: i64 = 128;

/// The stores of `sweep` that may stream, given the arguments that are [`only_stored`]. They have
/// one offset, so they are aligned together.
pub(super) fn streamed(sweep: &Sweep, only_stored: &[usize]) -> Vec<Access> {
    let is_result =
        |access: &&Access| matches!(access.memory, Memory::Buffer(n) if only_stored.contains(&n));
    let mut stores = sweep.stores().map(|store| &store.access).filter(is_result).peekable();
    let is_long = sweep.count().is_none_or(|count| count >= MIN_STREAM);
    let first = stores.peek().copied().filter(|_| is_long);
    stores.filter(|own| first.is_some_and(|first| first.offset == own.offset)).cloned().collect()
}

/// The arguments that `kernel` never reads.
pub(super) fn only_stored(kernel: &Kernel) -> Vec<usize> {
    let mut read = HashSet::new();
    Stmt::visit(&kernel.body, &mut |stmt| match stmt {
        Stmt::Sweep(sweep) => {
            let combined = sweep.stores().filter(|store| store.combine.is_some());
            read.extend(
                sweep.loads().chain(combined.map(|store| &store.access)).map(|own| own.memory),
            );
        }
        Stmt::Map { args, .. } => read.extend(args.iter().map(|own| own.memory)),
        Stmt::Loop(_) => {}
    });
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
