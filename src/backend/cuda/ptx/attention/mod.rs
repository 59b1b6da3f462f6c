//! Attention and its gradients, by tiles, with no score in global memory.
//!
//! Each *pass* is a kernel. A block keeps some *own* rows, which are queries, or keys for the gradients of keys
//! and values. It goes through the *other* rows a tile at a time, and skips a tile whose pairs are all hidden.
//! No two blocks add to one row, so there are no atomics, and the price is that each pass computes the scores.

mod products;
mod slab;
mod softmax;
mod tiling;

use cranegrad_ir::BinaryOp::{Add, Mul};
use cranegrad_ir::{Composite, DType};

pub(crate) use tiling::AttentionTiling;

use super::index::Unroll;
use super::memory::{Pointer, StateSpace, Values};
use super::writer::{Guard, RegKind, Value};
use super::{Binding, Emitter, PtxModule};
use crate::lower::loops::Class;
use crate::lower::plan::CompositeStep;
use crate::runtime::device::Architecture;
use products::{other_row, pair};
use slab::Slab;
use softmax::{Running, Statistics};
use tiling::{Pass, QUERY, STATISTICS};

/// The module of one pass of `step`, which touches `bindings`, for a grid of any size.
pub(crate) fn attention(
    step: &CompositeStep,
    bindings: &[Binding],
    tiling: AttentionTiling,
    architecture: Architecture,
) -> PtxModule {
    let mut e = Emitter::new(architecture, tiling.threads());
    e.bind_plan(bindings, |buffer| step.results.iter().any(|own| own.buffer == buffer));
    e.each_block(&tiling.counts(step), |e, [matrix, number]| {
        e.enter_matrix(matrix, &step.prologues);
        let first = e.w.int("mul.lo", number, tiling.extent());
        let block = Block::new(e, step, tiling, [matrix, first]);
        let mut range = [0.into(), block.lengths[1], tiling.others.into()];
        if block.is_causal() && tiling.owns_queries() {
            let end = e.w.int("add", first, tiling.extent());
            range[1] = e.w.int("min", end, range[1]);
        } else if block.is_causal() {
            range[0] = first;
        }
        e.repeat(range, Unroll::Never, |e, at| block.tile(e, at));
        block.finish(e);
        e.barrier();
    });
    e.report_fault();
    e.w.finish("attention", tiling.threads())
}

/// A block's work on its own rows, as one lane sees it.
struct Block<'s> {
    step: &'s CompositeStep,
    tiling: AttentionTiling,
    matrix: Value,
    /// How many own rows the matrix has, and how many others.
    lengths: [Value; 2],
    own_slabs: Vec<Slab<'s>>,
    other_slabs: Vec<Slab<'s>>,
    /// The lane's two own rows.
    rows: [Value; 2],
    queries: Queries,
    /// The lane's part of the weighted sums.
    sums: Values,
}

enum Queries {
    /// The pass takes the softmax of its own rows, which have these scales.
    Running([(Running, Value); 2]),
    /// An earlier pass has done that, and the own rows have these statistics.
    Own([Statistics; 2]),
    /// The queries are the other rows.
    Others,
}

/// Whether a query sees a key, and what is added to their score.
struct Sight {
    is_seen: Value,
    bias: Option<Value>,
}

impl<'s> Block<'s> {
    /// Loads the own rows from `first` on.
    fn new(
        e: &mut Emitter,
        step: &'s CompositeStep,
        tiling: AttentionTiling,
        [matrix, first]: [Value; 2],
    ) -> Block<'s> {
        let mut free = Pointer::new(StateSpace::Shared, e.w.shared(), tiling.slab_dtype);
        let mut own_slabs = Vec::new();
        for (position, rows, pitch) in tiling.slabs() {
            let (operand, vector) = (&step.operands[position], tiling.vectors[position]);
            let (from, width) = (e.matrix_of(operand, matrix), tiling.widths[position / 2]);
            own_slabs.push(Slab { operand, from, start: free, rows, pitch, width, vector });
            free = e.advance(free, rows * pitch);
        }
        let other_slabs = own_slabs.split_off(tiling.own().len());
        own_slabs.iter().for_each(|slab| e.fill(slab, first, None));

