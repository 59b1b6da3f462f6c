//! What the engine has done on each thread.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::ops::Sub;

/// How many explanations a thread keeps.
const MAX_RECOMPILES: usize = 64;

thread_local! {
    static COUNTERS: Cell<Counters> = const { Cell::new(Counters { compiles: 0, kernels: 0, allocated_bytes: 0 }) };
    static RECOMPILES: RefCell<VecDeque<String>> = const { RefCell::new(VecDeque::new()) };
}

/// Running totals, from [`counters`]. Subtract two to measure what happened between them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Counters {
    /// Programs compiled, for [`jit`](crate::jit) functions and for deferred work.
    pub compiles: u64,
    /// Fused kernels launched. Matmuls and opaque calls are none.
    pub kernels: u64,
    /// Bytes taken for tensors and arenas, whether new or recycled.
    pub allocated_bytes: u64,
}

/// What this thread has had the engine do so far.
///
/// ```
/// use cranegrad::{Tensor, counters};
///
/// let x = Tensor::from_slice(&[1.0_f32, 2.0], [2])?;
/// let before = counters();
/// x.exp()?.add(1)?.log()?.to_vec::<f32>()?;
/// assert_eq!((counters() - before).kernels, 1);
/// # Ok::<(), cranegrad::Error>(())
/// ```
pub fn counters() -> Counters {
    COUNTERS.get()
}

/// Why this thread compiled again what had been compiled before: which part of the key or which
/// guard changed, from what to what. It gives the last 64 explanations, oldest first, and forgets
/// them.
///
/// ```
/// use cranegrad::{Tensor, jit, take_recompiles};
///
/// let double = jit(|x: &Tensor| x.mul(2));
/// double.call(&Tensor::from_slice(&[1.0_f32], [1])?)?;
/// double.call(&Tensor::from_slice(&[1.0_f64], [1])?)?;
/// let why = take_recompiles().pop().unwrap();
/// assert!(why.ends_with("the dtype of `args` changed from f32 to f64"), "{why}");
/// # Ok::<(), cranegrad::Error>(())
/// ```
pub fn take_recompiles() -> Vec<String> {
    RECOMPILES.take().into()
}

pub(crate) fn count(change: impl FnOnce(&mut Counters)) {
    let mut counters = COUNTERS.get();
    change(&mut counters);
    COUNTERS.set(counters);
}

pub(crate) fn note_recompile(explanation: String) {
    tracing::info!(reason = explanation, "recompiling");
    RECOMPILES.with_borrow_mut(|log| {
        log.drain(..(log.len() + 1).saturating_sub(MAX_RECOMPILES));
        log.push_back(explanation);
    });
}

impl Sub for Counters {
    type Output = Counters;

    fn sub(self, earlier: Counters) -> Counters {
        Counters {
            compiles: self.compiles.saturating_sub(earlier.compiles),
            kernels: self.kernels.saturating_sub(earlier.kernels),
            allocated_bytes: self.allocated_bytes.saturating_sub(earlier.allocated_bytes),
        }
    }
}
