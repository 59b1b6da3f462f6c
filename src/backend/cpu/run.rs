//! One run of a plan: its memory, and its steps in order.

use std::sync::Arc;

use smallvec::SmallVec;

use super::guards::Guards;
use super::launch::FirstFault;
use super::schedule::Schedule;
use super::stream;
use super::work::SizedStep;
use crate::backend::given::Given;
use crate::error::Result;
use crate::lower::plan::{BufferId, Home, OpaqueCall, Plan, Step};
use crate::runtime::device::Device;
use crate::runtime::memory::{Array, Buffer, Dims};
use crate::runtime::threads::Threads;
use crate::runtime::workers::Workers;

/// The address of each buffer of a plan, during one run.
#[derive(Clone)]
pub(super) struct Addresses(SmallVec<[*mut u8; 64]>);

// SAFETY: the addresses are only handed to tasks, and no task touches what another writes.
unsafe impl Sync for Addresses {}

/// What a step is run with.
pub(super) struct RunContext<'a> {
    pub workers: &'a Workers,
    pub addresses: &'a Addresses,
    pub schedule: &'a Schedule,
    /// The start of the schedule's arena.
    pub arena: *mut u8,
    /// Those of the whole run, in a loop too.
    pub inputs: &'a [Array],
}

// SAFETY: as for the addresses, of which the arena's is one more.
unsafe impl Sync for RunContext<'_> {}

struct PlanRun<'a> {
    plan: &'a Plan,
    schedule: &'a Schedule,
    given: Given<'a>,
    /// The buffers that outlive the run, or may.
    own: SmallVec<[Option<Arc<Buffer>>; 64]>,
    /// After the buffers comes the address of the scratch: each worker's own, and then what they share.
    addresses: Addresses,
    guards: Option<Guards>,
}

/// # Safety
/// `schedule` must be that of `plan`, with its code alive, `inputs` must have been bound to its interface
/// with the schedule's symbols, and no other array may be on the buffer of one that it overwrites.
pub(super) unsafe fn run(
    plan: &Plan,
    schedule: &Schedule,
    inputs: &mut [Array],
    destinations: &[Array],
) -> Result<Vec<Array>> {
    plan.interface.admit(inputs, &schedule.symbols)?;
    let threads = Threads::for_work(schedule.shared_work >= plan.thresholds.shared_work);
    let worker_count = threads.count();
    let margin = schedule.arena.margin;
    let mut guards = None;
    if margin > 0 {
        let input_bytes =
            inputs.iter_mut().map(|input| input.surround(margin)).collect::<Result<Vec<_>>>()?;
        guards = Some(Guards::new(plan, schedule, &input_bytes)?);
    }
    // Streaming changes the order of some sums, so it must not depend on where an output lies.
    let recycled = plan.recycled(inputs, |input| stream::is_aligned(input.as_ptr()));
    let (given, own, addresses) = (Given::new(inputs), SmallVec::new(), Addresses(SmallVec::new()));
    let mut run = PlanRun { plan, schedule, given, own, addresses, guards };
    let holder = |buffer: BufferId| recycled.get(&buffer).copied().unwrap_or(buffer);
    let homes = || (0..plan.buffers.len()).map(|buffer| schedule.arena.homes[holder(buffer)]);
    for (buffer, home) in homes().enumerate() {
        let Home::Own(bytes) = home else {
            run.own.push(None);
            continue;
        };
        let mut wanted =
            plan.results.iter().zip(destinations).filter(|((own, _), _)| *own == buffer);
        let dtype = plan.buffers[buffer].dtype;
        let lent = wanted.find_map(|(_, destination)| destination.destination(dtype, bytes));
        run.own.push(Some(lent.map_or_else(|| Buffer::new(bytes).map(Arc::new), Ok)?));
    }
    // The arena is allocated last, since it would take any block that the own buffers were looking for.
    let bytes = schedule.arena.bytes.saturating_add(schedule.all_scratch_bytes(worker_count));
    let memory = Buffer::transient(None, bytes)?;
    for (buffer, home) in homes().enumerate() {
        run.addresses.0.push(match (home, &run.own[buffer]) {
            (_, Some(own)) => own.as_ptr().wrapping_add(margin),
            (Home::Input, _) => run.given.get(holder(buffer)).as_ptr().cast_mut(),
            (Home::Arena(offset), _) => memory.as_ptr().wrapping_add(offset + margin),
            _ => std::ptr::null_mut(),
        });
    }
    run.addresses.0.push(memory.as_ptr().wrapping_add(schedule.arena.bytes));

    // SAFETY: the caller vouches for the inputs and the symbols, and each address is that of a live
    // buffer of the planned size.
    if let Err(error) = unsafe { run.steps(&threads, memory.as_ptr()) } {
        return run.given.undo().and(Err(error));
    }
    let results = plan.results[..plan.outputs].iter().zip(&schedule.result_dims);
    // SAFETY: the steps wrote every element of each result, in row-major order, and have finished.
    Ok(results
        .map(|(&(buffer, _), dims)| unsafe { run.row_major(holder(buffer), dims.clone()) })
        .collect())
}

