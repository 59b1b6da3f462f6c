//! One turn of a vector loop's loop in one lane: its actions, for a few consecutive iterations at once.

use cranegrad_ir::{DType, ReduceOp};
use smallvec::{SmallVec, smallvec};

use super::Emitter;
use super::memory::{Place, Run};
use super::writer::{Guard, Value};
use crate::lower::loops::{
    Access, Class, Def, Expr, Index, IndexExt, Reg, Var, Varying, VectorLoop,
};

pub(super) struct Turn<'a> {
    var: Var,
    varying: &'a Varying,
    /// The first iteration, and how many there are.
    first: Value,
    pub width: usize,
    /// A register that does not vary has one value.
    regs: Vec<Run>,
    /// For a checked index, the predicates that it is in range.
    checks: Vec<Run>,
}

impl<'a> Turn<'a> {
    pub fn new(
        vector_loop: &VectorLoop,
        varying: &'a Varying,
        first: Value,
        width: usize,
    ) -> Turn<'a> {
        let regs = vec![Run::new(); vector_loop.reg_count()];
        Turn { var: vector_loop.var, varying, first, width, checks: regs.clone(), regs }
    }

    pub fn set(&mut self, reg: Reg, values: Run) {
        self.regs[reg.index()] = values;
    }

    /// The value of `reg` in each iteration.
    pub fn all(&self, reg: Reg) -> Run {
        (0..self.width).map(|at| nth(&self.regs[reg.index()], at)).collect()
    }

    fn is_contiguous(&self, access: &Access) -> bool {
        self.varying.stride(&access.offset).is_some_and(|stride| stride == 1)
    }
}

fn nth(values: &Run, at: usize) -> Value {
    values[at.min(values.len() - 1)]
}

impl Emitter {
    pub(super) fn define(&mut self, turn: &mut Turn, reg: Reg, def: &Def) {
        let iterations = 0..if turn.varying.reg(reg) { turn.width } else { 1 };
        turn.regs[reg.index()] = match &def.expr {
            Expr::Load(access) if iterations.len() == 1 => {
                let (place, guard) = self.locate(turn, access, 0);
                self.load(place, 1, guard)
            }
            Expr::Load(access) => self.load_all(turn, access),
            Expr::Index(index) => iterations
                .map(|at| {
                    let (value, _) = self.index_in(turn, index, at);
                    self.w.copy(value.kind(), value)
                })
                .collect(),
            Expr::Checked { index, bound, site } => {
                let (bound, indices) = (self.index(bound), turn.regs[index.index()].clone());
                turn.checks[reg.index()] =
                    indices.iter().map(|&own| self.check(own, bound, *site)).collect();
                indices
            }
            expr => {
                let operands = |at| -> Run {
                    expr.operands().iter().map(|x| nth(&turn.regs[x.index()], at)).collect()
                };
                iterations.map(|at| self.compute(def, &operands(at))).collect()
            }
        };
    }

    /// The value of `index` in one iteration, and the guard that its data are in range.
    fn index_in(&mut self, turn: &Turn, index: &Index, at: usize) -> (Value, Guard) {
        self.scoped(|e| {
            if index.has(turn.var) {
                let position = e.w.int("add", turn.first, at as u32);
                e.bind(turn.var, position);
            }
            let guard = index.data().into_iter().fold(Guard::default(), |guard, reg| {
                e.bind(Var::Data(reg), nth(&turn.regs[reg.index()], at));
                guard.and(&mut e.w, nth(&turn.checks[reg.index()], at))
            });
            (e.index(index), guard)
        })
    }

    pub(super) fn locate(&mut self, turn: &Turn, access: &Access, at: usize) -> (Place, Guard) {
        let (offset, guard) = self.index_in(turn, &access.offset, at);
        (self.advance(self.places[&access.memory], offset), guard)
    }

    /// The place of each run of elements that `access` reaches in a turn, and their length.
    fn runs(&mut self, turn: &Turn, access: &Access) -> (SmallVec<[(Place, Guard); 8]>, usize) {
        match turn.is_contiguous(access) {
            true => (smallvec![self.locate(turn, access, 0)], turn.width),
            false => ((0..turn.width).map(|at| self.locate(turn, access, at)).collect(), 1),
        }
    }

    fn load_all(&mut self, turn: &Turn, access: &Access) -> Run {
        let (runs, len) = self.runs(turn, access);
        runs.into_iter().flat_map(|(place, guard)| self.load(place, len, guard)).collect()
    }

    /// Stores one of `values` in each iteration, combined with what is there if there is an `op`.
    pub(super) fn store_all(
        &mut self,
        turn: &Turn,
        access: &Access,
        values: &[Value],
        op: Option<ReduceOp>,
    ) {
        let (runs, len) = self.runs(turn, access);
        for ((place, guard), values) in runs.into_iter().zip(values.chunks(len)) {
            match op {
                Some(op) => self.combine_into(place, values, op),
                None => self.store(place, values, guard),
            }
        }
    }

    /// Combines `values`, which may be wider, with the elements from `place` on.
    pub(super) fn combine_into(&mut self, place: Place, values: &[Value], op: ReduceOp) {
        let (class, old) =
            (Class::of(place.dtype), self.load(place, values.len(), Guard::default()));
        let combine = |(old, &value): (Value, &Value)| {
            let value =
                if place.dtype == DType::F32 { self.convert(value, old.kind()) } else { value };
            self.binary(op.combiner(), class, old, value)
        };
        let new: Run = old.into_iter().zip(values).map(combine).collect();
        self.store(place, &new, Guard::default());
    }
}
