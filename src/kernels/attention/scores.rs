//! The scaled and masked scores of a block of queries with a tile of keys.

use std::ops::Range;

use super::{Attention, KEY, MASK, QUERY, SCALE, VALUE};
use crate::pack::{Matrix, Panels, pack};
use crate::scratch::{CACHE_LINE, Scratch, Slot, odd_lines, piece, piece_len, split};
use crate::simd::{Float, Native, Reader, Simd, are_finite, prefetch, vectorised, with_reader};
use crate::tile::{Left, Product, Right, multiply};
use crate::{Axis, Layout, Memory, Output, Setting};

/// The most keys in a tile.
const TILE: usize = 128;
/// Rows that are more elements apart than this crowd each other out of a cache.
const CLOSE: isize = 256;

/// The sizes of blocks and tiles, and their places in a thread's scratch.
pub(super) struct Scorer<S: Simd> {
    pub attention: Attention,
    /// How many consecutive matrices share their keys and values, and count as one with all their queries.
    pub group: usize,
    /// The most queries in a block, and the elements in a line of scores.
    pub block: usize,
    pub pitch: usize,
    pub tile: usize,
    /// Whether a block has too few queries for lanes, so that each score is a dot product.
    is_thin: bool,
    queries: Slot<S::Float>,
    scales: Slot<S::Float>,
    bias: Slot<S::Float>,
    /// A tile of keys or of values that is not read in place.
    copy: Slot<S::Float>,
}

/// A block of queries that a thread is working on.
pub(super) struct Block<'a, S: Simd> {
    scorer: &'a Scorer<S>,
    operands: &'a [*const u8],
    scratch: *mut u8,
    /// The first matrix of its group.
    matrix: usize,
    pub rows: Range<usize>,
}

/// Keys of which some query of a block sees the first and the last.
#[derive(Clone)]
pub(super) struct Tile<T> {
    pub keys: Range<usize>,
    bias: Bias<T>,
}

/// What is added to a tile's scores. Where it is `-inf`, the score is too, whatever it was.
#[derive(Clone, Copy)]
enum Bias<T> {
    None,
    ForEachKey(*const T),
    /// Laid out as the scores are.
    ForEachPair(*const T),
}

/// The most queries in a block: whole tiles, both as rows and as columns.
pub(super) fn most_queries(setting: Setting) -> usize {
    setting.size(48, 3)
}

impl<S: Simd> Scorer<S> {
    pub fn new(
        attention: Attention,
        group: usize,
        may_be_thin: bool,
        setting: Setting,
        scratch: &mut Scratch,
    ) -> Self {
        let rows = group * attention.queries();
        let block = piece_len(rows, most_queries(setting), setting.size(S::LANES, 1)).min(rows);
        let (pitch, tile) = (block.next_multiple_of(S::LANES), setting.size(TILE, 4));
        let width = attention.width().next_multiple_of(S::LANES);
        let line = odd_lines::<S::Float>(width.max(attention.columns()));
        Scorer {
            is_thin: may_be_thin && rows <= setting.size(S::LANES / 2, 1),
            queries: scratch.slot(&[width, pitch]),
            scales: scratch.slot(&[pitch]),
            bias: scratch.slot(&[tile.max(block), pitch]),
            copy: scratch.slot(&[tile.max(block), line]),
            attention,
            group,
            block,
            pitch,
            tile,
        }
    }

    pub fn blocks(&self) -> usize {
        (self.group * self.attention.queries()).div_ceil(self.block)
    }

    /// The rows of all the matrices of a group, in an array that has a row for each query.
    pub fn rows_of(&self, layout: &Layout) -> Axis {
        Axis::new([(self.group, layout.batch.innermost().1), layout.dims[0]])
    }

    /// Readies block `number` of the group that starts at `matrix`.
    ///
    /// # Safety
    /// As for [`Operation::run`](crate::Operation::run), and the scratch must be the thread's own.
    /// That holds for the methods of the result too, whose keys must exist.
    pub unsafe fn start<'a>(
        &'a self,
        memory: &Memory<'a>,
        scratch: *mut u8,
        matrix: usize,
        number: usize,
    ) -> Block<'a, S> {
        let Attention { query, scale, .. } = &self.attention;
        let rows = piece(self.group * query.size(0), self.block, number);
        let block = Block { scorer: self, operands: memory.operands, scratch, matrix, rows };
        let queries = self.queries.of(scratch);
        // SAFETY: the slots have room for a block, either way round.
        unsafe {
            match self.is_thin {
                true => _ = block.copy_rows(query, QUERY, queries),
                false => block.copy_columns(query, QUERY, 0..query.size(1), queries),
            }
            block.copy_columns(scale, SCALE, 0..1, self.scales.of(scratch));
        }
        block
    }
}

