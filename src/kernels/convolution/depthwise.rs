//! The output of a convolution whose groups each have one channel and one filter.
//!
//! Each pixel meets so few weights that a copy would take longer than the sums. So the input is read where it
//! lies, and the lanes that fall in the padding are masked.

use std::ops::Range;
use std::sync::atomic::AtomicBool;

use super::{Convolution, ConvolutionResult, Route};
use crate::scratch::{Scratch, Slot, piece, unravel};
use crate::simd::{Simd, prefetch, vectorised};
use crate::window::{Bands, Window};
use crate::{Element, Memory, Needs, Setting, Vectors, Workers};

/// The rows of sums in registers. It divides the heights that networks make of 224.
const ROWS: usize = 7;
/// With a shorter side, most of those sums would be dropped.
const MIN_SIDE: usize = 4;
/// About how many pixels a task sums.
const PIXELS: usize = 8 << 10;

pub(super) fn suits(convolution: &Convolution, setting: Setting) -> bool {
    let Convolution { result, input, weight, output, sliding } = convolution;
    // Other vectors would be filled a lane at a time at each edge.
    let has_masks = setting.vectors != Vectors::Baseline && input.element == Element::F32;
    *result == ConvolutionResult::Output
        && (has_masks || setting.is_miniature)
        && [convolution.channels(), convolution.filters()] == [1, 1]
        && !(input.element.is_narrow() || weight.element.is_narrow())
        && [input.stride(3), output.stride(3)] == [1, 1]
        && sliding[1].stride <= 2
        && output.size(2).min(output.size(3)) >= setting.size(MIN_SIDE, 1)
}

pub(super) fn route<S: Simd>(convolution: Convolution, setting: Setting) -> Box<dyn Route> {
    let (mut shared, windows) = (Scratch::default(), convolution.windows());
    let pixels = setting.size(PIXELS, 50);
    let bands = Bands::new([1, windows[0].places, windows[1].places], pixels, ROWS);
    Box::new(Depthwise::<S> {
        groups: (pixels / bands.pixels()).max(1),
        zeros: shared.slot(&[windows[1].len]),
        needs: Needs { scratch_bytes: 0, shared_bytes: shared.bytes, work: convolution.work() },
        convolution,
        windows,
        bands,
    })
}

struct Depthwise<S: Simd> {
    convolution: Convolution,
    windows: [Window; 2],
    /// Of one image of the output. A task has one of them, in so many `groups`.
    bands: Bands,
    groups: usize,
    /// What is read for a row of padding.
    zeros: Slot<S::Float>,
    needs: Needs,
}

/// One example of one group.
struct Image<T> {
    input: *const T,
    weight: *const T,
    output: *mut T,
    zeros: *const T,
}

/// The methods are unsafe since the instructions must exist, and so must the image and those pixels of its output.
/// `STRIDE` is that of the window across.
#[allow(clippy::needless_range_loop, reason = "plain counted loops are what unrolls")]
impl<S: Simd> Depthwise<S> {
    #[inline(always)]
    unsafe fn band<const STRIDE: usize>(
        &self,
        image: &Image<S::Float>,
        rows: &Range<usize>,
        columns: &Range<usize>,
    ) {
        let (pitch, width) = (self.convolution.output.stride(2), columns.len().min(S::LANES));
        let input_pitch = self.convolution.input.stride(2);
        for top in (0..rows.len().div_ceil(ROWS)).map(|strip| rows.start + strip * ROWS) {
            for vector in 0..columns.len().div_ceil(S::LANES) {
                // The last vector overlaps the one before, since a masked store is slow.
                let left = (columns.start + vector * S::LANES).min(columns.end - width);
                // Past an image's end, this mostly fetches the next one.
                for row in top + ROWS..top + 2 * ROWS {
                    prefetch(image.output.wrapping_offset(row as isize * pitch).wrapping_add(left));
                    for line in (0..STRIDE).map(|phase| (STRIDE * row + phase) as isize) {
                        let start = image.input.wrapping_offset(line * input_pitch);
                        for vector in 0..STRIDE {
                            prefetch(start.wrapping_add(STRIDE * left + vector * S::LANES));
                        }
                    }
                }
                // SAFETY: see the impl. Only pixels of the band are stored.
                unsafe {
                    let sums = self.sums::<STRIDE>(image, top, left);
                    for row in 0..ROWS {
                        if top + row < rows.end {
                            let to = image.output.offset((top + row) as isize * pitch).add(left);
                            sums[row].store_first(to, width);
                        }
                    }
                }
            }
        }
    }

