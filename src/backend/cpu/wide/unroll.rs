//! The body of a vector loop as vector code, unrolled over one or more vectors.

use cranegrad_ir::{BinaryOp, CompareOp, DType, ReduceOp, UnaryOp};
use indexmap::IndexSet;

use super::inst::{Elements, InstKind, Persistent, VReg, VectorInst, without_dead};
use super::select::{Comparison, Lanes, Selector};
use super::{CACHE_LINE, Request, Width, Word, opcodes};
use crate::lower::loops::{Access, Action, Class, Def, Expr, Index, Memory, Reg, Store, Varying};

/// How many bytes ahead a routine that streams prefetches what it loads. The processor does not look
/// across a page.
const STREAM_LOOKAHEAD: usize = 4096;

/// Which lanes of a vector stand for iterations of the vector loop.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum ActiveLanes {
    Whole,
    /// All lanes, within whole cache lines of the stores that are streamed.
    Lines,
    /// The lanes from [`Word::Skipped`] on.
    Head,
    /// The lanes below [`Word::Left`].
    Tail,
}

pub(super) struct Unroller<'a> {
    request: &'a Request<'a>,
    varying: Varying,
    defs: Vec<Option<&'a Def>>,
    /// The stores that combine into one element.
    totals: Vec<(&'a Store, ReduceOp, Class)>,
    pub s: Selector,
    pub frame: IndexSet<Word>,
    /// The registers of the vector whose code is being made.
    regs: Vec<Option<Lanes>>,
    /// Which copy of the body that vector is.
    copy: usize,
    active: ActiveLanes,
    mask: Option<Lanes>,
}

