//! The steps of a scan, in one arena. A step binds and allocates nothing: it only moves addresses.

use std::ops::Range;

use cranegrad_ir::{Guard, Scan};

use super::Executable;
use super::launch::FirstFault;
use super::run::{Addresses, RunContext};
use super::schedule::Schedule;
use super::stream;
use crate::error::Result;
use crate::lower::plan::{BufferId, Home};
use crate::runtime::memory::{Array, Buffer};
use crate::runtime::profile;
use crate::runtime::threads::Threads;
use crate::runtime::workers::Workers;

/// What a scan has reached.
pub(crate) struct Progress<'a> {
    pub scan: &'a Scan,
    pub carries: &'a mut [Array],
    pub sequences: &'a [Array],
    pub shared: &'a [Array],
    pub outputs: &'a mut [Array],
    /// The steps that are left. They end at the length.
    pub steps: Range<usize>,
}

/// The positions of a row-major array along dim 0.
#[derive(Clone, Copy)]
struct Rows {
    start: *mut u8,
    bytes: usize,
}

impl Rows {
    fn of(array: &Array, len: usize) -> Rows {
        assert!(
            array.is_row_major() && array.dims()[0] == len,
            "a sequence has a row for each step"
        );
        Rows { start: array.as_ptr().cast_mut(), bytes: array.row(0).bytes() }
    }

    fn at(self, position: usize) -> *mut u8 {
        self.start.wrapping_add(position * self.bytes)
    }
}

impl Executable {
    /// Whether [`Self::repeat`] can take this scan on, with this as its body.
    pub fn can_repeat(
        &self,
        Progress { carries, sequences, shared, steps, .. }: &Progress,
    ) -> bool {
        let plan = &self.plan;
        let mut checked = plan.interface.preconditions.iter().flat_map(|own| own.params());
        steps.len() > 1
            && self.margin == 0
            && plan.calls().next().is_none()
            && plan.overwritten.iter().all(|window| window.view.buffer < carries.len())
            && checked.all(|&input| input >= carries.len() + sequences.len())
            && carries
                .iter()
                .chain(*sequences)
                .chain(*shared)
                .all(|operand| operand.gpu().is_none())
    }

    /// Takes the steps that are left. After an error, the carries and the outputs must be dropped.
    pub fn repeat(&self, progress: Progress, sizes: &[i64]) -> Result<()> {
        assert!(self.can_repeat(&progress), "the body needs a whole run for each step");
        let Progress { scan, carries, sequences, shared, outputs, steps } = progress;
        carries.iter_mut().chain(&mut *outputs).try_for_each(Array::make_exclusive)?;
        let rows = sequences.iter().map(|x| x.row(0));
        let inputs: Vec<_> =
            carries.iter().cloned().chain(rows).chain(shared.iter().cloned()).collect();
        let (plan, schedule) = (&self.plan, &*self.schedule(&inputs, sizes)?);
        plan.interface.admit(&inputs, &schedule.symbols)?;
        self.assert_gives(
            schedule,
            carries.iter().cloned().chain(outputs.iter().map(|own| own.row(0))),
        );

        let sequences: Vec<_> = sequences.iter().map(|x| Rows::of(x, steps.end)).collect();
        let stacks: Vec<_> = outputs.iter().map(|output| Rows::of(output, steps.end)).collect();
        let results: Vec<BufferId> = plan.results[..plan.outputs].iter().map(|own| own.0).collect();
        let (of_carries, of_outputs) = results.split_at(carries.len());
        let next = carries.iter().enumerate().map(|(input, carry)| self.next_for(input, carry));
        let mut next = next.collect::<Result<Vec<_>>>()?;

        let threads = Threads::for_work(schedule.is_parallel);
        let (mut addresses, _memory) = addresses(schedule, &inputs, threads.count())?;
        let (workers, first_steady) = (&Workers::gather(&threads), carries.len() + sequences.len());
        // SAFETY: the schedule has bound the inputs, and every address is of a live buffer of the planned size: a
        // carry or a row has the type of the input or the result that it stands for. The plan overwrites only
        // carries, and nothing outside this function is on those or on the outputs. A copy is of a finished result.
        unsafe {
            for step in steps.clone() {
                let position = if scan.is_reversed { steps.end - 1 - step } else { step };
                let present = carries.iter().map(|carry| carry.as_ptr().cast_mut());
                for (input, address) in
                    present.chain(sequences.iter().map(|x| x.at(position))).enumerate()
                {
                    addresses.set(input, address);
                }
                match scan.guard_position() {
                    Some(guard)
                        if *addresses.get(guard) == 0 && scan.guard == Some(Guard::Carry) =>
                    {
                        break;
                    }
                    Some(guard) if *addresses.get(guard) == 0 => continue,
                    _ => {}
                }
                for (&result, carry) in of_carries.iter().zip(&next) {
                    if let Home::Own(_) = schedule.arena.homes[result] {
                        addresses.set(result, carry.as_ptr().cast_mut());
                    }
                }
                self.take_step(&RunContext {
                    workers,
                    addresses: &addresses,
                    schedule,
                    inputs: &inputs,
                    first_steady,
                })?;
                for (&result, carry) in of_carries.iter().zip(&next) {
                    copy(addresses.get(result), carry.as_ptr().cast_mut(), carry.bytes());
                }
                for (&result, stack) in of_outputs.iter().zip(&stacks) {
                    copy(addresses.get(result), stack.at(position), stack.bytes);
                }
                carries.swap_with_slice(&mut next);
            }
        }
        Ok(())
    }

