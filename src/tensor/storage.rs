//! What a tensor outside any trace holds. A write replaces it, and never changes an array that
//! something else still reads.

use std::cell::RefCell;
use std::sync::MutexGuard;
use std::sync::atomic::{AtomicUsize, Ordering};

use cranegrad_ir::{Op, Origin};
use smallvec::SmallVec;

use super::fair::FairMutex;
use super::{Source, Tensor};
use crate::deferred;
use crate::device::Device;
use crate::error::{Result, ensure};
use crate::tape::{self, Link, Variable};

thread_local! {
    /// While a transaction is open: each storage that was written, and what it held before.
    static JOURNAL: RefCell<Option<Vec<(Tensor, Variable)>>> = const { RefCell::new(None) };
}

pub(crate) struct Storage {
    variable: FairMutex<Variable>,
    /// The thread that has the lock, or 0.
    holder: AtomicUsize,
    /// That of the variable, [`encoded`], so that asking waits for no lock.
    placement: AtomicUsize,
}

/// A locked storage.
pub(crate) struct Locked<'a> {
    root: &'a Tensor,
    storage: &'a Storage,
    pub variable: MutexGuard<'a, Variable>,
}

impl Storage {
    pub fn new(variable: Variable) -> Storage {
        let placement = encoded(variable.term.placement()).into();
        Storage { variable: FairMutex::new(variable), holder: AtomicUsize::new(0), placement }
    }

    pub fn placement(&self) -> Option<Device> {
        match self.placement.load(Ordering::Relaxed) {
            0 => None,
            1 => Some(Device::Cpu),
            code => Some(Device::Cuda(code - 2)),
        }
    }
}

fn encoded(placement: Option<Device>) -> usize {
    match placement {
        None => 0,
        Some(Device::Cpu) => 1,
        Some(Device::Cuda(ordinal)) => ordinal + 2,
    }
}

impl Tensor {
    /// Locks the storage of this tensor, if it has one.
    pub(crate) fn lock(&self) -> Result<Option<Locked<'_>>> {
        let Some(storage) = self.storage()? else { return Ok(None) };
        Ok(Some(self.locked(storage, storage.variable.lock())))
    }

    /// Locks all of `tensors`, which share no storage. It holds none while it waits for one: the
    /// call that has that one may be about to read another, in an opaque op.
    pub(crate) fn lock_all<'a>(
        tensors: impl Iterator<Item = &'a Tensor> + Clone,
    ) -> Result<SmallVec<[Option<Locked<'a>>; 16]>> {
        let mut ticket = None;
        'attempt: loop {
            let mut locks = SmallVec::new();
            for tensor in tensors.clone() {
                let Some(storage) = tensor.storage()? else {
                    locks.push(None);
                    continue;
                };
                let Some(variable) = storage.variable.try_lock() else {
                    drop((locks, ticket));
                    ticket = Some(storage.variable.wait());
                    continue 'attempt;
                };
                if ticket.is_none() && storage.variable.is_awaited() {
                    drop((locks, variable));
                    std::thread::yield_now();
                    continue 'attempt;
                }
                locks.push(Some(tensor.locked(storage, variable)));
            }
            return Ok(locks);
        }
    }

    /// The storage, if there is one, unless this thread has it locked.
    fn storage(&self) -> Result<Option<&Storage>> {
        let Source::Stored(storage) = self.root().source() else { return Ok(None) };
        let is_free = storage.holder.load(Ordering::Relaxed) != this_thread();
        ensure!(is_free, Alias, "the running call writes this tensor; pass it as an input");
        Ok(Some(storage))
    }

    fn locked<'a>(
        &'a self,
        storage: &'a Storage,
        variable: MutexGuard<'a, Variable>,
    ) -> Locked<'a> {
        storage.holder.store(this_thread(), Ordering::Relaxed);
        Locked { root: self.root(), storage, variable }
    }
}

/// Not 0, and different for each thread that is running.
fn this_thread() -> usize {
    JOURNAL.with(|journal| std::ptr::from_ref(journal).addr())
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
        mut values: Variable,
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
        old.term.settle()?;
        let is_whole = views.is_empty();
        if is_whole {
            values.term = values.term.kept_on(old.term.placement())?;
        }
        *self.variable = if !old.is_leaf() && is_whole {
            values.rehomed()
        } else if !old.is_leaf() {
            tape::apply(origin, &Op::Update(views), &[old, values])?.remove(0)
        } else if is_whole {
            Variable { term: values.term, ..old }
        } else {
            let term = deferred::defer(origin, &Op::Update(views), &[old.term, values.term])?;
            Variable { term, link: old.link }
        };
        Ok(())
    }
}

impl Drop for Locked<'_> {
    fn drop(&mut self) {
        self.storage.placement.store(encoded(self.variable.term.placement()), Ordering::Relaxed);
        self.storage.holder.store(0, Ordering::Relaxed);
    }
}

/// Runs `body`, and if it fails or panics, undoes the writes that it made outside any trace.
pub(crate) fn transaction<R>(body: impl FnOnce() -> Result<R>) -> Result<R> {
    let mut scope = Scope { outer: JOURNAL.replace(Some(Vec::new())) };
    let result = body()?;
    let entries = JOURNAL.take().unwrap_or_default();
    scope.outer.iter_mut().zip([entries]).for_each(|(outer, entries)| outer.extend(entries));
    Ok(result)
}

/// Runs `body` outside the open transaction, whose journal would keep each old value alive.
pub(crate) fn untracked_writes<R>(body: impl FnOnce() -> R) -> R {
    let _scope = Scope { outer: JOURNAL.take() };
    body()
}

/// Goes back to the outer journal, and undoes whatever is still in the inner one.
struct Scope {
    outer: Option<Vec<(Tensor, Variable)>>,
}

impl Drop for Scope {
    fn drop(&mut self) {
        for (root, variable) in JOURNAL.replace(self.outer.take()).into_iter().flatten().rev() {
            if let Ok(Some(mut locked)) = root.lock() {
                *locked.variable = variable;
            }
        }
    }
}
