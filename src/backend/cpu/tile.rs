//! Cutting vector loops into tiles.
//!
//! A maths function wants the machine's widest vectors. Within a wide routine most are written
//! out. A vector loop that still calls one is cut into *phases* around the calls. For each tile, a phase
//! leaves the arguments in scratch, a Rust routine maps them, and the next phase carries on.
//!
//! A long float sum is cut into tiles too, so that no accumulator takes too many additions.

use cranegrad_ir::{DType, ReduceOp};

use super::wide;
use crate::lower::loops::{
    Access, Action, Def, Expr, Index, IndexExt, Kernel, Loop, Memory, Reg, Stmt, Store, Var,
    Varying, VectorLoop,
};

/// Short enough that the tiles in use stay in the first-level cache.
const CALL_TILE: i64 = 256;
const SUM_TILE: i64 = 4096;
const TILE: Var = Var::Loop(u32::MAX);

/// The same kernel, in which no vector loop that can be vectorised calls a function on varying elements.
pub(super) fn tiled(kernel: &Kernel, has_wide: bool) -> Kernel {
    let mut tiled = Kernel { body: Vec::new(), ..kernel.clone() };
    let mut slots = Slots { scratch: &mut tiled.scratch, free: Vec::new() };
    tiled.body = block(kernel, &kernel.body, has_wide, &mut slots);
    tiled
}

fn block(kernel: &Kernel, stmts: &[Stmt], has_wide: bool, slots: &mut Slots) -> Vec<Stmt> {
    let tiled = |stmt: &Stmt| match stmt {
        Stmt::Loop(Loop { var, start, end, body }) => {
            let (start, end, body) =
                (start.clone(), end.clone(), block(kernel, body, has_wide, slots));
            Stmt::Loop(Loop { var: *var, start, end, body })
        }
        Stmt::VectorLoop(vector_loop) => {
            let is_wide = has_wide && wide::takes(kernel, vector_loop);
            let vector_loop =
                if is_wide { vector_loop.with_calls_expanded() } else { vector_loop.clone() };
            match tile_size(&vector_loop) {
                Some(size) => tile(kernel, &vector_loop, size, slots),
                None => Stmt::VectorLoop(vector_loop),
            }
        }
        Stmt::Map { .. } => stmt.clone(),
    };
    stmts.iter().map(tiled).collect()
}

fn tile_size(vector_loop: &VectorLoop) -> Option<i64> {
    let varying = vector_loop.varying();
    let sums = |store: &Store| {
        store.combine == Some(ReduceOp::Sum) && !varying.index(&store.access.offset)
    };
    let is_short = vector_loop.count().is_some_and(|count| count <= SUM_TILE);
    match () {
        // A running sum would start again with each tile.
        _ if vector_loop.defs().any(|(_, def)| matches!(def.expr, Expr::Running(_))) => None,
        _ if vector_loop.has_calls() => Some(CALL_TILE),
        _ => (vector_loop.stores().any(sums) && !is_short).then_some(SUM_TILE),
    }
}

fn tile(kernel: &Kernel, vector_loop: &VectorLoop, size: i64, slots: &mut Slots) -> Stmt {
    let total = &vector_loop.end - &vector_loop.start;
    let tiles = total.ceil_div(size);
    let done = if tiles == 1 { 0.into() } else { Index::var(TILE) * size };
    let len = if total.exact_div(&size.into()).is_some() {
        size.into()
    } else {
        (total - &done).at_most(size)
    };

    let position = &vector_loop.start + done + Index::var(vector_loop.var);
    let shifted = |index: &Index| index.replace(vector_loop.var, &position);
    let body = vector_loop.body.iter().map(|action| match action {
        Action::Let(reg, def) => {
            Action::Let(*reg, Def { expr: def.expr.map(|reg| reg, shifted), ..*def })
        }
        Action::Prefetch(_) => unreachable!("prefetches are added later"),
        Action::Store(store) => {
            let access = Access { offset: shifted(&store.access.offset), ..store.access };
            Action::Store(Store { access, ..*store })
        }
    });
    let one_tile =
        VectorLoop { var: vector_loop.var, start: 0.into(), end: len, body: body.collect() };
    Stmt::Loop(Loop {
        var: TILE,
        start: 0.into(),
        end: tiles,
        body: Phases::new(&one_tile, &kernel.overwriting).emit(slots),
    })
}

