//! Sharing a weight's gradient among tasks. Each sums some channels and filters over some bands of pixels.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::stage::Images;
use super::{Convolution, Route};
use crate::partials::Partials;
use crate::scratch::{Scratch, Slot, piece, piece_len, unravel};
use crate::simd::{Simd, are_finite, vectorised};
use crate::unpack::{Target, unpack};
use crate::window::Bands;
use crate::{Axis, Memory, Needs, Output, Setting, Workers};

/// The most channels of a task, and the most filters.
const SIDE: usize = 64;
/// The bands are divided until there are so many tasks, though each part then needs a copy of the result.
const ENOUGH_TASKS: usize = 16;
/// The fewest pixels that make the adding of a part cheap.
const MIN_PART: usize = 1024;

/// A way to compute a task's sums.
pub(super) trait Summer<S: Simd>: Send + Sync + 'static {
    /// For tasks with at most these numbers of channels and filters.
    fn new(
        convolution: &Convolution,
        most: [usize; 2],
        setting: Setting,
        scratch: &mut Scratch,
    ) -> Self;

    fn bands(&self) -> &Bands;

    /// Sets `sums`, from the input and the cotangent, and some bands, channels and filters of those.
    /// It has a row for each channel and tap, in row-major order, and whole vectors of filters.
    ///
    /// # Safety
    /// The instructions must exist, and so must those parts. The scratch must be the thread's own.
    unsafe fn sum(
        &self,
        convolution: &Convolution,
        images: [Images; 2],
        ranges: [Range<usize>; 3],
        sums: Output<S::Float>,
        scratch: *mut u8,
    );
}

pub(super) struct WeightGradient<S: Simd, W> {
    convolution: Convolution,
    summer: W,
    /// The most bands, channels and filters of a task.
    sizes: [usize; 3],
    sums: Slot<S::Float>,
    partials: Partials<S::Float>,
    needs: Needs,
}

/// How many of `bands` a task sums, if there are `others` tasks for each such part.
pub(super) fn bands_per_part(
    convolution: &Convolution,
    bands: &Bands,
    others: usize,
    setting: Setting,
) -> usize {
    let pixels = convolution.output.axis([1, 2, 3]).len();
    let parts = (ENOUGH_TASKS / others).min(pixels / setting.size(MIN_PART, 2)).max(1);
    bands.count().div_ceil(1 << parts.ilog2())
}

impl<S: Simd, W: Summer<S>> WeightGradient<S, W> {
    pub fn new(convolution: Convolution, setting: Setting) -> Self {
        let [mut scratch, mut shared] = [Scratch::default(), Scratch::default()];
        let lens = [convolution.channels(), convolution.filters()];
        let most @ [chunk, slab] = lens.map(|len| {
            piece_len(len, setting.size(SIDE, 2), setting.size(S::TILE_WIDTH, 1)).min(len)
        });
        let summer = W::new(&convolution, most, setting, &mut scratch);
        let others = convolution.groups() * lens[0].div_ceil(chunk) * lens[1].div_ceil(slab);
        let bands = bands_per_part(&convolution, summer.bands(), others, setting);
        let parts = summer.bands().count().div_ceil(bands);
        WeightGradient {
            sums: scratch.slot(&[chunk, convolution.taps(), slab.next_multiple_of(S::LANES)]),
            partials: Partials::new(0, convolution.weight.len(), parts, &mut shared),
            needs: Needs {
                scratch_bytes: scratch.bytes,
                shared_bytes: shared.bytes,
                work: convolution.work(),
            },
            sizes: [bands, chunk, slab],
            convolution,
            summer,
        }
    }
}

impl<S: Simd, W: Summer<S>> Route for WeightGradient<S, W> {
    fn needs(&self) -> Needs {
        self.needs
    }

    unsafe fn run(&self, memory: &Memory, workers: &dyn Workers, is_spoilt: &AtomicBool) {
        let (convolution, weight) = (&self.convolution, &self.convolution.weight);
        let lens = [self.summer.bands().count(), convolution.channels(), convolution.filters()];
        let [parts, chunks, slabs] = [0, 1, 2].map(|dim| lens[dim].div_ceil(self.sizes[dim]));
        let tasks = [convolution.groups(), parts, chunks, slabs];
        let run = |task: usize, scratch: *mut u8| {
            let [group, position @ ..] = unravel(task, tasks);
            let ranges = [0, 1, 2].map(|dim| piece(lens[dim], self.sizes[dim], position[dim]));
            let [_, channels, filters] = ranges.clone();
            let (rows, pitch) =
                (channels.len() * convolution.taps(), filters.len().next_multiple_of(S::LANES));
            let sums = Output { corner: self.sums.of(scratch), pitch, accumulates: false };
            let stride = convolution.channels() * convolution.taps();
            let first = (group * weight.size(0) + filters.start) * stride
                + channels.start * convolution.taps();
            let start = self.partials.start(memory, position[0]).wrapping_add(first);
            // SAFETY: the slots have room for any task, which has its block of its part to itself.
            unsafe {
                self.summer.sum(
                    convolution,
                    convolution.images(memory, group),
                    ranges,
                    sums,
                    scratch,
                );
                if !vectorised!(
                    S,
                    are_finite(std::slice::from_raw_parts(sums.corner, rows * pitch))
                ) {
                    is_spoilt.store(true, Relaxed);
                }
                let target = Target { start, lines: &Axis::even(rows, 1), stride: stride as isize };
                unpack::<S>(sums.corner, &Axis::even(rows, pitch), filters.len(), target);
            }
        };
        // SAFETY: no two tasks have a block in common, and together they cover every part.
        unsafe {
            workers.run(tasks.iter().product(), &run);
            self.partials.add_up(memory, workers);
        }
    }
}
