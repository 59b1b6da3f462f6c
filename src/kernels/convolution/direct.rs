//! Convolution as products of a band of pixels with the weight. The windows are offsets into a copy of
//! the band that has its channels last.

use std::ops::Range;
use std::sync::atomic::AtomicBool;

use super::stage::{Grid, Images, pitch_for, places_in};
use super::task::Task;
use super::weight_gradient::{Summer, WeightGradient};
use super::{Convolution, ConvolutionResult, Route};
use crate::axis::Table;
use crate::pack::Panels;
use crate::scratch::{Scratch, Slot, odd_lines, piece, piece_len, pieces, product, split, unravel};
use crate::simd::{MAX_LANES, Simd};
use crate::tile::{Left, Product, ROWS, Right, Steps, multiply};
use crate::window::{Bands, sizes_of};
use crate::{Axis, Memory, Needs, Output, Packing, Setting, Workers};

/// The most channels that are copied at a time.
const CHUNK: usize = 64;
/// The most filters that a band meets at a time, so that their weights stay in the L2 cache.
const SLAB: usize = 64;
/// The most filters that a task sums.
const MAX_SHARE: usize = 256;
/// About how many elements a band's copy has, and its sums.
const BAND_ELEMENTS: usize = 32 << 10;
/// With fewer pixels, a band would spend too long fetching weights.
const MIN_PIXELS: usize = 96;

/// A route that `is_fallback` seldom runs, so it holds one panel of the weight at a time, and not all.
pub(super) fn route<S: Simd>(
    convolution: Convolution,
    is_fallback: bool,
    setting: Setting,
) -> Box<dyn Route> {
    match convolution.result {
        ConvolutionResult::Weight => {
            Box::new(WeightGradient::<S, ByPixels<S>>::new(convolution, setting))
        }
        _ => Box::new(Direct::<S>::new(convolution, is_fallback, setting)),
    }
}

/// The output, or the input's gradient. For the gradient, read "channel" for "filter" and the reverse.
struct Direct<S: Simd> {
    convolution: Convolution,
    setting: Setting,
    /// Of the result.
    bands: Bands,
    chunk: usize,
    /// The most filters of a task, and the pitch of their sums.
    share: usize,
    pitch: usize,
    copy: Slot<S::Float>,
    sums: Slot<S::Float>,
    /// For a fallback, the panel of the weight that a task packs for itself.
    panel: Option<Slot<S::Float>>,
    needs: Needs,
}

/// Bands of the output. Their copies have `chunk` channels, and their sums `filters`.
fn output_bands(
    convolution: &Convolution,
    chunk: usize,
    filters: usize,
    setting: Setting,
) -> Bands {
    let windows = convolution.windows();
    let copied = product(&[windows[0].sliding.stride, windows[1].sliding.stride, chunk]);
    let pixels = (BAND_ELEMENTS / copied.max(filters)).clamp(MIN_PIXELS, Table::LEN);
    let whole = [1, 2, 3].map(|dim| convolution.output.size(dim));
    Bands::new(
        whole,
        setting.size(pixels, 5),
        windows[0].span(1).div_ceil(windows[0].sliding.stride) - 1,
    )
}

/// A slot for the input that any of `bands` reads.
fn input_slot<S: Simd>(
    convolution: &Convolution,
    bands: &Bands,
    chunk: usize,
    scratch: &mut Scratch,
) -> Slot<S::Float> {
    let ([down, across], [examples, rows, columns]) = (convolution.windows(), bands.sizes);
    scratch.slot(&[examples, down.span(rows), across.span(columns), pitch_for::<S>(chunk)])
}