        let row = e.own_row();
        let row = e.w.int("add", first, row);
        let rows = [0, 8].map(|distance| e.w.int("add", row, distance));
        let lengths = tiling.lengths(step).map(|len| e.index(len));
        let columns = tiling.mixed().map_or(0, |mixed| other_slabs[mixed].columns());
        let (sums, queries) = (e.zeros(tiling.dtype, columns / 2), Queries::Others);
        let block =
            Block { step, tiling, matrix, lengths, own_slabs, other_slabs, rows, queries, sums };
        let queries = match tiling.pass {
            Pass::Output | Pass::Statistics => Queries::Running(rows.map(|row| {
                let running = e.no_keys_yet(RegKind::of(Class::of(tiling.dtype)));
                (running, e.computed(&step.prologues[0], [row, 0.into()]))
            })),
            Pass::Gradient(QUERY) => Queries::Own(rows.map(|row| block.load_statistics(e, row))),
            Pass::Gradient(_) => Queries::Others,
        };
        Block { queries, ..block }
    }

    fn is_causal(&self) -> bool {
        use Composite::{Attention, AttentionGradients};
        matches!(
            self.step.composite,
            Attention { is_causal: true } | AttentionGradients { is_causal: true, .. }
        )
    }

    /// Takes the other rows from `first` on, unless all their pairs are hidden.
    fn tile(&self, e: &mut Emitter, first: Value) {
        let own_first = e.thread_bits((0, 2), 2, first);
        let count = self.tiling.others as usize / 4;
        let others: Values =
            (0..count).map(|own| e.w.int("add", own_first, other_row(own))).collect();
        let sights = Vec::from_iter(
            (0..2 * count)
                .map(pair)
                .map(|(row, other)| self.sight(e, [self.rows[row], others[other]])),
        );
        let seen = sights.iter().map(|sight| sight.is_seen);
        let sees_any = seen.reduce(|a, b| e.w.op(RegKind::Pred, "or.pred", &[a, b]));
        let is_needed = e.barrier_any(sees_any.expect("a lane has pairs"));
        e.when(is_needed, |e| {
            let has_strays = self.fill_others(e, first);
            let weights = self.weights(e, &others, &sights);
            if let Some(mixed) = self.tiling.mixed() {
                let marked = |(weight, sight): (_, &Sight)| e.keep_or(sight.is_seen, weight, -0.0);
                let weights: Values = weights.into_iter().zip(&sights).map(marked).collect();
                e.mix(self.tiling, &weights, (&self.other_slabs[mixed], has_strays), &self.sums);
            }
        });
    }

    /// How an own row and another see each other. A row beyond the end sees nothing.
    fn sight(&self, e: &mut Emitter, [own, other]: [Value; 2]) -> Sight {
        let exist = [e.w.test("lt", own, self.lengths[0]), e.w.test("lt", other, self.lengths[1])];
        let exist = e.w.both(exist[0], exist[1]);
        let [query, key] = if self.tiling.owns_queries() { [own, other] } else { [other, own] };
        let mask = self.step.prologues.get(1).map(|mask| e.computed(mask, [query, key]));
        let bias = mask.filter(|mask| mask.kind().is_float());
        let is_shown = match (mask, bias) {
            (_, Some(bias)) => {
                let hidden = e.w.float(bias.kind(), f64::NEG_INFINITY);
                e.w.test("neu", bias, hidden)
            }
            (Some(mask), _) => e.condition(mask),
            _ if self.is_causal() => e.w.test("le", key, query),
            _ => return Sight { is_seen: exist, bias },
        };
        Sight { is_seen: e.w.both(exist, is_shown), bias }
    }

    /// Loads the other rows. Where that matters, gives the predicate that one which will be mixed is not finite.
    fn fill_others(&self, e: &mut Emitter, first: Value) -> Option<Value> {
        let watched = self
            .tiling
            .mixed()
            .filter(|_| self.tiling.has_tensor_cores() || self.tiling.keeps_infinities);
        let strays = watched.map(|_| e.zeros(DType::I32, 1)[0]);
        for (number, slab) in self.other_slabs.iter().enumerate() {
            e.fill(slab, first, strays.filter(|_| watched == Some(number)));
        }
        let Some(strays) = strays else {
            e.barrier();
            return None;
        };
        let has_strays = e.condition(strays);
        Some(e.barrier_any(has_strays))
    }

    /// For each pair, what its other row is multiplied by.
    fn weights(&self, e: &mut Emitter, others: &[Value], sights: &[Sight]) -> Values {
        let slabs = self.own_slabs.iter().zip(&self.other_slabs);
        let dots = Vec::from_iter(slabs.map(|(own, other)| e.dots(self.tiling, own, other)));
        let cotangent = |number: usize| dots.get(1).map(|cotangents| cotangents[number]);
        let score = |e: &mut Emitter, number: usize, scale: Value| {
            let Sight { is_seen, bias } = sights[number];
            let scaled = e.float_op(Mul, dots[0][number], scale);
            let biased = bias.map_or(scaled, |bias| e.float_op(Add, scaled, bias));
            e.keep_or(is_seen, biased, f64::NEG_INFINITY)
        };
        let backward = |e: &mut Emitter, number: usize, query: Statistics| {
            let score = score(e, number, query.scale);
            e.backward_weight(query, score, cotangent(number))
        };
        let pairs = 0..sights.len();
        let queries = match self.queries {
            Queries::Running(queries) => queries,
            Queries::Own(own) => return pairs.map(|n| backward(e, n, own[pair(n).0])).collect(),
            Queries::Others => {
                let all = Vec::from_iter(others.iter().map(|&row| self.load_statistics(e, row)));
                return pairs.map(|n| backward(e, n, all[pair(n).1])).collect();
            }
        };

        let mut weights = Values::from_elem(0.into(), sights.len());
        for (row, (query, scale)) in queries.into_iter().enumerate() {
            let own = || pairs.clone().filter(|&number| pair(number).0 == row);
            let scores: Values = own().map(|number| score(e, number, scale)).collect();
            let shift = e.raise_peak(query, &scores);
            let earlier =
                (self.tiling.pass == Pass::Output).then(|| e.across_quad("add.rn", query.total));
            for (number, score) in own().zip(scores) {
                weights[number] = e.exponential(score, shift);
                let total = e.float_op(Add, query.total, weights[number]);
                e.w.assign(query.total, total);
                if let Some(cotangent) = cotangent(number) {
                    let is_seen = Guard(Some(sights[number].is_seen));
                    e.add_product(is_seen, query.weighted, [weights[number], cotangent]);
                }
            }
            if let Some(earlier) = earlier {
                let factor =
                    e.renormalise(query, earlier, &self.sums_of(row), self.tiling.keeps_infinities);
                own().for_each(|number| weights[number] = e.float_op(Mul, weights[number], factor));
            }
        }
        weights
    }

    /// The lane's sums of one of its rows, from left to right.
    fn sums_of(&self, row: usize) -> Values {
        let runs = self.sums.chunks(self.tiling.run() as usize);
        runs.skip(row).step_by(2).flatten().copied().collect()
    }

    /// Where the statistics of `query` are, and the guard that there is such a query.
    fn statistics_of(&self, e: &mut Emitter, query: Value) -> (Pointer, Guard) {
        let queries = self.lengths[usize::from(!self.tiling.owns_queries())];
        let before = e.w.int("mul.lo", self.matrix, queries);
        let number = e.w.int("add", before, query);
        let (scratch, offset) =
            (e.global_scratch(self.tiling.dtype), e.w.int("mul.lo", number, STATISTICS));
        (e.advance(scratch, offset), Guard(Some(e.w.test("lt", query, queries))))
    }

    fn load_statistics(&self, e: &mut Emitter, query: Value) -> Statistics {
        let (pointer, exists) = self.statistics_of(e, query);
        let own = e.load(pointer, STATISTICS as usize, exists);
        Statistics { shift: own[0], reciprocal: own[1], mean: own[2], scale: own[3] }
    }

    /// Stores what the pass has found for the own rows.
    fn finish(&self, e: &mut Emitter) {
        for (number, &row) in self.rows.iter().enumerate() {
            let (Pass::Statistics, Queries::Running(queries)) = (self.tiling.pass, &self.queries)
            else {
                self.store_row(e, row, &self.sums_of(number));
                continue;
            };
            let (query, scale) = queries[number];
            let Statistics { shift, reciprocal, mean, scale } = e.statistics(query, scale);
            let (pointer, exists) = self.statistics_of(e, row);
            let lane = e.thread_bits((0, 2), 1, 0.into());
            let is_first = e.w.test("eq", lane, 0);
            let guard = exists.and(&mut e.w, is_first);
            e.store(pointer, &[shift, reciprocal, mean, scale], guard);
        }
    }

    fn store_row(&self, e: &mut Emitter, row: Value, sums: &[Value]) {
        let position = match (&self.step.composite, self.tiling.pass) {
            (Composite::AttentionGradients { wrt, .. }, Pass::Gradient(own)) => {
                wrt.partition_point(|&earlier| earlier < own)
            }
            _ => 0,
        };
        let (result, run) = (&self.step.results[position], self.tiling.run());
        let width = self.tiling.widths[self.tiling.mixed().expect("the pass has sums")];
        let (matrix, left) =
            (e.matrix_of(result, self.matrix), e.thread_bits((0, 2), run, 0.into()));
        let offset = e.offset_along(&result.dims[..1], row);
        let offset = e.w.int("add", left, offset);
        let (first, exists) = (e.advance(matrix, offset), e.w.test("lt", row, self.lengths[0]));
        // A result is dense, so its rows are as aligned as its width is.
        let len = if width.is_multiple_of(run) { run } else { 1 };
        for (sums, number) in sums.chunks(len as usize).zip((0..).step_by(len as usize)) {
            let column = number / run * 4 * run + number % run;
            if column < width {
                let is_within = e.w.test("lt", left, width - column);
                let (pointer, guard) = (e.advance(first, column), e.w.both(exists, is_within));
                e.store(pointer, sums, Guard(Some(guard)));
            }
        }
    }
}
