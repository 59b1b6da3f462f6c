//! Innermost loops. Cranelift neither vectorises, unrolls nor hoists, so all three happen here.
//!
//! What does not vary is computed once, after the test that the loop runs at all. Then come up to
//! three loops over the same body: several vectors at a time, one vector, and one element. A store
//! that combines into one element is carried in registers, and reaches memory at the end.

use std::collections::HashMap;

use cranegrad_ir::{BinaryOp, ReduceOp};
use cranelift::prelude::{InstBuilder, IntCC, Value};

use super::Emitter;
use super::memory::{LaneStride, Location};
use super::vector::{LANES, Pack, reinterpret, vector_type};
use crate::backend::cpu::{maths, wide};
use crate::lower::loops::{
    Access, Action, Body, Class, Def, Expr, Index, IndexExt, Memory, Reg, Store, VectorLoop,
};

/// Strides and displacements up to this go into instructions, with room to add a few vectors' worth.
const MAX_IMMEDIATE: i64 = 1 << 24;

/// An action that is done in each iteration, with all that could be prepared for it.
enum LoopStep<'a> {
    /// For a load or a store that moves evenly, its location in iteration 0.
    Act(&'a Action, Option<Location>),
    /// Combines a register into the carried value with this number.
    Carry { number: usize, op: BinaryOp, operand: Reg, result: Option<Reg> },
}

/// A vector loop's body, once what does not vary has been emitted.
struct HoistedLoop<'a> {
    vector_loop: &'a VectorLoop,
    steps: Vec<LoopStep<'a>>,
    /// For each carried value: how it is combined, its identity, and the store that it ends in.
    carried: Vec<(BinaryOp, Pack, Option<&'a Store>)>,
    is_vectorisable: bool,
}

