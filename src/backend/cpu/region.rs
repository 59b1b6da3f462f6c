//! A loop with known sizes, and running it. A step binds and allocates nothing: it only moves addresses.

use std::sync::Arc;

use cranegrad_ir::Guard;
use smallvec::SmallVec;

use super::guards::Guards;
use super::run::{Addresses, RunContext};
use super::schedule::Schedule;
use super::work::{Needs, Sizing};
use crate::error::Result;
use crate::lower::plan::{BufferId, Frame, Home, LoopStep, Plan, evaluate};

pub(super) struct SizedLoop {
    step: LoopStep,
    length: usize,
    operands: Vec<Span>,
    results: Vec<Span>,
    /// The error is that of the first step which runs.
    body: Result<Body>,
}

/// Part of a buffer of the plan around the loop, in bytes.
#[derive(Clone, Copy)]
struct Span {
    buffer: BufferId,
    offset: usize,
    /// Of a sequence or a stack, one row.
    bytes: usize,
}

struct Body {
    plan: Arc<Plan>,
    schedule: Schedule,
    /// Where the frame starts in the arena around it.
    start: usize,
    spares: Vec<Option<usize>>,
    carries: Vec<Carry>,
    guards: Option<Guards>,
}

#[derive(Clone, Copy)]
struct Carry {
    is_in_place: bool,
    is_overwritten: bool,
}

impl SizedLoop {
    pub fn new(sizing: Sizing, step: &LoopStep) -> Result<SizedLoop> {
        let (Sizing { plan, symbols, .. }, scan) = (sizing, step.scan());
        let length = evaluate(&step.length, symbols)? as usize;
        let share = |is_stacked: bool| if is_stacked { length.max(1) } else { 1 };
        let (mut operands, mut results) = (Vec::new(), Vec::new());
        for (position, window) in step.operands.iter().enumerate() {
            let (buffer, (dims, _, offset)) = (window.view.buffer, window.at(symbols)?);
            let width = plan.buffers[buffer].dtype.bytes();
            let rows = share((scan.carries..scan.carries + scan.xs).contains(&position));
            let count = if dims.contains(&0) { 0 } else { dims.iter().product::<usize>() };
            operands.push(Span { buffer, offset: offset * width, bytes: count * width / rows });
        }
        for (position, &buffer) in step.results.iter().enumerate() {
            let bytes = plan.buffers[buffer].bytes(symbols)? / share(position >= scan.carries);
            results.push(Span { buffer, offset: 0, bytes });
        }
        let body = Body::new(sizing, step, &operands);
        Ok(SizedLoop { step: step.clone(), length, operands, results, body })
    }

    /// All of the body's scratch lies in what the workers share.
    pub fn needs(&self, worker_count: usize) -> Needs {
        let needs = |Body { schedule, .. }: &Body| Needs {
            scratch_bytes: 0,
            shared_bytes: schedule.all_scratch_bytes(worker_count),
            shared_work: schedule.shared_work,
        };
        self.body.as_ref().map(needs).unwrap_or_default()
    }

    /// # Safety
    /// As for [`SizedStep::run`](super::work::SizedStep::run).
    pub unsafe fn run(&self, outer: &RunContext) -> Result<()> {
        let scan = self.step.scan();
        let [first, sequences, _] = scan.parts(&self.operands);
        let (last, stacks) = self.results.split_at(scan.carries);
        let mut carries: SmallVec<[_; 16]> = first.iter().map(|own| own.row(outer, 0)).collect();
        let mut addresses = None;
        // SAFETY: each span lies in a live buffer, and has a row for each position if it is a sequence or a
        // stack. No result shares memory with an operand, and the guard is a `bool`.
        unsafe {
            for number in 0..self.length {
                let position = if scan.is_reversed { self.length - 1 - number } else { number };
                match scan.guard {
                    Some(Guard::Carry) if *carries[0] == 0 => {
                        let left = self.length - number;
                        let from = if scan.is_reversed { 0 } else { number };
                        stacks.iter().for_each(|stack| stack.clear(outer, from, left));
                        break;
                    }
                    Some(Guard::Sequence) if *sequences[0].row(outer, position) == 0 => {
                        stacks.iter().for_each(|stack| stack.clear(outer, position, 1));
                    }
                    _ => {
                        let body = self.body.as_ref().map_err(Clone::clone)?;
                        let addresses = addresses.get_or_insert_with(|| self.enter(body, outer));
                        self.take_step(body, outer, addresses, &mut carries, position)?;
                    }
                }
            }
            for (&carry, last) in carries.iter().zip(last) {
                copy(carry, last.row(outer, 0), last.bytes);
            }
        }
        Ok(())
    }

