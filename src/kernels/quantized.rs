//! Products with a weight of 8-bit or 4-bit levels, which is decoded a block at a time and never whole.

use std::ops::Range;

use crate::operation::Zeros;
use crate::pack::{Matrix, Panels, pack};
use crate::scratch::{
    CACHE_LINE, Scratch, Slot, odd_lines, piece, piece_len, pieces, product, split, unravel,
};
use crate::simd::{Reader, Simd, prefetch, vectorised, with_reader, with_simd};
use crate::tile::{Left, Product, ROWS, Right, multiply};
use crate::{Axis, Element, Layout, Memory, Needs, Operation, Output, Setting, Workers};

/// The most columns of the result that a task has, and the most terms that it decodes for them at a time.
const SLAB: usize = 128;
const DEPTH: usize = 256;
/// The most rows of a task. Each task decodes its slab.
const BLOCK_ROWS: usize = 128 * ROWS;
/// With so few rows, levels are decoded in registers, again for each row.
const THIN_ROWS: usize = 3;
/// How many rows of the weight are read side by side.
const STREAMS: usize = 4;
/// How many bytes past those rows the levels are fetched. Short rows side by side defeat the hardware's prefetcher.
const AHEAD: usize = 1024;

/// `input · weightᵀ` or `input · weight`, where the weight is its levels times the scales of their groups.
#[derive(Clone, Debug)]
pub struct QuantizedLinear {
    /// `[rows, depth]`, of the output's element.
    pub input: Layout,
    /// Contiguous rows: `[outputs, inputs]` of `I8`, or `[outputs, inputs / 2]` of `U8`, where each byte
    /// is two signed levels with the first in its low half.
    pub levels: Layout,
    /// `[outputs, groups]`.
    pub scales: Layout,
    /// `[rows, columns]`, row-major.
    pub output: Layout,
    /// Whether the sums are over the weight's outputs, as in the gradient of a layer's input.
    pub is_gradient: bool,
}

impl QuantizedLinear {
    /// The operation that computes it.
    pub fn operation(self, setting: Setting) -> Box<dyn Operation> {
        if self.output.len() == 0 || self.input.len() == 0 {
            return Zeros::like([&self.output]);
        }
        with_simd!(setting.vectors, self.output.element, |S| Box::new(Decoder::<S>::new(
            self, setting
        )))
    }

    fn has_nibbles(&self) -> bool {
        self.levels.element == Element::U8
    }

    /// The number of levels that share a scale.
    fn group(&self) -> usize {
        (self.levels.size(1) << u8::from(self.has_nibbles())) / self.scales.size(1)
    }
}

struct Decoder<S: Simd> {
    linear: QuantizedLinear,
    is_thin: bool,
    /// The most rows and columns of a task, and the most terms at a time.
    sizes: [usize; 3],
    /// A block of the weight, or if it is thin, a row of the input.
    decoded: Slot<S::Float>,
    /// The block's transpose, or if it is thin, the scales of the rows that are being read.
    panels: Slot<S::Float>,
    needs: Needs,
}

/// One matrix of each array.
#[derive(Clone, Copy)]
struct Matrices<T> {
    input: *const T,
    levels: *const i8,
    scales: *const u8,
    output: Output<T>,
}

impl<S: Simd> Decoder<S> {
    fn new(linear: QuantizedLinear, setting: Setting) -> Self {
        let (rows, depth, mut scratch) =
            (linear.input.size(0), linear.input.size(1), Scratch::default());
        let is_thin =
            !linear.is_gradient && rows <= THIN_ROWS && linear.group().is_multiple_of(2 * S::LANES);
        let slab = setting.size(if is_thin { 2 * SLAB } else { SLAB }, 6);
        let sizes = [piece_len(rows, setting.size(BLOCK_ROWS, 4), 1), slab, setting.size(DEPTH, 6)];
        let side = odd_lines::<S::Float>(DEPTH);
        let (decoded, panels) = match is_thin {
            true => {
                (scratch.slot(&[depth]), scratch.slot(&[STREAMS, linear.scales.size(1) + S::LANES]))
            }
            false => (scratch.slot(&[side, side]), scratch.slot(&[SLAB, side])),
        };
        let work = product(&[linear.output.batch.len(), rows + 8, linear.output.size(1), depth]);
        let needs = Needs { scratch_bytes: scratch.bytes, shared_bytes: 0, work };
        Decoder { linear, is_thin, sizes, decoded, panels, needs }
    }

