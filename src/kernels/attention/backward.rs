//! Attention's gradients.
//!
//! A block of queries goes over the keys twice. The first pass is an online softmax, whose weights it keeps,
//! so memory grows linearly with the length. That takes five products, and nothing saved by forward.
//!
//! A hidden pair adds nothing, whatever its key, value or query holds.

use std::ops::Range;

use super::scores::{Block, Scorer, if_hidden, keep_finite};
use super::{Attention, KEY, QUERY, VALUE};
use crate::partials::Partials;
use crate::scratch::{Scratch, Slot, product, unravel};
use crate::simd::{Float, Simd, vectorised};
use crate::tile::{Left, Product, Right, multiply};
use crate::{Layout, Memory, Needs, Operation, Output, Setting, Workers};

/// With fewer matrices than this, each is divided among tasks, which need sums of their own for every key.
const ENOUGH_TASKS: usize = 8;

pub(super) struct Backward<S: Simd> {
    scorer: Scorer<S>,
    cotangent: Layout,
    /// Those of the query, the key and the value that are wanted. The query's has one part.
    gradients: [Option<(Layout, Partials<S::Float>)>; 3],
    /// The matrices, and the parts of each.
    tasks: [usize; 2],
    /// A line for each key: its scores, and then its weights.
    weights: Slot<S::Float>,
    /// A line for each key: the gradients of its weights, and then those of its dot products.
    slopes: Slot<S::Float>,
    tiles: Slot<Range<usize>>,
    /// A line for each tile: the peaks so far, which its weights are relative to.
    shifts: Slot<S::Float>,
    /// A line each: the highest scores, the totals of the weights, and the weighted sums of the slopes.
    statistics: Slot<S::Float>,
    query_rows: Slot<S::Float>,
    cotangent_rows: Slot<S::Float>,
    cotangent_columns: Slot<S::Float>,
    needs: Needs,
}

impl<S: Simd> Backward<S> {
    pub fn new(
        attention: Attention,
        cotangent: Layout,
        gradients: [Option<Layout>; 3],
        setting: Setting,
    ) -> Self {
        let [mut scratch, mut shared] = [Scratch::default(), Scratch::default()];
        let (keys, matrices) = (attention.keys(), cotangent.batch.len());
        let [width, columns] =
            [attention.width(), attention.columns()].map(|len| len.next_multiple_of(S::LANES));
        let work = product(&[attention.pairs(), 3 * width + 2 * columns + 64]);
        let scorer = Scorer::new(attention, 1, false, setting, &mut scratch);
        let parts = (ENOUGH_TASKS / matrices).min(scorer.blocks() / setting.size(2, 1)).max(1);
        let (mut results, mut operands) = (0.., QUERY..);
        let gradients = gradients.map(|layout| {
            let parts = if operands.next() == Some(QUERY) { 1 } else { parts };
            let layout = layout?;
            let partials = Partials::new(results.next()?, layout.len(), parts, &mut shared);
            Some((layout, partials))
        });
        Backward {
            weights: scratch.slot(&[keys, scorer.pitch]),
            slopes: scratch.slot(&[keys, scorer.pitch]),
            tiles: scratch.slot(&[keys.div_ceil(scorer.tile) + 1]),
            shifts: scratch.slot(&[keys.div_ceil(scorer.tile) + 1, scorer.pitch]),
            statistics: scratch.slot(&[3, scorer.pitch]),
            query_rows: scratch.slot(&[scorer.block, width]),
            cotangent_rows: scratch.slot(&[scorer.block, columns]),
            cotangent_columns: scratch.slot(&[columns, scorer.pitch]),
            needs: Needs { scratch_bytes: scratch.bytes, shared_bytes: shared.bytes, work },
            tasks: [matrices, parts],
            scorer,
            cotangent,
            gradients,
        }
    }

    /// Where one `part` of the gradient of an `operand` goes for one `matrix`, if that is wanted.
    fn gradient(
        &self,
        memory: &Memory,
        operand: usize,
        [matrix, part]: [usize; 2],
    ) -> Option<Output<S::Float>> {
        let (layout, partials) = self.gradients[operand].as_ref()?;
        let start = partials.start(memory, if operand == QUERY { 0 } else { part });
        let corner = start.wrapping_offset(layout.batch.offset(matrix));
        Some(Output { corner, pitch: layout.stride(0) as usize, accumulates: true })
    }

    fn hides(&self) -> bool {
        self.scorer.attention.is_causal || self.scorer.attention.mask.is_some()
    }

