//! The environment of a cached trace: the tensors that it shares with the user's program.
//!
//! A compiled call does not run the function. So it would go on using a tensor that the program has
//! replaced, and would make anew one that the function made once and kept. Both show in who holds what.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use cranegrad_ir::Value;
use rustc_hash::FxHashMap;

use super::constants;
use super::frame::{Frame, is_outermost};
use crate::runtime::on_exit;
use crate::tensor::deferred::LazyValue;
use crate::tensor::handle::{WeakList, push_weak};
use crate::tensor::{Backing, Tensor, WeakTensor};

thread_local! {
    /// The number of the cached trace that is being recorded, or 0.
    static CACHED_TRACE: Cell<u64> = const { Cell::new(0) };
    static FOUND: RefCell<Environment> = RefCell::default();
}

#[derive(Default)]
pub(crate) struct Environment {
    /// The tensors from before the trace that it used, by identity.
    used: FxHashMap<usize, WeakTensor>,
    /// The traced roots that may still be alive.
    made: WeakList<Made>,
    /// Whether the function kept a traced root, and might use it the next time.
    has_kept: AtomicBool,
    /// The leaves of the call that is being traced.
    arguments: Vec<Tensor>,
    /// The positions of the arguments whose storage the trace has asked about.
    pub asked: BTreeSet<usize>,
}

struct Made {
    frame: u64,
    /// The root's value, if that is the same in every call.
    constant: Option<LazyValue>,
}

/// Runs `trace`, whose outermost parameters stand for `arguments`, and finds what it shares.
pub(crate) fn with_environment<R>(
    arguments: Vec<Tensor>,
    trace: impl FnOnce() -> R,
) -> (R, Environment) {
    static NEXT: AtomicU64 = AtomicU64::new(1);

    let outer_found = FOUND.replace(Environment { arguments, ..Environment::default() });
    let outer_number = CACHED_TRACE.replace(NEXT.fetch_add(1, Ordering::Relaxed));
    let _restore = on_exit(|| {
        CACHED_TRACE.set(outer_number);
        FOUND.set(outer_found);
    });
    (trace(), Environment { arguments: Vec::new(), ..FOUND.take() })
}

/// The tensor that `root` stands for, if it is a parameter of a trace. A cached trace that is asked this
/// then serves only the calls in which such arguments share storage as they do now.
pub(crate) fn argument_of(root: &Tensor) -> Option<Tensor> {
    let Backing::Traced(traced) = root.backing() else { return None };
    if traced.stands_for.is_some() || !is_outermost(traced.frame) {
        return traced.stands_for.clone();
    }
    FOUND.with_borrow_mut(|found| {
        let argument = found.arguments.get(traced.value.index())?.clone();
        found.asked.insert(traced.value.index());
        Some(argument)
    })
}

/// The number of the cached trace that is being recorded, or 0. Each new tensor notes it.
pub(crate) fn cached_trace() -> u64 {
    CACHED_TRACE.get()
}

pub(super) fn note_use(tensor: &Tensor) {
    if CACHED_TRACE.get() != 0 && tensor.node.cached_trace != CACHED_TRACE.get() {
        FOUND.with_borrow_mut(|found| {
            found.used.entry(tensor.identity()).or_insert_with(|| tensor.downgrade());
        });
    }
}

/// Notes the new `root` of the trace `frame`.
pub(crate) fn note_root(root: &Tensor, frame: u64) {
    if CACHED_TRACE.get() != 0 {
        let made = Made { frame, constant: None };
        FOUND.with_borrow_mut(|found| push_weak(&mut found.made, root, made));
    }
}

/// Finds the constants among the roots that are still held as `frame` ends.
pub(super) fn note_end(frame: &Frame) {
    if CACHED_TRACE.get() == 0 {
        return;
    }
    // A later frame has a higher number, so this one's roots and its inner frames' are the last.
    let mut latest = FOUND.with_borrow_mut(|Environment { made, .. }| {
        let earlier = made.iter().rposition(|(_, made)| made.frame < frame.id);
        made.split_off(earlier.map_or(0, |at| at + 1))
    });
    latest.retain(|(root, _)| root.is_alive());
    let value = |root: &WeakTensor| match root.claimed()?.backing() {
        Backing::Traced(traced) if traced.frame == frame.id => Some(traced.value),
        _ => None,
    };
    let (own, values): (Vec<_>, Vec<Value>) =
        latest.iter_mut().filter_map(|(root, made)| Some((made, value(root)?))).unzip();
    let data = frame.captures().filter(|(root, _)| root.node.cached_trace == CACHED_TRACE.get());
    let data =
        data.filter_map(|(root, value)| Some((value, root.storage()?.variable().lazy.clone())));
    let constants = constants::evaluate(frame.builder.graph(), data.collect(), &values);
    own.into_iter().zip(constants).for_each(|(made, lazy)| made.constant = lazy);
    FOUND.with_borrow_mut(|found| found.made.extend(latest));
}

impl Environment {
    /// Finds what the function kept, once the engine has dropped its own claims. A constant among that, such
    /// as a table that is made on first use, becomes an ordinary tensor.
    pub fn settle(&mut self) {
        for (root, Made { constant, .. }) in std::mem::take(&mut self.made) {
            let Some(root) = root.claimed() else { continue };
            *self.has_kept.get_mut() = true;
            if let Some(lazy) = constant {
                root.outlive_trace(lazy);
            }
        }
    }

    /// Whether the trace uses a tensor that the program has let go of.
    pub fn is_replaced(&self) -> bool {
        self.used.values().any(|tensor| tensor.claimed().is_none())
    }

    /// Why the function must be traced again before this trace serves another call, if it must.
    pub fn doubt(&self) -> Option<&'static str> {
        if self.is_replaced() {
            Some("a tensor that it captured has been replaced")
        } else if self.has_kept.load(Ordering::Relaxed) {
            Some("it kept a tensor that it made while it was traced")
        } else {
            None
        }
    }

    /// Whether the `next` trace shows that the function only hands its tensors out, and uses none of them
    /// again. If so, [`Self::doubt`] no longer objects to this trace.
    pub fn is_confirmed_by(&self, next: &Environment) -> bool {
        let uses_the_same = self.used.len() == next.used.len()
            && next.used.keys().all(|identity| self.used.contains_key(identity));
        let is_confirmed = uses_the_same && !self.is_replaced();
        self.has_kept.fetch_and(!is_confirmed, Ordering::Relaxed);
        is_confirmed
    }
}