    /// The outputs from this corner on.
    #[inline(always)]
    unsafe fn sums<const STRIDE: usize>(
        &self,
        image: &Image<S::Float>,
        top: usize,
        left: usize,
    ) -> [S; ROWS] {
        let (Convolution { input, weight, .. }, [down, across]) = (&self.convolution, self.windows);
        let (pitch, weight_strides) = (input.stride(2), [weight.stride(2), weight.stride(3)]);
        let inside = |first: isize| {
            let lane = |column: isize| (column - first).clamp(0, S::LANES as isize) as usize;
            lane(0)..lane(across.len as isize)
        };
        // SAFETY: see the impl. Each line is a row of the input or of zeros, and only lanes within it are read.
        unsafe {
            let mut sums = [S::zero(); ROWS];
            for tap_row in 0..down.taps {
                let mut lines = [image.zeros; ROWS];
                for row in 0..ROWS {
                    let position = down.position(top + row, tap_row);
                    if (position as usize) < down.len {
                        lines[row] = image.input.wrapping_offset(position * pitch);
                    }
                }
                let weights = image.weight.offset(tap_row as isize * weight_strides[0]);
                for tap in 0..across.taps {
                    let factor = S::splat(*weights.offset(tap as isize * weight_strides[1]));
                    let first = across.position(left, tap);
                    let rest = first + S::LANES as isize - 1;
                    for row in 0..ROWS {
                        let mut x = S::load_lanes(lines[row].wrapping_offset(first), inside(first));
                        if STRIDE == 2 {
                            let from = lines[row].wrapping_offset(rest);
                            x = x.alternate_lanes(S::load_lanes(from, inside(rest)));
                        }
                        sums[row] = factor.mul_add(x, sums[row]);
                    }
                }
            }
            sums
        }
    }
}

impl<S: Simd> Route for Depthwise<S> {
    fn needs(&self) -> Needs {
        self.needs
    }

    unsafe fn run(&self, memory: &Memory, workers: &dyn Workers, _: &AtomicBool) {
        let (convolution, groups) = (&self.convolution, self.convolution.groups());
        let tasks = [convolution.output.size(1), groups.div_ceil(self.groups), self.bands.count()];
        let zeros = self.zeros.of(memory.shared);
        // SAFETY: the slot has room for a row.
        unsafe { zeros.write_bytes(0, self.windows[1].len) };
        let run = |task: usize, _: *mut u8| {
            let [example, number, band] = unravel(task, tasks);
            let [_, rows, columns] = self.bands.get(band);
            let [from, to] = [&convolution.input, &convolution.output]
                .map(|layout| example as isize * layout.stride(1));
            // SAFETY: the caller vouches for the arrays, and no task writes to the zeros.
            unsafe {
                for group in piece(groups, self.groups, number) {
                    let [input, weight, output] =
                        convolution.arrays(memory, group).map(<*const u8>::cast::<S::Float>);
                    let (input, output) = (input.wrapping_offset(from), output.offset(to));
                    let image = &Image { input, weight, output: output.cast_mut(), zeros };
                    match self.windows[1].sliding.stride {
                        1 => vectorised!(S, self.band::<1>(image, &rows, &columns)),
                        _ => vectorised!(S, self.band::<2>(image, &rows, &columns)),
                    }
                }
            }
        };
        // SAFETY: no two tasks have a pixel of the output in common.
        unsafe { workers.run(tasks.iter().product(), &run) };
    }
}
