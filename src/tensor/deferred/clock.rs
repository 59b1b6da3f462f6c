//! Each thread's clock, which counts deferred operations and allocated bytes. It bounds how large a
//! deferred graph grows, and how much memory that pins.

use std::cell::Cell;

use cranegrad_ir::Type;

use crate::runtime::activity::counters;

/// About how much memory a deferred operation takes itself.
pub(super) const OP_BYTES: u64 = 512;
/// Work may wait while its thread takes this much memory: the least for a small result, and the most for
/// a large one, which costs more to store.
pub(crate) const MIN_WAIT_BYTES: u64 = 16 << 20;
const MAX_WAIT_BYTES: u64 = 256 << 20;
const WAIT_PER_BYTE: u64 = 64;
const MAX_WAIT_OPS: u64 = 1 << 14;

thread_local! {
    static OPS: Cell<u64> = const { Cell::new(0) };
    /// The bytes of the lazy values that this thread has taken over from others.
    static RECEIVED: Cell<u64> = const { Cell::new(0) };
    /// The count of operations when deferred work last ran.
    static LAST_RUN: Cell<u64> = const { Cell::new(0) };
}

/// A reading of one thread's clock. A reading from another thread may be ahead of this one's clock.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct ClockTime {
    ops: u64,
    bytes: u64,
}

impl ClockTime {
    pub fn now() -> ClockTime {
        let (ops, allocated) = (OPS.get(), counters().allocated_bytes);
        ClockTime {
            ops,
            bytes: allocated.wrapping_add(RECEIVED.get()).wrapping_add(ops * OP_BYTES),
        }
    }

    /// The memory that its thread had taken by then.
    pub fn bytes(self) -> u64 {
        self.bytes
    }

    /// Counts an operation that is deferred now, and gives its time.
    pub(super) fn tick() -> ClockTime {
        let now = ClockTime::now();
        OPS.set(now.ops + 1);
        now
    }

    /// Whether a result that was made at this time should no longer wait to be read.
    pub fn is_overdue(self) -> bool {
        ClockTime::now().bytes.abs_diff(self.bytes) > MIN_WAIT_BYTES
    }

    /// Whether work that began at this time, and has come to a value of the type `ty`, must run
    /// before more is added to it.
    pub(super) fn is_too_old(self, now: ClockTime, ty: &Type) -> bool {
        let waited = now.bytes.abs_diff(self.bytes);
        let limit = || bytes_of(ty).saturating_mul(WAIT_PER_BYTE).min(MAX_WAIT_BYTES);
        now.ops.abs_diff(self.ops) > MAX_WAIT_OPS || (waited > MIN_WAIT_BYTES && waited > limit())
    }

    pub(super) fn is_before_last_run(self) -> bool {
        self.ops < LAST_RUN.get()
    }
}

pub(super) fn note_run() {
    LAST_RUN.set(OPS.get());
}

pub(super) fn note_received(ty: &Type) {
    RECEIVED.set(RECEIVED.get().wrapping_add(bytes_of(ty)));
}

/// The bytes of a value of the type `ty`, whose sizes are static.
pub(super) fn bytes_of(ty: &Type) -> u64 {
    ty.numel().constant() as u64 * ty.dtype.bytes() as u64
}

/// A number that is not 0, and is different for each thread that is running.
pub(crate) fn this_thread() -> usize {
    OPS.with(|ops| std::ptr::from_ref(ops).addr())
}