/// Tile-sized scratch, reused from phase to phase.
struct Slots<'a> {
    scratch: &'a mut Vec<(DType, Index)>,
    free: Vec<usize>,
}

impl Slots<'_> {
    fn take(&mut self, dtype: DType) -> usize {
        match self.free.iter().rposition(|&slot| self.scratch[slot].0 == dtype) {
            Some(position) => self.free.remove(position),
            None => {
                self.scratch.push((dtype, CALL_TILE.into()));
                self.scratch.len() - 1
            }
        }
    }
}

/// How a phase comes by a register.
#[derive(Clone, Copy, PartialEq)]
enum Origin {
    Unused,
    Computed,
    FromSlot,
}

struct Phases<'a> {
    vector_loop: &'a VectorLoop,
    /// The buffers that are stored to only once no phase has anything left to load.
    overwriting: &'a [usize],
    varying: Varying,
    /// For each register, the first phase in which it can be had: the calls that it waits for.
    ready: Vec<usize>,
    /// For each phase and register.
    origins: Vec<Vec<Origin>>,
    /// For each register that needs a slot, the last phase that reads it.
    last_read: Vec<Option<usize>>,
}

impl<'a> Phases<'a> {
    /// Computes each value in the first phase that needs it, which keeps few in slots.
    fn new(vector_loop: &'a VectorLoop, overwriting: &'a [usize]) -> Self {
        let count = vector_loop.reg_count();
        let (ready, last_read) = (vec![0; count], vec![None; count]);
        let mut this = Phases {
            vector_loop,
            overwriting,
            varying: vector_loop.varying(),
            ready,
            origins: Vec::new(),
            last_read,
        };
        for (reg, def) in vector_loop.defs() {
            this.ready[reg.index()] =
                this.phase_of(def.expr.needs()) + usize::from(this.is_mapped(reg, def));
        }

        let mut is_computed = vec![false; count];
        for phase in 0..=this.last_phase() {
            let mut needed = vec![false; count];
            let stores = vector_loop.stores().filter(|store| this.phase_of_store(store) == phase);
            stores.flat_map(Store::needs).for_each(|reg| needed[reg.index()] = true);
            let arguments = this.calls_after(phase).flat_map(|(_, def)| def.expr.operands());
            for &argument in
                arguments.filter(|&&reg| this.in_memory(reg).is_none()).collect::<Vec<_>>()
            {
                needed[argument.index()] |=
                    this.last_read[argument.index()].is_none() && !this.is_result(argument);
                this.last_read[argument.index()] = Some(phase);
            }

            let mut origins = vec![Origin::Unused; count];
            for (reg, def) in vector_loop.defs().rev() {
                let is_due =
                    matches!(def.expr, Expr::Checked { .. }) && this.ready[reg.index()] == phase;
                if !needed[reg.index()] && !is_due {
                    continue;
                }
                let is_free_to_redo = !this.varying.reg(reg) || def.expr.index().is_some();
                if this.is_mapped(reg, def) || (is_computed[reg.index()] && !is_free_to_redo) {
                    origins[reg.index()] = Origin::FromSlot;
                    this.last_read[reg.index()] = Some(phase);
                } else {
                    origins[reg.index()] = Origin::Computed;
                    is_computed[reg.index()] = true;
                    def.expr.needs().into_iter().for_each(|reg| needed[reg.index()] = true);
                }
            }
            this.origins.push(origins);
        }
        this
    }

    fn phase_of(&self, needs: impl IntoIterator<Item = Reg>) -> usize {
        needs.into_iter().map(|reg| self.ready[reg.index()]).max().unwrap_or(0)
    }

    fn last_phase(&self) -> usize {
        self.ready.iter().copied().max().unwrap_or(0)
    }

