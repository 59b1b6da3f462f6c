//! What the output and the input's gradient have in common. Each keeps one of the weight's first two
//! dims, and sums over the other.

use std::ops::Range;

use super::stage::Images;
use super::{Convolution, ConvolutionResult};
use crate::pack::{Matrix, Panels, pack};
use crate::scratch::{piece, unravel};
use crate::simd::Simd;
use crate::window::{Band, Bands};
use crate::{Memory, Workers};

/// A band of the output or of the input's gradient, and some of its filters or channels.
pub(super) struct Task<'a> {
    pub group: usize,
    pub band: Band,
    pub kept: Range<usize>,
    pub from: Images<'a>,
    pub to: Images<'a>,
    pub memory: &'a Memory<'a>,
    pub scratch: *mut u8,
}

impl Convolution {
    pub(super) fn summed_and_kept(&self) -> [usize; 2] {
        match self.result {
            ConvolutionResult::Input => [self.filters(), self.channels()],
            _ => [self.channels(), self.filters()],
        }
    }

    /// The images of a `group` that are read, and those that are written.
    pub(super) fn images(&self, memory: &Memory, group: usize) -> [Images<'_>; 2] {
        let [input, _, output] = self.arrays(memory, group);
        let (input, output) = (
            Images { layout: &self.input, base: input },
            Images { layout: &self.output, base: output },
        );
        if self.result == ConvolutionResult::Input { [output, input] } else { [input, output] }
    }

    /// Packs the weight of a `group`, with a line for each tap of some `summed` positions, across some `kept` ones.
    ///
    /// # Safety
    /// As for [`pack`].
    pub(super) unsafe fn pack_weight<S: Simd>(
        &self,
        memory: &Memory,
        group: usize,
        [summed, kept]: [Range<usize>; 2],
        panels: &Panels<S::Float>,
    ) {
        let dims = if self.result == ConvolutionResult::Input { [0, 1] } else { [1, 0] };
        let (lines, across) = (&self.weight.axis([dims[0], 2, 3]), &self.weight.axis([dims[1]]));
        let matrix = Matrix {
            base: self.arrays(memory, group)[1],
            element: self.weight.element,
            lines,
            across,
        };
        // SAFETY: the caller vouches for it.
        unsafe {
            pack::<S>(matrix, [summed.start * self.taps()..summed.end * self.taps(), kept], panels)
        };
    }

    /// Runs `work` on tasks that cover `bands` of the result. Each has at most `most` filters or channels.
    ///
    /// # Safety
    /// `work` must write only its task's part of the result, and its scratch.
    pub(super) unsafe fn for_each_task<S: Simd>(
        &self,
        memory: &Memory,
        workers: &dyn Workers,
        (bands, most): (&Bands, usize),
        work: &dyn Fn(&Task),
    ) {
        let len = self.summed_and_kept()[1];
        let share = share(len, S::TILE_WIDTH, most, self.groups() * bands.count(), workers);
        let tasks = [self.groups(), len.div_ceil(share), bands.count()];
        let run = |task: usize, scratch: *mut u8| {
            let [group, number, band] = unravel(task, tasks);
            let ([from, to], kept) = (self.images(memory, group), piece(len, share, number));
            work(&Task { group, band: bands.get(band), kept, from, to, memory, scratch });
        };
        // SAFETY: no two tasks have a part of the result in common.
        unsafe { workers.run(tasks.iter().product(), &run) };
    }
}

/// How many of the result's `len` filters or channels a task takes: whole `unit`s, and at most `most`.
/// There are `others` tasks for each such share, and each share repeats some copying.
fn share(len: usize, unit: usize, most: usize, others: usize, workers: &dyn Workers) -> usize {
    let (units, threads) = (len.div_ceil(unit), workers.count());
    let is_even =
        |count: &usize| (others * count).is_multiple_of(threads) || others * count >= 4 * threads;
    let count = (len.div_ceil(most)..units).find(is_even).unwrap_or(units);
    units.div_ceil(count) * unit
}
