//! Undoing the writes of a call that fails outside any trace.
//!
//! A write replaces a storage's immutable value, so to undo it is to put the old value back.

use std::cell::RefCell;
use std::sync::atomic::{AtomicUsize, Ordering};

use super::Tensor;
use super::lock::Locked;
use crate::error::Result;
use crate::tensor::deferred::this_thread;
use crate::tensor::tape::Variable;

thread_local! {
    /// The writes of the open transaction, if there is one.
    static JOURNAL: RefCell<Option<Vec<JournalEntry>>> = const { RefCell::new(None) };
}

struct JournalEntry {
    root: Tensor,
    before: Variable,
    epoch: usize,
}

/// Counts how often a storage's writer has changed from one thread to another. The writer's lock guards it.
#[derive(Default)]
pub(super) struct Epoch {
    thread: AtomicUsize,
    count: AtomicUsize,
}

impl Epoch {
    /// The epoch of a write by this thread.
    fn enter(&self) -> usize {
        if self.thread.load(Ordering::Relaxed) != this_thread() {
            self.thread.store(this_thread(), Ordering::Relaxed);
            self.count.fetch_add(1, Ordering::Relaxed);
        }
        self.count.load(Ordering::Relaxed)
    }
}

impl Locked<'_> {
    /// Lets the open transaction, if there is one, put back what is held now.
    pub fn note_write(&self) {
        self.root.unmark_unreached();
        let epoch = self.storage.epoch.enter();
        JOURNAL.with_borrow_mut(|journal| {
            if let Some(entries) = journal {
                let before = self.storage.variable().clone();
                entries.push(JournalEntry { root: self.root.clone(), before, epoch });
            }
        });
    }
}

/// Runs `body`, and if it fails or panics, undoes the writes that it made outside any trace.
pub(crate) fn transaction<R>(body: impl FnOnce() -> Result<R>) -> Result<R> {
    let mut scope = JournalScope { outer: JOURNAL.replace(Some(Vec::new())) };
    let result = body()?;
    let entries = JOURNAL.take().unwrap_or_default();
    if let Some(outer) = &mut scope.outer {
        outer.extend(entries);
    }
    Ok(result)
}

/// Runs `body` outside the open transaction, whose journal would keep each old value alive.
pub(crate) fn untracked_writes<R>(body: impl FnOnce() -> R) -> R {
    let _scope = JournalScope { outer: JOURNAL.take() };
    body()
}

/// Goes back to the outer journal, and undoes whatever is still in the inner one.
struct JournalScope {
    outer: Option<Vec<JournalEntry>>,
}

impl Drop for JournalScope {
    fn drop(&mut self) {
        let entries = JOURNAL.replace(self.outer.take()).unwrap_or_default();
        for JournalEntry { root, before, epoch } in entries.into_iter().rev() {
            // To undo a write that another thread has built on would lose that thread's update.
            if let Ok(Some(locked)) = root.lock()
                && locked.storage.epoch.count.load(Ordering::Relaxed) == epoch
            {
                locked.storage.replace(before);
            }
        }
    }
}