    /// Where a step puts the successor of `carry`: over it if the plan allows, and else in an array that it swaps with.
    fn next_for(&self, input: BufferId, carry: &Array) -> Result<Array> {
        let result = self.plan.results[input].0;
        let is_recycled =
            self.plan.recycling.iter().any(|own| own.new == result && own.old.contains(&input));
        match result == input || (is_recycled && stream::is_aligned(carry.as_ptr())) {
            true => Ok(carry.clone()),
            false => Array::zeros(None, carry.dtype(), carry.dims()),
        }
    }

    fn assert_gives(&self, schedule: &Schedule, likes: impl Iterator<Item = Array>) {
        let results = self.plan.results[..self.plan.outputs].iter().zip(&schedule.result_dims);
        let given = results.map(|((_, ty), dims)| (ty.dtype, dims.to_vec()));
        assert!(
            given.eq(likes.map(|like| (like.dtype(), like.dims().to_vec()))),
            "the results must fit"
        );
    }

    /// # Safety
    /// The context must have this plan's schedule, and the address of each of its buffers.
    unsafe fn take_step(&self, context: &RunContext) -> Result<()> {
        let (plan, schedule, faults) = (&self.plan, context.schedule, FirstFault::default());
        for (number, work) in schedule.steps.iter().enumerate() {
            // SAFETY: the caller vouches for the memory, and the steps run in order.
            let run = || unsafe { work.run(context, &faults) };
            profile::timed((plan.identity, number), run, || {
                plan.describe(number, &schedule.symbols)
            });
            if !plan.sites.is_empty() && faults.has_any() {
                return faults.into_result(plan);
            }
        }
        Ok(())
    }
}

/// The address of each buffer and then of the scratch, and the memory that they are in.
fn addresses(
    schedule: &Schedule,
    inputs: &[Array],
    workers: usize,
) -> Result<(Addresses, Vec<Buffer>)> {
    let arena = Buffer::transient(
        None,
        schedule.arena.bytes.saturating_add(schedule.all_scratch_bytes(workers)),
    )?;
    let (start, mut memory, mut addresses) = (arena.as_ptr(), vec![arena], Vec::new());
    for (buffer, &home) in schedule.arena.homes.iter().enumerate() {
        addresses.push(match home {
            Home::Input => inputs[buffer].as_ptr().cast_mut(),
            Home::Arena(offset) => start.wrapping_add(offset),
            Home::Own(bytes) => memory.push_mut(Buffer::new(bytes)?).as_ptr(),
            Home::Returned | Home::Nowhere => std::ptr::null_mut(),
        });
    }
    addresses.push(start.wrapping_add(schedule.arena.bytes));
    Ok((addresses.into_iter().collect(), memory))
}

/// # Safety
/// Both must have so many `bytes`, and be one place or not overlap.
unsafe fn copy(from: *const u8, to: *mut u8, bytes: usize) {
    if bytes > 0 && from != to {
        // SAFETY: by the caller's promise.
        unsafe { to.copy_from_nonoverlapping(from, bytes) }
    }
}
