//! Sorting rows, by a bitonic network on their positions.
//!
//! Each exchange puts the lesser element first, so a row needs no padding: what lies beyond its end
//! would never move. Positions break ties, which makes the sort stable.

use cranegrad_ir::{DType, Symbol};

use super::index::Unroll;
use super::memory::{Pointer, StateSpace};
use super::writer::{Guard, RegKind, Value, emit};
use super::{Emitter, Parameter, PtxModule};
use crate::lower::loops::{Index, Var};
use crate::runtime::device::Architecture;

const MAX_THREADS: i64 = 512;

/// Some passes of the network, in which each thread takes one pair. A pass merges sorted halves into
/// sequences of a `size`, by comparing elements that are a `distance` apart.
#[derive(Clone, Copy)]
pub(crate) struct SortLaunch {
    pub threads: i64,
    /// How many blocks there are for each row.
    pub pieces: i64,
    /// The size and the distance of the first pass, and those of the last.
    passes: [[i64; 2]; 2],
}

impl SortLaunch {
    /// The launches that sort rows of `len`. Passes share one as long as each block keeps to its own piece.
    pub fn all(len: i64) -> Vec<SortLaunch> {
        let padded = (len.max(2) as u64).next_power_of_two() as i64;
        let threads = MAX_THREADS.min(padded / 2);
        let launch = |passes| SortLaunch { threads, pieces: padded / 2 / threads, passes };
        let mut launches = vec![launch([[2, 1], [2 * threads, 1]])];
        for size in (threads.ilog2() + 2..=padded.ilog2()).map(|bit| 1 << bit) {
            let distances = std::iter::successors(Some(size / 2), |distance| Some(distance / 2));
            let long = distances.take_while(|&distance| distance > threads);
            launches.extend(long.map(|distance| launch([[size, distance]; 2])));
            launches.push(launch([[size, threads], [size, 1]]));
        }
        launches
    }

    /// The values of the kernel's symbols.
    pub fn symbols(&self, rows: i64, len: i64) -> Vec<i64> {
        let SortLaunch { threads, pieces, passes: [first, last] } = *self;
        [[rows * pieces, pieces], [threads, len], first, last].concat()
    }
}

/// The module for rows of `dtype` in buffer 0, whose positions are in buffer 1.
pub(crate) fn sort(dtype: DType, architecture: Architecture) -> PtxModule {
    let mut e = Emitter::new(architecture, MAX_THREADS as u32);
    let [tasks, pieces, threads, len, first_size, first_distance, last_size, last_distance] =
        std::array::from_fn(|n| e.index(&Index::var(Var::Size(Symbol(n as u32)))));
    let keys = Pointer::new(StateSpace::ReadOnly, e.w.parameter(Parameter::Buffer(0)), dtype);
    let positions =
        Pointer::new(StateSpace::Global, e.w.parameter(Parameter::Buffer(1)), DType::I64);
    let [block, blocks] = ["%ctaid.x", "%nctaid.x"].map(|name| e.w.special(name));

    e.repeat([block, tasks, blocks], Unroll::Never, |e, task| {
        let [row, piece] = ["div", "rem"].map(|name| e.w.int(name, task, pieces));
        let start = e.w.int("mul.lo", row, len);
        let before = e.w.int("mul.lo", piece, threads);
        let row = [keys, positions].map(|pointer| e.advance(pointer, start));
        let pair = e.w.int("add", before, e.group.thread);
        let [size, distance] =
            [first_size, first_distance].map(|value| e.w.copy(RegKind::B64, value));
        let [again, done] = e.w.labels();
        e.w.put_label(again);
        e.exchange(row, len, pair, [size, distance]);
        let is_last = [e.w.test("eq", size, last_size), e.w.test("eq", distance, last_distance)];
        let is_last = e.w.op(RegKind::Pred, "and.pred", &is_last);
        emit!(e.w, "@{is_last} bra {done}");
        emit!(e.w, "shr.s64 {distance}, {distance}, 1");
        let is_merged = e.w.test("eq", distance, 0);
        emit!(e.w, "@{is_merged} mov.b64 {distance}, {size}");
        emit!(e.w, "@{is_merged} shl.b64 {size}, {size}, 1");
        e.barrier();
        emit!(e.w, "bra {again}");
        e.w.put_label(done);
    });
    e.w.finish("sort", MAX_THREADS as u32)
}

impl Emitter {
    /// Orders one `pair` of a `row` in a `pass`. The first pass of all also fills in the positions.
    fn exchange(&mut self, row: [Pointer; 2], len: Value, pair: Value, pass: [Value; 2]) {
        let [keys, positions] = row;
        let [size, distance] = pass;
        let low_bits = self.w.int("sub", distance, 1);
        let doubled = self.w.int("shl", pair, 1);
        let within = self.w.int("and", pair, low_bits);
        let left = self.w.int("sub", doubled, within);
        // The first pass of a size mirrors one of the two halves.
        let half = self.w.int("shr", size, 1);
        let mirror = self.w.int("sub", size, 1);
        let is_mirrored = self.w.test("eq", distance, half);
        let flipped = self.w.choose(RegKind::B64, is_mirrored, [mirror, distance]);
        let right = self.w.int("xor", left, flipped);

        let is_first = self.w.test("eq", size, 2);
        let [(left, _), (right, exists)] = [left, right].map(|slot| {
            let pointer = self.advance(positions, slot);
            let exists = self.w.test("lt", slot, len);
            let guard = Guard(Some(is_first)).and(&mut self.w, exists);
            self.store(pointer, &[slot], guard);
            (pointer, exists)
        });
        self.when(exists, |e| {
            let [a, b] = [left, right].map(|pointer| e.load(pointer, 1, Guard::default())[0]);
            let [x, y] = [a, b].map(|position| {
                let pointer = e.advance(keys, position);
                e.load(pointer, 1, Guard::default())[0]
            });
            let [is_less, is_greater] = [(x, y), (y, x)].map(|(x, y)| e.precedes(x, y));
            let is_not_less = e.w.op(RegKind::Pred, "not.pred", &[is_less]);
            let is_later = e.w.test("gt", a, b);
            let loses_tie = e.w.op(RegKind::Pred, "and.pred", &[is_not_less, is_later]);
            let swaps = Guard(Some(e.w.op(RegKind::Pred, "or.pred", &[is_greater, loses_tie])));
            e.store(left, &[b], swaps);
            e.store(right, &[a], swaps);
        });
    }

    /// Whether `x` is less than `y`, with NaN the greatest.
    fn precedes(&mut self, x: Value, y: Value) -> Value {
        if !x.kind().is_float() {
            return self.w.test("lt", x, y);
        }
        let conditions = [self.w.test("ltu", x, y), self.w.test("num", x, x)];
        self.w.op(RegKind::Pred, "and.pred", &conditions)
    }
}
