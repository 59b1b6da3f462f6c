//! Attention's output, by an online softmax: each tile of keys updates a running peak, total and sum.
//!
//! A weight of 0 does not hide an infinity, and weights that are not yet normalised can make a sum
//! overflow. So a block whose sums are not finite is done again, with more care.

use std::ops::Range;

use super::scores::{Block, Scorer, Tile, if_hidden, keep_finite, most_queries};
use super::{Attention, VALUE};
use crate::scratch::{Scratch, Slot, piece, product, unravel};
use crate::simd::{Float, Simd, are_finite, vectorised};
use crate::tile::{Left, Product, Right, multiply};
use crate::unpack::{Target, unpack};
use crate::{Axis, Layout, Memory, Needs, Operation, Output, Setting, Workers};

/// With fewer blocks than this, as in decoding, the keys are divided among tasks too.
const ENOUGH_TASKS: usize = 16;
/// The fewest keys that are worth a task.
const MIN_PART: usize = 256;

pub(super) struct Forward<S: Simd> {
    scorer: Scorer<S>,
    output: Layout,
    /// The groups of matrices, the blocks of each, and the parts of the keys.
    tasks: [usize; 3],
    /// The elements in a row of sums.
    pitch: usize,
    scores: Slot<S::Float>,
    /// The peaks before a tile, and then the factors that bring earlier sums to the new peaks.
    factors: Slot<S::Float>,
    /// The infinities and NaNs among the values that each query sees, added up.
    strays: Slot<S::Float>,
    /// A [`Softmax`]: in a thread's scratch, or if there are parts, one for each task in the shared one.
    softmax: Slot<S::Float>,
    needs: Needs,
}

/// For each query of a block: its highest score, the total of its weights, and a row of weighted values.
#[derive(Clone, Copy)]
struct Softmax<T> {
    peaks: *mut T,
    totals: *mut T,
    sums: *mut T,
}

impl<S: Simd> Forward<S> {
    pub fn new(attention: Attention, output: Layout, setting: Setting) -> Self {
        let [mut scratch, mut shared] = [Scratch::default(), Scratch::default()];
        let work = product(&[attention.pairs(), attention.width() + attention.columns() + 32]);
        let (group, keys) = (group(&attention, &output, setting), attention.keys());
        let scorer = Scorer::new(attention, group, true, setting, &mut scratch);
        let (groups, blocks) = (output.batch.len() / group, scorer.blocks());
        let parts = match blocks {
            1 => (ENOUGH_TASKS / groups).min(keys / setting.size(MIN_PART, 3)).max(1),
            _ => 1,
        };
        let pitch = output.size(1).next_multiple_of(S::LANES);
        let softmax = match parts {
            1 => scratch.slot(&[pitch + 2, scorer.pitch]),
            _ => shared.slot(&[groups * parts, pitch + 2, scorer.pitch]),
        };
        Forward {
            scores: scratch.slot(&[scorer.tile.max(scorer.block), scorer.pitch]),
            factors: scratch.slot(&[scorer.pitch]),
            strays: scratch.slot(&[scorer.block, pitch]),
            needs: Needs { scratch_bytes: scratch.bytes, shared_bytes: shared.bytes, work },
            tasks: [groups, blocks, parts],
            scorer,
            output,
            pitch,
            softmax,
        }
    }

    fn softmax(&self, memory: *mut u8, number: usize) -> Softmax<S::Float> {
        let line = self.scorer.pitch;
        let peaks = self.softmax.of(memory).wrapping_add(number * (self.pitch + 2) * line);
        Softmax { peaks, totals: peaks.wrapping_add(line), sums: peaks.wrapping_add(2 * line) }
    }