impl<S: Simd> Direct<S> {
    fn new(convolution: Convolution, is_fallback: bool, setting: Setting) -> Self {
        let mut scratch = Scratch::default();
        let [summed, kept] = convolution.summed_and_kept();
        // A product of the input's gradient has one tap, so its depth is only the chunk.
        let most = if convolution.result == ConvolutionResult::Input { 4 * CHUNK } else { CHUNK };
        let chunk = piece_len(summed, setting.size(most, 2), setting.size(S::LANES, 1)).min(summed);
        let share = kept.next_multiple_of(S::TILE_WIDTH).min(if is_fallback {
            S::TILE_WIDTH
        } else {
            MAX_SHARE
        });
        let (bands, copy) = if convolution.result == ConvolutionResult::Output {
            let bands = output_bands(&convolution, chunk, share, setting);
            (bands, input_slot::<S>(&convolution, &bands, chunk, &mut scratch))
        } else {
            let windows @ [down, across] = convolution.windows();
            let most = product(&[MIN_PIXELS, down.sliding.stride, across.sliding.stride]);
            let pixels = (BAND_ELEMENTS / share).max(most).min(4 * Table::LEN);
            let bands = Bands::new(
                [1, 2, 3].map(|dim| convolution.input.size(dim)),
                setting.size(pixels, 5),
                down.span(1),
            );
            let [rows, columns] = [0, 1].map(|dim| {
                let window = windows[dim];
                (bands.sizes[dim + 1] + window.span(1))
                    .div_ceil(window.sliding.stride)
                    .min(window.places)
            });
            (bands, scratch.slot(&[bands.sizes[0], rows, columns, pitch_for::<S>(chunk)]))
        };
        let pitch = if kept <= S::LANES { S::LANES } else { odd_lines::<S::Float>(share) };
        let sums = scratch.slot(&[bands.pixels(), pitch]);
        let needs = Needs { work: convolution.work(), ..Needs::default() };
        let mut direct = Direct {
            convolution,
            setting,
            bands,
            chunk,
            share,
            pitch,
            copy,
            sums,
            panel: None,
            needs,
        };
        if is_fallback {
            direct.panel = Some(scratch.slot(&[direct.panel_stride()]));
        } else {
            let panels = [direct.convolution.groups(), direct.panels(), direct.panel_stride()];
            direct.needs.shared_bytes = product(&[product(&panels), size_of::<S::Float>()]);
        }
        direct.needs.scratch_bytes = scratch.bytes;
        direct
    }

    /// The width of a panel of the packed weight. A line is a channel and a tap, or a tap and a filter.
    fn width(&self) -> usize {
        S::TILE_WIDTH.min(self.convolution.summed_and_kept()[1].next_multiple_of(S::LANES))
    }

    fn panels(&self) -> usize {
        self.convolution.summed_and_kept()[1].div_ceil(S::TILE_WIDTH)
    }

    fn panel_stride(&self) -> usize {
        self.convolution.summed_and_kept()[0] * self.convolution.taps() * self.width() + MAX_LANES
    }

    /// The packed weight of a task's group, from this `filter` and this `line` on.
    fn weights(&self, task: &Task, filter: usize, line: usize) -> Right<S::Float> {
        let (stride, panel) =
            (self.panel_stride(), task.group * self.panels() + filter / S::TILE_WIDTH);
        let start = match (&self.panel, task.memory.packed) {
            (Some(own), _) => own.of(task.scratch),
            (None, Some(packed)) => packed.cast::<S::Float>().wrapping_add(panel * stride),
            (None, None) => unreachable!("a run packs the weight first"),
        };
        Right { start: start.wrapping_add(line * self.width()), pitch: self.width(), stride }
    }

    /// Packs the weights of a `group` for a panel's `kept` filters.
    unsafe fn pack_panel(
        &self,
        memory: &Memory,
        group: usize,
        kept: Range<usize>,
        to: *mut S::Float,
    ) {
        let (convolution, summed) = (&self.convolution, self.convolution.summed_and_kept()[0]);
        let [taps, step] = [convolution.taps(), self.width()].map(|size| size as isize);
        let strides = match convolution.result {
            ConvolutionResult::Input => [step, summed as isize * step],
            _ => [taps * step, step],
        };
        let panels = Panels::at(to, Axis::new([(summed, strides[0]), (taps as usize, strides[1])]));
        // SAFETY: the caller has made room for the panel.
        unsafe { convolution.pack_weight::<S>(memory, group, [0..summed, kept], &panels) };
    }