    unsafe fn blocked(
        &self,
        own: Matrices<S::Float>,
        [rows, columns]: [Range<usize>; 2],
        scratch: *mut u8,
    ) {
        let (input, decoded) = (&self.linear.input, self.decoded.of(scratch));
        // Each piece starts at a whole byte.
        for depth in split(&(0..input.size(1)), self.sizes[2], 2) {
            let [outputs, inputs] =
                if self.linear.is_gradient { [&depth, &columns] } else { [&columns, &depth] };
            let pitch = odd_lines::<S::Float>(inputs.len());
            // SAFETY: the slots have room for a block either way round, and the task has its results to itself.
            unsafe {
                vectorised!(S, self.decode(own, [outputs, inputs], decoded, pitch));
                let mut right = Right::rows::<S>(decoded, pitch);
                if !self.linear.is_gradient {
                    let (lines, across) =
                        (&Axis::even(depth.len(), 1), &Axis::even(columns.len(), pitch));
                    let matrix =
                        Matrix { base: decoded.cast(), element: input.element, lines, across };
                    let panels = Panels::new(
                        self.panels.of(scratch),
                        S::TILE_WIDTH,
                        S::TILE_WIDTH,
                        depth.len(),
                    );
                    pack::<S>(matrix, [0..depth.len(), 0..columns.len()], &panels);
                    right =
                        Right { start: panels.start, pitch: S::TILE_WIDTH, stride: panels.stride };
                }
                let first =
                    rows.start as isize * input.stride(0) + depth.start as isize * input.stride(1);
                let left = Left::even(own.input.offset(first), input.stride(0), input.stride(1));
                let out = Output {
                    accumulates: depth.start > 0,
                    ..own.output.at(rows.start, columns.start)
                };
                multiply::<S>(&Product::new(
                    left,
                    right,
                    out,
                    [rows.len(), columns.len(), depth.len()],
                ));
            }
        }
    }

    /// Sets `to` to a block of the weight, with each row filled up to a whole vector.
    #[inline(always)]
    unsafe fn decode(
        &self,
        own: Matrices<S::Float>,
        [outputs, inputs]: [&Range<usize>; 2],
        to: *mut S::Float,
        pitch: usize,
    ) {
        let (QuantizedLinear { levels, scales, .. }, group) = (&self.linear, self.linear.group());
        let first_group = inputs.start / group;
        for (number, output) in outputs.clone().enumerate() {
            // SAFETY: the block lies within the weight, starts at a whole byte, and has room.
            unsafe {
                let (from, to) =
                    (own.levels.offset(output as isize * levels.stride(0)), to.add(number * pitch));
                S::zero().store(to.add((inputs.len() - 1) / S::LANES * S::LANES));
                if self.linear.has_nibbles() {
                    for at in 0..inputs.len() / 2 {
                        let byte = *from.add(inputs.start / 2 + at);
                        *to.add(2 * at) = f32::from(byte << 4 >> 4).into();
                        *to.add(2 * at + 1) = f32::from(byte >> 4).into();
                    }
                } else {
                    (0..inputs.len()).for_each(|at| {
                        *to.add(at) = f32::from(*from.add(inputs.start + at)).into()
                    });
                }
                let (mut at, mut number) = (0, first_group);
                while at < inputs.len() {
                    let offset =
                        output as isize * scales.stride(0) + number as isize * scales.stride(1);
                    let scale =
                        with_reader!(S, scales.element, |E| E::one::<S>(own.scales, offset));
                    let end = ((number + 1) * group - inputs.start).min(inputs.len());
                    while at + S::LANES <= end {
                        S::load(to.add(at)).mul(S::splat(scale)).store(to.add(at));
                        at += S::LANES;
                    }
                    (at..end).for_each(|at| *to.add(at) = *to.add(at) * scale);
                    (at, number) = (end, number + 1);
                }
            }
        }
    }

    unsafe fn thin(
        &self,
        own: Matrices<S::Float>,
        [rows, columns]: [Range<usize>; 2],
        scratch: *mut u8,
    ) {
        let (QuantizedLinear { input, scales, .. }, copy) =
            (&self.linear, self.decoded.of(scratch));
        let (groups, pitch) = (scales.size(1), scales.size(1) + S::LANES);
        let matrix = Matrix {
            base: own.scales,
            element: scales.element,
            lines: &scales.axis([0]),
            across: &scales.axis([1]),
        };
        let is_in_place = !scales.element.is_narrow() && (scales.stride(1) == 1 || groups == 1);
        // SAFETY: the slots have room for a row and for the streams' scales, and the task has its results to itself.
        unsafe {
            for row in rows {
                vectorised!(
                    S,
                    self.arrange(own.input.offset(row as isize * input.stride(0)), copy)
                );
                for outputs in pieces(&columns, STREAMS) {
                    let mut factors = (
                        own.scales
                            .cast::<S::Float>()
                            .wrapping_offset(outputs.start as isize * scales.stride(0)),
                        scales.stride(0),
                    );
                    if !is_in_place {
                        pack::<S>(
                            matrix,
                            [outputs.clone(), 0..groups],
                            &Panels::rows(self.panels.of(scratch), STREAMS, pitch),
                        );
                        factors = (self.panels.of(scratch), pitch as isize);
                    }
                    let sums = match self.linear.has_nibbles() {
                        true => {
                            vectorised!(S, self.dots::<true>(copy, own.levels, factors, &outputs))
                        }
                        false => {
                            vectorised!(S, self.dots::<false>(copy, own.levels, factors, &outputs))
                        }
                    };
                    own.output
                        .at(row, outputs.start)
                        .corner
                        .copy_from_nonoverlapping(sums.as_ptr(), outputs.len());
                }
            }
        }
    }