    /// Fills `softmax` from these `keys`. With care, the sums leave out the values that are not finite.
    unsafe fn sum(
        &self,
        block: &Block<S>,
        keys: Range<usize>,
        softmax: Softmax<S::Float>,
        scratch: *mut u8,
        is_careful: bool,
    ) {
        let (rows, line) = (block.rows.len(), self.scorer.pitch);
        let (scores, factors) = (self.scores.of(scratch), self.factors.of(scratch));
        // Weights that total at most 1 make no sum larger than the largest value.
        let all = self.scorer.attention.keys().next_power_of_two();
        let shrink = if is_careful { 1.0 / all as f64 } else { 1.0 };
        // SAFETY: each slot has the size that `new` gave it.
        unsafe {
            std::slice::from_raw_parts_mut(softmax.peaks, line).fill(S::Float::NEG_INFINITY);
            softmax.totals.write_bytes(0, line + rows * self.pitch);
            for tile in block.candidates(keys).map(|keys| block.tile(keys)) {
                if tile.keys.is_empty() {
                    continue;
                }
                factors.copy_from_nonoverlapping(softmax.peaks, line);
                block.scores(&tile, scores, softmax.peaks);
                vectorised!(S, self.weigh(block, tile.keys.len(), softmax, scratch, shrink));
                let values = match is_careful {
                    true => self.finite_values(block, &tile, self.strays.of(scratch)),
                    false => block.as_right(VALUE, tile.keys.clone()),
                };
                let out = Output { corner: softmax.sums, pitch: self.pitch, accumulates: true };
                let (weights, sizes) =
                    (Left::even(scores, 1, line as isize), [rows, self.pitch, tile.keys.len()]);
                multiply::<S>(&Product::new(weights, values, out, sizes));
            }
            vectorised!(S, self.normalise(rows, softmax, shrink));
        }
    }

    /// Turns the scores of so many `keys` into weights, and brings earlier sums to the new peaks.
    #[inline(always)]
    unsafe fn weigh(
        &self,
        block: &Block<S>,
        keys: usize,
        Softmax { peaks, totals, sums }: Softmax<S::Float>,
        scratch: *mut u8,
        shrink: f64,
    ) {
        let (scores, factors) = (self.scores.of(scratch), self.factors.of(scratch));
        // SAFETY: the scores have a line for each key, and the sums a row for each query.
        unsafe {
            for lane in (0..block.lanes()).step_by(S::LANES) {
                let peak = S::load(peaks.add(lane));
                let (shift, mut total) = (if_hidden(peak, S::zero(), peak), S::zero());
                for key in 0..keys {
                    let place = scores.add(key * self.scorer.pitch + lane);
                    let weight = S::load(place).sub(shift).exp().mul(S::constant(shrink));
                    weight.store(place);
                    total = total.add(weight);
                }
                let factor = S::load(factors.add(lane)).sub(shift).exp();
                factor.store(factors.add(lane));
                S::load(totals.add(lane)).mul_add(factor, total).store(totals.add(lane));
            }
            for row in (0..block.rows.len()).filter(|&row| *factors.add(row) != 1.0.into()) {
                self.scale_row(sums.add(row * self.pitch), *factors.add(row));
            }
        }
    }

    /// Divides the sums by their totals, and undoes the shrinking of those.
    #[inline(always)]
    unsafe fn normalise(
        &self,
        rows: usize,
        Softmax { totals, sums, .. }: Softmax<S::Float>,
        shrink: f64,
    ) {
        for row in 0..rows {
            // SAFETY: each query has a total and a row.
            unsafe {
                let total = *totals.add(row);
                if total != S::Float::ZERO {
                    self.scale_row(sums.add(row * self.pitch), S::Float::from(1.0) / total);
                }
                *totals.add(row) = total / S::Float::nearest(shrink);
            }
        }
    }

    #[inline(always)]
    unsafe fn scale_row(&self, row: *mut S::Float, factor: S::Float) {
        for at in (0..self.pitch).step_by(S::LANES) {
            // SAFETY: a row is whole vectors.
            unsafe { S::load(row.add(at)).mul(S::splat(factor)).store(row.add(at)) };
        }
    }

    /// The values of `tile`, with 0 for each that is not finite. Those go to the `strays` of the
    /// queries that see them.
    unsafe fn finite_values(
        &self,
        block: &Block<S>,
        tile: &Tile<S::Float>,
        strays: *mut S::Float,
    ) -> Right<S::Float> {
        // SAFETY: the copy has a row for each key, and the strays one for each query.
        unsafe {
            let (copy, pitch) = block.copy_keys(VALUE, tile.keys.clone());
            for number in 0..tile.keys.len() {
                let value = std::slice::from_raw_parts(copy.add(number * pitch), self.pitch);
                if are_finite(value) {
                    continue;
                }
                for row in (0..block.rows.len()).filter(|&row| block.sees(tile, row, number)) {
                    let own =
                        std::slice::from_raw_parts_mut(strays.add(row * self.pitch), self.pitch);
                    for (stray, &x) in own.iter_mut().zip(value) {
                        *stray = if x.is_finite() { *stray } else { *stray + x };
                    }
                }
            }
            keep_finite::<S>(copy, tile.keys.len(), pitch, self.pitch);
            Right::rows::<S>(copy, pitch)
        }
    }

