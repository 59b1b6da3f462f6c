//! A kernel with known sizes, and running its tasks.

use std::sync::Mutex;

use super::code::{Entry, Fault};
use super::run::{Addresses, RunContext};
use super::stream;
use super::work::{Needs, Sizing};
use crate::error::Result;
use crate::lower::loops::IndexExt;
use crate::lower::plan::{BufferId, Launch, Plan, evaluate};
use crate::runtime::{activity, lock};

pub(super) struct Tasks {
    entry: Entry,
    count: usize,
    /// The values of the kernel's symbols.
    sizes: Vec<i64>,
    pub buffers: Vec<BufferId>,
    /// The buffers that it would store to past the cache. There are none if all of it fits.
    streamed: Vec<BufferId>,
    scratch_bytes: usize,
    work: i64,
}

/// The fault of the lowest task: the one that a single thread would have met first.
#[derive(Default)]
pub(super) struct FirstFault(Mutex<Option<(usize, Fault)>>);

impl Tasks {
    pub fn new(Sizing { plan, code, symbols }: Sizing, launch: &Launch) -> Result<Tasks> {
        let sizes = launch.sizes.iter().map(|size| evaluate(size, symbols));
        let (sizes, kernel) = (sizes.collect::<Result<Vec<_>>>()?, &plan.kernels[launch.kernel]);
        // It may touch only a little of a large buffer, but does an operation for every few bytes.
        let work = launch.work.at(symbols).unwrap_or(i64::MAX);
        let bytes = plan.bytes_of(&launch.buffers, symbols)?.min((work as usize).saturating_mul(8));
        let streams = bytes > plan.thresholds.cached_bytes;
        let streamed = streams.then(|| stream::only_stored(kernel)).into_iter().flatten();
        Ok(Tasks {
            entry: code.entry(launch.kernel),
            count: evaluate(&kernel.tasks, &sizes)? as usize,
            scratch_bytes: evaluate(code.scratch_bytes(launch.kernel), &sizes)? as usize,
            sizes,
            buffers: launch.buffers.clone(),
            streamed: streamed.map(|argument| launch.buffers[argument]).collect(),
            work,
        })
    }

    pub fn needs(&self) -> Needs {
        let shared_work = if self.count > 1 { self.work } else { 0 };
        Needs { scratch_bytes: self.scratch_bytes, shared_work, ..Needs::default() }
    }

    /// # Safety
    /// As for [`Work::run`](super::work::Work::run).
    pub unsafe fn run(&self, context: &RunContext, faults: &FirstFault) {
        activity::count(|counters| counters.kernels += 1);
        let buffers = context.addresses.of(&self.buffers);
        let is_aligned = |&buffer: &BufferId| stream::is_aligned(context.addresses.get(buffer));
        let streams = !self.streamed.is_empty() && self.streamed.iter().all(is_aligned);
        context.workers.run(self.count, &|member, task| {
            // SAFETY: tasks are independent, and a member runs one at a time in its own scratch.
            let fault = unsafe { self.run_one(&buffers, context.scratch(member), task, streams) };
            faults.note(task, fault);
            if streams {
                stream::fence();
            }
        });
    }

    /// # Safety
    /// `task` must exist, and the buffers hold what it touches. Nothing else may be using the scratch.
    /// If it `streams`, the contract of [`Entry`] applies.
    pub unsafe fn run_one(
        &self,
        buffers: &Addresses,
        scratch: *mut u8,
        task: usize,
        streams: bool,
    ) -> Fault {
        let mut fault = Fault::NONE;
        // SAFETY: the kernel stays within its buffers and its scratch for these symbols.
        unsafe {
            (self.entry)(
                buffers.as_ptr(),
                self.sizes.as_ptr(),
                scratch,
                task,
                streams.into(),
                &mut fault,
            )
        };
        fault
    }
}

impl FirstFault {
    /// Says whether `fault` is one.
    pub fn note(&self, task: usize, fault: Fault) -> bool {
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
        let first = lock(&self.0).and_then(|(_, fault)| Some((fault.site()?, fault)));
        first.map_or(Ok(()), |(site, fault)| Err(plan.sites[site].error(fault.index, fault.bound)))
    }
}
