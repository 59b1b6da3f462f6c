//! Running a block from barrier to barrier.

use super::paths::{Path, Paths};
use super::warp::{Meter, Warp};
use super::{Fault, Registers, Settings, Spaces};
use crate::counts::Counts;
use crate::error::{Error, ErrorKind, Result};
use crate::inst::{Inst, Op};
use crate::lanes::{self, Mask, WARP_SIZE};
use crate::launch::{Launch, position, volume};
use crate::memory::Thread;

/// The state of a block, which every block of a launch uses in turn.
pub(super) struct Block<'a> {
    insts: &'a [Inst],
    shape: [u32; 3],
    settings: Settings,
    warps: Vec<Warp<'a>>,
    spaces: Spaces<'a>,
}

impl<'a> Block<'a> {
    pub fn new(
        launch: &Launch<'a>,
        settings: Settings,
        globals: &[u64],
        spaces: Spaces<'a>,
    ) -> Self {
        let threads = volume(launch.block) as usize;
        let warps = (0..threads.div_ceil(WARP_SIZE)).map(|index| Warp {
            index,
            launched: lanes::those_where(|lane| Thread { warp: index, lane }.index() < threads),
            paths: Paths::default(),
            registers: Registers::new(launch, globals, index),
        });
        let (insts, shape) = (&launch.kernel.insts, launch.block);
        Block { insts, shape, settings, warps: warps.collect(), spaces }
    }

    /// Runs the block whose `%ctaid` is `at`. Returns how many instructions its threads reached.
    pub fn run(&mut self, at: [u32; 3]) -> Result<u64> {
        self.spaces.start_block();
        for warp in &mut self.warps {
            warp.registers.start_block(at);
            warp.paths.go(0, warp.launched);
        }
        let mut meter = Meter { steps_left: self.settings.step_budget, thread_instructions: 0 };
        loop {
            for index in self.settings.order.arrange(self.warps.len() as u64) {
                let outcome =
                    self.warps[index as usize].run(self.insts, &mut self.spaces, &mut meter);
                outcome.map_err(|fault| self.place(index as usize, fault))?;
            }
            let Some((_, first)) = self.waiting().next() else {
                return Ok(meter.thread_instructions);
            };
            self.check_member_masks()?;
            let pc = first.pc;
            self.check_barrier(pc)?;
            self.reduce(pc)?;
            self.spaces.clock.pass_barrier();
            self.warps.iter_mut().for_each(|warp| warp.paths.release());
        }
    }

    pub fn counts(&self) -> Option<Counts> {
        self.spaces.counter.as_ref().map(|counter| counter.counts)
    }

    /// Gives every thread the result of the barrier at `pc`, if that has one.
    fn reduce(&mut self, pc: usize) -> Result<()> {
        let Op::Barrier { any: Some((dst, condition)), .. } = self.insts[pc].op else {
            return Ok(());
        };
        let mut holds = false;
        for warp in &self.warps {
            let lanes = warp.registers.test(condition, warp.launched);
            holds |= lanes.map_err(|fault| self.place(warp.index, fault))? != 0;
        }
        for warp in &mut self.warps {
            warp.registers.write(dst, warp.launched, &[holds.into(); WARP_SIZE]);
        }
        Ok(())
    }

    /// Every path that is left when no warp can go on, with its warp.
    fn waiting(&self) -> impl Iterator<Item = (usize, &Path)> {
        self.warps.iter().flat_map(|warp| warp.paths.all().iter().map(|path| (warp.index, path)))
    }

    /// Lanes that still wait for others of their own warp will wait for ever.
    fn check_member_masks(&self) -> Result<()> {
        let mut stuck =
            self.waiting().filter(|(_, path)| matches!(self.insts[path.pc].op, Op::Warp { .. }));
        let Some((warp, path)) = stuck.next() else { return Ok(()) };
        let reason = format!("only lanes {:#010x} arrive, and more are named", path.lanes);
        Err(self.blame(warp, path.lanes, path.pc, ErrorKind::MemberMask, &reason))
    }

    /// Every thread must wait at the barrier at `pc`, or at one that may stand for it.
    fn check_barrier(&self, pc: usize) -> Result<()> {
        let unaligned = |pc: usize| match self.insts[pc].op {
            Op::Barrier { number, aligned: false, any: None } => Some(number),
            _ => None,
        };
        let agrees =
            |other| other == pc || unaligned(pc).is_some_and(|n| unaligned(other) == Some(n));
        let divergent = |warp, lanes, reason: &str| {
            Err(self.blame(warp, lanes, pc, ErrorKind::DivergentBarrier, reason))
        };
        if let Some((warp, path)) = self.waiting().find(|(_, path)| !agrees(path.pc)) {
            let line = self.insts[path.pc].line;
            let reason = format!("the thread waits at line {line}, and others at this barrier");
            return divergent(warp, path.lanes, &reason);
        }
        for warp in &self.warps {
            let exited =
                warp.paths.all().iter().fold(warp.launched, |left, path| left & !path.lanes);
            if exited != 0 {
                return divergent(warp.index, exited, "the thread exits without this barrier");
            }
        }
        Ok(())
    }

    fn blame(&self, warp: usize, lanes: Mask, pc: usize, kind: ErrorKind, reason: &str) -> Error {
        let error = self.place(warp, Fault::among(lanes, kind, reason));
        Error { line: Some(self.insts[pc].line), ..error }
    }

    fn place(&self, warp: usize, Fault { lane, error }: Fault) -> Error {
        let thread = position(Thread { warp, lane }.index() as u64, self.shape);
        Error { thread: Some(thread), ..*error }
    }
}