    fn phase_of_store(&self, store: &Store) -> usize {
        match store.access.memory {
            Memory::Buffer(number) if self.overwriting.contains(&number) => self.last_phase(),
            _ => self.phase_of(store.needs()),
        }
    }

    fn is_mapped(&self, reg: Reg, def: &Def) -> bool {
        matches!(def.expr, Expr::Call(..)) && self.varying.reg(reg)
    }

    fn def(&self, reg: Reg) -> &'a Def {
        self.vector_loop.defs().find(|def| def.0 == reg).expect("registers are set before use").1
    }

    fn is_result(&self, reg: Reg) -> bool {
        self.is_mapped(reg, self.def(reg))
    }

    /// The calls that are mapped between `phase` and the next.
    fn calls_after(&self, phase: usize) -> impl Iterator<Item = (Reg, &'a Def)> {
        let is_due = move |&(reg, def): &(Reg, &Def)| {
            self.is_mapped(reg, def) && self.ready[reg.index()] == phase + 1
        };
        self.vector_loop.defs().filter(is_due)
    }

    /// Where the tile's run of `reg` begins, if it already lies in memory as a routine wants it.
    fn in_memory(&self, reg: Reg) -> Option<Access> {
        let Expr::Load(Access { memory, offset }) = &self.def(reg).expr else { return None };
        let is_run = offset.slope(self.vector_loop.var).is_some_and(|slope| slope == 1)
            && offset.data().is_empty();
        is_run.then(|| Access {
            memory: *memory,
            offset: offset.replace(self.vector_loop.var, &0.into()),
        })
    }

    fn emit(&self, slots: &mut Slots) -> Vec<Stmt> {
        let mut stmts = Vec::new();
        let mut slot_of: Vec<Option<usize>> = vec![None; self.ready.len()];
        let access = |slot: Option<usize>, offset: Index| Access {
            memory: Memory::Scratch(slot.expect("a slot is filled before it is read")),
            offset,
        };
        let here = || Index::var(self.vector_loop.var);
        for (phase, origins) in self.origins.iter().enumerate() {
            let mut body = Vec::new();
            for action in &self.vector_loop.body {
                match action {
                    Action::Store(store) if self.phase_of_store(store) == phase => {
                        body.push(action.clone())
                    }
                    Action::Let(reg, def) if origins[reg.index()] == Origin::FromSlot => {
                        let expr = Expr::Load(access(slot_of[reg.index()], here()));
                        body.push(Action::Let(*reg, Def { expr, ..*def }));
                    }
                    Action::Let(reg, def) if origins[reg.index()] == Origin::Computed => {
                        body.push(action.clone());
                        let is_read_later =
                            self.last_read[reg.index()].is_some_and(|last| last >= phase);
                        if is_read_later && slot_of[reg.index()].is_none() {
                            slot_of[reg.index()] = Some(slots.take(def.class.dtype()));
                            let access = access(slot_of[reg.index()], here());
                            body.push(Action::Store(Store { access, value: *reg, combine: None }));
                        }
                    }
                    _ => {}
                }
            }
            let (start, len) = (0.into(), self.vector_loop.end.clone());
            if !body.is_empty() {
                stmts.push(Stmt::VectorLoop(VectorLoop {
                    var: self.vector_loop.var,
                    start,
                    end: len.clone(),
                    body,
                }));
            }

            for (reg, def) in self.calls_after(phase) {
                let Expr::Call(function, operands) = &def.expr else { continue };
                slot_of[reg.index()] = Some(slots.take(def.class.dtype()));
                let run = |&reg: &Reg| {
                    self.in_memory(reg).unwrap_or_else(|| access(slot_of[reg.index()], 0.into()))
                };
                let (out, args) = (run(&reg), operands.iter().map(run).collect());
                stmts.push(Stmt::Map { function: *function, out, args, len: len.clone() });
            }
            let finished =
                slot_of.iter().zip(&self.last_read).filter(|(_, last)| **last == Some(phase));
            slots.free.extend(finished.filter_map(|(slot, _)| *slot));
        }
        stmts
    }
}