impl Emitter<'_> {
    pub(super) fn vector_loop(&mut self, vector_loop: &VectorLoop) {
        self.regs = vec![None; vector_loop.reg_count()];
        let (start, end) = (self.index(&vector_loop.start), self.index(&vector_loop.end));
        let [enter, exit] = [(); 2].map(|()| self.b.create_block());
        match vector_loop.count() {
            Some(..=0) => return,
            Some(_) => self.b.ins().jump(enter, &[]),
            None => {
                let runs = self.b.ins().icmp(IntCC::SignedLessThan, start, end);
                self.b.ins().brif(runs, enter, &[], exit, &[])
            }
        };
        self.b.switch_to_block(enter);
        match self.machine.width {
            _ if vector_loop.has_calls() && !vector_loop.has_running_sum() => {
                self.lone_call(vector_loop, end)
            }
            Some(width) if wide::takes(self.kernel, vector_loop) => {
                self.wide_vector_loop(vector_loop, width, [start, end])
            }
            _ => self.narrow_vector_loop(vector_loop, [start, end]),
        }
        self.b.ins().jump(exit, &[]);
        self.b.switch_to_block(exit);
    }

    fn narrow_vector_loop(&mut self, vector_loop: &VectorLoop, [start, end]: [Value; 2]) {
        let body = self.prepare(vector_loop);
        let count = vector_loop.count();
        let mut totals: Vec<_> = body.carried.iter().map(|(_, identity, _)| *identity).collect();
        let (mut position, mut left, mut has_lanes) = (start, count, false);
        for width in body.widths(count) {
            let trips = left.map(|left| left / width);
            left = left.map(|left| left % width);
            if trips != Some(0) {
                if width == 1 && has_lanes {
                    totals = self.fold_totals(&body, totals);
                }
                (position, totals) =
                    self.run(&body, [position, end], width, trips == Some(1), totals);
                has_lanes = width > 1;
            }
        }
        totals = if has_lanes { self.fold_totals(&body, totals) } else { totals };
        for ((_, _, store), total) in body.carried.iter().zip(totals) {
            if let Some(store) = store {
                let location = self.location_of(&store.access);
                self.combine(location, store.combine, total);
            }
        }
    }

    /// Emits what does not vary.
    fn prepare<'a>(&mut self, vector_loop: &'a VectorLoop) -> HoistedLoop<'a> {
        let varying = vector_loop.varying();
        let mut body = HoistedLoop {
            vector_loop,
            steps: Vec::new(),
            carried: Vec::new(),
            is_vectorisable: true,
        };
        let mut bases = HashMap::new();
        for action in &vector_loop.body {
            let mut carry = |this: &mut Self, op: ReduceOp, class: Class, store| {
                let identity =
                    this.constant(class, op.identity(class.dtype()).to_bits(class.dtype()));
                body.carried.push((op.combiner(), identity, store));
                (body.carried.len() - 1, op.combiner())
            };
            let step = match action {
                Action::Prefetch(_) => continue,
                Action::Let(reg, def) if !varying.reg(*reg) => {
                    self.regs[reg.index()] = Some(self.define(def, None));
                    continue;
                }
                Action::Let(reg, Def { class, expr: Expr::Running(operand) }) => {
                    let (number, op) = carry(self, ReduceOp::Sum, *class, None);
                    body.is_vectorisable = false;
                    LoopStep::Carry { number, op, operand: *operand, result: Some(*reg) }
                }
                Action::Store(store @ Store { access, value, combine: Some(op) })
                    if !varying.index(&access.offset) =>
                {
                    let class = Class::of(self.kernel.dtype(access.memory));
                    let (number, op) = carry(self, *op, class, Some(store));
                    LoopStep::Carry { number, op, operand: *value, result: None }
                }
                Action::Let(_, Def { expr: Expr::Load(access), .. })
                | Action::Store(Store { access, .. }) => {
                    let stride = varying.stride(&access.offset);
                    body.is_vectorisable &= stride.is_some();
                    let first = |step| self.first_location(access, vector_loop, step, &mut bases);
                    LoopStep::Act(action, stride.map(first))
                }
                Action::Let(_, Def { expr, .. }) => {
                    body.is_vectorisable &= match expr {
                        Expr::Index(index) => varying.stride(index).is_some(),
                        _ => !matches!(expr, Expr::Checked { .. } | Expr::Call(..)),
                    };
                    LoopStep::Act(action, None)
                }
            };
            body.steps.push(step);
        }
        body
    }

    /// The location of `access` in iteration 0. Accesses that differ by a constant share a pointer.
    fn first_location(
        &mut self,
        access: &Access,
        vector_loop: &VectorLoop,
        stride: Index,
        bases: &mut HashMap<(Memory, Index), Value>,
    ) -> Location {
        let dtype = self.kernel.dtype(access.memory);
        let immediate = |value: i64| (value.abs() <= MAX_IMMEDIATE).then_some(value as i32);
        let offset = self.byte_offset(access).replace(vector_loop.var, &0.into());
        let displacement = immediate(offset.constant()).unwrap_or(0);
        let memory =
            if let Memory::Scratch(_) = access.memory { Memory::Scratch(0) } else { access.memory };
        let base = bases.entry((memory, offset - i64::from(displacement)));
        let pointer = *base.or_insert_with_key(|(memory, offset)| self.pointer(*memory, offset));

        let stride = stride * dtype.bytes() as i64;
        let stride = match stride.as_const().and_then(immediate) {
            Some(bytes) => LaneStride::Static(bytes),
            None => LaneStride::Dynamic(self.index(&stride)),
        };
        Location { dtype, pointer, displacement, stride }
    }

    /// Does `width` iterations at a time, from `start` while they fit before `end`.
    fn run(
        &mut self,
        body: &HoistedLoop,
        [start, end]: [Value; 2],
        width: i64,
        is_once: bool,
        totals: Vec<Pack>,
    ) -> (Value, Vec<Pack>) {
        // Each vector has totals of its own, so that their additions overlap.
        let vectors = (width as usize).div_ceil(LANES);
        let identities =
            (1..vectors).map(|_| body.carried.iter().map(|carried| carried.1).collect());
        let mut totals: Vec<Vec<Pack>> = std::iter::once(totals).chain(identities).collect();
        self.is_uniform = width == 1;
        let iterate = |this: &mut Self, position: Value, totals: &mut [Vec<Pack>]| {
            let mut regs = vec![this.regs.clone(); vectors];
            for steps in body.steps.chunks(if body.is_interleaved() { 1 } else { usize::MAX }) {
                for (vector, totals) in totals.iter_mut().enumerate() {
                    std::mem::swap(&mut this.regs, &mut regs[vector]);
                    let ahead = (vector * LANES) as i32;
                    this.scoped(|this| this.iteration(body, steps, position, ahead, totals));
                    std::mem::swap(&mut this.regs, &mut regs[vector]);
                }
            }
        };

        let next = if is_once {
            iterate(self, start, &mut totals);
            self.b.ins().iadd_imm_s(start, width)
        } else {
            let (next, last) =
                self.repeat(start, end, width, &unpacked(&totals), |this, position, values| {
                    repack(&mut totals, values);
                    iterate(this, position, &mut totals);
                    unpacked(&totals)
                });
            repack(&mut totals, &last);
            next
        };
        let merge = |a: Vec<Pack>, b: Vec<Pack>| {
            let pairs = a.into_iter().zip(b).zip(&body.carried);
            pairs.map(|((a, b), (op, ..))| self.binary(*op, a, b)).collect()
        };
        let totals = totals.into_iter().reduce(merge).expect("at least one vector");
        self.is_uniform = true;
        (next, totals)
    }

    fn fold_totals(&mut self, body: &HoistedLoop, totals: Vec<Pack>) -> Vec<Pack> {
        let carried = totals.into_iter().zip(&body.carried);
        carried.map(|(total, (op, ..))| self.fold_lanes(*op, total)).collect()
    }

    /// Emits `steps` for one vector or one element, `ahead` iterations after `position`.
    fn iteration(
        &mut self,
        body: &HoistedLoop,
        steps: &[LoopStep],
        position: Value,
        ahead: i32,
        totals: &mut [Pack],
    ) {
        let own_position = self.b.ins().iadd_imm_s(position, i64::from(ahead));
        self.bind(body.vector_loop.var, own_position);
        for step in steps {
            match *step {
                LoopStep::Carry { number, op, operand, result } => {
                    totals[number] = self.binary(op, totals[number], self.reg(operand));
                    if let Some(reg) = result {
                        self.regs[reg.index()] = Some(totals[number]);
                    }
                }
                LoopStep::Act(action, first) => {
                    let location = first.map(|first| self.advance(first, position, ahead));
                    match action {
                        Action::Let(reg, Def { expr: Expr::Index(index), .. })
                            if !self.is_uniform =>
                        {
                            self.regs[reg.index()] = Some(self.ramp(index, body.vector_loop));
                        }
                        Action::Let(reg, def) => {
                            self.regs[reg.index()] = Some(self.define(def, location))
                        }
                        Action::Prefetch(_) => {}
                        Action::Store(Store { access, value, combine }) => {
                            let location = location.unwrap_or_else(|| self.location_of(access));
                            self.combine(location, *combine, self.reg(*value));
                        }
                    }
                }
            }
        }
    }

    fn advance(&mut self, first: Location, position: Value, ahead: i32) -> Location {
        let (distance, displacement) = match first.stride {
            LaneStride::Static(bytes) => (self.scale(position, bytes.into()), ahead * bytes),
            LaneStride::Dynamic(bytes) => {
                let position = self.b.ins().iadd_imm_s(position, i64::from(ahead));
                (self.b.ins().imul(position, bytes), 0)
            }
        };
        let pointer = self.b.ins().iadd(first.pointer, distance);
        Location { pointer, displacement: first.displacement + displacement, ..first }
    }

    /// The values of an `index` that moves evenly, in four iterations.
    fn ramp(&mut self, index: &Index, vector_loop: &VectorLoop) -> Pack {
        let at_lane = |lane: usize| {
            index.replace(vector_loop.var, &(Index::var(vector_loop.var) + lane as i64))
        };
        self.by_lanes(Class::I64, |this, lane| this.index(&at_lane(lane)))
    }

    pub(super) fn combine(&mut self, location: Location, op: Option<ReduceOp>, mut value: Pack) {
        if let Some(op) = op {
            let old = self.load(location);
            value = self.binary(op.combiner(), old, value);
        }
        self.store(location, value);
    }

    /// The value of `def`. `location` is where a load's elements are, if that was prepared.
    pub(super) fn define(
        &mut self,
        &Def { class, ref expr }: &Def,
        location: Option<Location>,
    ) -> Pack {
        match *expr {
            Expr::Const(bits) => self.constant(class, bits),
            Expr::Index(ref index) => self.by_lanes(class, |this, _| this.index(index)),
            Expr::Load(ref access) => {
                let location = location.unwrap_or_else(|| self.location_of(access));
                self.load(location)
            }
            Expr::Checked { index, ref bound, site } => {
                let (value, bound) = (self.lane(self.reg(index), 0), self.index(bound));
                self.check(value, bound, site);
                self.reg(index)
            }
            Expr::Unary(op, x) => self.unary(op, self.reg(x)),
            Expr::Binary(op, [a, b]) => self.binary(op, self.reg(a), self.reg(b)),
            Expr::Compare(op, [a, b]) => self.compare(op, self.reg(a), self.reg(b)),
            Expr::Call(function, ref args) => {
                self.call(function, [args[0], args[args.len() - 1]].map(|x| self.reg(x)))
            }
            Expr::MulAdd(operands) => self.mul_add(operands.map(|x| self.reg(x))),
            Expr::Select(operands) => self.select(operands.map(|x| self.reg(x))),
            Expr::Convert(x) => self.convert(self.reg(x), class),
            Expr::Bitcast(x) => self.by_halves(class, |this, half| {
                let vector = this.reg(x).halves[half];
                reinterpret(&mut this.b, vector, vector_type(class))
            }),
            Expr::Shift(shift, x, amount) => self.shift(shift, self.reg(x), amount),
            Expr::Running(_) => unreachable!("a running sum is carried"),
            Expr::Decode(dtype, x) => self.convert_narrow(Body::decode, dtype, self.reg(x)),
            Expr::Encode(dtype, x) => self.convert_narrow(Body::encode, dtype, self.reg(x)),
        }
    }
}

