//! What authors of operations need beside the trait.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Mutex;

use crate::cpu::Team;
use crate::memory::lock;
use crate::trace::{self, Mode};
use crate::{Result, Tensor};

/// Runs `body` as the operation `name` on `operands`. Its errors name that operation, and not the
/// ones that it is made of, whether they come now or when a program runs.
pub fn named<'a, R>(
    name: &str,
    operands: impl IntoIterator<Item = &'a Tensor> + Clone,
    body: impl FnOnce() -> Result<R>,
) -> Result<R> {
    trace::named(name, operands, body)
}

/// Whether a [route](super::CustomOp::route) should prefer an opaque CPU kernel to a traceable way.
/// Not in a [strict](crate::Jit::strict) function, nor for the interpreter, which checks such kernels.
pub fn is_opaque_welcome() -> bool {
    let mode = Mode::current();
    !mode.is_strict && !mode.is_interpreted
}

/// Gives `work(part)` for each of `parts`, in order, computed on the threads that kernels use. If the
/// parts depend on sizes alone, results do not depend on the number of threads. A panic in `work`
/// goes on in the caller.
pub fn in_parallel<P: Send, R: Send>(
    parts: impl IntoIterator<Item = P>,
    work: impl Fn(P) -> R + Sync,
) -> Vec<R> {
    let slots: Vec<_> = parts.into_iter().map(|part| Mutex::new((Some(part), None))).collect();
    Team::gather(Team::size(slots.len() > 1)).run(slots.len(), &|_, number| {
        let (part, outcome) = &mut *lock(&slots[number]);
        *outcome = part.take().map(|part| catch_unwind(AssertUnwindSafe(|| work(part))));
    });
    let outcomes = slots.iter().filter_map(|slot| lock(slot).1.take());
    outcomes.map(|outcome| outcome.unwrap_or_else(|panic| resume_unwind(panic))).collect()
}
