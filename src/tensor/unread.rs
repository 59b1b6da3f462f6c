//! Results that are kept and not read.
//!
//! Pending work holds all that it will read: a step's accuracy holds that step's batch and weights. So
//! each thread lists such results, and computes those that are still held after a while.

use std::cell::RefCell;
use std::sync::Mutex;

use super::handle::{WeakList, push_weak};
use super::{Tensor, WeakTensor};
use crate::runtime::lock;
use crate::tensor::deferred::{ClockTime, LazyValue, MIN_WAIT_BYTES};

thread_local! {
    static WATCHED: RefCell<Watched> = RefCell::new(Watched::begin());
}

/// The results of threads that have ended, and a bound on the bytes that they pin.
static ORPHANS: Mutex<(Vec<WeakTensor>, u64)> = Mutex::new((Vec::new(), 0));

/// A thread's unread results, each with the time at which it was listed.
struct Watched(WeakList<ClockTime>);

impl Watched {
    /// A thread that begins to defer work first settles what others have left, if that is much.
    fn begin() -> Watched {
        let mut orphans = lock(&ORPHANS);
        if orphans.1 > MIN_WAIT_BYTES {
            let (roots, _) = std::mem::take(&mut *orphans);
            drop(orphans);
            settle(&roots, |_| true);
        }
        Watched(WeakList::new())
    }
}

impl Drop for Watched {
    fn drop(&mut self) {
        self.0.retain(|(root, _)| root.is_alive());
        if !self.0.is_empty() {
            let mut orphans = lock(&ORPHANS);
            orphans.0.extend(self.0.drain(..).map(|(root, _)| root));
            orphans.1 += ClockTime::now().bytes().min(MIN_WAIT_BYTES);
        }
    }
}

/// Lists `root` if what it has just come to hold may keep more alive than its own elements.
pub(super) fn watch(root: &Tensor) {
    if !root.storage().is_some_and(|storage| storage.variable().lazy.may_pin()) {
        return;
    }
    let overdue: Vec<_> = WATCHED.with_borrow_mut(|Watched(watched)| {
        push_weak(watched, root, ClockTime::now());
        let overdue = std::iter::from_fn(|| watched.pop_front_if(|(_, since)| since.is_overdue()));
        overdue.map(|(root, _)| root).collect()
    });
    // A tensor that has been written since is listed again.
    settle(&overdue, |lazy| lazy.waiting_since().is_none_or(ClockTime::is_overdue));
}

/// Computes or compacts each of `roots` whose value `is_due`, so that it pins about its own size.
fn settle(roots: &[WeakTensor], is_due: impl Fn(&LazyValue) -> bool) {
    // The newest goes first, since its program also gives those that it was computed from.
    for root in roots.iter().rev().filter_map(WeakTensor::claimed) {
        let Some(storage) = root.storage() else { continue };
        let variable = storage.variable();
        if !variable.lazy.may_pin() || !is_due(&variable.lazy) {
            continue;
        }
        let lazy = variable.lazy.clone();
        drop(variable);
        // Only an allocation can fail, and it will again when the result is read.
        let Ok(compact) = lazy.unpinned() else { continue };
        let mut variable = storage.variable();
        // A leaf keeps its lazy value, since the tape tells its versions apart by their identity.
        if !variable.is_leaf() && variable.lazy.identity() == lazy.identity() {
            variable.lazy = compact;
        }
    }
}
