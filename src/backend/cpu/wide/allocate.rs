//! Registers for straight-line code. When none is free, the value that is needed last gives way.

use std::collections::HashMap;

use smallvec::SmallVec;

use super::encode::{Rm, VectorReg};
use super::inst::{VReg, VectorInst};

/// The fewest registers that any instruction can be given its operands and result in.
pub(super) const MIN_REGISTERS: usize = 5;

/// What is to be emitted.
pub(super) enum Allocated<'a> {
    Move { to: Rm, from: Rm },
    VectorInst { inst: &'a VectorInst, result: VectorReg, operands: SmallVec<[Rm; 4]> },
}

/// Gives the locals of `insts` the first `registers` registers. `homes` are those of the persistent
/// values, and `slot` gives the place of a numbered vector of spare memory.
pub(super) fn allocate<'a>(
    insts: &'a [VectorInst],
    registers: usize,
    homes: &[Rm],
    slot: impl FnMut(usize) -> Rm,
) -> Vec<Allocated<'a>> {
    let mut uses = HashMap::<VReg, Vec<usize>>::new();
    for (position, inst) in insts.iter().enumerate().rev() {
        inst.operands.iter().for_each(|&value| uses.entry(value).or_default().push(position));
    }
    let (held, spilled, done) = (vec![None; registers], HashMap::new(), Vec::new());
    let mut allocator = Allocator { homes, slot, uses, held, spilled, done };
    insts.iter().for_each(|inst| allocator.inst(inst));
    allocator.done
}

struct Allocator<'a, 'h, S> {
    homes: &'h [Rm],
    slot: S,
    /// The positions of the instructions that are still to read each value, the next one last.
    uses: HashMap<VReg, Vec<usize>>,
    /// What is in each register.
    held: Vec<Option<VReg>>,
    spilled: HashMap<VReg, Rm>,
    done: Vec<Allocated<'a>>,
}

impl<'a, S: FnMut(usize) -> Rm> Allocator<'a, '_, S> {
    fn inst(&mut self, inst: &'a VectorInst) {
        let mut operands = SmallVec::<[Rm; 4]>::new();
        for (position, &value) in inst.operands.iter().enumerate() {
            let has_memory = operands.iter().any(|place| !matches!(place, Rm::Register(_)));
            let place = match self.place(value) {
                register @ Rm::Register(_) => register,
                memory if inst.takes_memory_at(position) && !has_memory => memory,
                from => {
                    let to = Rm::Register(self.take(value, &inst.operands));
                    self.done.push(Allocated::Move { to, from });
                    to
                }
            };
            operands.push(place);
        }
        // The result had best overwrite an operand, as a multiply-add must.
        let mut freed = None;
        for value in &inst.operands {
            let uses = self.uses.get_mut(value).expect("every operand is listed");
            uses.pop();
            // A persistent value may be set, so a copy of it serves one instruction only.
            if (uses.is_empty() || matches!(value, VReg::Persistent(_)))
                && let Some(register) = self.register_of(*value)
            {
                (self.held[register], freed) = (None, Some(register));
            }
        }
        let result = match (inst.result.map(VReg::Local), freed) {
            (None, _) => 0,
            (local, Some(register)) => {
                self.held[register] = local;
                register as VectorReg
            }
            (Some(local), None) => self.take(local, &inst.operands),
        };
        self.done.push(Allocated::VectorInst { inst, result, operands });
    }

    fn register_of(&self, value: VReg) -> Option<usize> {
        self.held.iter().position(|&held| held == Some(value))
    }

    fn place(&self, value: VReg) -> Rm {
        match (self.register_of(value), value) {
            (Some(register), _) => Rm::Register(register as VectorReg),
            (None, VReg::Persistent(number)) => self.homes[number],
            (None, VReg::Local(_)) => self.spilled[&value],
        }
    }

    /// A register for `value` that holds none of `kept`.
    fn take(&mut self, value: VReg, kept: &[VReg]) -> VectorReg {
        let register = self.held.iter().position(Option::is_none).unwrap_or_else(|| {
            let candidates = self.held.iter().flatten().enumerate();
            let candidates = candidates.filter(|(_, held)| !kept.contains(held));
            let (register, &victim) = candidates
                .max_by_key(|(_, held)| self.uses[*held].last())
                .expect("enough registers");
            if !self.spilled.contains_key(&victim) {
                let to = (self.slot)(self.spilled.len());
                self.spilled.insert(victim, to);
                self.done.push(Allocated::Move { to, from: Rm::Register(register as VectorReg) });
            }
            register
        });
        self.held[register] = Some(value);
        register as VectorReg
    }
}
