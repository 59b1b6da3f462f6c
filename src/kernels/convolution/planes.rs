//! Convolution with few filters or channels, a plane of pixels at a time.
//!
//! A band is copied with its padding, and then taken for one long row. Each tap is an offset into that,
//! so vectors run across the ends of rows, and what they compute there is dropped. With a stride, each
//! [phase](Phases) of the taps gets a plane of its own.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::correlate::{MAX_ROWS, OVERRUN, Taps, dots};
use super::stage::Grid;
use super::weight_gradient::bands_per_part;
use super::{Convolution, ConvolutionResult, Route};
use crate::partials::Partials;
use crate::scratch::{Scratch, Slot, piece, pieces, product, split, unravel};
use crate::simd::{Float, Reader, Simd, are_finite, with_reader};
use crate::window::{Band, Bands, Phases};
use crate::{Memory, Needs, Setting, Workers};

/// About how many pixels a band has, so that its plane and its sums stay in the L1 cache.
const PIXELS: usize = 3200;
/// About how many elements the planes that are copied at a time have.
const COPIED: usize = 32 << 10;

pub(super) fn route<S: Simd>(convolution: Convolution, setting: Setting) -> Box<dyn Route> {
    Box::new(Planes::<S>::new(convolution, setting))
}

struct Planes<S: Simd> {
    convolution: Convolution,
    phases: [Phases; 2],
    /// Of the output, or for the input's gradient, of the pixels of the phases that are inside the input.
    bands: Bands,
    /// The strides of the examples, rows and columns of a plane, and the elements from one plane to the next.
    strides: [usize; 3],
    plane: usize,
    /// How many planes are copied at a time.
    chunk: usize,
    copies: Slot<S::Float>,
    /// A plane for each of a few filters or channels: their sums, or for the weight's gradient, their cotangents.
    rows: Slot<S::Float>,
    /// For the weight's gradient, the bands of each part.
    part: usize,
    partials: Partials<S::Float>,
    needs: Needs,
}

impl<S: Simd> Planes<S> {
    fn new(convolution: Convolution, setting: Setting) -> Self {
        let [mut scratch, mut shared] = [Scratch::default(), Scratch::default()];
        let phases @ [down, across] = convolution.windows().map(Phases::of);
        let [height, width] = phases.map(|own| match convolution.result {
            ConvolutionResult::Input => own.inside().1,
            _ => own.window.places,
        });
        let pixels =
            setting.size(PIXELS.max(4 * down.reach().min(PIXELS) * across.reach().min(PIXELS)), 7);
        let bands =
            Bands::new([convolution.input.size(1), height, width], pixels, 2 * down.reach() + 1);
        let pitch = bands.sizes[2] + across.reach();
        let strides = [product(&[bands.sizes[1] + down.reach(), pitch]), pitch, 1];
        let plane = (product(&[bands.sizes[0], strides[0]]) + OVERRUN).next_multiple_of(S::LANES);
        let [summed, kept] = convolution.summed_and_kept();
        let (planes, part, parts) = match convolution.result {
            ConvolutionResult::Output => (summed * down.count() * across.count(), 0, 1),
            ConvolutionResult::Input => (summed, 0, 1),
            ConvolutionResult::Weight => {
                let part = bands_per_part(&convolution, &bands, convolution.groups(), setting);
                (1, part, bands.count().div_ceil(part))
            }
        };
        let chunk = setting.size(COPIED / plane, 2).clamp(1, planes);
        Planes {
            copies: scratch.slot(&[chunk, plane]),
            rows: scratch.slot(&[kept, plane]),
            partials: Partials::new(0, convolution.weight.len(), parts, &mut shared),
            needs: Needs {
                scratch_bytes: scratch.bytes,
                shared_bytes: shared.bytes,
                work: 2 * convolution.work(),
            },
            convolution,
            phases,
            bands,
            strides,
            plane,
            chunk,
            part,
        }
    }

    fn phase_counts(&self) -> [usize; 2] {
        self.phases.map(|own| own.count())
    }

    /// The grid of input pixels that `phase` has at the positions of `band`, and perhaps as far as its taps reach.
    fn grid_of(&self, band: &Band, phase: [usize; 2], has_reach: bool) -> Grid {
        let origin =
            [0, 1].map(|dim| self.phases[dim].window.position(band[dim + 1].start, phase[dim]));
        let sizes = [0, 1]
            .map(|dim| band[dim + 1].len() + if has_reach { self.phases[dim].reach() } else { 0 });
        Grid {
            examples: band[0].clone(),
            origin,
            sizes,
            steps: self.phases.map(|own| own.window.sliding.stride),
        }
    }