impl<S: Simd> Block<'_, S> {
    fn base(&self, layout: &Layout, operand: usize) -> *const u8 {
        layout.at(self.operands[operand], self.matrix, 0)
    }

    /// Copies the block's rows of an operand, and gives their pitch.
    pub unsafe fn copy_rows(&self, layout: &Layout, operand: usize, to: *mut S::Float) -> usize {
        let (lines, across) = (&self.scorer.rows_of(layout), &layout.axis([1]));
        let matrix =
            Matrix { base: self.base(layout, operand), element: layout.element, lines, across };
        let pitch = layout.size(1).next_multiple_of(S::LANES);
        let panels = Panels::rows(to, self.rows.len(), pitch);
        // SAFETY: the rows exist, and the caller has made room.
        unsafe { pack::<S>(matrix, [self.rows.clone(), 0..layout.size(1)], &panels) };
        pitch
    }

    /// Copies these `columns` of the block's rows of an operand, each to a line with a lane for each query.
    pub unsafe fn copy_columns(
        &self,
        layout: &Layout,
        operand: usize,
        columns: Range<usize>,
        to: *mut S::Float,
    ) {
        let (lines, across) = (&layout.axis([1]), &self.scorer.rows_of(layout));
        let matrix =
            Matrix { base: self.base(layout, operand), element: layout.element, lines, across };
        let panels = Panels::rows(to, columns.len(), self.scorer.pitch);
        // SAFETY: the rows exist, and the caller has made room.
        unsafe { pack::<S>(matrix, [columns, self.rows.clone()], &panels) };
    }

    /// The factor of each query's scores.
    pub fn scales(&self) -> *const S::Float {
        self.scorer.scales.of(self.scratch)
    }

    /// `keys` in pieces for [`Block::tile`], without those that causality hides.
    pub fn candidates(&self, keys: Range<usize>) -> impl Iterator<Item = Range<usize>> + use<S> {
        let within = |key: usize| key.clamp(keys.start, keys.end);
        let diagonal = match self.scorer.attention.is_causal {
            true => within(self.rows.start)..within(self.rows.end),
            false => keys.end..keys.end,
        };
        let before = split(&(keys.start..diagonal.start), self.scorer.tile, 1);
        before.chain(Some(diagonal).filter(|own| !own.is_empty()))
    }

    /// The part of `keys` that is seen. Its bias lasts until the next call.
    pub unsafe fn tile(&self, keys: Range<usize>) -> Tile<S::Float> {
        let (Scorer { attention, pitch, .. }, to) =
            (self.scorer, self.scorer.bias.of(self.scratch));
        // SAFETY: the slot has room for a line for each key, and what is read of it has been written.
        unsafe {
            let Some(mask) = &attention.mask else {
                if !attention.is_causal || keys.end <= self.rows.start + 1 {
                    return Tile { keys, bias: Bias::None };
                }
                for (number, key) in keys.clone().enumerate() {
                    let line = std::slice::from_raw_parts_mut(to.add(number * pitch), *pitch);
                    let (hidden, seen) = line.split_at_mut(key - self.rows.start);
                    hidden.fill(S::Float::NEG_INFINITY);
                    seen.fill(S::Float::ZERO);
                }
                return Tile { keys, bias: Bias::ForEachPair(to) };
            };
            let rows = self.scorer.rows_of(mask);
            let is_by_key = rows.len() == 1 || rows.stride() == Some(0);
            if is_by_key {
                let (base, across) = (self.base(mask, MASK), &mask.axis([1]));
                let matrix = Matrix { base, element: mask.element, lines: &rows, across };
                pack::<S>(matrix, [0..1, keys.clone()], &Panels::rows(to, 1, 0));
            } else {
                self.copy_columns(mask, MASK, keys.clone(), to);
            }
            let (step, len) = if is_by_key { (1, 1) } else { (*pitch, self.rows.len()) };
            let is_seen = |number: &usize| {
                let line = std::slice::from_raw_parts(to.add(number * step), len);
                line.iter().any(|&bias| bias != S::Float::NEG_INFINITY)
            };
            let first = (0..keys.len()).find(is_seen).unwrap_or(keys.len());
            let end = (first..keys.len()).rfind(is_seen).map_or(first, |last| last + 1);
            let bias = if is_by_key { Bias::ForEachKey } else { Bias::ForEachPair };
            Tile { keys: keys.start + first..keys.start + end, bias: bias(to.add(first * step)) }
        }
    }

    /// Whether a `row` of the block sees key `number` of `tile`.
    pub unsafe fn sees(&self, tile: &Tile<S::Float>, row: usize, number: usize) -> bool {
        // SAFETY: the bias covers the tile.
        unsafe {
            match tile.bias {
                Bias::None => true,
                Bias::ForEachKey(bias) => *bias.add(number) != S::Float::NEG_INFINITY,
                Bias::ForEachPair(bias) => {
                    *bias.add(number * self.scorer.pitch + row) != S::Float::NEG_INFINITY
                }
            }
        }
    }

    /// A copy of some rows of the keys or the values, and its pitch. It lasts until the next is made.
    pub unsafe fn copy_keys(&self, operand: usize, keys: Range<usize>) -> (*mut S::Float, usize) {
        let layout = self.keyed(operand);
        let (lines, across) = (&layout.axis([0]), &layout.axis([1]));
        let matrix =
            Matrix { base: self.base(layout, operand), element: layout.element, lines, across };
        let (to, pitch) =
            (self.scorer.copy.of(self.scratch), odd_lines::<S::Float>(layout.size(1)));
        // SAFETY: the slot has room for a tile of either.
        unsafe {
            pack::<S>(
                matrix,
                [keys.clone(), 0..layout.size(1)],
                &Panels::rows(to, keys.len(), pitch),
            )
        };
        (to, pitch)
    }

    pub unsafe fn are_keys_finite(&self) -> bool {
        let Attention { key, .. } = &self.scorer.attention;
        // SAFETY: a copy has a row for each of its keys.
        split(&(0..key.size(0)), self.scorer.tile, 1).all(|keys| unsafe {
            let (copy, pitch) = self.copy_keys(KEY, keys.clone());
            let row =
                |number: usize| std::slice::from_raw_parts(copy.add(number * pitch), key.size(1));
            vectorised!(S, (0..keys.len()).all(|number| are_finite(row(number))))
        })
    }

    fn keyed(&self, operand: usize) -> &Layout {
        if operand == KEY { &self.scorer.attention.key } else { &self.scorer.attention.value }
    }

    /// The row of `key` in the keys or the values, and the stride of the rows, if those are contiguous.
    fn contiguous_rows(&self, operand: usize, key: usize) -> Option<(*const u8, isize)> {
        let layout = self.keyed(operand);
        let row = layout.at(self.operands[operand], self.matrix, key as isize * layout.stride(0));
        (layout.stride(1) == 1).then_some((row, layout.stride(0)))
    }

    /// Some rows of the keys or the values, as the right operand of a product.
    pub unsafe fn as_right(&self, operand: usize, keys: Range<usize>) -> Right<S::Float> {
        let layout = self.keyed(operand);
        let is_usable = !layout.element.is_narrow() && layout.size(1).is_multiple_of(S::LANES);
        match self.contiguous_rows(operand, keys.start).filter(|_| is_usable) {
            Some((row, pitch @ 0..)) if pitch <= CLOSE || self.scorer.is_thin => {
                Right::rows::<S>(row.cast(), pitch as usize)
            }
            _ => {
                // SAFETY: see `Scorer::start`.
                let (copy, pitch) = unsafe { self.copy_keys(operand, keys) };
                Right::rows::<S>(copy, pitch)
            }
        }
    }

    /// Sets a line of `to` for each of some rows of the keys or the values: its dot products with the
    /// `columns` that [`Block::copy_columns`] has made.
    pub unsafe fn products(
        &self,
        operand: usize,
        keys: Range<usize>,
        columns: *const S::Float,
        to: *mut S::Float,
    ) {
        let (layout, pitch) = (self.keyed(operand), self.scorer.pitch);
        let sizes = [keys.len(), self.lanes(), layout.size(1)];
        // SAFETY: the rows exist, and the caller has made room for their lines.
        unsafe {
            let left = match self.contiguous_rows(operand, keys.start) {
                Some((row, down)) if !layout.element.is_narrow() => Left::even(row.cast(), down, 1),
                _ => {
                    let (copy, pitch) = self.copy_keys(operand, keys);
                    Left::even(copy, pitch as isize, 1)
                }
            };
            let out = Output { corner: to, pitch, accumulates: false };
            multiply::<S>(&Product::new(left, Right::rows::<S>(columns, pitch), out, sizes));
        }
    }

    /// The lanes of a line that are in use: whole vectors.
    pub fn lanes(&self) -> usize {
        self.rows.len().next_multiple_of(S::LANES)
    }

    /// Sets a line of `to` for each key of `tile`, and raises each query's peak to its scores there.
    pub unsafe fn scores(&self, tile: &Tile<S::Float>, to: *mut S::Float, peaks: *mut S::Float) {
        let (keys, element) = (tile.keys.clone(), self.scorer.attention.key.element);
        // SAFETY: the keys exist, and the caller has made room for their lines.
        unsafe {
            match self.contiguous_rows(KEY, keys.start) {
                _ if !self.scorer.is_thin => {
                    self.products(KEY, keys, self.scorer.queries.of(self.scratch), to)
                }
                Some(rows) => {
                    with_reader!(S, element, |E| vectorised!(S, self.dots::<E>(rows, keys, to)))
                }
                None => {
                    let (copy, pitch) = self.copy_keys(KEY, keys.clone());
                    let rows = (copy.cast_const().cast(), pitch as isize);
                    vectorised!(S, self.dots::<Native>(rows, keys, to))
                }
            }
            vectorised!(S, self.scale_and_mask(tile, to, peaks));
        }
    }

    /// The scores of a thin block. Memory sets its speed, so the values are fetched meanwhile.
    #[inline(always)]
    unsafe fn dots<E: Reader>(
        &self,
        (base, stride): (*const u8, isize),
        keys: Range<usize>,
        to: *mut S::Float,
    ) {
        let Attention { value, .. } = &self.scorer.attention;
        let (width, bytes) = (self.scorer.attention.width(), value.element.bytes());
        let (whole, pitch) = (width - width % S::LANES, width.next_multiple_of(S::LANES));
        let values = self.contiguous_rows(VALUE, keys.start);
        for number in 0..keys.len() {
            if let Some((first, stride)) = values {
                let row = first.wrapping_offset(number as isize * stride * bytes as isize);
                (0..value.size(1) * bytes)
                    .step_by(CACHE_LINE)
                    .for_each(|at| prefetch(row.wrapping_add(at)));
            }
            // SAFETY: the key is read exactly, a copied query ends in zeros, and a line is one vector.
            unsafe {
                let (key, line) = (number as isize * stride, to.add(number * S::LANES));
                S::zero().store(line);
                for row in 0..self.rows.len() {
                    let (query, mut sum) =
                        (self.scorer.queries.of(self.scratch).add(row * pitch), S::zero());
                    for at in (0..whole).step_by(S::LANES) {
                        sum = S::load(query.add(at))
                            .mul_add(E::read(base, key + at as isize, S::LANES), sum);
                    }
                    if whole < width {
                        let last = E::read(base, key + whole as isize, width - whole);
                        sum = S::load(query.add(whole)).mul_add(last, sum);
                    }
                    line.add(row).write(sum.sum());
                }
            }
        }
    }

    #[inline(always)]
    unsafe fn scale_and_mask(
        &self,
        tile: &Tile<S::Float>,
        scores: *mut S::Float,
        peaks: *mut S::Float,
    ) {
        for lane in (0..self.lanes()).step_by(S::LANES) {
            // SAFETY: the scores and the bias have a line for each key, and the rest have one line.
            unsafe {
                let (scale, mut peak) =
                    (S::load(self.scales().add(lane)), S::load(peaks.add(lane)));
                for number in 0..tile.keys.len() {
                    let at = number * self.scorer.pitch + lane;
                    let scaled = S::load(scores.add(at)).mul(scale);
                    let score = match tile.bias {
                        Bias::None => scaled,
                        Bias::ForEachKey(bias) => biased(scaled, S::splat(*bias.add(number))),
                        Bias::ForEachPair(bias) => biased(scaled, S::load(bias.add(at))),
                    };
                    score.store(scores.add(at));
                    // A NaN is passed over here, and shows in the total of the weights.
                    peak = score.max(peak);
                }
                peak.store(peaks.add(lane));
            }
        }
    }
}

