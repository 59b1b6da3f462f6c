//! The steps of a scan with a small body, in one arena. A step binds and allocates nothing: it only moves addresses.

use std::ops::Range;

use cranegrad_ir::{Guard, Scan};

use super::Executable;
use super::launch::FirstFault;
use super::run::{Addresses, RunContext};
use super::schedule::Schedule;
use crate::error::Result;
use crate::lower::plan::{BufferId, Home};
use crate::runtime::memory::{Array, Buffer};
use crate::runtime::profile;
use crate::runtime::threads::Threads;
use crate::runtime::workers::Workers;

/// Larger carries gain more from a whole run for each step, which updates them in place.
const MAX_CARRIED_BYTES: usize = 256 << 10;

/// What a scan has reached.
pub(crate) struct Progress<'a> {
    pub scan: &'a Scan,
    /// The present carries, the whole sequences and the shared values.
    pub operands: [&'a [Array]; 3],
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
    pub fn can_repeat(&self, Progress { operands, steps, .. }: &Progress) -> bool {
        let (plan, [carries, xs, _]) = (&self.plan, operands);
        let mut checked = plan.interface.preconditions.iter().flat_map(|own| own.params());
        steps.len() > 1
            && self.margin == 0
            && plan.overwritten.is_empty()
            && plan.calls().next().is_none()
            && checked.all(|&input| input >= carries.len() + xs.len())
            && carries.iter().map(Array::bytes).sum::<usize>() <= MAX_CARRIED_BYTES
            && operands.iter().copied().flatten().all(|operand| operand.gpu().is_none())
    }

    /// Takes the steps that are left, and gives the last carries.
    pub fn repeat(&self, progress: Progress, sizes: &[i64]) -> Result<Vec<Array>> {
        assert!(self.can_repeat(&progress), "the body needs a whole run for each step");
        let Progress { scan, operands: [first, xs, shared], outputs, steps } = progress;
        let rows = xs.iter().map(|x| x.row(0));
        let inputs: Vec<_> =
            first.iter().cloned().chain(rows).chain(shared.iter().cloned()).collect();
        let (plan, schedule) = (&self.plan, &*self.schedule(&inputs, sizes)?);
        plan.interface.admit(&inputs, &schedule.symbols)?;

        // A step reads one set of carries, and writes the other.
        let zeros = |like: &Array| Array::zeros(None, like.dtype(), like.dims());
        let mut carries = first.iter().map(zeros).collect::<Result<Vec<_>>>()?;
        let mut next = first.iter().map(zeros).collect::<Result<Vec<_>>>()?;
        outputs.iter_mut().try_for_each(Array::make_exclusive)?;
        self.assert_gives(
            schedule,
            first.iter().cloned().chain(outputs.iter().map(|own| own.row(0))),
        );
        let sequences: Vec<_> = xs.iter().map(|x| Rows::of(x, steps.end)).collect();
        let stacks: Vec<_> = outputs.iter().map(|output| Rows::of(output, steps.end)).collect();
        let results: Vec<BufferId> = plan.results[..plan.outputs].iter().map(|own| own.0).collect();
        let (of_carries, of_outputs) = results.split_at(first.len());

        let threads = Threads::for_work(schedule.is_parallel);
        let (mut addresses, _memory) = addresses(schedule, &inputs, threads.count())?;
        let (workers, first_steady) = (&Workers::gather(&threads), first.len() + xs.len());
        // SAFETY: the schedule has bound the inputs, and every address is of a live buffer of the planned size: a
        // carry or a row has the type of the input or the result that it stands for. The plan writes to no input, and
        // no other array is on the carries or the outputs. A copy is of a finished result, to another buffer.
        unsafe {
            for (carry, from) in carries.iter().zip(first) {
                copy(from.as_ptr(), carry.as_ptr().cast_mut(), carry.bytes());
            }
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
                std::mem::swap(&mut carries, &mut next);
            }
        }
        Ok(carries)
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