    /// The length of the long row that holds `band`.
    fn len(&self, [examples, rows, columns]: &Band) -> usize {
        (examples.len() - 1) * self.strides[0] + (rows.len() - 1) * self.strides[1] + columns.len()
    }

    /// For each tap of `phase`: its offset in a filter, and how far on it reads in a plane.
    fn taps(&self, [row, column]: [usize; 2]) -> impl Iterator<Item = (isize, usize)> {
        let (weight, [down, across]) = (&self.convolution.weight, self.phases);
        down.taps(row).flat_map(move |(row, rows)| {
            across.taps(column).map(move |(column, columns)| {
                (
                    row as isize * weight.stride(2) + column as isize * weight.stride(3),
                    rows * self.strides[1] + columns,
                )
            })
        })
    }

    /// The weights at `offset` of so many filters or channels, which are `stride` apart.
    unsafe fn weights(
        &self,
        base: *const u8,
        offset: isize,
        (count, stride): (usize, isize),
    ) -> [S::Float; MAX_ROWS] {
        let mut weights = [S::Float::ZERO; MAX_ROWS];
        for (row, weight) in (0..).zip(&mut weights[..count]) {
            // SAFETY: the caller names elements of the weight.
            *weight = with_reader!(S, self.convolution.weight.element, |E| unsafe {
                E::one::<S>(base, offset + row * stride)
            });
        }
        weights
    }

    unsafe fn output(&self, memory: &Memory, group: usize, band: &Band, scratch: *mut u8) {
        let (convolution, [down, across]) = (&self.convolution, self.phase_counts());
        let ([input, output], weight) =
            (convolution.images(memory, group), convolution.arrays(memory, group)[1]);
        let (copies, sums, planes) = (
            self.copies.of(scratch),
            self.rows.of(scratch),
            [convolution.channels(), down, across],
        );
        let [filter_stride, channel_stride] = [0, 1].map(|dim| convolution.weight.stride(dim));
        // SAFETY: the slots have a plane for each of a chunk, and for each filter. No tap reads past its plane.
        unsafe {
            for chunk in pieces(&(0..planes.iter().product()), self.chunk) {
                let planes = || {
                    chunk
                        .clone()
                        .map(|number| unravel(number, planes))
                        .zip((0..).step_by(self.plane))
                };
                for ([channel, phase @ ..], at) in planes() {
                    input.load_plane::<S>(
                        channel,
                        &self.grid_of(band, phase, true),
                        copies.add(at),
                        self.strides,
                    );
                }
                for filters in split(&(0..convolution.filters()), MAX_ROWS, 1) {
                    let sums = sums.add(filters.start * self.plane);
                    let mut taps = Taps::<S>::new(
                        copies,
                        sums,
                        [filters.len(), self.len(band), self.plane],
                        chunk.start > 0,
                    );
                    for ([channel, phase @ ..], at) in planes() {
                        let first = filters.start as isize * filter_stride
                            + channel as isize * channel_stride;
                        for (tap, ahead) in self.taps(phase) {
                            taps.push(
                                at + ahead,
                                self.weights(weight, first + tap, (filters.len(), filter_stride)),
                            );
                        }
                    }
                    taps.flush();
                }
            }
            for filter in 0..convolution.filters() {
                output.store_plane::<S>(
                    filter,
                    &Grid::of(band),
                    sums.add(filter * self.plane),
                    self.strides,
                );
            }
        }
    }

    /// Says whether the weights are finite: they meet the zeros around the cotangent too.
    unsafe fn input_gradient(
        &self,
        memory: &Memory,
        group: usize,
        mut band: Band,
        scratch: *mut u8,
    ) -> bool {
        let (convolution, counts) = (&self.convolution, self.phase_counts());
        let ([cotangent, input], weight) =
            (convolution.images(memory, group), convolution.arrays(memory, group)[1]);
        let (copies, sums, mut is_finite) = (self.copies.of(scratch), self.rows.of(scratch), true);
        let [filter_stride, channel_stride] = [0, 1].map(|dim| convolution.weight.stride(dim));
        let mut grid = Grid::of(&band);
        for (dim, own) in self.phases.iter().enumerate() {
            let first = own.inside().0;
            band[dim + 1] = first + band[dim + 1].start..first + band[dim + 1].end;
            grid.origin[dim] += first as isize - own.reach() as isize;
            grid.sizes[dim] += own.reach();
        }
        let furthest = self.phases[0].reach() * self.strides[1] + self.phases[1].reach();
        // SAFETY: the slots have a plane for each of a chunk, and for each channel. No tap reads past its plane.
        unsafe {
            for number in 0..counts.iter().product() {
                let phase = unravel(number, counts);
                for filters in pieces(&(0..convolution.filters()), self.chunk) {
                    let planes = || filters.clone().zip((0..).step_by(self.plane));
                    if number == 0 || filters.len() < convolution.filters() {
                        planes().for_each(|(filter, at)| {
                            cotangent.load_plane::<S>(filter, &grid, copies.add(at), self.strides)
                        });
                    }
                    for channels in split(&(0..convolution.channels()), MAX_ROWS, 1) {
                        let sums = sums.add(channels.start * self.plane);
                        let mut taps = Taps::<S>::new(
                            copies,
                            sums,
                            [channels.len(), self.len(&band), self.plane],
                            filters.start > 0,
                        );
                        for (filter, at) in planes() {
                            let first = filter as isize * filter_stride
                                + channels.start as isize * channel_stride;
                            for (tap, ahead) in self.taps(phase) {
                                let weights = self.weights(
                                    weight,
                                    first + tap,
                                    (channels.len(), channel_stride),
                                );
                                is_finite &= are_finite(&weights);
                                taps.push(at + furthest - ahead, weights);
                            }
                        }
                        taps.flush();
                    }
                }
                for channel in 0..convolution.channels() {
                    let from = sums.add(channel * self.plane);
                    input.store_plane::<S>(
                        channel,
                        &self.grid_of(&band, phase, false),
                        from,
                        self.strides,
                    );
                }
            }
        }
        is_finite
    }

