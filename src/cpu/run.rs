//! One run of a plan: its memory, and its steps in order.

use std::sync::{Arc, Mutex};

use smallvec::SmallVec;

use super::code::{Code, Fault};
use super::given::Given;
use super::guards::Guards;
use super::schedule::{Schedule, Work};
use crate::activity;
use crate::error::Result;
use crate::memory::{Array, Buffer, Dims, lock};
use crate::plan::{BufferId, Foreign, Home, Launch, Opaque, Outcome, Plan, Step};
use crate::team::Team;

/// The address of each buffer of a plan, during one run.
pub(super) struct Addresses(SmallVec<[*mut u8; 64]>);

// SAFETY: the addresses are only handed to tasks, and no task touches what another writes.
unsafe impl Sync for Addresses {}

struct Run<'a> {
    plan: &'a Plan,
    code: &'a Code,
    schedule: &'a Schedule,
    given: Given<'a>,
    /// The buffers that outlive the run, or may.
    own: SmallVec<[Option<Arc<Buffer>>; 64]>,
    /// After the buffers comes the scratch of the team's members.
    addresses: Addresses,
    guards: Option<Guards>,
}

/// # Safety
/// `code` and `schedule` must be those of `plan`, `inputs` must have been bound to its interface
/// with the schedule's symbols, and no other array may be on the buffer of one that it overwrites.
pub(super) unsafe fn run(
    plan: &Plan,
    code: &Code,
    schedule: &Schedule,
    inputs: &mut [Array],
) -> Result<Vec<Array>> {
    let members = Team::size(schedule.is_parallel);
    let scratch_bytes = schedule.scratch_bytes.saturating_mul(members);
    let memory = Buffer::new(schedule.arena.bytes.saturating_add(scratch_bytes))?;
    let (margin, mut guards) = (schedule.arena.margin, None);
    if margin > 0 {
        let input_bytes =
            inputs.iter_mut().map(|input| input.surround(margin)).collect::<Result<Vec<_>>>()?;
        guards = Some(Guards::new(plan, schedule, &input_bytes, members)?);
    }
    let (given, own, addresses) = (Given::new(inputs), SmallVec::new(), Addresses(SmallVec::new()));
    let mut run = Run { plan, code, schedule, given, own, addresses, guards };
    for (buffer, home) in schedule.arena.homes.iter().enumerate() {
        let own = if let Home::Own(bytes) = *home { Some(Buffer::new(bytes)?) } else { None };
        run.addresses.0.push(match (home, &own) {
            (_, Some(own)) => own.as_ptr().wrapping_add(margin),
            (Home::Input, _) => run.given.get(buffer).as_ptr().cast_mut(),
            (Home::Arena(offset), _) => memory.as_ptr().wrapping_add(offset + margin),
            _ => std::ptr::null_mut(),
        });
        run.own.push(own.map(Arc::new));
    }
    run.addresses.0.push(memory.as_ptr().wrapping_add(schedule.arena.bytes));

    // SAFETY: the caller vouches for the inputs and the symbols, and each address is that of a live
    // buffer of the planned size.
    if let Err(error) = unsafe { run.steps(members) } {
        return run.given.undo().and(Err(error));
    }
    let results = plan.results[..plan.outputs].iter().zip(&schedule.result_dims);
    // SAFETY: the steps wrote every element of each result, in row-major order, and have finished.
    Ok(results.map(|(&(buffer, _), dims)| unsafe { run.row_major(buffer, dims.clone()) }).collect())
}

