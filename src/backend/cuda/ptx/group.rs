//! What the lanes of a group do together: wait, and combine their values.
//!
//! A group is a power of two of lanes. It is part of a warp, or else it is its whole block.

use cranegrad_ir::BinaryOp;

use super::memory::Place;
use super::writer::{Guard, Kind, Value, Writer, emit};
use super::{Emitter, WARP};
use crate::lower::loops::Class;

/// The room in which up to eight warps exchange a value each.
pub(super) const EXCHANGE_BYTES: i64 = 64;

pub(super) struct Group {
    pub lanes: u32,
    /// This thread's number in its block, that of its group there, and its own in that group.
    pub thread: Value,
    pub number: Value,
    pub lane: Value,
    /// Those lanes of this thread's warp that are in its group.
    mask: Value,
    /// The next [`EXCHANGE_BYTES`] of scratch that nothing has used.
    pub exchange: Option<Place>,
}

impl Group {
    pub fn new(w: &mut Writer, lanes: u32) -> Group {
        let thread = w.special("%tid.x");
        let (number, lane) = (w.int("shr", thread, lanes.ilog2()), w.int("and", thread, lanes - 1));
        let mut mask = Value::from(u32::MAX >> WARP.saturating_sub(lanes));
        if (2..WARP).contains(&lanes) {
            let first = w.int("and", thread, WARP - lanes);
            let first = w.op(Kind::B32, "cvt.u32.u64", &[first]);
            mask = w.op(Kind::B32, "shl.b32", &[mask, first]);
        }
        Group { lanes, thread, number, lane, mask, exchange: None }
    }

    /// How many of its lanes each of its warps has.
    pub fn width(&self) -> u32 {
        self.lanes.min(WARP)
    }
}

/// Which lane of its warp's part of the group a lane reads from.
#[derive(Clone, Copy)]
pub(super) enum Shuffle {
    Xor(u32),
    /// The one that many before it, or else itself.
    Up(u32),
    Last,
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

    pub(super) fn shuffle(&mut self, value: Value, shuffle: Shuffle) -> Value {
        let (kind, segments) = (value.kind(), (WARP - self.group.width()) << 8);
        if kind.bits() == 64 {
            let [low, high] = [(); 2].map(|()| self.w.register(Kind::B32));
            emit!(self.w, "mov.b64 {{{low}, {high}}}, {value}");
            let ([low, high], whole) =
                ([low, high].map(|half| self.shuffle(half, shuffle)), self.w.register(kind));
            emit!(self.w, "mov.b64 {whole}, {{{low}, {high}}}");
            return whole;
        }
        let (mode, source, limit) = match shuffle {
            Shuffle::Xor(bits) => ("bfly", bits, WARP - 1),
            Shuffle::Up(distance) => ("up", distance, 0),
            Shuffle::Last => ("idx", self.group.width() - 1, WARP - 1),
        };
        let operands = [value, source.into(), (segments | limit).into(), self.group.mask];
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

    /// Has the last lane of each warp post its `value`, and gives where they all are after a barrier.
    /// A group of one warp posts nothing.
    pub(super) fn post(&mut self, class: Class, value: Value) -> Option<Place> {
        let free = self.group.exchange.filter(|_| self.group.lanes > WARP)?;
        self.group.exchange = Some(self.advance(free, Value::Int(EXCHANGE_BYTES)));
        let (board, lane) = (Place { dtype: class.dtype(), ..free }, self.group.lane);
        let (warp, within) =
            (self.w.int("shr", lane, WARP.ilog2()), self.w.int("and", lane, WARP - 1));
        let (own, is_last) = (self.advance(board, warp), self.w.test("eq", within, WARP - 1));
        self.store(own, &[value], Guard(Some(is_last)));
        Some(board)
    }

    /// What the warps have posted on `board`.
    pub(super) fn posted(&mut self, board: Place) -> super::memory::Run {
        self.load(board, (self.group.lanes / WARP) as usize, Guard::default())
    }
}
