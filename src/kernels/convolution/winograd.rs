//! Winograd's F(2 × 2, 3 × 3). A tile of 2 by 2 outputs takes 16 products for each pair of channel and
//! filter, in place of 36, between transforms that only add and halve.
//!
//! A larger tile would save more. But this one alone keeps each output free of the pixels that its window
//! lacks, is exact on small integers, and rounds about as little as the direct sum.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::stage::{Grid, Images, places_in};
use super::task::Task;
use super::transform::{OfCotangent, OfInput, OfWeight, Squares, ToOutput, ToWeight, transform};
use super::weight_gradient::{Summer, WeightGradient};
use super::{Convolution, ConvolutionResult, Route};
use crate::axis::Table;
use crate::pack::Panels;
use crate::scratch::{Scratch, Slot, odd_lines, piece, pieces, product, split, unravel};
use crate::simd::Simd;
use crate::tile::{Left, Product, Right, multiply};
use crate::window::{Band, Bands, sizes_of};
use crate::{Axis, Layout, Memory, Needs, Output, Packing, Setting, Workers};

/// The points of a transformed tile: 4 by 4.
const POINTS: usize = 16;
/// With fewer channels or filters, the transforms cost more than they save.
const MIN_SIDE: usize = 16;
/// With fewer tiles, so does the larger weight.
const MIN_TILES: usize = 16;
/// The most tiles in a band.
const TILES: usize = 64;
/// The most channels that are copied at a time, and the most filters that are summed.
const CHUNK: usize = 64;
const SLAB: usize = 64;

pub(super) fn suits(convolution: &Convolution, setting: Setting) -> bool {
    let fits = convolution.windows().iter().all(|window| {
        window.taps == 3 && (window.sliding.stride, window.sliding.dilation) == (1, 1)
    });
    let tiles: usize = tiles_of(&convolution.output).iter().product();
    let pays = convolution.channels().min(convolution.filters()) >= MIN_SIDE && tiles >= MIN_TILES;
    setting.allows_winograd && fits && (pays || setting.is_miniature)
}

pub(super) fn route<S: Simd>(convolution: Convolution, setting: Setting) -> Box<dyn Route> {
    match convolution.result {
        ConvolutionResult::Weight => {
            Box::new(WeightGradient::<S, ByTiles<S>>::new(convolution, setting))
        }
        _ => Box::new(Winograd::<S>::new(convolution, setting)),
    }
}

/// The examples of some images, and the tiles down and across each.
fn tiles_of(images: &Layout) -> [usize; 3] {
    [images.size(1), images.size(2).div_ceil(2), images.size(3).div_ceil(2)]
}

/// The pixels of a `band` of tiles, moved back by `padding`, and with a `margin` after them.
fn pixels_of(band: &Band, padding: [isize; 2], margin: usize) -> Grid {
    let origin = [0, 1].map(|dim| 2 * band[dim + 1].start as isize - padding[dim]);
    let sizes = [0, 1].map(|dim| 2 * band[dim + 1].len() + margin);
    Grid { examples: band[0].clone(), origin, sizes, steps: [1; 2] }
}

/// Transformed tiles: a matrix for each point, with a row for each tile.
struct Points<T> {
    slot: Slot<T>,
    pitch: usize,
    /// The elements from one matrix to the next.
    stride: usize,
}

impl<T> Points<T> {
    fn new(rows: usize, pitch: usize, scratch: &mut Scratch) -> Points<T> {
        let stride = odd_lines::<T>(product(&[rows, pitch]));
        Points { slot: scratch.slot(&[POINTS, stride]), pitch, stride }
    }

    fn matrix(&self, scratch: *mut u8, point: usize) -> *mut T {
        self.slot.of(scratch).wrapping_add(point * self.stride)
    }

    /// The first so many `rows`, from this `column` on.
    fn squares<'a>(
        &self,
        scratch: *mut u8,
        rows: usize,
        column: usize,
        table: &'a mut Table,
    ) -> Squares<'a, T> {
        let offsets = Axis::even(rows, self.pitch).offsets(0..rows, table);
        let steps = [4 * self.stride as isize, self.stride as isize];
        Squares { start: self.slot.of(scratch).wrapping_add(column), offsets, steps }
    }
}