    /// The addresses of the body's buffers, but for those that move with the steps.
    fn enter(&self, body: &Body, outer: &RunContext) -> Addresses {
        let (arena, frame) = (&body.schedule.arena, outer.arena.wrapping_add(body.start));
        let address = |(buffer, home): (usize, &Home)| match *home {
            Home::Input => self.operands[buffer].row(outer, 0),
            Home::Arena(offset) => frame.wrapping_add(offset + arena.margin),
            _ => std::ptr::null_mut(),
        };
        arena.homes.iter().enumerate().map(address).chain([outer.shared()]).collect()
    }

    /// Runs the body once, and moves each of `carries` to its successor.
    ///
    /// # Safety
    /// As for [`Self::run`]. The addresses must be from [`Self::enter`], and the carries the present ones.
    unsafe fn take_step(
        &self,
        body: &Body,
        outer: &RunContext,
        addresses: &mut Addresses,
        carries: &mut [*mut u8],
        position: usize,
    ) -> Result<()> {
        let (Body { plan, schedule, .. }, scan) = (body, self.step.scan());
        let arena = outer.arena.wrapping_add(body.start);
        let spare = |result: usize| body.spares[result].map(|offset| arena.wrapping_add(offset));
        // SAFETY: a carry, a spare or a row has the type of the input or the result that it stands for. The
        // body overwrites only carries, which by then are the loop's own. A copy is of a finished result.
        unsafe {
            for (input, carry) in carries.iter_mut().enumerate() {
                let last = self.results[input].row(outer, 0);
                let Carry { is_in_place, is_overwritten } = body.carries[input];
                if is_overwritten && *carry != last && Some(*carry) != spare(input) {
                    copy(*carry, last, self.results[input].bytes);
                    *carry = last;
                }
                addresses.set(input, *carry);
                let takes_spare = *carry == last && !is_in_place;
                *carry = spare(input).filter(|_| takes_spare).unwrap_or(last);
            }
            for input in scan.carries..scan.carries + scan.xs {
                addresses.set(input, self.operands[input].row(outer, position));
            }
            let destination = |result: usize| match carries.get(result) {
                Some(&carry) => carry,
                None => self.results[result].row(outer, position),
            };
            for (result, &(buffer, _)) in plan.results.iter().enumerate() {
                if let Home::Own(_) = schedule.arena.homes[buffer] {
                    let spare = spare(result).filter(|_| result >= scan.carries);
                    addresses.set(buffer, spare.unwrap_or_else(|| destination(result)));
                }
            }

            let context = RunContext { addresses, schedule, arena, ..*outer };
            let mut guards = body.guards.clone();
            (0..plan.steps.len()).try_for_each(|number| context.step(plan, number, &mut guards))?;
            for (result, (span, &(buffer, _))) in self.results.iter().zip(&plan.results).enumerate()
            {
                copy(addresses.get(buffer), destination(result), span.bytes);
            }
        }
        Ok(())
    }
}

impl Body {
    fn new(outer: Sizing, step: &LoopStep, operands: &[Span]) -> Result<Body> {
        let (plan, scan) = (&*step.body, step.scan());
        let (start, Frame { arena, spares, .. }) = outer.arena.frames[&plan.identity].clone()?;
        let steady = |(position, operand): (usize, &Span)| {
            let is_shared = position >= scan.carries + scan.xs && operand.offset == 0;
            *outer.steady.get(operand.buffer).filter(|_| is_shared)?
        };
        let steady: Vec<_> = operands.iter().enumerate().map(steady).collect();
        let code = outer.code.body(plan.identity);
        let schedule =
            Schedule::of(Sizing { plan, code, arena: &arena, steady: &steady, ..outer })?;
        let guards = (arena.margin > 0).then(|| Guards::new(plan, &schedule, &[])).transpose()?;
        let carry = |input| Carry {
            is_in_place: step.carries_in_place(input),
            is_overwritten: plan.overwrites(input),
        };
        let carries = (0..scan.carries).map(carry).collect();
        Ok(Body { plan: step.body.clone(), schedule, start, spares, carries, guards })
    }
}

impl Span {
    fn row(&self, outer: &RunContext, position: usize) -> *mut u8 {
        outer.addresses.get(self.buffer).wrapping_add(self.offset + position * self.bytes)
    }

    /// # Safety
    /// The span must have these rows, and be the loop's to write.
    unsafe fn clear(&self, outer: &RunContext, first: usize, count: usize) {
        if self.bytes > 0 {
            // SAFETY: by the caller's promise.
            unsafe { self.row(outer, first).write_bytes(0, count * self.bytes) }
        }
    }
}

/// # Safety
/// Both must have so many `bytes`, and be one place or not overlap.
unsafe fn copy(from: *const u8, to: *mut u8, bytes: usize) {
    if bytes > 0 && from != to {
        // SAFETY: by the caller's promise.
        unsafe { to.copy_from_nonoverlapping(from, bytes) }
    }
}