    /// Copies a row of the input. For nibbles, each two vectors get its even elements and then its odd ones.
    #[inline(always)]
    unsafe fn arrange(&self, from: *const S::Float, to: *mut S::Float) {
        let (depth, stride) = self.linear.input.dims[1];
        let (step, second) = if self.linear.has_nibbles() { (2, 1) } else { (1, S::LANES) };
        for first in (0..depth).step_by(2 * S::LANES) {
            for lane in 0..S::LANES {
                // SAFETY: the depth is whole pairs of vectors.
                unsafe {
                    let element = |at: usize| *from.offset((first + at) as isize * stride);
                    *to.add(first + lane) = element(step * lane);
                    *to.add(first + S::LANES + lane) = element(step * lane + second);
                }
            }
        }
    }

    /// The dot products of an arranged `input` with a few rows of the weight.
    #[inline(always)]
    #[allow(clippy::needless_range_loop, reason = "plain counted loops are what unrolls")]
    unsafe fn dots<const HAS_NIBBLES: bool>(
        &self,
        input: *const S::Float,
        levels: *const i8,
        (scales, scale_stride): (*const S::Float, isize),
        outputs: &Range<usize>,
    ) -> [S::Float; STREAMS] {
        let (group, stride) = (self.linear.group(), self.linear.levels.stride(0));
        let (mut rows, mut factors) = ([levels; STREAMS], [scales; STREAMS]);
        for stream in 0..STREAMS {
            // Streams past the last row read that row again.
            let own = stream.min(outputs.len() - 1);
            rows[stream] = levels.wrapping_offset((outputs.start + own) as isize * stride);
            factors[stream] = scales.wrapping_offset(own as isize * scale_stride);
        }
        let mut coming = rows[0].wrapping_offset(STREAMS as isize * stride).wrapping_add(AHEAD);
        let bytes_per_step = (STREAMS * 2 * S::LANES) >> u8::from(HAS_NIBBLES);
        // SAFETY: a group is whole pairs of vectors, and each row has a scale for each.
        unsafe {
            let mut totals = [S::zero(); STREAMS];
            for number in 0..self.linear.scales.size(1) {
                let mut sums = [S::zero(); STREAMS];
                for at in (number * group..(number + 1) * group).step_by(2 * S::LANES) {
                    for line in 0..bytes_per_step.div_ceil(CACHE_LINE) {
                        prefetch(coming.wrapping_add(line * CACHE_LINE));
                    }
                    coming = coming.wrapping_add(bytes_per_step);
                    let x = [S::load(input.add(at)), S::load(input.add(at + S::LANES))];
                    for stream in 0..STREAMS {
                        let [first, second] = match HAS_NIBBLES {
                            true => S::nibbles(rows[stream].add(at / 2)),
                            false => [
                                S::levels(rows[stream].add(at)),
                                S::levels(rows[stream].add(at + S::LANES)),
                            ],
                        };
                        sums[stream] = second.mul_add(x[1], first.mul_add(x[0], sums[stream]));
                    }
                }
                for stream in 0..STREAMS {
                    totals[stream] = sums[stream]
                        .mul_add(S::splat(*factors[stream].add(number)), totals[stream]);
                }
            }
            let mut sums = [S::Float::default(); STREAMS];
            for stream in 0..STREAMS {
                sums[stream] = totals[stream].sum();
            }
            sums
        }
    }
}

impl<S: Simd> Operation for Decoder<S> {
    fn needs(&self) -> Needs {
        self.needs
    }

    unsafe fn run(&self, memory: &Memory, workers: &dyn Workers) {
        let QuantizedLinear { input, levels, scales, output, .. } = &self.linear;
        let mut sizes = self.sizes;
        if self.is_thin {
            // A small layer has few slabs, so each thread must get as many.
            let slabs = output.size(1).div_ceil(sizes[1]).next_multiple_of(workers.count());
            sizes[1] = output.size(1).div_ceil(slabs).next_multiple_of(STREAMS);
        }
        let [down, across] = [0, 1].map(|dim| output.size(dim).div_ceil(sizes[dim]));
        let tasks = [output.batch.len(), down, across];
        let run = |task: usize, scratch: *mut u8| {
            let [matrix, position @ ..] = unravel(task, tasks);
            let block = [0, 1].map(|dim| piece(output.size(dim), sizes[dim], position[dim]));
            let corner = output.at(memory.results[0], matrix, 0).cast_mut().cast();
            let own = Matrices {
                input: input.at(memory.operands[0], matrix, 0).cast(),
                levels: levels.at(memory.operands[1], matrix, 0).cast(),
                scales: scales.at(memory.operands[2], matrix, 0),
                output: Output { corner, pitch: output.size(1), accumulates: false },
            };
            // SAFETY: the caller vouches for the memory.
            unsafe {
                if self.is_thin {
                    self.thin(own, block, scratch)
                } else {
                    self.blocked(own, block, scratch)
                }
            }
        };
        // SAFETY: each task has a block of its own.
        unsafe { workers.run(tasks.iter().product(), &run) };
    }
}