#[inline(always)]
unsafe fn biased<S: Simd>(score: S, bias: S) -> S {
    // SAFETY: the caller has the instructions.
    unsafe { if_hidden(bias, bias, score.add(bias)) }
}

/// `yes` where `x` is `-inf`, and otherwise `no`.
///
/// # Safety
/// The instructions must exist.
#[inline(always)]
pub(super) unsafe fn if_hidden<S: Simd>(x: S, yes: S, no: S) -> S {
    let lowest = if S::IS_F32 { f32::MIN.into() } else { f64::MIN };
    // SAFETY: the caller vouches for the instructions.
    unsafe { x.if_less(S::constant(lowest), yes, no) }
}

/// Replaces each infinity and NaN among so many `rows` with 0.
///
/// # Safety
/// The instructions must exist, and each row must be whole vectors that hold its `len` elements.
pub(super) unsafe fn keep_finite<S: Simd>(
    start: *mut S::Float,
    rows: usize,
    pitch: usize,
    len: usize,
) {
    // SAFETY: the caller vouches for all of it.
    unsafe {
        vectorised!(S, {
            for row in 0..rows {
                for at in (0..len).step_by(S::LANES) {
                    let place = start.add(row * pitch + at);
                    let x = S::load(place);
                    // The difference is 0 if `x` is finite, and otherwise NaN.
                    x.sub(x).if_less(S::constant(1.0), x, S::zero()).store(place);
                }
            }
        })
    }
}
