//! What a tensor outside any trace holds. A write replaces it, and never changes an array that
//! something else still reads.
//!
//! A writer has the storage's [lock](super::lock) from its read to its write. A reader waits for that
//! only while a program overwrites the array.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Mutex, MutexGuard};

use cranegrad_ir::{Op, Origin};
use smallvec::SmallVec;

use super::journal::Epoch;
use super::lock::{Locked, WriterLock};
use super::{Backing, Tensor, unread};
use crate::error::{Result, ensure};
use crate::runtime::device::Device;
use crate::runtime::lock;
use crate::tensor::deferred::{self, LazyValue};
use crate::tensor::tape::{self, Variable};

pub(crate) struct Storage {
    variable: Mutex<Variable>,
    pub(super) writer: WriterLock,
    pub(super) epoch: Epoch,
    /// The variable's placement, [`encoded`], so that asking waits for no lock.
    placement: AtomicUsize,
}

impl Storage {
    pub fn new(variable: Variable) -> Storage {
        Storage {
            placement: encoded(variable.lazy.placement()).into(),
            variable: Mutex::new(variable),
            writer: WriterLock::default(),
            epoch: Epoch::default(),
        }
    }

    pub fn placement(&self) -> Option<Device> {
        match self.placement.load(Ordering::Relaxed) {
            0 => None,
            1 => Some(Device::Cpu),
            code => Some(Device::Cuda(code - 2)),
        }
    }

    /// What is held, whose lazy value may be lent. No user's code may run while the guard lives.
    pub fn variable(&self) -> MutexGuard<'_, Variable> {
        lock(&self.variable)
    }

    /// Lets go of the tape, for a tensor that is now seen only through `detach`.
    pub(super) fn leave_tape(&self) {
        let link = self.variable().link.take();
        drop(link);
    }

    pub(super) fn replace(&self, variable: Variable) {
        self.note_placement(&variable.lazy);
        let old = std::mem::replace(&mut *self.variable(), variable);
        drop(old);
    }

    fn note_placement(&self, lazy: &LazyValue) {
        self.placement.store(encoded(lazy.placement()), Ordering::Relaxed);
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
    pub(crate) fn storage(&self) -> Option<&Storage> {
        if let Backing::Stored(storage) = self.root().backing() { Some(storage) } else { None }
    }

    /// What the storage of this tensor holds, if it has one.
    pub(super) fn stored(&self) -> Result<Option<Variable>> {
        let Some(storage) = self.storage() else { return Ok(None) };
        storage.writer.refuse_own_call()?;
        // A thread may hold no ticket while it waits.
        let mut _ticket = None;
        loop {
            let variable = storage.variable();
            if !variable.lazy.is_lent() {
                return Ok(Some(variable.clone()));
            }
            drop(variable);
            _ticket = None;
            _ticket = Some(storage.writer.wait(self)?);
        }
    }
}

impl Locked<'_> {
    /// Puts `values` where `views` look. A leaf stays one, and through a `detach`, the storage keeps
    /// its gradient.
    pub fn write(
        &self,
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
        let old = self.storage.variable().clone();
        old.lazy.settle()?;
        views.retain(|view| *view != Op::Detach);
        let is_whole = views.is_empty();
        if is_whole {
            values.lazy = values.lazy.kept_on(old.lazy.placement())?;
        }
        let keeps_gradient = is_detached || old.is_leaf();
        let new = match (keeps_gradient, is_whole) {
            (false, true) => values.rehomed(),
            (false, false) => tape::apply(origin, &Op::Update(views), &[old, values])?.remove(0),
            (true, true) => old.overwritten(values.lazy),
            (true, false) => {
                let operands = [old.lazy.clone(), values.lazy];
                old.overwritten(deferred::defer(origin, &Op::Update(views), &operands)?)
            }
        };
        self.storage.replace(new);
        unread::watch(self.root);
        Ok(())
    }

    /// Gives each storage its new lazy value. No reader sees some of them without the others.
    pub fn commit<'a>(writes: impl IntoIterator<Item = (&'a Locked<'a>, LazyValue)>) {
        let mut guards = SmallVec::<[_; 16]>::new();
        for (locked, lazy) in writes {
            locked.storage.note_placement(&lazy);
            guards.push((locked.storage.variable(), lazy));
        }
        for (variable, lazy) in &mut guards {
            std::mem::swap(&mut variable.lazy, lazy);
        }
    }
}
