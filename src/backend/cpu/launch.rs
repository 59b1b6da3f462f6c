//! A kernel with known sizes, and running its tasks.

use std::sync::{Mutex, PoisonError};

use super::code::{IndexFault, KernelFn};
use super::run::{Addresses, RunContext};
use super::stream;
use super::work::{Needs, Sizing};
use crate::error::Result;
use crate::lower::loops::IndexExt;
use crate::lower::plan::{BufferId, Launch, Plan, evaluate};
use crate::runtime::{activity, lock};

pub(super) struct KernelTasks {
    entry: KernelFn,
    count: usize,
    /// The values of the kernel's symbols.
    sizes: Vec<i64>,
    pub buffers: Vec<BufferId>,
    /// The buffers that may get non-temporal stores: none if all the kernel's data fits in cache.
    streamed: Vec<BufferId>,
    scratch_bytes: usize,
    work: i64,
}

/// The fault of the lowest task: the one that a single thread would have met first.
#[derive(Default)]
pub(super) struct FirstFault(Mutex<Option<(usize, IndexFault)>>);

impl KernelTasks {
    pub fn new(Sizing { plan, code, symbols, .. }: Sizing, launch: &Launch) -> Result<KernelTasks> {
        let kernel = &plan.kernels[launch.kernel];
        let sizes: Vec<_> =
            launch.sizes.iter().map(|size| evaluate(size, symbols)).collect::<Result<_>>()?;
        // A kernel may touch only a little of a large buffer, but does an operation for every few bytes.
        let work = launch.work.at(symbols).unwrap_or(i64::MAX);
        let bytes = plan.bytes_of(&launch.buffers, symbols)?.min((work as usize).saturating_mul(8));
        let streams = bytes > plan.thresholds.cached_bytes;
        let streamed = if streams { stream::only_stored(kernel) } else { Vec::new() };
        Ok(KernelTasks {
            entry: code.entry(launch.kernel),
            count: evaluate(&kernel.tasks, &sizes)? as usize,
            scratch_bytes: evaluate(code.scratch_bytes(launch.kernel), &sizes)? as usize,
            sizes,
            buffers: launch.buffers.clone(),
            streamed: streamed.into_iter().map(|argument| launch.buffers[argument]).collect(),
            work,
        })
    }

    pub fn needs(&self) -> Needs {
        let shared_work = if self.count > 1 { self.work } else { 0 };
        Needs { scratch_bytes: self.scratch_bytes, shared_work, ..Needs::default() }
    }

    /// # Safety
    /// As for [`SizedStep::run`](super::work::SizedStep::run).
    pub unsafe fn run(&self, context: &RunContext, faults: &FirstFault) {
        activity::count(|counters| counters.kernels += 1);
        let buffers = context.addresses.of(&self.buffers);
        let can_stream = |&buffer: &BufferId| {
            let start = context.addresses.get(buffer);
            // A result that lies over an operand would evict each line while it is being read.
            let sharing = self.buffers.iter().filter(|&&own| context.addresses.get(own) == start);
            stream::is_aligned(start) && sharing.count() == 1
        };
        let streams = !self.streamed.is_empty() && self.streamed.iter().all(can_stream);
        context.workers.run(self.count, &|worker, task| {
            // SAFETY: tasks are independent, and a worker runs one at a time in its own scratch.
            let fault = unsafe { self.run_one(&buffers, context.scratch(worker), task, streams) };
            faults.note(task, fault);
            if streams {
                stream::fence();
            }
        });
    }

    /// # Safety
    /// `task` must exist, and the buffers hold what it touches. Nothing else may be using the scratch.
    /// With `streams`, the contract of [`KernelFn`] applies.
    pub unsafe fn run_one(
        &self,
        buffers: &Addresses,
        scratch: *mut u8,
        task: usize,
        streams: bool,
    ) -> IndexFault {
        let mut fault = IndexFault::NONE;
        let (buffers, sizes) = (buffers.as_ptr(), self.sizes.as_ptr());
        // SAFETY: the kernel stays within its buffers and its scratch for these symbols.
        unsafe { (self.entry)(buffers, sizes, scratch, task, streams.into(), &mut fault) };
        fault
    }
}

impl FirstFault {
    /// Keeps `fault` if `task` is the lowest so far to have one. Says whether the task has one.
    pub fn note(&self, task: usize, fault: IndexFault) -> bool {
        let is_fault = fault.site().is_some();
        if is_fault {
            let mut first = lock(&self.0);
            *first = first.filter(|first| first.0 < task).or(Some((task, fault)));
        }
        is_fault
    }

    pub fn has_any(&self) -> bool {
        lock(&self.0).is_some()
    }

    pub fn into_result(self, plan: &Plan) -> Result<()> {
        let first = self.0.into_inner().unwrap_or_else(PoisonError::into_inner);
        let first = first.and_then(|(_, fault)| Some((fault.site()?, fault)));
        first.map_or(Ok(()), |(site, fault)| Err(plan.sites[site].error(fault.index, fault.bound)))
    }
}