    unsafe fn task(&self, memory: &Memory, task: usize, scratch: *mut u8) {
        let ([group, number, part], parts) = (unravel(task, self.tasks), self.tasks[2]);
        let (matrix, all) = (group * self.scorer.group, self.scorer.attention.keys());
        let keys = piece(all, all.div_ceil(parts), part);
        let softmax =
            if parts == 1 { self.softmax(scratch, 0) } else { self.softmax(memory.shared, task) };
        // SAFETY: the block and the keys exist, and the task has the softmax and its rows to itself.
        unsafe {
            let block = self.scorer.start(memory, scratch, matrix, number);
            let len = block.rows.len() * self.pitch;
            self.sum(&block, keys.clone(), softmax, scratch, false);
            if !vectorised!(S, are_finite(std::slice::from_raw_parts(softmax.sums, len))) {
                let strays = self.strays.of(scratch);
                strays.write_bytes(0, len);
                self.sum(&block, keys, softmax, scratch, true);
                (0..len)
                    .for_each(|at| *softmax.sums.add(at) = *softmax.sums.add(at) + *strays.add(at));
            }
            if parts == 1 {
                self.store(memory, matrix, block.rows, softmax.sums);
            }
        }
    }

    /// Joins the parts of the one block of a `group`, in the sums of the first.
    unsafe fn join(&self, memory: &Memory, group: usize) {
        let (parts, rows) = (self.tasks[2], self.scorer.block);
        let parts =
            || (group * parts..(group + 1) * parts).map(|task| self.softmax(memory.shared, task));
        let first = parts().next().expect("there are parts");
        // SAFETY: the tasks have filled every part, and no other join touches them.
        unsafe {
            for row in 0..rows {
                let of = |line: *mut S::Float| -> f64 { (*line.add(row)).into() };
                let peak = parts().map(|own| of(own.peaks)).fold(f64::MIN, f64::max);
                let weight = |own: &Softmax<_>| (of(own.peaks) - peak).exp() * of(own.totals);
                let total: f64 = parts().map(|own| weight(&own)).sum();
                for own in parts() {
                    let share =
                        S::Float::nearest(if total == 0.0 { 0.0 } else { weight(&own) / total });
                    for at in row * self.pitch..(row + 1) * self.pitch {
                        let x = *own.sums.add(at);
                        let term = if x.is_finite() { x * share } else { x };
                        *first.sums.add(at) =
                            if own.sums == first.sums { term } else { *first.sums.add(at) + term };
                    }
                }
            }
            self.store(memory, group * self.scorer.group, 0..rows, first.sums);
        }
    }

    unsafe fn store(
        &self,
        memory: &Memory,
        matrix: usize,
        rows: Range<usize>,
        sums: *const S::Float,
    ) {
        let (output, all) = (&self.output, self.scorer.rows_of(&self.output));
        // A group of several matrices is one block.
        let own = Axis::new([(rows.len(), output.stride(0))]);
        let lines = if self.scorer.group > 1 { &all } else { &own };
        let start = output.at(memory.results[0], matrix, all.offset(rows.start)).cast_mut().cast();
        let places = Axis::even(rows.len(), self.pitch);
        // SAFETY: those rows of the output exist, and the caller has them to itself.
        unsafe { unpack::<S>(sums, &places, output.size(1), Target { start, lines, stride: 1 }) };
    }
}

impl<S: Simd> Operation for Forward<S> {
    fn needs(&self) -> Needs {
        self.needs
    }

    unsafe fn run(&self, memory: &Memory, workers: &dyn Workers) {
        let [groups, blocks, parts] = self.tasks;
        // SAFETY: each task writes rows of its own, and the caller vouches for the memory.
        unsafe {
            workers.run(groups * blocks * parts, &|task, scratch| self.task(memory, task, scratch));
            if parts > 1 {
                workers.run(groups, &|group, _| self.join(memory, group));
            }
        }
    }
}

/// How many consecutive matrices can count as one, so that the keys and values that they share are
/// read once.
fn group(attention: &Attention, output: &Layout, setting: Setting) -> usize {
    let Attention { query, key, value, scale, mask, is_causal } = attention;
    let divides = |group: usize, layout: &Layout| layout.batch.innermost().0.is_multiple_of(group);
    let is_shared = |layout: &Layout| layout.batch.innermost().1 == 0;
    let suits = |&group: &usize| {
        [query, key, value, scale, output].into_iter().chain(mask).all(|own| divides(group, own))
    };
    let most = if *is_causal || !is_shared(key) || !is_shared(value) {
        1
    } else {
        most_queries(setting) / query.size(0)
    };
    (2..=most).rfind(suits).unwrap_or(1)
}