    unsafe fn task(&self, memory: &Memory, task: usize, scratch: *mut u8) {
        let (attention, position @ [matrix, part]) =
            (&self.scorer.attention, unravel(task, self.tasks));
        let outs = [QUERY, KEY, VALUE].map(|operand| self.gradient(memory, operand, position));
        // SAFETY: the task has its part of each key's gradients, and its blocks' queries, to itself.
        unsafe {
            clear(outs[KEY], 0..attention.keys(), attention.width());
            clear(outs[VALUE], 0..attention.keys(), attention.columns());
            let mut has_bad_keys = None;
            // Dealt out in turn, causal blocks give each part about the same work.
            for number in (part..self.scorer.blocks()).step_by(self.tasks[1]) {
                let block = self.scorer.start(memory, scratch, matrix, number);
                clear(outs[QUERY], block.rows.clone(), attention.width());
                let cotangent = memory.operands.len() - 1;
                let has_bad_keys =
                    *has_bad_keys.get_or_insert_with(|| self.hides() && !block.are_keys_finite());
                let tiles = self.score(&block, cotangent, scratch);
                self.add_gradients(&block, tiles, cotangent, outs, has_bad_keys, scratch);
            }
        }
    }

    /// Fills the lines of all the keys that `block` sees, and gives those keys.
    unsafe fn score<'a>(
        &self,
        block: &Block<S>,
        cotangent: usize,
        scratch: *mut u8,
    ) -> &'a [Range<usize>] {
        let (attention, line) = (&self.scorer.attention, self.scorer.pitch);
        let (peaks, columns) = (self.statistics.of(scratch), self.cotangent_columns.of(scratch));
        let (tiles, mut count) = (self.tiles.of(scratch), 0);
        // SAFETY: each slot has the size that `new` gave it, and only the tiles that were written are given.
        unsafe {
            block.copy_columns(&self.cotangent, cotangent, 0..attention.columns(), columns);
            std::slice::from_raw_parts_mut(peaks, line).fill(S::Float::NEG_INFINITY);
            peaks.add(line).write_bytes(0, 2 * line);
            for tile in block.candidates(0..attention.keys()).map(|keys| block.tile(keys)) {
                if !tile.keys.is_empty() {
                    let (at, shifts) =
                        (tile.keys.start * line, self.shifts.of(scratch).add(count * line));
                    shifts.copy_from_nonoverlapping(peaks, line);
                    block.scores(&tile, self.weights.of(scratch).add(at), peaks);
                    block.products(
                        VALUE,
                        tile.keys.clone(),
                        columns,
                        self.slopes.of(scratch).add(at),
                    );
                    vectorised!(S, self.exponentiate(block, &tile.keys, shifts, scratch));
                    tiles.add(count).write(tile.keys);
                    count += 1;
                }
            }
            std::slice::from_raw_parts(tiles, count)
        }
    }

    /// Turns the scores of `keys` into weights, and adds those to the statistics. A hidden pair stays `-inf`.
    /// `shifts` go from the peaks before these keys to those after.
    #[inline(always)]
    unsafe fn exponentiate(
        &self,
        block: &Block<S>,
        keys: &Range<usize>,
        shifts: *mut S::Float,
        scratch: *mut u8,
    ) {
        let (weights, slopes, line) =
            (self.weights.of(scratch), self.slopes.of(scratch), self.scorer.pitch);
        let [peaks, totals, sums] = self.statistics(scratch);
        for lane in (0..block.lanes()).step_by(S::LANES) {
            // SAFETY: the keys have their lines.
            unsafe {
                let (peak, mut total, mut sum) = (S::load(peaks.add(lane)), S::zero(), S::zero());
                let shift = if_hidden(peak, S::zero(), peak);
                for at in keys.clone().map(|key| key * line + lane) {
                    let score = S::load(weights.add(at));
                    let weight = score.sub(shift).exp();
                    if_hidden(score, score, weight).store(weights.add(at));
                    total = total.add(weight);
                    sum = weight.mul_add(if_hidden(score, S::zero(), S::load(slopes.add(at))), sum);
                }
                let factor = S::load(shifts.add(lane)).sub(shift).exp();
                S::load(totals.add(lane)).mul_add(factor, total).store(totals.add(lane));
                S::load(sums.add(lane)).mul_add(factor, sum).store(sums.add(lane));
                peak.store(shifts.add(lane));
            }
        }
    }

    /// Normalises the weights of `keys`, which are relative to these `shifts`, and turns their slopes into
    /// those of the dot products.
    #[inline(always)]
    unsafe fn differentiate(
        &self,
        block: &Block<S>,
        keys: &Range<usize>,
        shifts: *const S::Float,
        scratch: *mut u8,
    ) {
        let (weights, slopes, line) =
            (self.weights.of(scratch), self.slopes.of(scratch), self.scorer.pitch);
        let [peaks, totals, sums] = self.statistics(scratch);
        for lane in (0..block.lanes()).step_by(S::LANES) {
            // SAFETY: the keys have their lines.
            unsafe {
                // With a total of 0 every pair is hidden, and neither quotient is used.
                let (total, scale) = (S::load(totals.add(lane)), S::load(block.scales().add(lane)));
                let factor =
                    S::load(shifts.add(lane)).sub(S::load(peaks.add(lane))).exp().div(total);
                let mean = S::load(sums.add(lane)).div(total);
                for at in keys.clone().map(|key| key * line + lane) {
                    let marked = S::load(weights.add(at));
                    let weight = marked.mul(factor);
                    let slope = S::load(slopes.add(at)).sub(mean).mul(weight).mul(scale);
                    if_hidden(marked, S::zero(), weight).store(weights.add(at));
                    if_hidden(marked, S::zero(), slope).store(slopes.add(at));
                }
            }
        }
    }

    fn statistics(&self, scratch: *mut u8) -> [*mut S::Float; 3] {
        [0, 1, 2].map(|number| self.statistics.of(scratch).wrapping_add(number * self.scorer.pitch))
    }

    unsafe fn add_gradients(
        &self,
        block: &Block<S>,
        tiles: &[Range<usize>],
        cotangent: usize,
        outs: [Option<Output<S::Float>>; 3],
        has_bad_keys: bool,
        scratch: *mut u8,
    ) {
        let (attention, line) = (&self.scorer.attention, self.scorer.pitch as isize);
        let (rows, width, columns) = (block.rows.len(), attention.width(), attention.columns());
        let [queries, cotangents] =
            [&self.query_rows, &self.cotangent_rows].map(|slot| slot.of(scratch));
        // SAFETY: each slot has the size that `new` gave it, and the caller has the outputs to itself.
        unsafe {
            let query_pitch = block.copy_rows(&attention.query, QUERY, queries);
            let cotangent_pitch = block.copy_rows(&self.cotangent, cotangent, cotangents);
            if self.hides() {
                keep_finite::<S>(queries, rows, query_pitch, width);
            }
            // The last tiles are the likeliest to be in cache.
            for (number, keys) in tiles.iter().enumerate().rev() {
                let shifts = self.shifts.of(scratch).add(number * self.scorer.pitch);
                vectorised!(S, self.differentiate(block, keys, shifts, scratch));
                let [weights, slopes] = [&self.weights, &self.slopes]
                    .map(|slot| slot.of(scratch).offset(keys.start as isize * line));
                if let Some(out) = outs[VALUE] {
                    let (left, right) = (
                        Left::even(weights, line, 1),
                        Right::rows::<S>(cotangents, cotangent_pitch),
                    );
                    multiply::<S>(&Product::new(
                        left,
                        right,
                        out.at(keys.start, 0),
                        [keys.len(), columns, rows],
                    ));
                }
                if let Some(out) = outs[KEY] {
                    let (left, right) =
                        (Left::even(slopes, line, 1), Right::rows::<S>(queries, query_pitch));
                    multiply::<S>(&Product::new(
                        left,
                        right,
                        out.at(keys.start, 0),
                        [keys.len(), width, rows],
                    ));
                }
                if let Some(out) = outs[QUERY] {
                    let right = if has_bad_keys {
                        let (copy, pitch) = block.copy_keys(KEY, keys.clone());
                        keep_finite::<S>(copy, keys.len(), pitch, width);
                        Right::rows::<S>(copy, pitch)
                    } else {
                        block.as_right(KEY, keys.clone())
                    };
                    let (left, out) = (Left::even(slopes, 1, line), out.at(block.rows.start, 0));
                    multiply::<S>(&Product::new(left, right, out, [rows, width, keys.len()]));
                }
            }
        }
    }
}

impl<S: Simd> Operation for Backward<S> {
    fn needs(&self) -> Needs {
        self.needs
    }

    unsafe fn run(&self, memory: &Memory, workers: &dyn Workers) {
        let tasks = self.tasks.iter().product();
        // SAFETY: each task writes rows and parts of its own, and together they cover all.
        unsafe {
            workers.run(tasks, &|task, scratch| self.task(memory, task, scratch));
            self.gradients.iter().flatten().for_each(|(_, own)| own.add_up(memory, workers));
        }
    }
}

/// Sets the first `len` elements of these `rows` to zero.
unsafe fn clear<T: Copy>(out: Option<Output<T>>, rows: Range<usize>, len: usize) {
    if let Some(out) = out.filter(|_| len > 0) {
        // SAFETY: the caller has those rows to itself.
        rows.for_each(|row| unsafe { out.at(row, 0).corner.write_bytes(0, len) });
    }
}