/// The tiles of `band`, in a copy of `grid` whose pixels are `pitch` apart.
fn tiles_in<'a, T>(
    start: *mut T,
    grid: &Grid,
    pitch: usize,
    band: &Band,
    table: &'a mut Table,
) -> Squares<'a, T> {
    let strides = grid.strides(pitch);
    let tiles = places_in(strides, band, [2; 2]);
    Squares {
        start,
        offsets: tiles.offsets(0..tiles.len(), table),
        steps: [strides[1] as isize, strides[2] as isize],
    }
}

/// The taps of so many `channels`, which have a line each in row-major order.
fn taps_in<T>(start: *mut T, channels: usize, pitch: usize, table: &mut Table) -> Squares<'_, T> {
    let offsets = Axis::even(channels, 9 * pitch).offsets(0..channels, table);
    Squares { start, offsets, steps: [3 * pitch as isize, pitch as isize] }
}

/// A slot for the pixels that any of `bands` reads, with `pitch` elements for each.
fn pixels_slot<T>(bands: &Bands, pitch: usize, scratch: &mut Scratch) -> Slot<T> {
    let [examples, rows, columns] = bands.sizes;
    scratch.slot(&[examples, 2 * rows + 2, 2 * columns + 2, pitch])
}

/// The output. The input's gradient is that of the cotangent, with the weight turned round.
struct Winograd<S: Simd> {
    convolution: Convolution,
    setting: Setting,
    /// Of the result's tiles.
    bands: Bands,
    padding: [isize; 2],
    pixels: Slot<S::Float>,
    inputs: Points<S::Float>,
    sums: Points<S::Float>,
    /// The taps of a panel of the weight, for a chunk of channels.
    taps: Slot<S::Float>,
    /// The elements from one point to the next in a panel of the packed weight.
    point_stride: usize,
    packed_bytes: usize,
    /// The panels of one slab, if the weight dwarfs the images. Each band then transforms it anew.
    slab: Option<Slot<S::Float>>,
    needs: Needs,
}

impl<S: Simd> Winograd<S> {
    fn new(convolution: Convolution, setting: Setting) -> Self {
        let mut scratch = Scratch::default();
        let [summed, kept] = convolution.summed_and_kept();
        let padding = convolution.sliding.map(|own| own.padding as isize);
        let (result, padding) = match convolution.result {
            ConvolutionResult::Input => (&convolution.input, padding.map(|own| 2 - own)),
            _ => (&convolution.output, padding),
        };
        let bands = Bands::new(tiles_of(result), setting.size(TILES, 3), 2);
        let point_stride = odd_lines::<S::Float>(summed * S::TILE_WIDTH);
        let panels = convolution.groups() * kept.div_ceil(S::TILE_WIDTH);
        let packed_bytes = product(&[panels, POINTS, point_stride, size_of::<S::Float>()]);
        let slab = (tiles_of(result).iter().product::<usize>() <= summed.min(kept))
            .then(|| scratch.slot(&[kept.min(SLAB).div_ceil(S::TILE_WIDTH), POINTS, point_stride]));
        Winograd {
            pixels: pixels_slot(&bands, CHUNK.max(SLAB), &mut scratch),
            inputs: Points::new(bands.pixels(), summed.next_multiple_of(S::LANES), &mut scratch),
            sums: Points::new(
                bands.pixels(),
                SLAB.min(kept.next_multiple_of(S::LANES)),
                &mut scratch,
            ),
            taps: scratch.slot(&[CHUNK, 9, S::TILE_WIDTH]),
            needs: Needs {
                scratch_bytes: scratch.bytes,
                shared_bytes: if slab.is_some() { 0 } else { packed_bytes },
                work: convolution.work() / 2,
            },
            convolution,
            setting,
            bands,
            padding,
            point_stride,
            packed_bytes,
            slab,
        }
    }

