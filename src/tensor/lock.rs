//! The lock that makes a read, and the write that follows from it, one step.
//!
//! A thread takes all the locks that it needs at once, and holds none of them while it waits. It may
//! still hold those of an outer call, whose opaque op is running. So a wait that could never end is an
//! error.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Mutex, MutexGuard};

use smallvec::SmallVec;

use super::Tensor;
use super::fair_mutex::{FairMutex, Ticket};
use super::storage::Storage;
use crate::error::{Result, ensure};
use crate::runtime::lock;
use crate::tensor::deferred::this_thread;
use crate::tensor::trace;

/// Each thread that is waiting, and the tensor that it waits for.
static WAITING: Mutex<Vec<(usize, Tensor)>> = Mutex::new(Vec::new());

/// The holder may take this lock again, except from within the compiled call that has it.
#[derive(Default)]
pub(super) struct WriterLock {
    mutex: FairMutex,
    /// The thread that has it, or 0.
    holder: AtomicUsize,
    is_in_call: AtomicBool,
}

/// A storage that no other thread can write.
pub(crate) struct Locked<'a> {
    pub(super) root: &'a Tensor,
    pub storage: &'a Storage,
    /// Absent if this thread had the lock already.
    guard: Option<MutexGuard<'a, ()>>,
}

impl WriterLock {
    /// A compiled call has read its inputs, and writes them when it ends, so nothing within it may.
    pub fn refuse_own_call(&self) -> Result<()> {
        let is_own = self.is_held() && self.is_in_call.load(Ordering::Relaxed);
        ensure!(!is_own, Alias, "the running call writes this tensor; pass it as an input");
        Ok(())
    }

    fn is_held(&self) -> bool {
        self.holder.load(Ordering::Relaxed) == this_thread()
    }

    /// Waits until this lock, which is that of `tensor`, has been free.
    pub fn wait(&self, tensor: &Tensor) -> Result<Ticket<'_>> {
        let mut waiting = lock(&WAITING);
        // Each holder on the way is listed, and cannot let go until it has been taken off the list.
        let mut awaited = Some(self);
        while let Some(holder) = awaited.map(|lock| lock.holder.load(Ordering::Relaxed)) {
            ensure!(
                holder != this_thread(),
                Alias,
                "another thread's call is writing this tensor, and waits for one that the running \
                 call writes; pass it as an input"
            );
            let next = waiting.iter().find(|(thread, _)| *thread == holder);
            awaited = next.and_then(|(_, tensor)| tensor.storage()).map(|next| &next.writer);
        }
        waiting.push((this_thread(), tensor.unclaimed()));
        drop(waiting);
        let ticket = self.mutex.wait();
        lock(&WAITING).retain(|(thread, _)| *thread != this_thread());
        Ok(ticket)
    }
}

impl Tensor {
    /// Locks the storage of this tensor, if it has one.
    pub(super) fn lock(&self) -> Result<Option<Locked<'_>>> {
        Ok(Tensor::lock_all([self].into_iter())?.remove(0))
    }

    /// Locks the storage of each of `tensors` that has one.
    pub(crate) fn lock_all<'a>(
        tensors: impl Iterator<Item = &'a Tensor> + Clone,
    ) -> Result<SmallVec<[Option<Locked<'a>>; 16]>> {
        let mut ticket = None;
        'attempt: loop {
            let mut locks = SmallVec::new();
            for tensor in tensors.clone() {
                let Some(storage) = tensor.storage() else {
                    locks.push(None);
                    continue;
                };
                let (root, writer) = (tensor.root(), &storage.writer);
                if writer.is_held() {
                    writer.refuse_own_call()?;
                    locks.push(Some(Locked { root, storage, guard: None }));
                    continue;
                }
                let Some(guard) = writer.mutex.try_lock() else {
                    drop((locks, ticket));
                    ticket = Some(writer.wait(tensor)?);
                    continue 'attempt;
                };
                if ticket.is_none() && writer.mutex.is_awaited() {
                    drop((locks, guard));
                    std::thread::yield_now();
                    continue 'attempt;
                }
                writer.holder.store(this_thread(), Ordering::Relaxed);
                locks.push(Some(Locked { root, storage, guard: Some(guard) }));
            }
            return Ok(locks);
        }
    }
}

/// Runs `body` while no other thread can write to `tensors`. In a trace nothing is written yet.
pub(crate) fn exclusively<'a, R>(
    tensors: impl IntoIterator<Item = &'a Tensor, IntoIter: Clone>,
    body: impl FnOnce() -> Result<R>,
) -> Result<R> {
    if trace::is_open() {
        return body();
    }
    let _locks = Tensor::lock_all(tensors.into_iter())?;
    body()
}

impl Locked<'_> {
    /// Notes that a compiled call has the lock, until this is dropped.
    pub fn enter_call(&self) {
        self.storage.writer.is_in_call.store(true, Ordering::Relaxed);
    }
}

impl Drop for Locked<'_> {
    fn drop(&mut self) {
        self.storage.writer.is_in_call.store(false, Ordering::Relaxed);
        if self.guard.is_some() {
            self.storage.writer.holder.store(0, Ordering::Relaxed);
        }
    }
}