    unsafe fn output(&self, task: &Task) {
        let Task { ref band, ref kept, scratch, .. } = *task;
        let (convolution, windows) = (&self.convolution, self.convolution.windows());
        let (grid, taps) = (Grid::read_at(band, &windows), convolution.taps());
        let (copy, sums, pitch) =
            (self.copy.of(scratch), self.sums.of(scratch), pitch_for::<S>(self.chunk));
        let strides = grid.strides(pitch);
        let [mut first, mut second] = [Table::new(), Table::new()];
        let places = places_in(strides, band, windows.map(|own| own.sliding.stride));
        let rows = places.offsets(0..places.len(), &mut first);
        // SAFETY: the slots have room for any band, and the offsets of its windows lie within its copy.
        unsafe {
            for channels in pieces(&(0..convolution.channels()), self.chunk) {
                task.from.load_pixels::<S>(&channels, &grid, copy, pitch);
                let [down, across] = taps_in(convolution, strides);
                let seen = Axis::new([(channels.len(), 1), down, across]);
                for depth in split(&(0..seen.len()), Table::LEN, 1) {
                    let line = channels.start * taps + depth.start;
                    let left = Left {
                        start: copy,
                        steps: Steps::Listed(rows, seen.offsets(depth.clone(), &mut second)),
                    };
                    for slab in pieces(kept, SLAB) {
                        let out = Output {
                            corner: sums.add(slab.start - kept.start),
                            pitch: self.pitch,
                            accumulates: line > 0,
                        };
                        let sizes =
                            [rows.len(), slab.len().next_multiple_of(S::LANES), depth.len()];
                        multiply::<S>(&Product::new(
                            left,
                            self.weights(task, slab.start, line),
                            out,
                            sizes,
                        ));
                    }
                }
            }
            task.to.store_pixels::<S>(kept, &Grid::of(band), sums, self.pitch);
        }
    }

    /// Each tap adds its products at the pixels that it read, so none is formed with the padding.
    unsafe fn input_gradient(&self, task: &Task) {
        let Task { ref band, ref kept, scratch, .. } = *task;
        let (convolution, windows) = (&self.convolution, self.convolution.windows());
        let (copy, sums, pitch) =
            (self.copy.of(scratch), self.sums.of(scratch), pitch_for::<S>(self.chunk));
        let reading = |dim: usize, tap| windows[dim].places_reading(tap, &band[dim + 1]);
        let [rows, columns] =
            [0, 1].map(|dim| reading(dim, windows[dim].taps - 1).start..reading(dim, 0).end);
        let (grid, own) = (Grid::of(&[band[0].clone(), rows, columns]), Grid::of(band));
        let (from_strides, to_strides) = (grid.strides(pitch), own.strides(self.pitch));
        let [mut first, mut second, mut third] = [Table::new(), Table::new(), Table::new()];
        // SAFETY: the slots have room for any band. A tap's places lie within the copy, and the pixels
        // that it reads there within the band.
        unsafe {
            sums.write_bytes(0, own.pixels() * self.pitch);
            for filters in pieces(&(0..convolution.filters()), self.chunk) {
                task.from.load_pixels::<S>(&filters, &grid, copy, pitch);
                let depth = Axis::even(filters.len(), 1).offsets(0..filters.len(), &mut first);
                for tap in 0..convolution.taps() {
                    let taps = unravel(tap, windows.map(|window| window.taps));
                    let places = [band[0].clone(), reading(0, taps[0]), reading(1, taps[1])];
                    if places.iter().any(Range::is_empty) {
                        continue;
                    }
                    let (mut start, mut corner) = (copy, sums);
                    for dim in 0..2 {
                        let place = places[dim + 1].start;
                        start =
                            start.add((place - grid.origin[dim] as usize) * from_strides[dim + 1]);
                        corner = corner.add(
                            (windows[dim].position(place, taps[dim]) - own.origin[dim]) as usize
                                * to_strides[dim + 1],
                        );
                    }
                    let sources = places_in(from_strides, &places, [1; 2]);
                    let targets =
                        places_in(to_strides, &places, windows.map(|own| own.sliding.stride));
                    for pixels in split(&(0..sources.len()), Table::LEN, ROWS) {
                        let left = Left {
                            start,
                            steps: Steps::Listed(
                                sources.offsets(pixels.clone(), &mut second),
                                depth,
                            ),
                        };
                        let out_rows = Some(targets.offsets(pixels.clone(), &mut third));
                        let right = self.weights(
                            task,
                            kept.start,
                            tap * convolution.filters() + filters.start,
                        );
                        let sizes =
                            [pixels.len(), kept.len().next_multiple_of(S::LANES), filters.len()];
                        let out = Output { corner, pitch: 0, accumulates: true };
                        multiply::<S>(&Product {
                            left,
                            right,
                            out,
                            out_rows,
                            upcoming: None,
                            sizes,
                        });
                    }
                }
            }
            task.to.store_pixels::<S>(kept, &own, sums, self.pitch);
        }
    }
}

/// The size of each dim of the window, and its stride in a copy with these `strides`.
fn taps_in(convolution: &Convolution, strides: [usize; 3]) -> [(usize, isize); 2] {
    let windows = convolution.windows();
    [0, 1]
        .map(|dim| (windows[dim].taps, (windows[dim].sliding.dilation * strides[dim + 1]) as isize))
}

