//! Vector loops, shared out among the lanes of a group.
//!
//! Neighbouring lanes take neighbouring vectors of iterations, each up to 16 bytes of memory. What is left
//! over, or everything if an access is not aligned for that, goes one iteration to a lane.

use cranegrad_ir::{DType, ReduceOp, Scalar};

use super::index::Unroll;
use super::memory::Values;
use super::unrolled::Unrolled;
use super::writer::{RegKind, Value};
use super::{Emitter, VECTOR_BYTES};
use crate::lower::loops::{
    Access, Action, Class, Expr, IndexExt, Loop, Memory, Stmt, Store, Var, Varying, VectorLoop,
};

/// Roughly the most instructions in an unrolled iteration. A longer one is not bound by memory.
const MAX_UNROLLED_SIZE: usize = 768;
/// Roughly how many instructions a maths function takes.
const CALL_SIZE: usize = 32;

/// The loop that a lane runs: a vector loop, with the loops that were around it moved inside, so that its
/// sums stay in registers.
pub(super) struct LaneLoop<'k> {
    /// The loops that were moved inside, outermost first.
    outer: Vec<&'k Loop<Stmt>>,
    pub vector_loop: &'k VectorLoop,
    pub varying: Varying,
    stores: Vec<(&'k Store, StoreKind)>,
}

#[derive(Clone, Copy, PartialEq)]
enum StoreKind {
    Plain,
    /// Other lanes may add to the same element.
    Atomic,
    /// All iterations combine into one element.
    Total(ReduceOp),
    /// Each iteration combines into an element of its own.
    Column(ReduceOp),
    /// Some iterations may combine into one element, so one lane runs them all.
    Serial,
}

/// How many iterations of `vector_loop` a lane takes at once. Each access must be one instruction, or
/// neighbouring lanes would touch memory that is apart. Atomics have no vectors.
pub(super) fn width(vector_loop: &VectorLoop, dtype: impl Fn(Memory) -> DType) -> usize {
    let is_atomic =
        |store: &Store| store.combine.is_some() && !store.access.offset.data().is_empty();
    if vector_loop.has_running_sum() || vector_loop.stores().any(is_atomic) {
        return 1;
    }
    let varying = vector_loop.varying();
    let sizes = contiguous(vector_loop, &varying).map(|access| dtype(access.memory).bytes());
    let Some(fitting) = sizes.max().map(|widest| VECTOR_BYTES / widest) else { return 1 };
    let calls = vector_loop.defs().filter(|(_, def)| matches!(def.expr, Expr::Call(..))).count();
    let affordable = MAX_UNROLLED_SIZE / (vector_loop.body.len() + calls * CALL_SIZE);
    let count = vector_loop.count().map_or(usize::MAX, |count| count.max(1) as usize);
    1 << fitting.min(affordable.max(1)).min(count).ilog2()
}

fn contiguous<'a>(inner: &'a VectorLoop, varying: &Varying) -> impl Iterator<Item = &'a Access> {
    inner.body.iter().filter_map(Action::access).filter(|access| is_contiguous(access, varying))
}

pub(super) fn is_contiguous(access: &Access, varying: &Varying) -> bool {
    varying.stride(&access.offset).is_some_and(|stride| stride == 1)
}

