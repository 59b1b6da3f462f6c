//! Running one warp as far as it can go alone.

use super::paths::{Path, Paths};
use super::{Fault, Outcome, Registers, Spaces, Step};
use crate::error::ErrorKind;
use crate::inst::{Inst, Op, Reg, WarpOp};
use crate::lanes::{self, Mask};

pub(super) struct Warp<'a> {
    pub index: usize,
    /// The lanes that were launched: all, except in the last warp of a ragged block.
    pub launched: Mask,
    pub paths: Paths,
    pub registers: Registers<'a>,
}

/// The work of one block.
pub(super) struct Meter {
    pub steps_left: u64,
    pub thread_instructions: u64,
}

impl<'a> Warp<'a> {
    /// Runs until every lane has exited or waits.
    pub fn run(&mut self, insts: &[Inst], spaces: &mut Spaces<'a>, meter: &mut Meter) -> Outcome {
        while let Some((Path { mut pc, mut lanes, .. }, next_path)) = self.paths.take() {
            while lanes != 0 && pc < next_path {
                let inst = &insts[pc];
                let done = meter.charge(lanes).and_then(|()| self.execute(inst, pc, lanes, spaces));
                let diverted = done.map_err(|mut fault| {
                    fault.error.line = Some(inst.line);
                    fault
                })?;
                (pc, lanes) = (pc + 1, lanes & !diverted);
                if diverted != 0 {
                    break;
                }
            }
            self.paths.go(pc, lanes);
        }
        Ok(())
    }

    /// Returns those of `lanes` that do not go on to the next instruction.
    fn execute(
        &mut self,
        inst: &Inst,
        pc: usize,
        lanes: Mask,
        spaces: &mut Spaces<'a>,
    ) -> Outcome<Mask> {
        let active = inst.guard.map_or(Ok(lanes), |guard| self.registers.test(guard, lanes))?;
        if active == 0 {
            return Ok(0);
        }
        match inst.op {
            Op::Lane(ref op) => self.step(spaces, active).compute(op).map(|()| 0),
            Op::Memory(ref op) => self.step(spaces, active).access(op).map(|()| 0),
            Op::Copy(ref op) => self.step(spaces, active).copy(op).map(|()| 0),
            Op::Warp { ref op, members } if self.have_arrived(op, members, active)? => {
                self.step(spaces, active).exchange(op, members).map(|()| 0)
            }
            Op::Warp { .. } | Op::Barrier { .. } => {
                self.paths.wait(pc, active);
                Ok(active)
            }
            Op::Branch { uniform: true, .. } if active != lanes => {
                let reason = format!("only lanes {active:#010x} of {lanes:#010x} take `bra.uni`");
                Err(Fault::among(active, ErrorKind::DivergentBranch, reason))
            }
            Op::Branch { target, .. } => {
                self.paths.go(target, active);
                Ok(active)
            }
            Op::Fence => Ok(0),
            Op::Exit => Ok(active),
            Op::Trap => Err(Fault::among(active, ErrorKind::Trap, "the thread trapped")),
        }
    }

    fn step<'s>(&'s mut self, spaces: &'s mut Spaces<'a>, active: Mask) -> Step<'s, 'a> {
        Step { registers: &mut self.registers, spaces, warp: self.index, active }
    }

    /// Whether all the lanes that the `active` ones name are among them. Several groups may be at
    /// one instruction, each with its own mask.
    fn have_arrived(&self, op: &WarpOp, members: Reg, active: Mask) -> Outcome<bool> {
        let masks = self.registers.read(members, active)?;
        let needs_whole_warp =
            matches!(op, WarpOp::LoadMatrices { .. } | WarpOp::MultiplyMatrices(_));
        let (mut unchecked, mut named) = (active, 0);
        while unchecked != 0 {
            let lane = lanes::first(unchecked);
            let mask = masks[lane] as Mask;
            let group = active & lanes::those_where(|other| masks[other] == masks[lane]);
            if group != active & mask {
                let reason = format!("the mask {mask:#010x} is given by lanes {group:#010x}");
                return Err(Fault::among(group ^ active & mask, ErrorKind::MemberMask, reason));
            }
            unchecked &= !group;
            named |= mask;
        }
        Ok(active == if needs_whole_warp { named } else { named & self.launched })
    }
}

impl Meter {
    fn charge(&mut self, lanes: Mask) -> Outcome {
        self.steps_left = self.steps_left.checked_sub(1).ok_or_else(|| {
            Fault::among(lanes, ErrorKind::StepBudget, "the block has spent its budget of steps")
        })?;
        self.thread_instructions += u64::from(lanes.count_ones());
        Ok(())
    }
}
