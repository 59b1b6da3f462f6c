//! Results that are kept and not read.
//!
//! Pending work holds all that it will read: a step's accuracy holds that step's batch and weights. So
//! each thread lists such results, and computes those that are still held after a while.

use std::cell::RefCell;
use std::collections::VecDeque;

use super::{Tensor, WeakTensor};
use crate::deferred::Moment;

/// The list is not searched for tensors that are gone until it is this long.
const MIN_CAPACITY: usize = 64;

thread_local! {
    /// Oldest first.
    static WATCHED: RefCell<VecDeque<(WeakTensor, Moment)>> = const { RefCell::new(VecDeque::new()) };
}

/// Lists `root` if what it has just come to hold may keep more alive than its own elements.
pub(super) fn watch(root: &Tensor) {
    let Some(storage) = root.storage() else { return };
    if !storage.variable().term.may_pin() {
        return;
    }
    WATCHED.with_borrow_mut(|watched| {
        if watched.len() == watched.capacity() {
            watched.retain(|(tensor, _)| tensor.is_alive());
            watched.reserve(watched.len().max(MIN_CAPACITY));
        }
        watched.push_back((root.downgrade(), Moment::now()));
    });
}

/// Makes each result that this thread has held for a while cost about its own size.
pub(crate) fn settle_unread() {
    let overdue: Vec<_> = WATCHED.with_borrow_mut(|watched| {
        std::iter::from_fn(|| watched.pop_front_if(|(_, since)| since.is_overdue())).collect()
    });
    // The newest goes first, since its program also gives those that it was computed from.
    for root in overdue.iter().rev().filter_map(|(root, _)| root.claimed()) {
        let Some(storage) = root.storage() else { continue };
        let (term, is_leaf) = {
            let variable = storage.variable();
            (variable.term.may_pin().then(|| variable.term.clone()), variable.is_leaf())
        };
        // Only an allocation can fail, and it will again when the result is read.
        let Some((Ok(compact), term)) = term.map(|term| (term.unpinned(), term)) else { continue };
        let mut variable = storage.variable();
        // The tape knows a leaf's value by its term.
        if !is_leaf && variable.term.identity() == term.identity() {
            variable.term = compact;
        }
    }
}
