//! The dynamic sizes of a trace, and the guards that say when its program may be reused.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};

use cranegrad_ir::{Condition, Size, Type};
use indexmap::IndexSet;

use super::current_symbols;
use crate::error::{Result, ensure};
use crate::memory::lock;

/// The values that the symbols have in the call that is being traced, and every fact about them
/// that the trace has relied on.
#[derive(Default)]
pub(crate) struct Symbols {
    examples: Vec<i64>,
    guards: Mutex<IndexSet<Condition>>,
    /// Facts that have decided only what shares storage. They become guards if anything is written.
    assumptions: Mutex<IndexSet<Condition>>,
    has_writes: AtomicBool,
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
        let holds = condition.holds(&self.examples);
        lock(facts).insert(if holds { condition } else { condition.negated() });
        holds
    }

    pub fn note_write(&self) {
        self.has_writes.store(true, Ordering::Relaxed);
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
        if self.has_writes.load(Ordering::Relaxed) {
            guards.extend(lock(&self.assumptions).iter().cloned());
        }
        guards.into_iter().collect()
    }
}
