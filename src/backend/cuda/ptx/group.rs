//! What the lanes of a group do together: wait, and combine their values.
//!
//! A group is a power of two of lanes. It is part of a warp, or else it is its whole block.

use cranegrad_ir::BinaryOp;

use super::memory::{Pointer, Values};
use super::writer::{Guard, RegKind, Value, Writer, emit};
use super::{Emitter, WARP};
use crate::lower::loops::Class;

/// The room in which up to eight warps exchange a value each.
pub(super) const EXCHANGE_BYTES: i64 = 64;

pub(super) struct LaneGroup {
    pub lanes: u32,
    /// This thread's number in its block.
    pub thread: Value,
    /// The group's number in its block.
    pub number: Value,
    /// This thread's number in its group.
    pub lane: Value,
    /// The lanes of this thread's warp that are in its group.
    mask: Value,
    /// The next [`EXCHANGE_BYTES`] of scratch that nothing has used.
    pub exchange: Option<Pointer>,
}

impl LaneGroup {
    pub fn new(w: &mut Writer, lanes: u32) -> LaneGroup {
        let thread = w.special("%tid.x");
        let number = w.int("shr", thread, lanes.ilog2());
        let lane = w.int("and", thread, lanes - 1);
        let mut mask = Value::from(u32::MAX >> WARP.saturating_sub(lanes));
        if (2..WARP).contains(&lanes) {
            let first = w.int("and", thread, WARP - lanes);
            let first = w.op(RegKind::B32, "cvt.u32.u64", &[first]);
            mask = w.op(RegKind::B32, "shl.b32", &[mask, first]);
        }
        LaneGroup { lanes, thread, number, lane, mask, exchange: None }
    }

    /// How many of the group's lanes are in one warp.
    pub fn width(&self) -> u32 {
        self.lanes.min(WARP)
    }
}

/// Which lane of its warp's part of the group a lane reads from.
#[derive(Clone, Copy)]
pub(super) enum Shuffle {
    Xor(u32),
    /// The lane that many before it, or itself if there is none.
    Up(u32),
    Last,
    /// The lane of that number, which has 32 bits, among its own four.
    OfQuad(Value),
}

impl Emitter {
    /// Waits until the group's lanes are all here, and see what the others have stored.
    pub(super) fn barrier(&mut self) {
        match self.group.lanes {
            1 => {}
            ..=WARP => emit!(self.w, "bar.warp.sync {}", self.group.mask),
            _ => emit!(self.w, "bar.sync 0"),
        }
    }

    /// A barrier for the whole block, which gives the predicate that `condition` holds in any of its threads.
    pub(super) fn barrier_any(&mut self, condition: Value) -> Value {
        self.w.op(RegKind::Pred, "bar.red.or.pred", &[0.into(), condition])
    }

    /// `len` bits of the thread's number, from bit `first` on, times `factor`, plus `addend`.
    pub(super) fn thread_bits(
        &mut self,
        (first, len): (u32, u32),
        factor: u32,
        addend: Value,
    ) -> Value {
        let bits = self.w.field(self.group.thread, first, len);
        self.w.scaled(bits, factor.into(), addend)
    }

    pub(super) fn shuffle(&mut self, value: Value, shuffle: Shuffle) -> Value {
        let kind = value.kind();
        if kind.bits() == 64 {
            let [low, high] = [(); 2].map(|()| self.w.register(RegKind::B32));
            emit!(self.w, "mov.b64 {{{low}, {high}}}, {value}");
            let [low, high] = [low, high].map(|half| self.shuffle(half, shuffle));
            let whole = self.w.register(kind);
            emit!(self.w, "mov.b64 {whole}, {{{low}, {high}}}");
            return whole;
        }
        let (mode, source, limit) = match shuffle {
            Shuffle::Xor(bits) => ("bfly", bits.into(), WARP - 1),
            Shuffle::Up(distance) => ("up", distance.into(), 0),
            Shuffle::Last => ("idx", (self.group.width() - 1).into(), WARP - 1),
            Shuffle::OfQuad(lane) => ("idx", lane, WARP - 1),
        };
        let width = if matches!(shuffle, Shuffle::OfQuad(_)) { 4 } else { self.group.width() };
        let segments = (WARP - width) << 8;
        let operands = [value, source, (segments | limit).into(), self.group.mask];
        self.w.op(kind, format_args!("shfl.sync.{mode}.b32"), &operands)
    }

    /// `value` combined over this warp's lanes of the group.
    pub(super) fn across_warp(&mut self, op: BinaryOp, class: Class, value: Value) -> Value {
        (0..self.group.width().ilog2()).rev().fold(value, |own, bit| {
            let other = self.shuffle(own, Shuffle::Xor(1 << bit));
            let combined = self.binary(op, class, own, other);
            self.word(combined)
        })
    }

    /// Has the last lane of each warp store its `value` in scratch, and gives where those partial results
    /// can be read after a barrier. A group of one warp stores nothing.
    pub(super) fn store_partials(&mut self, class: Class, value: Value) -> Option<Pointer> {
        let free = self.group.exchange.filter(|_| self.group.lanes > WARP)?;
        self.group.exchange = Some(self.advance(free, Value::Int(EXCHANGE_BYTES)));
        let partials = free.cast(class.dtype());
        let warp = self.w.int("shr", self.group.lane, WARP.ilog2());
        let within = self.w.int("and", self.group.lane, WARP - 1);
        let own = self.advance(partials, warp);
        let is_last = self.w.test("eq", within, WARP - 1);
        self.store(own, &[value], Guard(Some(is_last)));
        Some(partials)
    }

    /// The partial result of each warp of the group.
    pub(super) fn load_partials(&mut self, partials: Pointer) -> Values {
        self.load(partials, (self.group.lanes / WARP) as usize, Guard::default())
    }
}
