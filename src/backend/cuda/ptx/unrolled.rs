//! One unrolled iteration in one lane: a vector loop's actions, for a few consecutive iterations at once.

use cranegrad_ir::{DType, ReduceOp};

use super::Emitter;
use super::memory::{Pointer, Values};
use super::vector_loop::{LaneLoop, is_contiguous};
use super::writer::{Guard, Value};
use crate::lower::loops::{Access, Class, Def, Expr, Index, IndexExt, Reg, Store, Var};

/// An element, and the guard that the indices from data which lead to it are in range.
type Guarded = (Pointer, Guard);

pub(super) struct Unrolled<'a> {
    pub lane_loop: &'a LaneLoop<'a>,
    /// The first iteration, and how many there are.
    first: Value,
    pub width: usize,
    /// The values of each register of the loop IR. One that does not vary has a single value.
    regs: Vec<Values>,
    /// For a checked index, the predicates that it is in range.
    checks: Vec<Values>,
}

impl<'a> Unrolled<'a> {
    pub fn new(lane_loop: &'a LaneLoop, first: Value, width: usize) -> Self {
        let regs = vec![Values::new(); lane_loop.vector_loop.reg_count()];
        Self { lane_loop, first, width, checks: regs.clone(), regs }
    }

    pub fn set(&mut self, reg: Reg, values: Values) {
        self.regs[reg.index()] = values;
    }

    /// The value of `reg` in each iteration.
    pub fn all(&self, reg: Reg) -> Values {
        (0..self.width).map(|at| self.get(reg, at)).collect()
    }

    fn get(&self, reg: Reg, at: usize) -> Value {
        nth(&self.regs[reg.index()], at)
    }
}

fn nth(values: &Values, at: usize) -> Value {
    values[at.min(values.len() - 1)]
}

impl Emitter {
    pub(super) fn define(&mut self, unrolled: &mut Unrolled, reg: Reg, def: &Def) {
        let iterations = 0..if unrolled.lane_loop.varying.reg(reg) { unrolled.width } else { 1 };
        unrolled.regs[reg.index()] = match &def.expr {
            Expr::Load(access) if iterations.len() == 1 => {
                let (pointer, guard) = self.locate(unrolled, access, 0);
                self.load(pointer, 1, guard)
            }
            Expr::Load(access) => {
                let (vectors, len) = self.vectors(unrolled, access);
                vectors.into_iter().flat_map(|(from, guard)| self.load(from, len, guard)).collect()
            }
            Expr::Index(index) => iterations
                .map(|at| {
                    let (value, _) = self.index_in(unrolled, index, at);
                    self.w.copy(value.kind(), value)
                })
                .collect(),
            Expr::Checked { index, bound, site } => {
                let bound = self.index(bound);
                let indices = unrolled.regs[index.index()].clone();
                unrolled.checks[reg.index()] =
                    indices.iter().map(|&own| self.check(own, bound, *site)).collect();
                indices
            }
            expr => {
                let operands =
                    |at| Values::from_iter(expr.operands().iter().map(|&x| unrolled.get(x, at)));
                iterations.map(|at| self.compute(def, &operands(at))).collect()
            }
        };
    }

    /// The value of `index` in one iteration, and the guard that its data are in range.
    fn index_in(&mut self, unrolled: &Unrolled, index: &Index, at: usize) -> (Value, Guard) {
        let var = unrolled.lane_loop.vector_loop.var;
        self.scoped(|e| {
            if index.has(var) {
                let position = e.w.int("add", unrolled.first, at as u32);
                e.bind(var, position);
            }
            let mut guard = Guard::default();
            for reg in index.data() {
                e.bind(Var::Data(reg), unrolled.get(reg, at));
                guard = guard.and(&mut e.w, nth(&unrolled.checks[reg.index()], at));
            }
            (e.index(index), guard)
        })
    }

    pub(super) fn locate(&mut self, unrolled: &Unrolled, access: &Access, at: usize) -> Guarded {
        let (offset, guard) = self.index_in(unrolled, &access.offset, at);
        (self.advance(self.pointers[&access.memory], offset), guard)
    }

    /// The start of each vector of consecutive elements that `access` reaches, and the vectors' length.
    fn vectors(&mut self, unrolled: &Unrolled, access: &Access) -> (Vec<Guarded>, usize) {
        let Unrolled { lane_loop, width, .. } = *unrolled;
        let len = if is_contiguous(access, &lane_loop.varying) { width } else { 1 };
        ((0..width).step_by(len).map(|at| self.locate(unrolled, access, at)).collect(), len)
    }

    /// Does `store` with one of `values` in each iteration.
    pub(super) fn store_all(&mut self, unrolled: &Unrolled, store: &Store, values: &[Value]) {
        let (vectors, len) = self.vectors(unrolled, &store.access);
        for ((pointer, guard), values) in vectors.into_iter().zip(values.chunks(len)) {
            match store.combine {
                Some(op) => self.combine_into(pointer, values, op),
                None => self.store(pointer, values, guard),
            }
        }
    }

    /// Combines `values`, which may be wider, with the elements from `pointer` on.
    pub(super) fn combine_into(&mut self, pointer: Pointer, values: &[Value], op: ReduceOp) {
        let mut combined = self.load(pointer, values.len(), Guard::default());
        for (element, &(mut value)) in combined.iter_mut().zip(values) {
            if pointer.dtype == DType::F32 {
                value = self.convert(value, element.kind());
            }
            *element = self.binary(op.combiner(), Class::of(pointer.dtype), *element, value);
        }
        self.store(pointer, &combined, Guard::default());
    }
}