impl<'a> Unroller<'a> {
    pub fn new(request: &'a Request<'a>, width: Width) -> Self {
        let (vector_loop, varying) = (request.vector_loop, request.vector_loop.varying());
        let mut defs = vec![None; vector_loop.reg_count()];
        vector_loop.defs().for_each(|(reg, def)| defs[reg.index()] = Some(def));
        let total = |store: &'a Store| {
            let op = store.combine.filter(|_| !varying.index(&store.access.offset))?;
            Some((store, op, Class::of(request.kernel.dtype(store.access.memory))))
        };
        let totals = vector_loop.stores().filter_map(total).collect();
        let has_byte_lanes = super::has_byte_lanes(request.kernel, vector_loop);
        let s = Selector {
            width,
            has_byte_lanes,
            persistent: IndexSet::new(),
            insts: Vec::new(),
            locals: 0,
        };
        let frame = [Word::Count, Word::Skipped, Word::Left].into();
        let (regs, active) = (Vec::new(), ActiveLanes::Whole);
        Unroller { request, varying, defs, totals, s, frame, regs, copy: 0, active, mask: None }
    }

    /// How many vectors one copy of the body carries from one iteration to the next.
    pub fn carried(&self) -> usize {
        self.totals.iter().map(|total| vectors(total.2)).sum()
    }

    /// Whether it carries a sum of floats, whose bits depend on how many copies share it.
    pub fn has_float_sum(&self) -> bool {
        self.totals.iter().any(|(_, op, class)| *op == ReduceOp::Sum && class.dtype().is_float())
    }

    /// Starts the totals of so many copies.
    pub fn start(&mut self, copies: usize) -> Vec<VectorInst> {
        for (number, (_, op, class)) in self.totals.clone().into_iter().enumerate() {
            let identity = self.identity(op, class);
            (0..copies).for_each(|copy| self.set_total(number, copy, identity));
        }
        self.take()
    }

    /// The body for one vector.
    pub fn single(&mut self, active: ActiveLanes) -> Vec<VectorInst> {
        self.unrolled(1, 1, active)
    }

    /// The body for `copies` vectors. The instructions of `interleaved` vectors at a time alternate,
    /// so that their latencies overlap.
    pub fn unrolled(
        &mut self,
        copies: usize,
        interleaved: usize,
        active: ActiveLanes,
    ) -> Vec<VectorInst> {
        let mut bodies: Vec<_> =
            (0..copies).map(|copy| self.vector(copy, active).into_iter()).collect();
        let mut insts = self.prefetches(copies);
        for bodies in bodies.chunks_mut(interleaved) {
            while bodies.iter().any(|body| body.len() > 0) {
                insts.extend(bodies.iter_mut().filter_map(Iterator::next));
            }
        }
        insts
    }

    /// Prefetches the streamed stores' lines at the position. An ordinary store that had to wait for
    /// its line would hold up all those after it.
    pub fn last_line(&mut self) -> Vec<VectorInst> {
        self.copy = 0;
        for access in self.request.streamed {
            let elements = self.elements(access, 0);
            self.s.effect(InstKind::Prefetch(elements), &[]);
        }
        self.take()
    }

    /// Returns the totals of so many copies.
    pub fn finish(&mut self, copies: usize) -> Vec<VectorInst> {
        for (number, (store, op, _)) in self.totals.clone().into_iter().enumerate() {
            let parts: Vec<_> = (0..copies).map(|copy| self.total(number, copy)).collect();
            let merged = parts.into_iter().reduce(|a, b| self.s.binary(op.combiner(), a, b));
            let total = self.s.fold(op.combiner(), merged.expect("at least one copy"));
            let word = self.word(Word::Total(store.clone()));
            self.s.effect(InstKind::Return(word), &[total]);
        }
        self.take()
    }

    fn take(&mut self) -> Vec<VectorInst> {
        without_dead(std::mem::take(&mut self.s.insts), self.s.locals)
    }

    fn prefetches(&mut self, copies: usize) -> Vec<VectorInst> {
        let Request { vector_loop, streamed, .. } = *self.request;
        let asked = vector_loop.body.iter().filter_map(|action| match action {
            Action::Prefetch(access) => Some((access, 0)),
            _ => None,
        });
        let mut wanted: Vec<_> = asked.collect();
        if wanted.is_empty() && !streamed.is_empty() {
            let is_input = |own: &&Access| {
                matches!(own.memory, Memory::Buffer(_)) && self.varying.index(&own.offset)
            };
            let inputs = vector_loop.loads().filter(is_input);
            wanted.extend(inputs.map(|access| (access, STREAM_LOOKAHEAD)));
        }
        self.copy = 0;
        for (access, distance) in wanted {
            let elements = self.elements(access, 0);
            let bytes = elements.dtype.bytes();
            for ahead in (0..copies * self.s.lanes()).step_by(CACHE_LINE / bytes) {
                let later = Elements { ahead: ahead + distance / bytes, ..elements };
                self.s.effect(InstKind::Prefetch(later), &[]);
            }
        }
        self.take()
    }

    fn vector(&mut self, copy: usize, active: ActiveLanes) -> Vec<VectorInst> {
        (self.regs, self.copy, self.active) = (vec![None; self.defs.len()], copy, active);
        self.mask = self.mask_of(active);
        let mut totals = 0..;
        for action in &self.request.vector_loop.body {
            match action {
                Action::Let(reg, def) if self.varying.reg(*reg) => {
                    self.regs[reg.index()] = Some(self.define(def));
                }
                Action::Let(..) | Action::Prefetch(_) => {}
                Action::Store(Store { access, value, combine: None })
                    if let Expr::Encode(_, wide) = self.def(*value).expr
                        && self.holds_halves(access) =>
                {
                    let halves = self.halves_of(wide);
                    self.store(access, Lanes::of(Class::I32, halves), true);
                }
                Action::Store(Store { access, value, combine }) => {
                    let value = self.reg(*value);
                    match *combine {
                        None => self.store(access, value, self.s.has_byte_lanes),
                        Some(op) if self.varying.index(&access.offset) => {
                            let old = self.load(access);
                            let combined = self.s.binary(op.combiner(), old, value);
                            self.store(access, combined, self.s.has_byte_lanes);
                        }
                        Some(op) => self.carry(totals.next().expect("endless"), op, value),
                    }
                }
            }
        }
        self.take()
    }

    fn mask_of(&mut self, active: ActiveLanes) -> Option<Lanes> {
        if matches!(active, ActiveLanes::Whole | ActiveLanes::Lines) {
            return None;
        }
        let numbers = Lanes::of(Class::I32, self.s.table(4, |lane| lane as u64));
        let test = match active {
            ActiveLanes::Head => {
                Comparison::of(CompareOp::Le, self.splat(Word::Skipped, Class::I32), numbers)
            }
            _ => Comparison::of(CompareOp::Lt, numbers, self.splat(Word::Left, Class::I32)),
        };
        Some(self.s.compare(test))
    }

    pub fn word(&mut self, word: Word) -> usize {
        self.frame.insert_full(word).0
    }

    fn splat(&mut self, word: Word, class: Class) -> Lanes {
        let word = self.word(word);
        Lanes::of(class, self.s.persistent(Persistent::Splat { word, is_wide: class.is_wide() }))
    }

    fn def(&self, reg: Reg) -> &'a Def {
        self.defs[reg.index()].expect("registers are set before use")
    }

    fn reg(&mut self, reg: Reg) -> Lanes {
        match (self.regs[reg.index()], self.def(reg)) {
            (Some(lanes), _) => lanes,
            (None, &Def { class, expr: Expr::Const(bits) }) => self.s.constant(class, bits),
            (None, def) => self.splat(Word::Invariant(reg), def.class),
        }
    }

    fn define(&mut self, &Def { class, ref expr }: &Def) -> Lanes {
        match *expr {
            Expr::Index(ref index) => self.ramp(index),
            Expr::Load(ref access) => self.load(access),
            Expr::Select([condition, a, b]) => self.select(condition, a, b),
            Expr::Decode(_, bits) => Lanes::of(class, self.of_halves(bits)),
            Expr::Encode(_, wide) => {
                let halves = self.halves_of(wide);
                Lanes::of(class, self.s.plain(opcodes::load(DType::F16), &[halves]))
            }
            _ => {
                let x: Vec<_> = expr.operands().iter().map(|&reg| self.reg(reg)).collect();
                match *expr {
                    Expr::Unary(op, _) => self.s.unary(op, x[0]),
                    Expr::Binary(op, _) => self.s.binary(op, x[0], x[1]),
                    Expr::Compare(op, _) => self.s.compare(Comparison::of(op, x[0], x[1])),
                    Expr::MulAdd(_) => self.s.mul_add([x[0], x[1], x[2]]),
                    Expr::Convert(_) => self.s.convert(x[0], class),
                    Expr::Bitcast(_) => Lanes { class, ..x[0] },
                    Expr::Shift(shift, _, amount) => self.s.shift(shift, x[0], amount),
                    _ => unreachable!("`takes` accepted the vector loop"),
                }
            }
        }
    }

    /// The `f16`s nearest to the lanes of `wide`, packed as in memory.
    fn halves_of(&mut self, wide: Reg) -> VReg {
        let wide = self.reg(wide);
        self.s.push(InstKind::ToHalves, &wide.halves[..1])
    }

    /// The `f32`s of the `f16`s that have these `bits`.
    fn of_halves(&mut self, bits: Reg) -> VReg {
        let halves = match &self.def(bits).expr {
            Expr::Load(access)
                if self.mask.is_none()
                    && self.holds_halves(access)
                    && self.is_unwritten(access) =>
            {
                let elements = self.elements(access, 0);
                return self.s.push(InstKind::LoadHalves(elements), &[]);
            }
            &Expr::Encode(_, wide) => self.halves_of(wide),
            _ => {
                let bits = self.reg(bits);
                self.s.packed(bits.halves[0], 2)
            }
        };
        self.s.plain(opcodes::HALF_TO_SINGLE, &[halves])
    }

    /// Whether `access` is to packed `f16`s. A slot of fission has 32 bits for each.
    fn holds_halves(&self, access: &Access) -> bool {
        self.request.kernel.dtype(access.memory) == DType::F16
    }

    /// Whether a load of `access` may come later than it stands. A store to a buffer that lies over it comes last.
    fn is_unwritten(&self, access: &Access) -> bool {
        self.request.vector_loop.stores().all(|store| store.access.memory != access.memory)
    }

    fn select(&mut self, condition: Reg, if_true: Reg, if_false: Reg) -> Lanes {
        let [a, b] = [if_true, if_false].map(|reg| self.reg(reg));
        let is_float = a.class.dtype().is_float();
        match self.def(condition).expr {
            Expr::Compare(CompareOp::Lt, pair) if is_float && pair == [if_true, if_false] => {
                self.s.beating(BinaryOp::Min, a, b)
            }
            Expr::Compare(CompareOp::Lt, pair) if is_float && pair == [if_false, if_true] => {
                self.s.beating(BinaryOp::Max, a, b)
            }
            // AVX-512 tests into a mask register, and has to test again to get a vector into one.
            Expr::Compare(op, pair)
                if self.s.width == Width::Avx512 && self.varying.reg(condition) =>
            {
                let [p, q] = pair.map(|reg| self.reg(reg));
                self.s.choose(Comparison::of(op, p, q), a, b)
            }
            _ => {
                let condition = self.reg(condition);
                self.s.select(condition, a, b)
            }
        }
    }

    /// The lanes of an index that moves by 1 or -1.
    fn ramp(&mut self, index: &Index) -> Lanes {
        let (lanes, copy) = (self.s.width.lanes(), self.copy);
        let ahead = self.s.by_halves(Class::I64, |s, half| {
            s.table(8, |lane| (copy * lanes + half * lanes / 2 + lane) as u64)
        });
        let position = Lanes::of(Class::I64, self.s.push(InstKind::Position, &[]));
        let positions = self.s.binary(BinaryOp::Add, position, ahead);
        let first = self.splat(Word::First(index.clone()), Class::I64);
        let rises = self.varying.stride(index).is_some_and(|stride| stride == 1);
        self.s.binary(if rises { BinaryOp::Add } else { BinaryOp::Sub }, first, positions)
    }

    fn elements(&mut self, access: &Access, half: usize) -> Elements {
        let (dtype, lanes) = (self.request.kernel.dtype(access.memory), self.s.lanes());
        let pointer = self.word(Word::Pointer(access.clone()));
        Elements { pointer, dtype, ahead: self.copy * lanes + half * lanes / 2 }
    }

    /// For each half of `class`, the mask if there is one.
    fn masks(&mut self, class: Class) -> [Option<VReg>; 2] {
        let masks = self.mask.map(|mask| self.s.masks_for(class, mask));
        [0, 1].map(|half| masks.map(|masks| masks.halves[half]))
    }

    fn load(&mut self, access: &Access) -> Lanes {
        let halves = [0, 1].map(|half| self.elements(access, half));
        let is_bool = halves[0].dtype == DType::Bool;
        let class = if is_bool { Class::I32 } else { Class::of(halves[0].dtype) };
        let masks = self.masks(class);
        let loaded = self.s.by_halves(class, |s, half| {
            s.push(InstKind::Load(halves[half]), masks[half].as_slice())
        });
        // A stored bool is 0 or 1.
        if is_bool {
            Lanes { class: Class::Bool, ..self.s.unary(UnaryOp::Neg, loaded) }
        } else {
            loaded
        }
    }

    /// If it `is_packed`, `value` already has its elements side by side as in memory.
    fn store(&mut self, access: &Access, mut value: Lanes, is_packed: bool) {
        if value.class == Class::Bool {
            value = self.s.unary(UnaryOp::Neg, Lanes { class: Class::I32, ..value });
        }
        let streams = self.active == ActiveLanes::Lines && self.request.streamed.contains(access);
        let masks = self.masks(value.class);
        for (half, mask) in masks.into_iter().enumerate().take(vectors(value.class)) {
            let (elements, mut vector) = (self.elements(access, half), value.halves[half]);
            if elements.dtype.bytes() < 4 && !is_packed {
                vector = self.s.packed(vector, elements.dtype.bytes());
            }
            let operands: Vec<_> = [vector].into_iter().chain(mask).collect();
            self.s.effect(InstKind::Store { elements, streams }, &operands);
        }
    }

    fn identity(&mut self, op: ReduceOp, class: Class) -> Lanes {
        self.s.constant(class, op.identity(class.dtype()).to_bits(class.dtype()))
    }

    fn carry(&mut self, number: usize, op: ReduceOp, mut value: Lanes) {
        if let Some(mask) = self.mask {
            let identity = self.identity(op, value.class);
            value = self.s.select(mask, value, identity);
        }
        let old = self.total(number, self.copy);
        let new = self.s.binary(op.combiner(), old, value);
        self.set_total(number, self.copy, new);
    }

    fn total(&mut self, number: usize, copy: usize) -> Lanes {
        let class = self.totals[number].2;
        self.s.by_halves(class, |s, half| {
            s.persistent(Persistent::Accumulator { number, copy, half })
        })
    }

    fn set_total(&mut self, number: usize, copy: usize, value: Lanes) {
        for half in 0..vectors(value.class) {
            let total =
                self.s.persistent.insert_full(Persistent::Accumulator { number, copy, half }).0;
            self.s.effect(InstKind::Set(total), &[value.halves[half]]);
        }
    }
}

/// How many vectors the lanes of `class` take.
fn vectors(class: Class) -> usize {
    if class.is_wide() { 2 } else { 1 }
}