    /// Says whether the task's results are finite.
    unsafe fn task(&self, task: &Task) -> bool {
        let Task { ref band, ref kept, scratch, .. } = *task;
        let ([summed, _], tiles) =
            (self.convolution.summed_and_kept(), sizes_of(band).iter().product());
        let (read, written) = (pixels_of(band, self.padding, 2), pixels_of(band, [0; 2], 0));
        let (pixels, mut is_finite) = (self.pixels.of(scratch), true);
        let [mut first, mut second] = [Table::new(), Table::new()];
        let stride = POINTS * self.point_stride;
        // SAFETY: the slots have room for any band, and the packed weight has every panel and point.
        unsafe {
            for channels in pieces(&(0..summed), CHUNK) {
                let len = channels.len().next_multiple_of(S::LANES);
                task.from.load_pixels::<S>(&channels, &read, pixels, len);
                let to = self.inputs.squares(scratch, tiles, channels.start, &mut second);
                transform::<S, OfInput, 4, 4, false>(
                    tiles_in(pixels, &read, len, band, &mut first),
                    to,
                    len,
                );
            }
            for slab in pieces(kept, SLAB) {
                let len = slab.len().next_multiple_of(S::LANES);
                let panel = self.panels(task, &slab);
                for point in 0..POINTS {
                    for depth in split(&(0..summed), Table::LEN, 1) {
                        let left = Left::even(
                            self.inputs.matrix(scratch, point).add(depth.start),
                            self.inputs.pitch as isize,
                            1,
                        );
                        let start =
                            panel.add(point * self.point_stride + depth.start * S::TILE_WIDTH);
                        let out = Output {
                            corner: self.sums.matrix(scratch, point),
                            pitch: self.sums.pitch,
                            accumulates: depth.start > 0,
                        };
                        let right = Right { start, pitch: S::TILE_WIDTH, stride };
                        let product = Product::new(left, right, out, [tiles, len, depth.len()]);
                        // The points follow each other in a panel.
                        let upcoming = Some(start.wrapping_add(depth.len() * S::TILE_WIDTH));
                        multiply::<S>(&Product { upcoming, ..product });
                    }
                }
                let from = self.sums.squares(scratch, tiles, 0, &mut first);
                is_finite &= transform::<S, ToOutput, 4, 2, true>(
                    from,
                    tiles_in(pixels, &written, len, band, &mut second),
                    len,
                );
                task.to.store_pixels::<S>(&slab, &written, pixels, len);
            }
        }
        is_finite
    }

    /// The panels of a `slab` of the weight, which are transformed now unless all have been.
    unsafe fn panels(&self, task: &Task, slab: &Range<usize>) -> *const S::Float {
        let (stride, width) = (POINTS * self.point_stride, S::TILE_WIDTH);
        if let Some(packed) = task.memory.packed {
            let before = task.group * self.convolution.summed_and_kept()[1].div_ceil(width);
            return packed.cast::<S::Float>().wrapping_add((before + slab.start / width) * stride);
        }
        let start = self
            .slab
            .as_ref()
            .expect("a run packs the weight if there is no slot")
            .of(task.scratch);
        for (number, kept) in pieces(slab, width).enumerate() {
            // SAFETY: the slot has room for the panels of a slab.
            unsafe {
                self.pack_panel(
                    task.memory,
                    task.group,
                    kept,
                    start.add(number * stride),
                    task.scratch,
                )
            };
        }
        start
    }

    /// Transforms the weights of a `group` for a panel's `kept` filters or channels.
    unsafe fn pack_panel(
        &self,
        memory: &Memory,
        group: usize,
        kept: Range<usize>,
        to: *mut S::Float,
        scratch: *mut u8,
    ) {
        let (convolution, taps) = (&self.convolution, self.taps.of(scratch));
        let (width, step) = (S::TILE_WIDTH, self.point_stride as isize);
        let [mut first, mut second] = [Table::new(), Table::new()];
        for summed in pieces(&(0..convolution.summed_and_kept()[0]), CHUNK) {
            let count = summed.len();
            let mut from = taps_in(taps, count, width, &mut first);
            if convolution.result == ConvolutionResult::Input {
                (from.start, from.steps) =
                    (taps.wrapping_add(8 * width), from.steps.map(|step| -step));
            }
            let offsets = Axis::even(count, width).offsets(0..count, &mut second);
            let to = Squares {
                start: to.wrapping_add(summed.start * width),
                offsets,
                steps: [4 * step, step],
            };
            // SAFETY: the slot has room for a chunk, and the caller has made room for the panel.
            unsafe {
                let copy = &Panels::rows(taps, 9 * count, width);
                convolution.pack_weight::<S>(memory, group, [summed, kept.clone()], copy);
                transform::<S, OfWeight, 3, 4, false>(from, to, kept.len());
            }
        }
    }
}

impl<S: Simd> Route for Winograd<S> {
    fn needs(&self) -> Needs {
        self.needs
    }

    fn packing(&self) -> Option<Packing> {
        self.convolution.packing("winograd", self.packed_bytes, self.setting)
    }

