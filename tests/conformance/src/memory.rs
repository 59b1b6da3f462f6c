//! Counting what the process allocates, pools and scratch included.

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicIsize};

/// Counting would slow a small step, so what is timed is not counted.
static IS_COUNTING: AtomicBool = AtomicBool::new(false);
static HELD: AtomicIsize = AtomicIsize::new(0);
static PEAK: AtomicIsize = AtomicIsize::new(0);
static TOTAL: AtomicIsize = AtomicIsize::new(0);

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

fn count(change: isize) {
    if IS_COUNTING.load(Relaxed) {
        PEAK.fetch_max(HELD.fetch_add(change, Relaxed).wrapping_add(change), Relaxed);
        TOTAL.fetch_add(change.max(0), Relaxed);
    }
}

// SAFETY: the system's allocator does all the work.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        count(layout.size() as isize);
        // SAFETY: the caller's promises are passed on.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, start: *mut u8, layout: Layout) {
        count(-(layout.size() as isize));
        // SAFETY: as above.
        unsafe { System.dealloc(start, layout) }
    }
}

/// In bytes.
pub struct Usage {
    /// The most that was held at once, beyond what was held before.
    pub peak: isize,
    pub total: isize,
}

pub fn usage_of<T, E>(work: impl FnOnce() -> Result<T, E>) -> Result<Usage, E> {
    [&HELD, &PEAK, &TOTAL].into_iter().for_each(|counter| counter.store(0, Relaxed));
    IS_COUNTING.store(true, Relaxed);
    let outcome = work();
    IS_COUNTING.store(false, Relaxed);
    outcome.map(|_| Usage { peak: PEAK.load(Relaxed), total: TOTAL.load(Relaxed) })
}