impl<S: Simd> Route for Direct<S> {
    fn needs(&self) -> Needs {
        self.needs
    }

    fn packing(&self) -> Option<Packing> {
        self.convolution.packing("direct", self.needs.shared_bytes, self.setting)
    }

    unsafe fn pack(&self, memory: &Memory, to: *mut u8, workers: &dyn Workers) {
        let (tasks, kept) =
            ([self.convolution.groups(), self.panels()], self.convolution.summed_and_kept()[1]);
        // SAFETY: each task has a panel of its own, for which the caller has made room.
        unsafe {
            workers.run(tasks.iter().product(), &|task, _| {
                let [group, panel] = unravel(task, tasks);
                let to = to.cast::<S::Float>().add(task * self.panel_stride());
                self.pack_panel(memory, group, piece(kept, self.width(), panel), to);
            });
        }
    }

    unsafe fn run(&self, memory: &Memory, workers: &dyn Workers, _: &AtomicBool) {
        // SAFETY: the caller vouches for the memory, and the slots have room for such tasks.
        unsafe {
            let memory =
                if self.panel.is_some() { memory } else { &self.with_packed(memory, workers) };
            let work = |task: &Task| {
                if let Some(panel) = &self.panel {
                    self.pack_panel(memory, task.group, task.kept.clone(), panel.of(task.scratch));
                }
                match self.convolution.result {
                    ConvolutionResult::Input => self.input_gradient(task),
                    _ => self.output(task),
                }
            };
            self.convolution.for_each_task::<S>(memory, workers, (&self.bands, self.share), &work);
        }
    }
}

/// The weight's gradient, as products whose depth is the pixels of a band.
struct ByPixels<S: Simd> {
    bands: Bands,
    input: Slot<S::Float>,
    cotangent: Slot<S::Float>,
}

impl<S: Simd> Summer<S> for ByPixels<S> {
    fn new(
        convolution: &Convolution,
        [chunk, slab]: [usize; 2],
        setting: Setting,
        scratch: &mut Scratch,
    ) -> Self {
        let bands = output_bands(convolution, chunk, 2 * slab, setting);
        let input = input_slot::<S>(convolution, &bands, chunk, scratch);
        ByPixels {
            bands,
            input,
            cotangent: scratch.slot(&[bands.pixels(), odd_lines::<S::Float>(slab)]),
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
        let (windows, taps) = (convolution.windows(), convolution.taps());
        let (copy, pitch) = (self.input.of(scratch), pitch_for::<S>(channels.len()));
        let (cotangents, cotangent_pitch) =
            (self.cotangent.of(scratch), odd_lines::<S::Float>(filters.len()));
        // A tile's rows are neighbouring channels, which share a cache line.
        let targets = Axis::new([
            (taps, sums.pitch as isize),
            (channels.len(), (taps * sums.pitch) as isize),
        ]);
        let [mut first, mut second, mut third] = [Table::new(), Table::new(), Table::new()];
        for number in bands.clone() {
            let band = self.bands.get(number);
            let grid = Grid::read_at(&band, &windows);
            let strides = grid.strides(pitch);
            let places = places_in(strides, &band, windows.map(|own| own.sliding.stride));
            let ([down, across], pixels) =
                (taps_in(convolution, strides), sizes_of(&band).iter().product());
            let (seen, depth) = (
                Axis::new([down, across, (channels.len(), 1)]),
                places.offsets(0..pixels, &mut first),
            );
            // SAFETY: the slots have room for any band, and the caller has made room for the sums.
            unsafe {
                input.load_pixels::<S>(&channels, &grid, copy, pitch);
                cotangent.load_pixels::<S>(&filters, &Grid::of(&band), cotangents, cotangent_pitch);
                for rows in split(&(0..seen.len()), Table::LEN, ROWS) {
                    multiply::<S>(&Product {
                        left: Left {
                            start: copy,
                            steps: Steps::Listed(seen.offsets(rows.clone(), &mut second), depth),
                        },
                        right: Right::rows::<S>(cotangents, cotangent_pitch),
                        out: Output { accumulates: number > bands.start, ..sums },
                        out_rows: Some(targets.offsets(rows.clone(), &mut third)),
                        upcoming: None,
                        sizes: [rows.len(), filters.len().next_multiple_of(S::LANES), pixels],
                    });
                }
            }
        }
    }
}