    unsafe fn pack(&self, memory: &Memory, to: *mut u8, workers: &dyn Workers) {
        let kept = self.convolution.summed_and_kept()[1];
        let tasks = [self.convolution.groups(), kept.div_ceil(S::TILE_WIDTH)];
        // SAFETY: each task has a panel of its own, for which the caller has made room.
        unsafe {
            workers.run(tasks.iter().product(), &|task, scratch| {
                let [group, panel] = unravel(task, tasks);
                let to = to.cast::<S::Float>().add(task * POINTS * self.point_stride);
                self.pack_panel(memory, group, piece(kept, S::TILE_WIDTH, panel), to, scratch);
            });
        }
    }

    unsafe fn run(&self, memory: &Memory, workers: &dyn Workers, is_spoilt: &AtomicBool) {
        // SAFETY: the caller vouches for the memory, and the slots have room for such tasks.
        unsafe {
            let memory =
                if self.slab.is_some() { memory } else { &self.with_packed(memory, workers) };
            let work = |task: &Task| {
                if !is_spoilt.load(Relaxed) && !self.task(task) {
                    is_spoilt.store(true, Relaxed);
                }
            };
            self.convolution.for_each_task::<S>(memory, workers, (&self.bands, usize::MAX), &work);
        }
    }
}

/// The weight's gradient, as a product for each point whose depth is the tiles of a band.
struct ByTiles<S: Simd> {
    bands: Bands,
    pixels: Slot<S::Float>,
    inputs: Points<S::Float>,
    cotangents: Points<S::Float>,
    sums: Points<S::Float>,
}

impl<S: Simd> Summer<S> for ByTiles<S> {
    fn new(
        convolution: &Convolution,
        most: [usize; 2],
        setting: Setting,
        scratch: &mut Scratch,
    ) -> Self {
        let bands = Bands::new(tiles_of(&convolution.output), setting.size(TILES, 3), 2);
        let [chunk, slab] = most.map(|len| len.next_multiple_of(S::LANES));
        ByTiles {
            pixels: pixels_slot(&bands, chunk.max(slab), scratch),
            inputs: Points::new(bands.pixels(), chunk, scratch),
            cotangents: Points::new(bands.pixels(), slab, scratch),
            sums: Points::new(chunk, slab, scratch),
            bands,
        }
    }

    fn bands(&self) -> &Bands {
        &self.bands
    }

    unsafe fn sum(
        &self,
        convolution: &Convolution,
        [input, cotangent]: [Images; 2],
        [bands, channels, filters]: [Range<usize>; 3],
        sums: Output<S::Float>,
        scratch: *mut u8,
    ) {
        let (pixels, padding) =
            (self.pixels.of(scratch), convolution.sliding.map(|own| own.padding as isize));
        let [chunk, slab] = [&channels, &filters].map(|own| own.len().next_multiple_of(S::LANES));
        let [mut first, mut second] = [Table::new(), Table::new()];
        // SAFETY: the slots have room for any band, and the caller has made room for the sums.
        unsafe {
            for number in bands.clone() {
                let band = &self.bands.get(number);
                let tiles = sizes_of(band).iter().product();
                let (read, written) = (pixels_of(band, padding, 2), pixels_of(band, [0; 2], 0));
                input.load_pixels::<S>(&channels, &read, pixels, chunk);
                let to = self.inputs.squares(scratch, tiles, 0, &mut second);
                transform::<S, OfInput, 4, 4, false>(
                    tiles_in(pixels, &read, chunk, band, &mut first),
                    to,
                    chunk,
                );
                cotangent.load_pixels::<S>(&filters, &written, pixels, slab);
                let to = self.cotangents.squares(scratch, tiles, 0, &mut second);
                transform::<S, OfCotangent, 2, 4, false>(
                    tiles_in(pixels, &written, slab, band, &mut first),
                    to,
                    slab,
                );
                for point in 0..POINTS {
                    let left = Left::even(
                        self.inputs.matrix(scratch, point),
                        1,
                        self.inputs.pitch as isize,
                    );
                    let right = Right::rows::<S>(
                        self.cotangents.matrix(scratch, point),
                        self.cotangents.pitch,
                    );
                    let out = Output {
                        corner: self.sums.matrix(scratch, point),
                        pitch: self.sums.pitch,
                        accumulates: number > bands.start,
                    };
                    multiply::<S>(&Product::new(left, right, out, [channels.len(), slab, tiles]));
                }
            }
            let from = self.sums.squares(scratch, channels.len(), 0, &mut first);
            transform::<S, ToWeight, 4, 3, false>(
                from,
                taps_in(sums.corner, channels.len(), sums.pitch, &mut second),
                slab,
            );
        }
    }
}