impl PlanRun<'_> {
    /// # Safety
    /// As for [`run`], and the addresses must be ready, with scratch for each of `threads`.
    unsafe fn steps(&mut self, threads: &Threads, arena: *mut u8) -> Result<()> {
        let (plan, schedule, mut workers) = (self.plan, self.schedule, None);
        for (number, step) in plan.steps.iter().enumerate() {
            if let Step::Call(call) = step {
                // The callee may want the pool's threads for itself.
                workers = None;
                // SAFETY: the steps run in order.
                plan.timed(number, &schedule.symbols, || unsafe { self.call(call) })?;
                continue;
            }
            let workers = workers.get_or_insert_with(|| Workers::gather(threads));
            let (addresses, inputs) = (&self.addresses, self.given.inputs());
            let context = RunContext { workers, addresses, schedule, arena, inputs };
            // SAFETY: the caller vouches for the memory, and the steps run in order.
            unsafe { context.step(plan, number, &mut self.guards)? };
        }
        Ok(())
    }

    /// # Safety
    /// `buffer` must be an input, an own or a returned one, whose last writer has finished, and the
    /// dims must have as many elements as it has.
    unsafe fn row_major(&self, buffer: BufferId, dims: Dims) -> Array {
        match &self.own[buffer] {
            // SAFETY: by the caller's promise, the buffer is full and is not written again.
            Some(own) => unsafe {
                let (dtype, margin) = (self.plan.buffers[buffer].dtype, self.schedule.arena.margin);
                Array::from_buffer(own.clone(), dtype, dims).shifted(margin / dtype.bytes())
            },
            None => self.given.get(buffer).reshaped(dims).expect("a row-major array"),
        }
    }

    /// # Safety
    /// All earlier steps must have finished.
    unsafe fn call(&mut self, step: &OpaqueCall) -> Result<()> {
        let symbols = &self.schedule.symbols;
        let mut operands = Vec::new();
        for window in &step.operands {
            let (buffer, (dims, strides, offset)) = (window.view.buffer, window.at(symbols)?);
            // SAFETY: a plan writes to no buffer once it has lent it, and its views stay within
            // their buffers.
            operands.push(unsafe {
                match self.own[buffer] {
                    Some(_) => self
                        .row_major(buffer, Dims::from_elem(0, 1))
                        .rearranged(dims, strides, offset),
                    None => self.given.get(buffer).rearranged(dims, strides, offset),
                }
            });
        }
        self.given.call(step, operands, symbols, Device::Cpu)?;
        for &result in &step.results {
            self.addresses.0[result] = self.given.get(result).as_ptr().cast_mut();
        }
        Ok(())
    }
}

impl RunContext<'_> {
    /// Runs a step that is no opaque call.
    ///
    /// # Safety
    /// The schedule and the guards must be those of `plan`, and the contract of [`SizedStep::run`] applies.
    pub unsafe fn step(
        &self,
        plan: &Plan,
        number: usize,
        guards: &mut Option<Guards>,
    ) -> Result<()> {
        // SAFETY: by the caller's promise.
        unsafe {
            guards.iter_mut().for_each(|guards| guards.before(&plan.steps[number], self));
            plan.timed(number, &self.schedule.symbols, || match &self.schedule.steps[number] {
                SizedStep::Loop(own) => own.run(self),
                work => {
                    let faults = FirstFault::default();
                    work.run(self, &faults);
                    faults.into_result(plan)
                }
            })?;
            guards.iter().try_for_each(|guards| guards.after(&plan.steps[number], self))
        }
    }

    /// The scratch of one worker.
    pub fn scratch(&self, worker: usize) -> *mut u8 {
        self.addresses.scratch().wrapping_add(worker * self.schedule.scratch_bytes)
    }

    /// The scratch that the workers share.
    pub fn shared(&self) -> *mut u8 {
        self.scratch(self.workers.members())
    }
}

impl cranegrad_kernels::Workers for RunContext<'_> {
    fn count(&self) -> usize {
        self.workers.members()
    }

    unsafe fn run(&self, tasks: usize, task: &dyn Fn(usize, *mut u8)) {
        struct Shared<'a>(&'a dyn Fn(usize, *mut u8));
        // SAFETY: the caller vouches that the task may run on several threads at once.
        unsafe impl Sync for Shared<'_> {}
        impl Shared<'_> {
            fn call(&self, number: usize, scratch: *mut u8) {
                (self.0)(number, scratch)
            }
        }
        let shared = Shared(task);
        self.workers.run(tasks, &|worker, number| shared.call(number, self.scratch(worker)));
    }
}

impl FromIterator<*mut u8> for Addresses {
    fn from_iter<I: IntoIterator<Item = *mut u8>>(addresses: I) -> Addresses {
        Addresses(addresses.into_iter().collect())
    }
}

impl Addresses {
    pub fn get(&self, position: usize) -> *mut u8 {
        self.0[position]
    }

    pub fn set(&mut self, position: usize, address: *mut u8) {
        self.0[position] = address;
    }

    pub fn of(&self, buffers: &[BufferId]) -> Addresses {
        buffers.iter().map(|&buffer| self.0[buffer]).collect()
    }

    pub fn scratch(&self) -> *mut u8 {
        self.0[self.0.len() - 1]
    }

    pub fn as_ptr(&self) -> *const *mut u8 {
        self.0.as_ptr()
    }
}
