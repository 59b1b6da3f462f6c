//! Vector loops, shared out among the lanes of a group.
//!
//! Neighbouring lanes take neighbouring runs of iterations, each up to 16 bytes of memory. What is left
//! over, or everything if an access is not aligned for that, goes one iteration to a lane.

use cranegrad_ir::{DType, ReduceOp, Scalar};

use super::index::Turns;
use super::memory::Run;
use super::turn::Turn;
use super::writer::{Kind, Value};
use super::{Emitter, VECTOR_BYTES};
use crate::lower::loops::{
    Access, Action, Class, Expr, IndexExt, Loop, Memory, Stmt, Store, Var, Varying, VectorLoop,
};

/// Roughly the most instructions in a turn. A longer one is not bound by memory.
const MAX_TURN: usize = 768;
/// Roughly how many a maths function takes.
const CALL_SIZE: usize = 32;

/// A vector loop, and loops around it that each lane runs within a turn. Its sums then stay in registers.
pub(super) struct Nest<'k> {
    /// Outermost first.
    outer: Vec<&'k Loop<Stmt>>,
    pub vector_loop: &'k VectorLoop,
    varying: Varying,
    /// For each store.
    ways: Vec<Way>,
}

/// How a store is done.
#[derive(Clone, Copy, PartialEq)]
enum Way {
    Plain,
    /// Other lanes may add to its element.
    Atomic,
    /// All iterations combine into one element.
    Total(ReduceOp),
    /// Each iteration combines into an element of its own.
    Column(ReduceOp),
    /// Some may meet, so one lane runs them all.
    Serial,
}

/// How many iterations of `vector_loop` a lane takes in a turn.
pub(super) fn width(vector_loop: &VectorLoop, dtype: impl Fn(Memory) -> DType) -> usize {
    let varying = vector_loop.varying();
    let sizes = || contiguous(vector_loop, &varying).map(|access| dtype(access.memory).bytes());
    let (Some(narrowest), Some(widest), false) =
        (sizes().min(), sizes().max(), has_running_sum(vector_loop))
    else {
        return 1;
    };
    let calls = vector_loop.defs().filter(|(_, def)| matches!(def.expr, Expr::Call(..))).count();
    let affordable = MAX_TURN / (vector_loop.body.len() + calls * CALL_SIZE);
    let count = vector_loop.count().map_or(usize::MAX, |count| count.max(1) as usize);
    1 << (VECTOR_BYTES / narrowest)
        .min(2 * VECTOR_BYTES / widest)
        .min(affordable.max(1))
        .min(count)
        .ilog2()
}

fn contiguous<'a>(
    vector_loop: &'a VectorLoop,
    varying: &Varying,
) -> impl Iterator<Item = &'a Access> {
    let accesses = vector_loop.body.iter().filter_map(Action::access);
    accesses.filter(|access| varying.stride(&access.offset).is_some_and(|stride| stride == 1))
}

pub(super) fn has_running_sum(vector_loop: &VectorLoop) -> bool {
    vector_loop.defs().any(|(_, def)| matches!(def.expr, Expr::Running(_)))
}

