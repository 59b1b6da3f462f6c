//! The dynamic sizes of a trace, and the guards that say when its program may be reused.

use std::cell::Cell;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};

use cranegrad_ir::{Condition, Size, Type};
use indexmap::IndexSet;

use super::current_symbols;
use crate::error::{Result, ensure};
use crate::memory::lock;

thread_local! {
    /// Whether a dynamic size has been read outside its trace, where no guard can follow.
    static IS_STALE: Cell<bool> = const { Cell::new(false) };
}

/// The values that the symbols have in the call that is being traced, and every fact about them
/// that the trace has relied on.
#[derive(Default)]
pub(crate) struct Symbols {
    examples: Vec<i64>,
    guards: Mutex<IndexSet<Condition>>,
    /// Facts that have decided only what shares storage. They become guards if that could show.
    assumptions: Mutex<IndexSet<Condition>>,
    shows_sharing: AtomicBool,
}

/// Notes that the open trace can tell what shares storage: it writes, or asks about strides.
pub(crate) fn show_sharing() {
    current_symbols().inspect(|symbols| symbols.shows_sharing.store(true, Ordering::Relaxed));
}

/// Runs `body`, which is part of a compiled program. A dynamic size that it has kept from the trace
/// has the value of the call that was traced, not of this one.
pub(crate) fn refusing_stale_sizes<R>(body: impl FnOnce() -> Result<R>) -> Result<R> {
    let outer = IS_STALE.replace(false);
    let (result, is_stale) = (body(), IS_STALE.replace(outer));
    ensure!(!is_stale, TraceEnded, "it read a dynamic size of the trace; pass `size.to_tensor()`");
    result
}

/// Whether two sizes are equal in the open trace, for a choice that only a write could show.
pub(crate) fn assume_equal(a: &Size, b: &Size) -> bool {
    let condition = Condition::Equal(a.clone(), b.clone());
    condition
        .decide()
        .unwrap_or_else(|| current_symbols().is_some_and(|s| s.note(condition, &s.assumptions)))
}

/// Whether `condition` holds in the open trace. If that depends on a symbol, it becomes a guard.
pub(crate) fn holds(condition: Condition) -> bool {
    condition.decide().unwrap_or_else(|| current_symbols().is_some_and(|s| s.holds(condition)))
}

impl Symbols {
    pub fn new(examples: Vec<i64>) -> Symbols {
        Symbols { examples, ..Symbols::default() }
    }

    /// Whether `condition` holds in this call. The program is then only good where it does too.
    pub fn holds(&self, condition: Condition) -> bool {
        condition.decide().unwrap_or_else(|| self.note(condition, &self.guards))
    }

    fn note(&self, condition: Condition, facts: &Mutex<IndexSet<Condition>>) -> bool {
        if !current_symbols().is_some_and(|open| std::ptr::eq(&*open, self)) {
            IS_STALE.set(true);
        }
        let holds = condition.holds(&self.examples);
        lock(facts).insert(if holds { condition } else { condition.negated() });
        holds
    }

    /// The value of `size` in this call. The program is then only good for that value.
    pub fn pin(&self, size: &Size) -> i64 {
        let value = self.peek(size);
        self.holds(Condition::Equal(size.clone(), value.into()));
        value
    }

    /// The value of `size` in this call, for messages and strides alone.
    pub fn peek(&self, size: &Size) -> i64 {
        size.at(&self.examples).unwrap_or(i64::MAX)
    }

    pub fn check_legal(&self, ty: &Type) -> Result<()> {
        let is_legal = ty.dims_at(&self.examples).is_some();
        ensure!(is_legal, Shape, "{ty} exceeds the limit of 2^48 elements");
        Ok(())
    }

    pub fn guards(&self) -> Vec<Condition> {
        let mut guards = lock(&self.guards).clone();
        if self.shows_sharing.load(Ordering::Relaxed) {
            guards.extend(lock(&self.assumptions).iter().cloned());
        }
        guards.into_iter().collect()
    }
}
