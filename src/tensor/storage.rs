//! What a tensor outside any trace holds. A write replaces it, and never changes an array that
//! something else still reads.

use std::cell::RefCell;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Mutex, MutexGuard};

use cranegrad_ir::{Op, Origin};

use super::{Source, Tensor};
use crate::deferred;
use crate::error::{Result, ensure};
use crate::memory::lock;
use crate::tape::{self, Link, Variable};

thread_local! {
    /// While a transaction is open: each storage that was written, and what it held before.
    static JOURNAL: RefCell<Option<Vec<(Tensor, Variable)>>> = const { RefCell::new(None) };
}

pub(crate) struct Storage {
    variable: Mutex<Variable>,
    /// The thread that has the lock, or 0.
    holder: AtomicUsize,
}

/// A locked storage.
pub(crate) struct Locked<'a> {
    root: &'a Tensor,
    holder: &'a AtomicUsize,
    pub variable: MutexGuard<'a, Variable>,
}

impl Storage {
    pub fn new(variable: Variable) -> Storage {
        Storage { variable: Mutex::new(variable), holder: AtomicUsize::new(0) }
    }
}

impl Tensor {
    /// Locks the storage of this tensor, if it has one.
    pub(crate) fn lock(&self) -> Result<Option<Locked<'_>>> {
        let root = self.root();
        let Source::Stored(Storage { variable, holder }) = root.source() else { return Ok(None) };
        let this_thread = JOURNAL.with(|journal| std::ptr::from_ref(journal).addr());
        let is_free = holder.load(Ordering::Relaxed) != this_thread;
        ensure!(
            is_free,
            Alias,
            "the compiled call that is running writes this tensor; pass it as an input"
        );
        let variable = lock(variable);
        holder.store(this_thread, Ordering::Relaxed);
        Ok(Some(Locked { root, holder, variable }))
    }
}

impl Locked<'_> {
    /// Lets the open transaction, if there is one, put back what is held now.
    pub fn note_write(&self) {
        let entry = || (self.root.clone(), self.variable.clone());
        JOURNAL.with_borrow_mut(|journal| {
            journal.iter_mut().for_each(|entries| entries.push(entry()))
        });
    }

    /// Puts `values` where `views` look. A leaf stays one, and through a `detach`, the storage keeps
    /// its gradient.
    pub fn write(
        &mut self,
        origin: &Option<Origin>,
        mut views: Vec<Op>,
        values: Variable,
    ) -> Result<()> {
        let is_detached = views.contains(&Op::Detach);
        let loses_gradient = is_detached && values.link.is_some();
        ensure!(
            !loses_gradient,
            Alias,
            "a value with a gradient is written through `detach`, which would drop it"
        );
        self.note_write();
        let old = self.variable.clone();
        if !matches!(old.link, Some(Link::Result(..))) {
            views.retain(|view| *view != Op::Detach);
        }
        *self.variable = match (views.is_empty(), old.is_leaf()) {
            (true, true) => Variable { term: values.term, ..old },
            (true, false) => values.rehomed(),
            (false, true) => {
                let term = deferred::defer(origin, &Op::Update(views), &[old.term, values.term])?;
                Variable { term, link: old.link }
            }
            (false, false) => tape::apply(origin, &Op::Update(views), &[old, values])?.remove(0),
        };
        Ok(())
    }
}

impl Drop for Locked<'_> {
    fn drop(&mut self) {
        self.holder.store(0, Ordering::Relaxed);
    }
}

/// Runs `body`, and if it fails, undoes the writes that it made outside any trace.
pub(crate) fn transaction<R>(body: impl FnOnce() -> Result<R>) -> Result<R> {
    let (result, entries) = with_journal(Some(Vec::new()), body);
    let entries = entries.unwrap_or_default();
    if result.is_ok() {
        JOURNAL.with_borrow_mut(|outer| outer.as_mut().map(|outer| outer.extend(entries)));
        return result;
    }
    for (root, variable) in entries.into_iter().rev() {
        if let Some(mut locked) = root.lock()? {
            *locked.variable = variable;
        }
    }
    result
}

/// Runs `body` outside the open transaction, whose journal would keep each old value alive.
pub(crate) fn untracked_writes<R>(body: impl FnOnce() -> R) -> R {
    with_journal(None, body).0
}

type Journal = Option<Vec<(Tensor, Variable)>>;

fn with_journal<R>(journal: Journal, body: impl FnOnce() -> R) -> (R, Journal) {
    struct Outer(Journal);
    impl Drop for Outer {
        fn drop(&mut self) {
            JOURNAL.replace(self.0.take());
        }
    }
    let _outer = Outer(JOURNAL.replace(journal));
    (body(), JOURNAL.take())
}
