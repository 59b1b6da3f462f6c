//! Host memory: pooled buffers, and strided arrays over them.

mod array;
mod buffer;
mod layout;
mod patch;
mod reuse;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub(crate) use array::{Array, Dims};
pub(crate) use buffer::Buffer;
pub use buffer::release_memory;
pub(crate) use layout::Layout;
pub(crate) use patch::Patch;
pub(crate) use reuse::Backup;

/// Locks `mutex`. No lock in this crate guards an invariant that a panic could break.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
