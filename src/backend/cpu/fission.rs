//! Loop fission: a vector loop over one tile becomes several, so that each call is alone in one.
//!
//! The *level* of a register is the length of the longest chain of calls that it waits for. Each level
//! has a loop for its stores and for the arguments of the next calls. Values pass on through scratch.

use cranegrad_ir::DType;

use crate::lower::loops::{
    Access, Action, Def, Expr, Index, IndexExt, Memory, Reg, Store, Varying, VectorLoop,
};

/// The most iterations in a tile. The slots in use then stay in the first-level cache.
pub(super) const SLOT_LEN: i64 = 256;

/// The scratch memories that each hold a register for one tile. They are reused from loop to loop.
pub(super) struct TileSlots<'a> {
    scratch: &'a mut Vec<(DType, Index)>,
    free: Vec<usize>,
}

impl TileSlots<'_> {
    pub fn new(scratch: &mut Vec<(DType, Index)>) -> TileSlots<'_> {
        TileSlots { scratch, free: Vec::new() }
    }

    fn take(&mut self, dtype: DType) -> usize {
        if let Some(position) = self.free.iter().rposition(|&slot| self.scratch[slot].0 == dtype) {
            return self.free.remove(position);
        }
        self.scratch.push((dtype, SLOT_LEN.into()));
        self.scratch.len() - 1
    }
}

struct Fission<'a> {
    tile: &'a VectorLoop,
    varying: &'a Varying,
    /// The actions of each new loop, by position in `tile`, and whether each is to be read from a slot.
    loops: Vec<Vec<(usize, bool)>>,
    /// For each register, whether a loop so far computes it, and the last that reads it from a slot.
    is_computed: Vec<bool>,
    last_read: Vec<Option<usize>>,
}

/// Splits `tile`. The buffers in `overwriting` are stored to only once nothing is left to load.
pub(super) fn around_calls(
    tile: &VectorLoop,
    overwriting: &[usize],
    slots: &mut TileSlots,
) -> Vec<VectorLoop> {
    let (varying, count) = (tile.varying(), tile.reg_count());
    let is_call = |reg: Reg, def: &Def| matches!(def.expr, Expr::Call(..)) && varying.reg(reg);
    let mut levels = vec![0; count];
    for (reg, def) in tile.defs() {
        let ready = def.expr.needs().iter().map(|own| levels[own.index()]).max().unwrap_or(0);
        levels[reg.index()] = ready + usize::from(is_call(reg, def));
    }
    let last = levels.iter().copied().max().unwrap_or(0);
    let level_of = |store: &Store| match store.access.memory {
        Memory::Buffer(number) if overwriting.contains(&number) => last,
        _ => store.needs().map(|own| levels[own.index()]).max().unwrap_or(0),
    };

    let mut fission = Fission {
        tile,
        varying: &varying,
        loops: Vec::new(),
        is_computed: vec![false; count],
        last_read: vec![None; count],
    };
    for level in 0..=last {
        let is_next =
            |&(reg, def): &(Reg, &Def)| levels[reg.index()] == level + 1 && is_call(reg, def);
        let calls: Vec<_> = tile.defs().filter(is_next).collect();
        let is_argument =
            |reg: &Reg| calls.iter().any(|(_, call)| call.expr.operands().contains(reg));
        let is_due = |fission: &Fission, action: &Action| match action {
            Action::Store(store) => level_of(store) == level,
            Action::Let(reg, Def { expr: Expr::Checked { .. }, .. }) => {
                levels[reg.index()] == level
            }
            Action::Let(reg, def) => {
                is_argument(reg) && !fission.is_computed[reg.index()] && !fission.is_in_memory(def)
            }
            Action::Prefetch(_) => false,
        };
        fission.add_loop(is_due, false);
        for (call, _) in &calls {
            fission
                .add_loop(|_, action| matches!(action, Action::Let(reg, _) if reg == call), true);
        }
    }
    fission.finish(slots)
}

impl Fission<'_> {
    /// Adds a loop of the actions that are due and all that they need. Computing each value in the first
    /// loop that needs it keeps few in slots.
    fn add_loop(&mut self, is_due: impl Fn(&Self, &Action) -> bool, is_call: bool) {
        let mut is_needed = vec![false; self.is_computed.len()];
        let mut actions = Vec::new();
        for (position, action) in self.tile.body.iter().enumerate().rev() {
            match action {
                Action::Store(store) if is_due(self, action) => {
                    store.needs().for_each(|own| is_needed[own.index()] = true);
                    actions.push((position, false));
                }
                Action::Let(reg, def) if is_needed[reg.index()] || is_due(self, action) => {
                    let is_cheap = def.expr.index().is_some() || !self.varying.reg(*reg);
                    let is_redone = if is_call { self.is_in_memory(def) } else { is_cheap };
                    let is_from_slot = self.is_computed[reg.index()] && !is_redone;
                    if is_from_slot {
                        self.last_read[reg.index()] = Some(self.loops.len());
                    } else {
                        self.is_computed[reg.index()] = true;
                        def.expr.needs().iter().for_each(|own| is_needed[own.index()] = true);
                    }
                    actions.push((position, is_from_slot));
                }
                _ => {}
            }
        }
        if !actions.is_empty() {
            actions.reverse();
            self.loops.push(actions);
        }
    }

    /// Whether `def` loads consecutive elements, which a call can read where they lie.
    fn is_in_memory(&self, def: &Def) -> bool {
        let Expr::Load(Access { offset, .. }) = &def.expr else { return false };
        offset.data().is_empty() && offset.slope(self.tile.var) == Some(1.into())
    }

    fn finish(self, slots: &mut TileSlots) -> Vec<VectorLoop> {
        let VectorLoop { var, start, end, .. } = self.tile;
        let element = |slot| Access { memory: Memory::Scratch(slot), offset: Index::var(*var) };
        let mut slot_of = vec![None; self.last_read.len()];
        let mut loops = Vec::new();
        for (number, actions) in self.loops.iter().enumerate() {
            let (mut body, mut freed) = (Vec::new(), Vec::new());
            for &(position, is_from_slot) in actions {
                let action = &self.tile.body[position];
                let &Action::Let(reg, Def { class, .. }) = action else {
                    body.push(action.clone());
                    continue;
                };
                let (slot, last_read) = (&mut slot_of[reg.index()], self.last_read[reg.index()]);
                if is_from_slot {
                    let expr =
                        Expr::Load(element(slot.expect("a slot is filled before it is read")));
                    body.push(Action::Let(reg, Def { class, expr }));
                    freed.extend(slot.filter(|_| last_read == Some(number)));
                    continue;
                }
                body.push(action.clone());
                if last_read.is_some() && slot.is_none() {
                    let access = element(*slot.insert(slots.take(class.dtype())));
                    body.push(Action::Store(Store { access, value: reg, combine: None }));
                }
            }
            slots.free.extend(freed);
            loops.push(VectorLoop { var: *var, start: start.clone(), end: end.clone(), body });
        }
        loops
    }
}