impl Run<'_> {
    /// # Safety
    /// As for [`run`], and the addresses must be ready, with scratch for this many `members`.
    unsafe fn steps(&mut self, members: usize) -> Result<()> {
        let mut team = None;
        for (step, work) in self.plan.steps.iter().zip(&self.schedule.steps) {
            let gather = || Team::gather(members);
            // SAFETY: the caller vouches for the memory, and the steps run in order.
            unsafe {
                self.guards.iter_mut().for_each(|guards| guards.before(step, &self.addresses));
                match (step, work) {
                    (Step::Launch(launch), Work::Tasks(tasks, sizes)) => {
                        self.launch(launch, *tasks, sizes, team.get_or_insert_with(gather))?;
                    }
                    (Step::Product(product), Work::Tiles(tiling)) => {
                        let buffers = self.addresses.of(&product.buffers());
                        let team = team.get_or_insert_with(gather);
                        team.run(tiling.tasks(), &|_, task| tiling.run(task, &buffers));
                    }
                    (Step::Call(call), Work::Call) => {
                        // The callee may want the pool's threads for itself.
                        team = None;
                        self.call(call)?;
                    }
                    _ => unreachable!("a schedule matches its plan"),
                }
                self.guards.iter().try_for_each(|guards| guards.after(step, &self.addresses))?;
            }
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
    unsafe fn call(&mut self, step: &Opaque) -> Result<()> {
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
        let mut in_place = Vec::new();
        for (&result, outcome) in
            step.results.iter().zip(Foreign::call(&step.call, &operands, symbols)?)
        {
            match outcome {
                Outcome::Patched(operand, patch)
                    if step.donated.contains(&step.operands[operand].view.buffer) =>
                {
                    in_place.push((
                        step.operands[operand].view.buffer,
                        operands[operand].dims().into(),
                        patch,
                        result,
                    ));
                }
                outcome => drop(self.given.put(result, outcome.whole(&operands)?)),
            }
        }
        // They share the buffers that are about to be patched, which would then be copied.
        drop(operands);
        for (base, dims, patch, result) in in_place {
            self.given.patch(base, dims, patch, result)?;
        }
        for &result in &step.results {
            self.addresses.0[result] = self.given.get(result).as_ptr().cast_mut();
        }
        Ok(())
    }

    /// # Safety
    /// All earlier steps must have finished, `tasks` and `sizes` must be the schedule's for this
    /// launch, and the scratch must have room for all of `team`.
    unsafe fn launch(
        &self,
        launch: &Launch,
        tasks: usize,
        sizes: &[i64],
        team: &Team,
    ) -> Result<()> {
        activity::count(|counters| counters.kernels += 1);
        let (entry, schedule) = (self.code.entry(launch.kernel), self.schedule);
        let (buffers, all) = (self.addresses.of(&launch.buffers), &self.addresses);
        // The fault of the lowest task is the one that a single thread would have met first.
        let first_fault = Mutex::new(None::<(usize, Fault)>);
        team.run(tasks, &|member, task| {
            let scratch = all.scratch().wrapping_add(member * schedule.scratch_bytes);
            let mut fault = Fault::NONE;
            // SAFETY: the kernel stays within its buffers for these symbols, its tasks are
            // independent, and a member runs one task at a time in its own scratch.
            unsafe { entry(buffers.as_ptr(), sizes.as_ptr(), scratch, task, &mut fault) };
            if fault.site().is_some() {
                let mut first = lock(&first_fault);
                *first = first.filter(|first| first.0 < task).or(Some((task, fault)));
            }
        });
        let first_fault = lock(&first_fault).and_then(|(_, fault)| Some((fault.site()?, fault)));
        first_fault.map_or(Ok(()), |(site, fault)| {
            Err(self.plan.sites[site].error(fault.index, fault.bound))
        })
    }
}

impl Addresses {
    pub fn get(&self, position: usize) -> *mut u8 {
        self.0[position]
    }

    fn of(&self, buffers: &[BufferId]) -> Addresses {
        Addresses(buffers.iter().map(|&buffer| self.0[buffer]).collect())
    }

    pub fn scratch(&self) -> *mut u8 {
        self.0[self.0.len() - 1]
    }

    fn as_ptr(&self) -> *const *mut u8 {
        self.0.as_ptr()
    }
}