impl<'k> Nest<'k> {
    pub fn new(vector_loop: &'k VectorLoop, contended: &[Memory]) -> Nest<'k> {
        let varying = vector_loop.varying();
        let way = |Store { access: Access { memory, offset }, combine, .. }: &Store| match *combine
        {
            None => Way::Plain,
            Some(_) if contended.contains(memory) || !offset.data().is_empty() => Way::Atomic,
            Some(op) if !varying.index(offset) => Way::Total(op),
            Some(op) if varying.stride(offset).is_some() => Way::Column(op),
            Some(_) => Way::Serial,
        };
        Nest {
            outer: Vec::new(),
            vector_loop,
            ways: vector_loop.stores().map(way).collect(),
            varying,
        }
    }

    /// The nest that `stmt` is: a vector loop, in loops that all its sums go on through.
    pub fn of(stmt: &'k Stmt, contended: &[Memory]) -> Option<Nest<'k>> {
        let outer = match stmt {
            Stmt::VectorLoop(vector_loop) => return Some(Nest::new(vector_loop, contended)),
            Stmt::Loop(outer) if outer.body.len() == 1 && &outer.end - &outer.start != 1 => outer,
            _ => return None,
        };
        let mut nest = Nest::of(&outer.body[0], contended)?;
        let sums = || nest.stores().filter(|(_, way)| !matches!(way, Way::Plain | Way::Atomic));
        let goes_on =
            |(store, way): (&Store, Way)| way != Way::Serial && !store.access.offset.has(outer.var);
        let is_fixed =
            !nest.vector_loop.start.has(outer.var) && !nest.vector_loop.end.has(outer.var);
        (is_fixed && sums().count() > 0 && sums().all(goes_on)).then_some(())?;
        nest.outer.insert(0, outer);
        Some(nest)
    }

    fn stores(&self) -> impl Iterator<Item = (&'k Store, Way)> {
        self.vector_loop.stores().zip(self.ways.iter().copied())
    }

    /// Whether `var` has no value until a turn gives it one.
    fn is_open(&self, var: Var) -> bool {
        var == self.vector_loop.var
            || matches!(var, Var::Data(_))
            || self.outer.iter().any(|own| own.var == var)
    }
}

impl Emitter {
    pub(super) fn nest(&mut self, nest: &Nest) {
        let Nest { vector_loop, ways, .. } = nest;
        let offsets = vector_loop.stores().map(|store| &store.access.offset);
        for index in vector_loop.defs().filter_map(|(_, def)| def.expr.index()).chain(offsets) {
            self.prepare(index, &|var| nest.is_open(var));
        }
        let (start, end) = (self.index(&vector_loop.start), self.index(&vector_loop.end));
        if has_running_sum(vector_loop) {
            return self.scan(vector_loop, &nest.varying, [start, end]);
        }
        let total = |(store, way): (&Store, Way)| match way {
            Way::Total(op) => self.accumulators(store, op, 1, true),
            _ => Run::new(),
        };
        let totals: Vec<_> = nest.stores().map(total).collect();

        let (lane, lanes) = (self.group.lane, self.group.lanes);
        if ways.contains(&Way::Serial) {
            let is_first = self.w.test("eq", lane, 0);
            self.when(is_first, |e| {
                e.repeat([start, end, 1.into()], Turns::Apart, |e, at| e.turn(nest, at, 1, &totals))
            });
        } else {
            let (width, mut rest) =
                (width(vector_loop, |memory| self.places[&memory].dtype), start);
            let is_short = vector_loop
                .count()
                .is_some_and(|count| count <= 2 * i64::from(lanes) * width as i64);
            let mut turns =
                if is_short || !nest.outer.is_empty() { Turns::Apart } else { Turns::Overlapped };
            if width > 1 {
                rest = self.end_of_runs(nest, width, [start, end]);
                let (first, step) =
                    (self.w.scaled(lane, width as i64, start), lanes * width as u32);
                self.repeat([first, rest, step.into()], turns, |e, at| {
                    e.turn(nest, at, width, &totals)
                });
                turns = Turns::Apart;
            }
            let first = self.w.int("add", lane, rest);
            self.repeat([first, end, lanes.into()], turns, |e, at| e.turn(nest, at, 1, &totals));
        }
        self.store_totals(nest, &totals, [start, end]);
    }

    /// Up to where the iterations can go in runs of `width`.
    fn end_of_runs(&mut self, nest: &Nest, width: usize, [start, end]: [Value; 2]) -> Value {
        let mut stray_bits = Value::Int(0);
        for Access { memory, offset } in contiguous(nest.vector_loop, &nest.varying) {
            let (place, first) = (
                self.places[memory],
                offset.replace(nest.vector_loop.var, &nest.vector_loop.start),
            );
            let (open, known) = first.partition(|term| term.mentions(&|var| nest.is_open(var)));
            let (bytes, known) = (place.dtype.bytes() as i64, self.index(&known));
            // The first address must be aligned, and so must each distance that it can move by.
            let place = self.advance(place, known);
            let mut all = self.address(place);
            for term in open.terms() {
                let mut step = Value::Int(term.coefficient() * bytes);
                for atom in
                    term.factors().iter().filter(|atom| !atom.mentions(&|var| nest.is_open(var)))
                {
                    let factor = self.atom(atom);
                    step = self.w.int("mul.lo", factor, step);
                }
                all = self.w.int("or", all, step);
            }
            let stray =
                self.w.int("and", all, (width * bytes as usize).min(VECTOR_BYTES) as u32 - 1);
            stray_bits = self.w.int("or", stray, stray_bits);
        }
        let count = self.index(&(&nest.vector_loop.end - &nest.vector_loop.start).at_least(0));
        let (left_over, is_aligned) =
            (self.w.int("and", count, width as u32 - 1), self.w.test("eq", stray_bits, 0));
        let last = self.w.int("sub", end, left_over);
        self.w.choose(Kind::B64, is_aligned, [last, start])
    }

    /// Registers that hold the identity of `op`, to combine what goes to `store`, in a long chain or not.
    fn accumulators(&mut self, store: &Store, op: ReduceOp, count: usize, is_chain: bool) -> Run {
        let mut dtype = self.places[&store.access.memory].dtype;
        if is_chain && self.sums_wide && (op, dtype) == (ReduceOp::Sum, DType::F32) {
            dtype = DType::F64;
        }
        // Unlike 0, it leaves a negative zero as it is.
        let identity = if op == ReduceOp::Sum && dtype.is_float() {
            Scalar::Float(-0.0)
        } else {
            op.identity(dtype)
        };
        let class = Class::of(dtype);
        (0..count)
            .map(|_| self.w.constant(Kind::of(class), identity.to_bits(class.dtype())))
            .collect()
    }

    fn turn(&mut self, nest: &Nest, first: Value, width: usize, totals: &[Run]) {
        let sum = |((store, way), total): ((&Store, Way), &Run)| match way {
            Way::Column(op) => self.accumulators(store, op, width, !nest.outer.is_empty()),
            _ => total.clone(),
        };
        let sums: Vec<_> = nest.stores().zip(totals).map(sum).collect();
        let mut turn = Turn::new(nest.vector_loop, &nest.varying, first, width);
        self.within(&nest.outer, &mut |e| {
            let mut stores = nest.ways.iter().zip(&sums);
            for action in &nest.vector_loop.body {
                match action {
                    Action::Let(reg, def) => e.define(&mut turn, *reg, def),
                    Action::Store(store) => {
                        let (&way, sums) = stores.next().expect("a way for each store");
                        e.store_in(&turn, store, way, sums);
                    }
                    Action::Prefetch(_) => {}
                }
            }
        });
        for ((store, way), sums) in nest.stores().zip(&sums) {
            if let Way::Column(op) = way {
                self.store_all(&turn, &store.access, sums, Some(op));
            }
        }
    }

    fn within(&mut self, loops: &[&Loop<Stmt>], body: &mut dyn FnMut(&mut Self)) {
        match loops {
            [] => body(self),
            [own, inner @ ..] => {
                self.each(own.var, [&own.start, &own.end], Turns::Overlapped, |e| {
                    e.within(inner, body)
                })
            }
        }
    }

    fn store_in(&mut self, turn: &Turn, store: &Store, way: Way, sums: &[Value]) {
        let (mut values, class) =
            (turn.all(store.value), Class::of(self.places[&store.access.memory].dtype));
        match way {
            Way::Plain | Way::Serial => self.store_all(turn, &store.access, &values, store.combine),
            Way::Atomic => values.into_iter().enumerate().for_each(|(at, value)| {
                let (place, guard) = self.locate(turn, &store.access, at);
                self.add_atomically(place, value, guard);
            }),
            Way::Total(op) | Way::Column(op) => {
                while values.len() > sums.len() {
                    values = values
                        .chunks(2)
                        .map(|pair| self.binary(op.combiner(), class, pair[0], pair[1]))
                        .collect();
                }
                for (&sum, value) in sums.iter().zip(values) {
                    let (class, value) = (class_of(sum, class), self.word(value));
                    let value = self.convert(value, sum.kind());
                    let combined = self.binary(op.combiner(), class, sum, value);
                    let combined = self.word(combined);
                    self.w.assign(sum, combined);
                }
            }
        }
    }

    /// Combines the lanes' totals, and has the first lane store them.
    fn store_totals(&mut self, nest: &Nest, totals: &[Run], [start, end]: [Value; 2]) {
        let mut gathered = Vec::new();
        for ((store, way), total) in nest.stores().zip(totals) {
            let Way::Total(op) = way else { continue };
            let class = class_of(total[0], Class::of(self.places[&store.access.memory].dtype));
            let own = self.across_warp(op.combiner(), class, total[0]);
            gathered.push((store, op, class, own, self.post(class, own)));
        }
        if gathered.iter().any(|(.., board)| board.is_some()) {
            self.barrier();
        }
        if gathered.is_empty() {
            return;
        }
        let conditions = [self.w.test("eq", self.group.lane, 0), self.w.test("lt", start, end)];
        let is_due = self.w.op(Kind::Pred, "and.pred", &conditions);
        self.when(is_due, |e| {
            for (Store { access, .. }, op, class, own, board) in gathered {
                let parts = board.map_or(Run::from_elem(own, 1), |board| e.posted(board));
                let total = parts.into_iter().reduce(|a, b| e.binary(op.combiner(), class, a, b));
                let offset = e.index(&access.offset);
                let place = e.advance(e.places[&access.memory], offset);
                e.combine_into(place, total.as_slice(), op);
            }
        });
    }
}

/// The class of an accumulator for elements of the class `own`.
fn class_of(accumulator: Value, own: Class) -> Class {
    if accumulator.kind() == Kind::F64 { Class::F64 } else { own }
}
