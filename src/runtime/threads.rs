//! Choosing the threads that programs run on.

use std::cell::RefCell;
use std::error::Error;
use std::fmt;
use std::panic::catch_unwind;
use std::sync::{Arc, Mutex, OnceLock};

use crate::error::{Result, ensure, error};
use crate::runtime::{lock, on_exit};

/// Far more than any machine has, and few enough to give each its scratch.
const MAX_THREADS: usize = 4096;

static DEFAULT: Mutex<Option<Threads>> = Mutex::new(None);

thread_local! {
    static INSTALLED: RefCell<Option<Threads>> = const { RefCell::new(None) };
}

type PoolJob = Box<dyn FnOnce() + Send>;

/// The threads that share the work of a call: the caller, and helpers from a pool.
///
/// Unless told otherwise, cranegrad uses rayon's current pool. That is the global one, which
/// `RAYON_NUM_THREADS` sizes, or the host's own within its `install`. No result depends on the choice.
/// Where the global pool cannot start its threads, the caller does all the work.
///
/// ```
/// use cranegrad::{Tensor, Threads};
///
/// let sum = || Tensor::arange(1_000_000)?.sum_all()?.item::<i64>();
/// let own = Threads::lent(3, |job| drop(std::thread::spawn(job)))?;
/// assert_eq!(own.install(sum)?, Threads::new(1)?.install(sum)?);
/// # Ok::<(), cranegrad::Error>(())
/// ```
#[derive(Clone)]
pub struct Threads {
    count: usize,
    /// Starts a job on another thread. Without it, rayon's current pool does.
    spawn: Option<Arc<dyn Fn(PoolJob) + Send + Sync>>,
}

impl Threads {
    /// So many threads, counting the caller. The others are started now, and end with the last clone.
    pub fn new(count: usize) -> Result<Threads> {
        let alone = Threads::lent(count, drop)?;
        if count == 1 {
            return Ok(alone);
        }
        let builder = rayon::ThreadPoolBuilder::new().num_threads(count - 1);
        let pool = builder.thread_name(|number| format!("cranegrad-{number}")).build();
        let pool =
            pool.map_err(|cause| error!(OutOfMemory, "cannot start {count} threads: {cause}"))?;
        Threads::lent(count, move |job| pool.spawn(job))
    }

    /// So many threads, counting the caller, from a pool of the host's.
    ///
    /// `spawn` is to run a job on another thread, and not to wait for it. A job helps until its call
    /// ends. One that starts late or never, as after a panic in `spawn`, only slows the call,
    /// since the caller does all that is left.
    pub fn lent(
        count: usize,
        spawn: impl Fn(Box<dyn FnOnce() + Send>) + Send + Sync + 'static,
    ) -> Result<Threads> {
        let is_legal = (1..=MAX_THREADS).contains(&count);
        ensure!(
            is_legal,
            Argument,
            "the number of threads must be from 1 to {MAX_THREADS}, not {count}"
        );
        Ok(Threads { count, spawn: Some(Arc::new(spawn)) })
    }

    /// The threads that a call from this thread would use now.
    pub fn current() -> Threads {
        let installed = INSTALLED.try_with(|own| own.borrow().clone()).ok().flatten();
        let chosen = installed.or_else(|| lock(&DEFAULT).clone());
        chosen.unwrap_or_else(|| Threads { count: rayon_threads(), spawn: None })
    }

    /// How many there are, counting the caller.
    pub fn count(&self) -> usize {
        self.count
    }

    /// Runs `work` on this thread, and has the programs that it runs use these.
    pub fn install<R>(&self, work: impl FnOnce() -> R) -> R {
        let outer = INSTALLED.replace(Some(self.clone()));
        let _restore = on_exit(|| INSTALLED.set(outer));
        work()
    }

    /// Has the whole process use these, outside any [`install`](Threads::install).
    pub fn set_default(self) {
        let earlier = lock(&DEFAULT).replace(self);
        drop(earlier);
    }

    /// The current threads if the work `is_parallel`, and otherwise the caller alone.
    pub(crate) fn for_work(is_parallel: bool) -> Threads {
        if is_parallel { Threads::current() } else { Threads { count: 1, spawn: None } }
    }

    pub(crate) fn spawn(&self, job: impl FnOnce() + Send + 'static) {
        match &self.spawn {
            Some(spawn) => spawn(Box::new(job)),
            None => rayon::spawn(job),
        }
    }
}

/// The size of rayon's current pool, or 1 if that is the global one and cannot start.
fn rayon_threads() -> usize {
    static HAS_GLOBAL_POOL: OnceLock<bool> = OnceLock::new();
    let is_in_pool = rayon::current_thread_index().is_some();
    if is_in_pool || *HAS_GLOBAL_POOL.get_or_init(start_global_pool) {
        rayon::current_num_threads()
    } else {
        1
    }
}

/// Whether the global pool runs. Left to start it at its first use, rayon panics if it cannot.
fn start_global_pool() -> bool {
    match rayon::ThreadPoolBuilder::new().build_global() {
        Ok(()) => true,
        // The source is the system's refusal.
        Err(error) if error.source().is_some() => false,
        // The host has tried before. Only a panic tells that it failed.
        Err(_) => catch_unwind(rayon::current_num_threads).is_ok(),
    }
}

impl fmt::Debug for Threads {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Threads").field("count", &self.count).finish_non_exhaustive()
    }
}