impl<'k> LaneLoop<'k> {
    pub fn new(vector_loop: &'k VectorLoop, contended: &[Memory]) -> LaneLoop<'k> {
        let varying = vector_loop.varying();
        let kind = |Access { memory, offset }: &Access, combine| match combine {
            None => StoreKind::Plain,
            Some(_) if contended.contains(memory) || !offset.data().is_empty() => StoreKind::Atomic,
            Some(op) if !varying.index(offset) => StoreKind::Total(op),
            Some(op) if varying.stride(offset).is_some() => StoreKind::Column(op),
            Some(_) => StoreKind::Serial,
        };
        let stores = vector_loop.stores().map(|store| (store, kind(&store.access, store.combine)));
        LaneLoop { outer: Vec::new(), vector_loop, stores: stores.collect(), varying }
    }

    /// `stmt` as a lane's loop, if it is a vector loop, or one inside loops that all its sums continue through.
    pub fn of(stmt: &'k Stmt, contended: &[Memory]) -> Option<LaneLoop<'k>> {
        let outer = match stmt {
            Stmt::VectorLoop(vector_loop) => return Some(LaneLoop::new(vector_loop, contended)),
            Stmt::Loop(outer) if outer.body.len() == 1 && &outer.end - &outer.start != 1 => outer,
            _ => return None,
        };
        let mut inner = LaneLoop::of(&outer.body[0], contended)?;
        let continues = |&(store, kind): &(&Store, _)| match kind {
            StoreKind::Plain | StoreKind::Atomic => true,
            StoreKind::Total(_) | StoreKind::Column(_) => !store.access.offset.has(outer.var),
            StoreKind::Serial => false,
        };
        let Loop { start, end, .. } = inner.vector_loop;
        let is_fixed = !start.has(outer.var) && !end.has(outer.var);
        let is_sum =
            |(_, kind): &(_, _)| matches!(kind, StoreKind::Total(_) | StoreKind::Column(_));
        if !(is_fixed && inner.stores.iter().any(is_sum) && inner.stores.iter().all(continues)) {
            return None;
        }
        inner.outer.insert(0, outer);
        Some(inner)
    }

    /// Whether `var` has a value only inside the lane's loop.
    fn is_open(&self, var: Var) -> bool {
        var == self.vector_loop.var
            || matches!(var, Var::Data(_))
            || self.outer.iter().any(|own| own.var == var)
    }
}

impl Emitter {
    pub(super) fn lane_loop(&mut self, lane_loop: &LaneLoop) {
        let LaneLoop { vector_loop, stores, outer, .. } = lane_loop;
        let offsets = vector_loop.stores().map(|store| &store.access.offset);
        for index in vector_loop.defs().filter_map(|(_, def)| def.expr.index()).chain(offsets) {
            self.hoist(index, &|var| lane_loop.is_open(var));
        }
        let (start, end) = (self.index(&vector_loop.start), self.index(&vector_loop.end));
        if vector_loop.has_running_sum() {
            return self.scan(lane_loop, [start, end]);
        }
        let total = |&(store, kind): &(&Store, StoreKind)| match kind {
            StoreKind::Total(op) => Values::from_elem(self.accumulator(store, op, true), 1),
            _ => Values::new(),
        };
        let totals: Vec<_> = stores.iter().map(total).collect();
        let iterate = |e: &mut Self, range, unroll, width| {
            e.repeat(range, unroll, |e, at| e.iterate(Unrolled::new(lane_loop, at, width), &totals))
        };

        let (lane, lanes) = (self.group.lane, self.group.lanes);
        if stores.iter().any(|&(_, kind)| kind == StoreKind::Serial) {
            let is_first = self.w.test("eq", lane, 0);
            self.when(is_first, |e| iterate(e, [start, end, 1.into()], Unroll::Never, 1));
        } else {
            let width = width(vector_loop, |memory| self.pointers[&memory].dtype);
            let step = lanes * width as u32;
            let is_short = vector_loop.count().is_some_and(|count| count <= 2 * i64::from(step));
            let mut unroll =
                if is_short || !outer.is_empty() { Unroll::Never } else { Unroll::Allowed };
            let mut rest = start;
            if width > 1 {
                rest = self.end_of_vectors(lane_loop, width, [start, end]);
                let first = self.w.scaled(lane, width as i64, start);
                iterate(self, [first, rest, step.into()], unroll, width);
                unroll = Unroll::Never;
            }
            let first = self.w.int("add", lane, rest);
            iterate(self, [first, end, lanes.into()], unroll, 1);
        }
        self.store_totals(lane_loop, &totals, [start, end]);
    }

    /// The end of the iterations that can go in aligned vectors of `width`.
    fn end_of_vectors(&mut self, lane_loop: &LaneLoop, width: usize, range: [Value; 2]) -> Value {
        let [start, end] = range;
        let LaneLoop { vector_loop, varying, .. } = lane_loop;
        let is_open = |var| lane_loop.is_open(var);
        let mut stray_bits = Value::Int(0);
        for Access { memory, offset } in contiguous(vector_loop, varying) {
            let first = offset.replace(vector_loop.var, &vector_loop.start);
            let (open, known) = first.partition(|term| term.mentions(&is_open));
            // The first address must be aligned, and so must each distance that it can move by.
            let known = self.index(&known);
            let pointer = self.advance(self.pointers[memory], known);
            let bytes = pointer.dtype.bytes();
            let mut all = self.address(pointer);
            for term in open.terms() {
                let mut step = Value::Int(term.coefficient() * bytes as i64);
                for atom in term.factors().iter().filter(|atom| !atom.mentions(&is_open)) {
                    let factor = self.atom(atom);
                    step = self.w.int("mul.lo", factor, step);
                }
                all = self.w.int("or", all, step);
            }
            let stray = self.w.int("and", all, (width * bytes) as u32 - 1);
            stray_bits = self.w.int("or", stray, stray_bits);
        }
        let count = self.index(&(&vector_loop.end - &vector_loop.start).at_least(0));
        let left_over = self.w.int("and", count, width as u32 - 1);
        let is_aligned = self.w.test("eq", stray_bits, 0);
        let last = self.w.int("sub", end, left_over);
        self.w.choose(RegKind::B64, is_aligned, [last, start])
    }

    /// A register that starts as the identity of `op`, to combine what goes to `store`. That of a sum which
    /// `is_chain` adds many values in a row, and so may be wider.
    fn accumulator(&mut self, store: &Store, op: ReduceOp, is_chain: bool) -> Value {
        let mut dtype = self.pointers[&store.access.memory].dtype;
        if is_chain && self.sums_wide && (op, dtype) == (ReduceOp::Sum, DType::F32) {
            dtype = DType::F64;
        }
        let identity = match op {
            // Adding to 0.0 would lose the sign of a negative zero.
            ReduceOp::Sum if dtype.is_float() => Scalar::Float(-0.0),
            _ => op.identity(dtype),
        };
        let class = Class::of(dtype);
        self.w.constant(RegKind::of(class), identity.to_bits(class.dtype()))
    }

    /// Emits one `unrolled` iteration, with the loops inside it.
    fn iterate(&mut self, mut unrolled: Unrolled, totals: &[Values]) {
        let LaneLoop { vector_loop, stores, outer, .. } = unrolled.lane_loop;
        let mut sums = totals.to_vec();
        for (&(store, kind), sums) in stores.iter().zip(&mut sums) {
            if let StoreKind::Column(op) = kind {
                sums.resize_with(unrolled.width, || self.accumulator(store, op, !outer.is_empty()));
            }
        }
        self.within(outer, &mut |e| {
            let mut remaining = stores.iter().zip(&sums);
            for action in &vector_loop.body {
                match action {
                    Action::Let(reg, def) => e.define(&mut unrolled, *reg, def),
                    Action::Store(store) => {
                        let (&(_, kind), sums) = remaining.next().expect("each store is listed");
                        e.store_in(&unrolled, store, kind, sums);
                    }
                    Action::Prefetch(_) => {}
                }
            }
        });
        for (&(store, kind), sums) in stores.iter().zip(&sums) {
            if let StoreKind::Column(_) = kind {
                self.store_all(&unrolled, store, sums);
            }
        }
    }

    fn within(&mut self, loops: &[&Loop<Stmt>], body: &mut dyn FnMut(&mut Self)) {
        match loops {
            [] => body(self),
            [outer, rest @ ..] => self.each(outer, Unroll::Allowed, |e| e.within(rest, body)),
        }
    }

    fn store_in(&mut self, unrolled: &Unrolled, store: &Store, kind: StoreKind, sums: &[Value]) {
        let class = Class::of(self.pointers[&store.access.memory].dtype);
        let mut values = unrolled.all(store.value);
        match kind {
            StoreKind::Plain | StoreKind::Serial => self.store_all(unrolled, store, &values),
            StoreKind::Atomic => values.into_iter().enumerate().for_each(|(at, value)| {
                let (pointer, guard) = self.locate(unrolled, &store.access, at);
                match store.combine {
                    Some(ReduceOp::Max) => self.raise_atomically(pointer, value, guard),
                    _ => self.add_atomically(pointer, value, guard),
                }
            }),
            StoreKind::Total(op) | StoreKind::Column(op) => {
                while values.len() > sums.len() {
                    let pairs = values.chunks(2);
                    values = pairs.map(|x| self.binary(op.combiner(), class, x[0], x[1])).collect();
                }
                for (&sum, value) in sums.iter().zip(values) {
                    let value = self.word(value);
                    let value = self.convert(value, sum.kind());
                    let combined = self.binary(op.combiner(), class_of(sum, class), sum, value);
                    let combined = self.word(combined);
                    self.w.assign(sum, combined);
                }
            }
        }
    }

    /// Combines the lanes' totals, and has the first lane store them.
    fn store_totals(&mut self, lane_loop: &LaneLoop, totals: &[Values], [start, end]: [Value; 2]) {
        let mut gathered = Vec::new();
        for (&(store, kind), total) in lane_loop.stores.iter().zip(totals) {
            let StoreKind::Total(op) = kind else { continue };
            let class = class_of(total[0], Class::of(self.pointers[&store.access.memory].dtype));
            let own = self.across_warp(op.combiner(), class, total[0]);
            gathered.push((store, op, class, own, self.store_partials(class, own)));
        }
        if gathered.is_empty() {
            return;
        }
        if gathered.iter().any(|(.., partials)| partials.is_some()) {
            self.barrier();
        }
        let conditions = [self.w.test("eq", self.group.lane, 0), self.w.test("lt", start, end)];
        let is_due = self.w.op(RegKind::Pred, "and.pred", &conditions);
        self.when(is_due, |e| {
            for (Store { access, .. }, op, class, own, partials) in gathered {
                let parts = partials.map_or(Values::from_elem(own, 1), |at| e.load_partials(at));
                let total = parts.into_iter().reduce(|a, b| e.binary(op.combiner(), class, a, b));
                let offset = e.index(&access.offset);
                let pointer = e.advance(e.pointers[&access.memory], offset);
                e.combine_into(pointer, total.as_slice(), op);
            }
        });
    }
}

/// The class of an accumulator for elements of the class `own`.
fn class_of(accumulator: Value, own: Class) -> Class {
    if accumulator.kind() == RegKind::F64 { Class::F64 } else { own }
}
