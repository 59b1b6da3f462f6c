//! The dynamic sizes of a trace, and the guards that say when its program may be reused.

use std::cell::Cell;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Mutex, OnceLock};

use cranegrad_ir::{Condition, Size, Symbol, Type};
use indexmap::IndexSet;

use super::current_symbols;
use super::foresee::Foreseen;
use super::frame::with_frame;
use crate::error::{Error, Result, ensure, error};
use crate::runtime::lock;

/// The most memory that a trace may take, by estimate. It stops a loop that never ends.
const MAX_TRACE_BYTES: usize = 512 << 20;

/// The memory that a tensor takes if it is kept, as each view of a chain is, and that of each dim.
const TENSOR_BYTES: usize = 512;
const DIM_BYTES: usize = 64;

/// The cause of an error about a size that is [undefined](Size::undefined).
pub(super) const UNDEFINED: &str = "a size has overflowed, or has been divided by zero";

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
    /// Whether the trace has read or compared a size that has no value, and so got no true answer.
    has_read_undefined: AtomicBool,
    /// The memory of the tensors made so far, in inner traces too. A view adds no instruction until it is used.
    tensor_bytes: AtomicUsize,
    /// How many symbols data decides. They follow the examples, and have no value in the trace.
    from_data: AtomicUsize,
    /// The first question that the trace has asked about such a symbol.
    unanswered: OnceLock<String>,
    pub(super) foreseen: Mutex<Foreseen>,
}

/// Notes that the open trace can tell what shares storage: it writes, or asks about strides.
pub(crate) fn show_sharing() {
    if let Some(symbols) = current_symbols() {
        symbols.shows_sharing.store(true, Ordering::Relaxed);
    }
}

/// Makes the open trace fail later: it has read an undefined size, in a method that cannot return an error.
pub(super) fn note_undefined() {
    if let Some(symbols) = current_symbols() {
        symbols.has_read_undefined.store(true, Ordering::Relaxed);
    }
}

/// Runs `body`, which is part of a compiled program, and fails if it reads a dynamic size kept from the
/// trace. That size has the value of the call that was traced, not of this one.
pub(crate) fn refusing_stale_sizes<R>(body: impl FnOnce() -> Result<R>) -> Result<R> {
    let outer = IS_STALE.replace(false);
    let result = body();
    let is_stale = IS_STALE.replace(outer);
    ensure!(!is_stale, TraceEnded, "it read a dynamic size of the trace; pass `size.to_tensor()`");
    result
}

/// Whether two sizes are equal in the open trace, for a choice that only a write could show.
pub(crate) fn assume_equal(a: &Size, b: &Size) -> bool {
    // The stride of a dim with one position may be any number, and is never used.
    if current_symbols().is_some_and(|open| open.value(a).and(open.value(b)).is_none()) {
        return false;
    }
    let condition = Condition::Equal(a.clone(), b.clone());
    condition
        .decide()
        .unwrap_or_else(|| current_symbols().is_some_and(|s| s.note(condition, &s.assumptions)))
}

/// Whether `condition` holds in the open trace. If that depends on a symbol, it becomes a guard.
pub(crate) fn holds(condition: Condition) -> bool {
    condition.decide().unwrap_or_else(|| current_symbols().is_some_and(|s| s.holds(condition)))
}

/// Whether data decides a size in `condition`, so that only the running program can tell if it holds.
pub(crate) fn is_up_to_data(condition: &Condition) -> bool {
    condition.decide().is_none()
        && current_symbols().is_some_and(|open| condition.mentions(|own| open.is_from_data(own)))
}

/// The true cause of any failure, once the open trace has asked about a size that data decides.
pub(super) fn unanswered() -> Option<Error> {
    let symbols = current_symbols()?;
    let question = symbols.unanswered.get()?;
    Some(error!(
        TracedData,
        "data decides a size, so a trace cannot tell {question}; compute with it, or use `cond`"
    ))
}

impl Symbols {
    /// A new symbol for data to decide.
    pub(super) fn add_from_data(&self) -> Symbol {
        Symbol((self.examples.len() + self.from_data.fetch_add(1, Ordering::Relaxed)) as u32)
    }

    pub fn is_from_data(&self, symbol: Symbol) -> bool {
        symbol.0 as usize >= self.examples.len()
    }

    /// Makes the trace fail later, for having asked this.
    pub(super) fn note_unanswered(&self, question: String) {
        if !self.is_open() {
            IS_STALE.set(true);
        }
        self.unanswered.get_or_init(|| question);
    }

    pub fn new(examples: Vec<i64>) -> Symbols {
        Symbols { examples, ..Symbols::default() }
    }

    /// Whether these are the symbols of this thread's innermost trace.
    pub fn is_open(&self) -> bool {
        current_symbols().is_some_and(|open| std::ptr::eq(&*open, self))
    }

    /// Whether `condition` holds in this call. The program is then only good where it does too.
    pub fn holds(&self, condition: Condition) -> bool {
        condition.decide().unwrap_or_else(|| self.note(condition, &self.guards))
    }

    fn note(&self, condition: Condition, facts: &Mutex<IndexSet<Condition>>) -> bool {
        if !self.is_open() {
            IS_STALE.set(true);
        }
        if condition.mentions(|own| self.is_from_data(own)) {
            self.note_unanswered(format!("whether {condition}"));
            return false;
        }
        let Some(holds) = condition.at(&self.examples) else {
            note_undefined();
            return false;
        };
        lock(facts).insert(if holds { condition } else { condition.negated() });
        holds
    }

    /// The value of `size` in this call. The program is then only good for that value.
    pub fn pin(&self, size: &Size) -> i64 {
        let value = self.peek(size);
        self.holds(Condition::Equal(size.clone(), value.into()));
        value
    }

    /// The value of `size` in this call, if it has one. The program must not depend on it.
    pub fn value(&self, size: &Size) -> Option<i64> {
        size.at(&self.examples)
    }

    /// The value of `size` in this call, for messages and strides alone.
    pub fn peek(&self, size: &Size) -> i64 {
        // Any number above 1 orders strides as they will be.
        size.eval(&|symbol| Some(self.examples.get(symbol.0 as usize).copied().unwrap_or(2)))
            .unwrap_or(i64::MAX)
    }

    /// Checks that the open trace can make one more tensor, of the type `ty`.
    pub fn check_legal(&self, ty: &Type) -> Result<()> {
        let is_open = |size: &Size| size.mentions(&|own| self.is_from_data(own));
        let is_legal = ty.dims_at(&self.examples).is_some() || ty.shape.iter().any(is_open);
        ensure!(is_legal, Shape, "{ty} exceeds the limit of 2^48 elements");
        self.tensor_bytes.fetch_add(TENSOR_BYTES + ty.rank() * DIM_BYTES, Ordering::Relaxed);
        self.check_trace()
    }

    /// Checks that the open trace is sound so far, and within its limit.
    pub fn check_trace(&self) -> Result<()> {
        if self.unanswered.get().is_some()
            && let Some(error) = unanswered()
        {
            return Err(error);
        }
        ensure!(!self.has_read_undefined.load(Ordering::Relaxed), Shape, "{UNDEFINED}");
        let graph_bytes = with_frame(|frame| frame.builder.bytes());
        ensure!(
            graph_bytes + self.tensor_bytes.load(Ordering::Relaxed) <= MAX_TRACE_BYTES,
            Limit,
            "the trace exceeds the limit of {} MiB, which is about 500,000 instructions; \
             if a loop is meant to be so long, write it with `scan`",
            MAX_TRACE_BYTES >> 20
        );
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
