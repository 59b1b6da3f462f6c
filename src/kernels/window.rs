//! Windows that slide over images, and the parts of images that tasks take.

use std::ops::Range;

use crate::scratch::{piece, piece_len, unravel};

/// How a window moves along one dim.
#[derive(Clone, Copy, Debug)]
pub struct Sliding {
    /// The distance from one place of the window to the next.
    pub stride: usize,
    /// How far before the image the first place starts.
    pub padding: usize,
    /// The distance between the elements that the window holds.
    pub dilation: usize,
}

/// A window along one dim of an image.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Window {
    pub sliding: Sliding,
    pub taps: usize,
    pub places: usize,
    /// The size of the dim.
    pub len: usize,
}

impl Window {
    /// The position that `tap` reads at `place`. It may be in the padding.
    pub fn position(&self, place: usize, tap: usize) -> isize {
        let Sliding { stride, padding, dilation } = self.sliding;
        (place * stride + tap * dilation) as isize - padding as isize
    }

    /// How many positions lie from the first that so many `places` read to the last.
    pub fn span(&self, places: usize) -> usize {
        (places - 1) * self.sliding.stride + (self.taps - 1) * self.sliding.dilation + 1
    }

    /// The places at which `tap` reads one of `positions`.
    pub fn places_reading(&self, tap: usize, positions: &Range<usize>) -> Range<usize> {
        steps_within(self.position(0, tap), self.sliding.stride, self.places, positions)
    }
}

/// Those of the first `count` steps from `origin` that fall within `range`.
pub(crate) fn steps_within(
    origin: isize,
    step: usize,
    count: usize,
    range: &Range<usize>,
) -> Range<usize> {
    let first_from = |bound: usize| {
        let distance = (bound as isize - origin).max(0) as usize;
        // A division takes as long as the rest of a short row.
        let steps = match step {
            1 => distance,
            2 => distance.div_ceil(2),
            _ => distance.div_ceil(step),
        };
        steps.min(count)
    };
    first_from(range.start)..first_from(range.end)
}

/// The taps along one dim, in *phases*: those that read the same grid of positions, which can be copied to a
/// plane of its own. Tap `phase + n * period` reads the plane of `phase`, `n * step` pixels on.
#[derive(Clone, Copy)]
pub(crate) struct Phases {
    pub window: Window,
    pub period: usize,
    pub step: usize,
}

impl Phases {
    pub fn of(window: Window) -> Phases {
        let (mut common, mut rest) = (window.sliding.stride, window.sliding.dilation);
        while rest > 0 {
            (common, rest) = (rest, common % rest);
        }
        Phases {
            window,
            period: window.sliding.stride / common,
            step: window.sliding.dilation / common,
        }
    }

    pub fn count(&self) -> usize {
        self.period.min(self.window.taps)
    }

    /// How far on the furthest tap reads.
    pub fn reach(&self) -> usize {
        (self.window.taps - 1) / self.period * self.step
    }

    /// Each tap of `phase`, and how far on it reads.
    pub fn taps(self, phase: usize) -> impl Iterator<Item = (usize, usize)> {
        (phase..self.window.taps).step_by(self.period).zip((0..).step_by(self.step))
    }

    /// The first pixel of any phase's plane that is within the input, and how many follow that a tap reads.
    pub fn inside(&self) -> (usize, usize) {
        let Window { sliding, places, len, .. } = self.window;
        let first = (-self.window.position(0, self.count() - 1)).max(0) as usize / sliding.stride;
        let end = (places + self.reach()).min((len + sliding.padding).div_ceil(sliding.stride));
        (first, end.saturating_sub(first).max(1))
    }

    /// Whether the planes hold every pixel of the input.
    pub fn covers_input(&self) -> bool {
        let Window { sliding, taps, places, len } = self.window;
        let has_no_gaps = sliding.stride == 1 || (sliding.dilation == 1 && taps >= sliding.stride);
        has_no_gaps && (places + self.reach()) * sliding.stride >= len + sliding.padding
    }
}

/// Some examples, and the same rows and columns of each.
pub(crate) type Band = [Range<usize>; 3];

/// A division of examples, rows and columns into bands.
#[derive(Clone, Copy)]
pub(crate) struct Bands {
    whole: [usize; 3],
    /// The sizes of the largest.
    pub sizes: [usize; 3],
    counts: [usize; 3],
}

impl Bands {
    /// Bands of at most `most` pixels. Rows are cut short only to have `min_rows` of them.
    pub fn new(
        whole @ [examples, rows, columns]: [usize; 3],
        most: usize,
        min_rows: usize,
    ) -> Bands {
        let min_rows = min_rows.min(rows).min(most.isqrt()).max(1);
        let width = piece_len(columns, most / min_rows, 1);
        let height = piece_len(rows, most / width, 1);
        let sizes = [piece_len(examples, most / (width * height), 1), height, width];
        Bands { whole, sizes, counts: [0, 1, 2].map(|dim| whole[dim].div_ceil(sizes[dim])) }
    }

    pub fn count(&self) -> usize {
        self.counts.iter().product()
    }

    /// The pixels of the largest.
    pub fn pixels(&self) -> usize {
        self.sizes.iter().product()
    }

    pub fn get(&self, number: usize) -> Band {
        let position = unravel(number, self.counts);
        [0, 1, 2].map(|dim| piece(self.whole[dim], self.sizes[dim], position[dim]))
    }
}

pub(crate) fn sizes_of(band: &Band) -> [usize; 3] {
    band.each_ref().map(Range::len)
}