impl HoistedLoop<'_> {
    /// Whether the vectors of an unrolled iteration take turns, step by step. A formula is one long chain
    /// of dependent instructions, so this overlaps its latencies.
    fn is_interleaved(&self) -> bool {
        self.vector_loop.var == maths::ELEMENT
    }

    /// How many iterations each of the up to three loops does at a time.
    fn widths(&self, count: Option<i64>) -> Vec<i64> {
        let is_float_sum = |(op, identity, _): &(BinaryOp, Pack, _)| {
            *op == BinaryOp::Add && identity.class.dtype().is_float()
        };
        let vectors = match self.steps.len() {
            // A sum is grouped alike whatever is fused with it, and whether or not its length is static.
            _ if self.carried.iter().any(is_float_sum) => 4,
            _ if count.is_some_and(|count| count < 32) => 1,
            _ if self.is_interleaved() => 4,
            ..=8 => 4,
            9..=24 => 2,
            _ => 1,
        };
        let mut widths = vec![vectors * LANES as i64, LANES as i64, 1];
        widths.retain(|&width| width == 1 || self.is_vectorisable);
        widths.dedup();
        widths
    }
}

/// The vectors that make up `totals`.
fn unpacked(totals: &[Vec<Pack>]) -> Vec<Value> {
    let packs = totals.iter().flatten();
    packs.flat_map(|pack| &pack.halves[..1 + usize::from(pack.class.is_wide())]).copied().collect()
}

fn repack(totals: &mut [Vec<Pack>], vectors: &[Value]) {
    let mut vectors = vectors.iter().copied();
    for pack in totals.iter_mut().flatten() {
        let low = vectors.next().expect("a vector for each total");
        let high = if pack.class.is_wide() { vectors.next() } else { None };
        pack.halves = [low, high.unwrap_or(low)];
    }
}
