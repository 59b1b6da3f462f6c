//! What a program runs on: memory, devices and their driver, threads, instruction sets, the cache and
//! profiling. It knows nothing of plans or tensors.

pub(crate) mod activity;
pub(crate) mod cache;
pub(crate) mod device;
#[cfg(feature = "unstable-driver")]
pub mod driver;
#[cfg(not(feature = "unstable-driver"))]
pub(crate) mod driver;
pub(crate) mod float_mode;
pub(crate) mod foreign;
pub(crate) mod isa;
pub(crate) mod memory;
pub(crate) mod profile;
pub(crate) mod threads;
pub(crate) mod workers;

use std::sync::{Mutex, MutexGuard, PoisonError};

/// Locks `mutex`. No lock in this crate guards an invariant that a panic could break.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A guard that runs `cleanup` however its scope ends, a panic included.
#[must_use]
pub(crate) fn on_exit(cleanup: impl FnOnce()) -> impl Drop {
    struct Guard<F: FnOnce()>(Option<F>);
    impl<F: FnOnce()> Drop for Guard<F> {
        fn drop(&mut self) {
            if let Some(cleanup) = self.0.take() {
                cleanup();
            }
        }
    }
    Guard(Some(cleanup))
}
