//! Sorting rows, by a bitonic network on their positions.
//!
//! Each exchange puts the lesser element first, so a row needs no padding: what lies beyond its end
//! would never move. Positions break ties, which makes the sort stable.

use cranegrad_ir::{DType, Symbol};

use super::index::Turns;
use super::memory::{Place, Space};
use super::writer::{Guard, Kind, Value, emit};
use super::{Emitter, Entry, Parameter};
use crate::lower::loops::{Index, Var};
use crate::runtime::device::Architecture;

const MAX_THREADS: i64 = 512;

/// Some passes of the network, in which each thread takes one pair. A pass merges runs of a `size` by
/// comparing elements that are a `distance` apart.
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
            launches.extend(
                distances.take_while(|&own| own > threads).map(|own| launch([[size, own]; 2])),
            );
            launches.push(launch([[size, threads], [size, 1]]));
        }
        launches
    }

    /// The values of the kernel's symbols.
    pub fn symbols(&self, rows: i64, len: i64) -> Vec<i64> {
        [[rows * self.pieces, self.pieces], [self.threads, len], self.passes[0], self.passes[1]]
            .concat()
    }
}

/// The module for rows of `dtype` in buffer 0, whose positions are in buffer 1.
pub(crate) fn sort(dtype: DType, architecture: Architecture) -> Entry {
    let mut e = Emitter::new(architecture, MAX_THREADS as u32);
    let [tasks, pieces, threads, len, first_size, first_distance, last_size, last_distance] =
        std::array::from_fn(|n| e.index(&Index::var(Var::Size(Symbol(n as u32)))));
    let [keys, positions] = [(0, Space::Unchanging, dtype), (1, Space::Global, DType::I64)].map(
        |(number, space, dtype)| Place::new(space, e.w.parameter(Parameter::Buffer(number)), dtype),
    );
    let [block, blocks] = ["%ctaid.x", "%nctaid.x"].map(|name| e.w.special(name));

    e.repeat([block, tasks, blocks], Turns::Apart, |e, task| {
        let [row, piece] = ["div", "rem"].map(|name| e.w.int(name, task, pieces));
        let (start, before) = (e.w.int("mul.lo", row, len), e.w.int("mul.lo", piece, threads));
        let (row, pair) = (
            [keys, positions].map(|place| e.advance(place, start)),
            e.w.int("add", before, e.group.thread),
        );
        let [size, distance] = [first_size, first_distance].map(|value| e.w.copy(Kind::B64, value));
        let [again, done] = [(); 2].map(|()| e.w.label());
        e.w.place(again);
        e.exchange(row, len, pair, [size, distance]);
        let is_last = [(size, last_size), (distance, last_distance)]
            .map(|(own, last)| e.w.test("eq", own, last));
        let is_last = e.w.op(Kind::Pred, "and.pred", &is_last);
        emit!(e.w, "@{is_last} bra {done}");
        emit!(e.w, "shr.s64 {distance}, {distance}, 1");
        let is_merged = e.w.test("eq", distance, 0);
        emit!(e.w, "@{is_merged} mov.b64 {distance}, {size}");
        emit!(e.w, "@{is_merged} shl.b64 {size}, {size}, 1");
        e.barrier();
        emit!(e.w, "bra {again}");
        e.w.place(done);
    });
    e.w.finish("sort", MAX_THREADS as u32)
}

impl Emitter {
    /// Orders one `pair` of a pass. The first pass of all starts the positions.
    fn exchange(
        &mut self,
        [keys, positions]: [Place; 2],
        len: Value,
        pair: Value,
        [size, distance]: [Value; 2],
    ) {
        let (low_bits, doubled) = (self.w.int("sub", distance, 1), self.w.int("shl", pair, 1));
        let within = self.w.int("and", pair, low_bits);
        let left = self.w.int("sub", doubled, within);
        // The first pass of a size mirrors one of the two runs.
        let (half, mirror) = (self.w.int("shr", size, 1), self.w.int("sub", size, 1));
        let is_mirrored = self.w.test("eq", distance, half);
        let flipped = self.w.choose(Kind::B64, is_mirrored, [mirror, distance]);
        let right = self.w.int("xor", left, flipped);

        let is_first = self.w.test("eq", size, 2);
        let [(left, _), (right, exists)] = [left, right].map(|slot| {
            let (place, exists) = (self.advance(positions, slot), self.w.test("lt", slot, len));
            let guard = Guard(Some(is_first)).and(&mut self.w, exists);
            self.store(place, &[slot], guard);
            (place, exists)
        });
        self.when(exists, |e| {
            let [a, b] = [left, right].map(|place| e.load(place, 1, Guard::default())[0]);
            let [x, y] = [a, b].map(|position| {
                let place = e.advance(keys, position);
                e.load(place, 1, Guard::default())[0]
            });
            let [is_less, is_greater] = [(x, y), (y, x)].map(|(x, y)| e.precedes(x, y));
            let (is_not_less, is_later) =
                (e.w.op(Kind::Pred, "not.pred", &[is_less]), e.w.test("gt", a, b));
            let loses_tie = e.w.op(Kind::Pred, "and.pred", &[is_not_less, is_later]);
            let swaps = Guard(Some(e.w.op(Kind::Pred, "or.pred", &[is_greater, loses_tie])));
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
        self.w.op(Kind::Pred, "and.pred", &conditions)
    }
}
