//! Handing a run's launches to the driver.
//!
//! From a schedule's second run on, the launches between two points at which anything else happens are one
//! graph. Addresses and scalars may change from run to run, so the arguments that have changed are set anew.

use std::collections::hash_map::Entry;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};

use rustc_hash::FxHashMap;

use crate::error::Result;
use crate::runtime::driver::{Gpu, Graph, Launch};
use crate::runtime::{lock, profile};

/// The graphs of one schedule.
#[derive(Default)]
pub(super) struct Graphs {
    has_run: AtomicBool,
    /// By how many launches come before each in a run.
    recorded: Mutex<FxHashMap<usize, Recorded>>,
}

struct Recorded {
    graph: Box<dyn Graph>,
    /// Its launches, with the arguments that it has now.
    launches: Vec<Launch>,
}

pub(super) struct Queue<'a> {
    gpu: &'a Gpu,
    /// Without these, each launch starts at once.
    graphs: Option<&'a Graphs>,
    pending: Vec<Launch>,
    /// How many launches have started.
    pub started: usize,
}

impl<'a> Queue<'a> {
    pub fn new(gpu: &'a Gpu, graphs: &'a Graphs) -> Queue<'a> {
        let is_warm = graphs.has_run.swap(true, Ordering::Relaxed) && !profile::is_on();
        Queue { gpu, graphs: is_warm.then_some(graphs), pending: Vec::new(), started: 0 }
    }

    pub fn is_immediate(&self) -> bool {
        self.graphs.is_none()
    }

    /// Drops what is pending, and has later launches start at once.
    pub fn abandon(&mut self) {
        self.graphs = None;
        self.pending.clear();
    }

    /// # Safety
    /// It must be safe to start `launch` after those before it, up to the next [flush](Queue::flush). Each run of
    /// the schedule must push the same kernels, and flush at the same points.
    pub unsafe fn push(&mut self, launch: Launch) -> Result<()> {
        self.pending.push(launch);
        if self.is_immediate() { self.flush() } else { Ok(()) }
    }

    /// Starts what is pending.
    pub fn flush(&mut self) -> Result<()> {
        let pending = std::mem::take(&mut self.pending);
        let count = pending.len();
        match (&pending[..], self.graphs) {
            ([], _) => {}
            ([_, _, ..], Some(graphs)) => {
                let mut recorded = lock(&graphs.recorded);
                let own = match recorded.entry(self.started) {
                    Entry::Occupied(entry) => entry.into_mut().updated(pending)?,
                    Entry::Vacant(entry) => {
                        let graph = self.gpu.driver.record(&pending)?;
                        entry.insert(Recorded { graph, launches: pending })
                    }
                };
                // SAFETY: the graph now has the launches that `push` was promised to be safe.
                unsafe { own.graph.launch()? }
            }
            // SAFETY: `push` was promised that.
            ([only, ..], _) => unsafe { only.function.launch(only.shape, &only.arguments)? },
        }
        self.started += count;
        Ok(())
    }
}

impl Recorded {
    fn updated(&mut self, launches: Vec<Launch>) -> Result<&mut Recorded> {
        assert_eq!(launches.len(), self.launches.len(), "each run flushes at the same points");
        for (number, (old, new)) in self.launches.iter_mut().zip(launches).enumerate() {
            if old.arguments != new.arguments {
                self.graph.replace(number, &new)?;
                *old = new;
            }
        }
        Ok(self)
    }
}
