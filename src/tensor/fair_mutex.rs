//! A mutex that lets those who wait for it go first.
//!
//! A training loop takes its locks again sooner than a sleeping thread can wake. With a plain mutex,
//! a thread that serves from the same weights would hardly ever get them.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Mutex, MutexGuard, TryLockError};

use crate::runtime::lock;

#[derive(Default)]
pub(super) struct FairMutex {
    mutex: Mutex<()>,
    tickets: AtomicUsize,
}

/// Shows that a thread has had to wait. That thread must wait for no other fair mutex while it has this.
pub(super) struct Ticket<'a>(&'a AtomicUsize);

impl FairMutex {
    pub fn try_lock(&self) -> Option<MutexGuard<'_, ()>> {
        match self.mutex.try_lock() {
            Ok(guard) => Some(guard),
            Err(TryLockError::Poisoned(poisoned)) => Some(poisoned.into_inner()),
            Err(TryLockError::WouldBlock) => None,
        }
    }

    /// Whether some thread has a ticket.
    pub fn is_awaited(&self) -> bool {
        self.tickets.load(Ordering::Relaxed) > 0
    }

    /// Waits until the mutex has been free, and leaves it so.
    pub fn wait(&self) -> Ticket<'_> {
        self.tickets.fetch_add(1, Ordering::Relaxed);
        drop(lock(&self.mutex));
        Ticket(&self.tickets)
    }
}

impl Drop for Ticket<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Ordering::Relaxed);
    }
}
