//! What a trace that is to be cached shares with the program around it.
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
use crate::tensor::deferred::LazyValue;
use crate::tensor::{Source, Tensor, WeakTensor};

/// The list of roots is not searched for those that are gone until it is this long.
const MIN_CAPACITY: usize = 64;

thread_local! {
    /// The number of the open survey, or 0.
    static SURVEY: Cell<u64> = const { Cell::new(0) };
    static FOUND: RefCell<Outside> = RefCell::default();
}

#[derive(Default)]
pub(crate) struct Outside {
    /// The tensors from before the trace that it used, by identity.
    used: FxHashMap<usize, WeakTensor>,
    /// The traced roots that may still be alive, oldest first.
    made: Vec<Made>,
    /// Whether the function kept one of those, and might use it the next time.
    has_kept: AtomicBool,
    /// The leaves of the call that is being traced.
    arguments: Vec<Tensor>,
    /// The positions of those whose storage the trace has asked about.
    pub asked: BTreeSet<usize>,
}

struct Made {
    root: WeakTensor,
    frame: u64,
    /// Its value, if that is the same in every call.
    constant: Option<LazyValue>,
}

/// Runs `trace`, whose outermost parameters stand for `arguments`, and finds what it shares.
pub(crate) fn survey<R>(arguments: Vec<Tensor>, trace: impl FnOnce() -> R) -> (R, Outside) {
    static NEXT: AtomicU64 = AtomicU64::new(1);

    struct Outer(u64, Outside);
    impl Drop for Outer {
        fn drop(&mut self) {
            SURVEY.set(self.0);
            FOUND.set(std::mem::take(&mut self.1));
        }
    }

    let found = FOUND.replace(Outside { arguments, ..Outside::default() });
    let _outer = Outer(SURVEY.replace(NEXT.fetch_add(1, Ordering::Relaxed)), found);
    (trace(), Outside { arguments: Vec::new(), ..FOUND.take() })
}

/// The tensor that `root` stands for, if it is a parameter of a trace. For one of a cached trace, that then
/// serves only the calls in which such arguments share storage as they do now.
pub(crate) fn argument_of(root: &Tensor) -> Option<Tensor> {
    let Source::Traced(traced) = root.source() else { return None };
    if traced.stands_for.is_some() || !is_outermost(traced.frame) {
        return traced.stands_for.clone();
    }
    FOUND.with_borrow_mut(|found| {
        let argument = found.arguments.get(traced.value.index())?.clone();
        found.asked.insert(traced.value.index());
        Some(argument)
    })
}

/// What a tensor that is made now notes, to tell it from those of the program.
pub(crate) fn current_survey() -> u64 {
    SURVEY.get()
}

pub(super) fn note_use(tensor: &Tensor) {
    if SURVEY.get() != 0 && tensor.survey() != SURVEY.get() {
        FOUND.with_borrow_mut(|found| {
            found.used.entry(tensor.identity()).or_insert_with(|| tensor.downgrade());
        });
    }
}

/// Notes the new `root` of the trace `frame`.
pub(crate) fn note_root(root: &Tensor, frame: u64) {
    if SURVEY.get() == 0 {
        return;
    }
    FOUND.with_borrow_mut(|Outside { made, .. }| {
        if made.len() == made.capacity() {
            made.retain(|made| made.root.is_alive());
            made.reserve(made.len().max(MIN_CAPACITY));
        }
        made.push(Made { root: root.downgrade(), frame, constant: None });
    });
}

/// Finds the constants among the roots that are still held as `frame` ends.
pub(super) fn note_end(frame: &Frame) {
    if SURVEY.get() == 0 {
        return;
    }
    // A later frame has a higher number, so this one's roots and its inner frames' are the last.
    let mut latest = FOUND.with_borrow_mut(|Outside { made, .. }| {
        let start = made.iter().rposition(|made| made.frame < frame.id).map_or(0, |at| at + 1);
        made.split_off(start)
    });
    latest.retain(|made| made.root.is_alive());
    let value = |made: &Made| match made.root.claimed()?.source() {
        Source::Traced(traced) if traced.frame == frame.id => Some(traced.value),
        _ => None,
    };
    let (own, values): (Vec<_>, Vec<Value>) =
        latest.iter_mut().filter_map(|made| value(made).map(|value| (made, value))).unzip();
    let data = frame.captures().filter(|(root, _)| root.survey() == SURVEY.get());
    let data =
        data.filter_map(|(root, value)| Some((value, root.storage()?.variable().lazy.clone())));
    let lazies = constants::evaluate(frame.builder.graph(), data.collect(), &values);
    own.into_iter().zip(lazies).for_each(|(made, lazy)| made.constant = lazy);
    FOUND.with_borrow_mut(|found| found.made.extend(latest));
}

impl Outside {
    /// Finds what the function kept, once the engine has dropped its own claims. A constant among that, such
    /// as a table that is made on first use, becomes an ordinary tensor.
    pub fn settle(&mut self) {
        for Made { root, constant, .. } in std::mem::take(&mut self.made) {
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
    /// again. This one is then in no more doubt.
    pub fn is_confirmed_by(&self, next: &Outside) -> bool {
        let uses_the_same = self.used.len() == next.used.len()
            && next.used.keys().all(|identity| self.used.contains_key(identity));
        let is_confirmed = uses_the_same && !self.is_replaced();
        self.has_kept.fetch_and(!is_confirmed, Ordering::Relaxed);
        is_confirmed
    }
}