    /// Says whether the sums are finite: the input meets the zeros around the cotangent too.
    unsafe fn weight_gradient(
        &self,
        memory: &Memory,
        group: usize,
        part: usize,
        scratch: *mut u8,
    ) -> bool {
        let (convolution, [down, across]) = (&self.convolution, self.phase_counts());
        let [input, cotangent] = convolution.images(memory, group);
        let (copy, cotangents) = (self.copies.of(scratch), self.rows.of(scratch));
        let (filter_len, planes) =
            (convolution.channels() * convolution.taps(), [convolution.channels(), down, across]);
        let len = convolution.filters() * filter_len;
        // SAFETY: the slots have a plane for the input and for each filter, and the task has its group's
        // weights in its part to itself.
        unsafe {
            let sums = self.partials.start(memory, part).add(group * len);
            sums.write_bytes(0, len);
            for band in
                piece(self.bands.count(), self.part, part).map(|number| self.bands.get(number))
            {
                for filter in 0..convolution.filters() {
                    cotangent.load_plane::<S>(
                        filter,
                        &Grid::of(&band),
                        cotangents.add(filter * self.plane),
                        self.strides,
                    );
                }
                for [channel, phase @ ..] in
                    (0..planes.iter().product()).map(|number| unravel(number, planes))
                {
                    input.load_plane::<S>(
                        channel,
                        &self.grid_of(&band, phase, true),
                        copy,
                        self.strides,
                    );
                    for filters in split(&(0..convolution.filters()), MAX_ROWS, 1) {
                        let rows =
                            (cotangents.add(filters.start * self.plane).cast_const(), self.plane);
                        let sums = (
                            sums.add(filters.start * filter_len + channel * convolution.taps()),
                            filter_len,
                        );
                        dots::<S>(
                            copy,
                            &mut self.taps(phase),
                            rows,
                            sums,
                            [filters.len(), self.len(&band)],
                        );
                    }
                }
            }
            are_finite(std::slice::from_raw_parts(sums, len))
        }
    }
}

impl<S: Simd> Route for Planes<S> {
    fn needs(&self) -> Needs {
        self.needs
    }

    unsafe fn run(&self, memory: &Memory, workers: &dyn Workers, is_spoilt: &AtomicBool) {
        let Convolution { result, ref input, .. } = self.convolution;
        let count = if result == ConvolutionResult::Weight {
            self.partials.parts
        } else {
            self.bands.count()
        };
        let tasks = [self.convolution.groups(), count];
        // SAFETY: the caller vouches for the memory, and no two tasks have a pixel or a weight in common.
        unsafe {
            if result == ConvolutionResult::Input && !self.phases.iter().all(Phases::covers_input) {
                memory.results[0].cast::<S::Float>().write_bytes(0, input.len());
            }
            workers.run(tasks.iter().product(), &|task, scratch| {
                let [group, number] = unravel(task, tasks);
                let is_finite = match result {
                    ConvolutionResult::Output => {
                        return self.output(memory, group, &self.bands.get(number), scratch);
                    }
                    ConvolutionResult::Input => {
                        self.input_gradient(memory, group, self.bands.get(number), scratch)
                    }
                    ConvolutionResult::Weight => {
                        self.weight_gradient(memory, group, number, scratch)
                    }
                };
                if !is_finite {
                    is_spoilt.store(true, Relaxed);
                }
            });
            self.partials.add_up(memory, workers);
        }
    }
}
