//! A mutex that lets those who wait for it go first.
//!
//! A training loop takes its locks again sooner than a sleeping thread can wake. With a plain mutex,
//! a thread that serves from the same weights would hardly ever get them.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Mutex, MutexGuard, TryLockError};

use crate::memory::lock;

pub(super) struct FairMutex<T> {
    mutex: Mutex<T>,
    tickets: AtomicUsize,
}

/// Shows that a thread has had to wait. That thread must block on no other mutex while it has this.
pub(super) struct Ticket<'a>(&'a AtomicUsize);

impl<T> FairMutex<T> {
    pub fn new(value: T) -> Self {
        FairMutex { mutex: Mutex::new(value), tickets: AtomicUsize::new(0) }
    }

    pub fn lock(&self) -> MutexGuard<'_, T> {
        self.try_lock().unwrap_or_else(|| {
            let _ticket = self.ticket();
            lock(&self.mutex)
        })
    }

    pub fn try_lock(&self) -> Option<MutexGuard<'_, T>> {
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
        let ticket = self.ticket();
        drop(lock(&self.mutex));
        ticket
    }

    fn ticket(&self) -> Ticket<'_> {
        self.tickets.fetch_add(1, Ordering::Relaxed);
        Ticket(&self.tickets)
    }
}

impl Drop for Ticket<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Ordering::Relaxed);
    }
}
