//! The threads that share one call's tasks.
//!
//! A step can take microseconds, which is less than waking a thread does. So a call asks the
//! current pool for helpers once, and they spin between steps until the call ends. The caller takes
//! tasks too, and never waits for a helper to arrive: a busy pool slows a call, but cannot block it.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicPtr, AtomicUsize};
use std::sync::{Arc, Mutex};

use smallvec::SmallVec;

use crate::runtime::float_mode::StandardFloats;
use crate::runtime::threads::Threads;
use crate::runtime::{lock, on_exit};

/// How many calls' helpers one thread may have waiting in the pool. While the host keeps the whole
/// pool busy none arrives, and each call would add to the queue.
const MAX_BACKLOG: usize = 16;

thread_local! {
    /// Each helper that this thread has asked for holds a clone, until it arrives.
    static ON_THE_WAY: Arc<()> = Arc::new(());
}

/// Gives `work(part)` for each of `parts`, in order, computed on the threads that kernels use. If the
/// parts depend on sizes alone, results do not depend on the number of threads. A panic in `work`
/// goes on in the caller.
pub fn in_parallel<P: Send, R: Send>(
    parts: impl IntoIterator<Item = P>,
    work: impl Fn(P) -> R + Sync,
) -> Vec<R> {
    let slots: Vec<_> = parts.into_iter().map(|part| Mutex::new((Some(part), None))).collect();
    Workers::gather(&Threads::for_work(slots.len() > 1)).run(slots.len(), &|_, number| {
        let (part, outcome) = &mut *lock(&slots[number]);
        *outcome = part.take().map(|part| catch_unwind(AssertUnwindSafe(|| work(part))));
    });
    let outcomes = slots.iter().filter_map(|slot| lock(slot).1.take());
    outcomes.map(|outcome| outcome.unwrap_or_else(|panic| resume_unwind(panic))).collect()
}

/// Runs a task. It gets the number of the worker that runs it, and the number of the task.
type Task<'a> = dyn Fn(usize, usize) + Sync + 'a;

pub(crate) struct Workers {
    slot: Option<Arc<JobSlot>>,
    size: usize,
}

/// Where the caller posts each job.
#[derive(Default)]
struct JobSlot {
    /// Odd while a job is posted, and [`DISMISSED`] once the call is over.
    round: AtomicUsize,
    job: AtomicPtr<Job<'static>>,
    /// How many helpers may be looking at the job.
    busy: AtomicUsize,
}

const DISMISSED: usize = usize::MAX - 1;

struct Job<'a> {
    task: &'a Task<'a>,
    /// Each worker has a range of tasks, the same in each step, so that it finds its rows in its own
    /// cache. When those are done, it takes from the others' ranges.
    ranges: SmallVec<[TaskRange; 8]>,
}

#[repr(align(64))]
struct TaskRange {
    next: AtomicUsize,
    end: usize,
}

impl Workers {
    pub fn gather(threads: &Threads) -> Workers {
        let size = threads.count();
        let is_worth_asking =
            |token: &Arc<()>| Arc::strong_count(token) <= MAX_BACKLOG * (size - 1);
        let slot = (size > 1 && ON_THE_WAY.with(is_worth_asking)).then(Arc::<JobSlot>::default);
        let (workers, caller) = (Workers { slot, size }, std::thread::current().id());
        for (worker, slot) in (1..size).zip(workers.slot.iter().cycle().cloned()) {
            let token = ON_THE_WAY.with(Arc::clone);
            let help = move || {
                drop(token);
                // A pool may run a job at once, and the caller would then wait for itself.
                if std::thread::current().id() != caller {
                    slot.help(worker);
                }
            };
            // A pool that panics sends no helper. The call goes on, as its tensors are in use.
            catch_unwind(AssertUnwindSafe(|| threads.spawn(help))).ok();
        }
        workers
    }

    pub fn members(&self) -> usize {
        self.size
    }

    /// Runs `task` once for each number below `tasks`, and returns when all are done.
    pub fn run(&self, tasks: usize, task: &Task) {
        let _floats = StandardFloats::enter();
        let Some(slot) = self.slot.as_ref().filter(|_| tasks > 1) else {
            return (0..tasks).for_each(|number| task(0, number));
        };
        let boundary = |worker: usize| (worker * tasks).div_ceil(self.size);
        let range = |worker| TaskRange { next: boundary(worker).into(), end: boundary(worker + 1) };
        let job = Job { task, ranges: (0..self.size).map(range).collect() };

        slot.job.store((&raw const job).cast_mut().cast(), SeqCst);
        slot.round.fetch_add(1, SeqCst);
        // The job is taken down before it is dropped, also if a task panics.
        let _posted = on_exit(|| {
            slot.round.fetch_add(1, SeqCst);
            wait_for(|| (slot.busy.load(SeqCst) == 0).then_some(()));
        });
        job.work(0);
    }
}

impl Drop for Workers {
    fn drop(&mut self) {
        if let Some(slot) = &self.slot {
            slot.round.store(DISMISSED, SeqCst);
        }
    }
}

impl JobSlot {
    fn help(&self, worker: usize) {
        let _floats = StandardFloats::enter();
        let mut done = 0;
        loop {
            let is_news = |&round: &usize| round == DISMISSED || (round % 2 == 1 && round != done);
            done = wait_for(|| Some(self.round.load(SeqCst)).filter(is_news));
            if done == DISMISSED {
                return;
            }
            self.busy.fetch_add(1, SeqCst);
            if self.round.load(SeqCst) == done {
                // SAFETY: the job was still posted after this helper counted itself busy, and the
                // caller keeps a job alive until it has taken it down and nobody is busy.
                unsafe { &*self.job.load(SeqCst) }.work(worker);
            }
            self.busy.fetch_sub(1, SeqCst);
        }
    }
}

impl Job<'_> {
    fn work(&self, worker: usize) {
        for range in self.ranges[worker..].iter().chain(&self.ranges[..worker]) {
            let claim = || Some(range.next.fetch_add(1, Relaxed)).filter(|&task| task < range.end);
            std::iter::from_fn(claim).for_each(|task| (self.task)(worker, task));
        }
    }
}

/// Spins for a short wait, and lets other threads have the core during a long one.
fn wait_for<T>(poll: impl Fn() -> Option<T>) -> T {
    let mut spins = 0_u32;
    loop {
        match poll() {
            Some(value) => return value,
            None if spins < 1 << 10 => std::hint::spin_loop(),
            None => std::thread::yield_now(),
        }
        spins = spins.saturating_add(1);
    }
}
