//! Moving parts of images between their arrays and scratch.

use std::ops::Range;

use crate::pack::{Matrix, Panels, pack};
use crate::simd::Simd;
use crate::unpack::{Target, unpack};
use crate::window::{Band, Window, sizes_of, steps_within};
use crate::{Axis, Layout};

/// The images of one group: `[channels, examples, rows, columns]`, or filters for the channels.
#[derive(Clone, Copy)]
pub(super) struct Images<'a> {
    pub layout: &'a Layout,
    pub base: *const u8,
}

/// A grid of pixels in each of some examples. It may pass the edges of the images.
#[derive(Clone)]
pub(super) struct Grid {
    pub examples: Range<usize>,
    pub origin: [isize; 2],
    pub sizes: [usize; 2],
    pub steps: [usize; 2],
}

/// The part of a grid that is within the images.
struct Clipped {
    /// Its rows and columns, counted in the grid.
    ranges: [Range<usize>; 2],
    /// The offset of its first pixel in the images.
    offset: isize,
    /// The size of each of its dims, and the stride of that in the images.
    dims: [(usize, isize); 3],
}

impl Grid {
    /// The pixels of `band`.
    pub fn of(band: &Band) -> Grid {
        let [examples, rows, columns] = band.clone();
        let (origin, sizes) =
            ([rows.start as isize, columns.start as isize], [rows.len(), columns.len()]);
        Grid { examples, origin, sizes, steps: [1; 2] }
    }

    /// All that `windows` read at the places of `band`.
    pub fn read_at(band: &Band, windows: &[Window; 2]) -> Grid {
        let origin = [0, 1].map(|dim| windows[dim].position(band[dim + 1].start, 0));
        let sizes = [0, 1].map(|dim| windows[dim].span(band[dim + 1].len()));
        Grid { examples: band[0].clone(), origin, sizes, steps: [1; 2] }
    }

    /// The strides of its examples, rows and columns in a copy whose pixels are `pitch` apart.
    pub fn strides(&self, pitch: usize) -> [usize; 3] {
        [self.sizes[0] * self.sizes[1] * pitch, self.sizes[1] * pitch, pitch]
    }

    pub fn pixels(&self) -> usize {
        self.examples.len() * self.sizes[0] * self.sizes[1]
    }

    fn clipped(&self, layout: &Layout) -> Clipped {
        let ranges = [0, 1].map(|dim| {
            steps_within(
                self.origin[dim],
                self.steps[dim],
                self.sizes[dim],
                &(0..layout.size(dim + 2)),
            )
        });
        let first = |dim: usize| {
            (self.origin[dim] + (ranges[dim].start * self.steps[dim]) as isize)
                .wrapping_mul(layout.stride(dim + 2))
        };
        let offset = (self.examples.start as isize * layout.stride(1))
            .wrapping_add(first(0))
            .wrapping_add(first(1));
        let dim = |dim: usize| {
            (ranges[dim].len(), layout.stride(dim + 2).wrapping_mul(self.steps[dim] as isize))
        };
        Clipped { dims: [(self.examples.len(), layout.stride(1)), dim(0), dim(1)], ranges, offset }
    }
}

impl Clipped {
    fn is_empty(&self) -> bool {
        self.ranges.iter().any(Range::is_empty)
    }

    /// The offset of its first pixel in a copy of the grid with these `strides`.
    fn start(&self, strides: [usize; 3]) -> usize {
        self.ranges[0].start * strides[1] + self.ranges[1].start * strides[2]
    }

    /// Counts through its first `count` dims in such a copy.
    fn places(&self, strides: [usize; 3], count: usize) -> Axis {
        Axis::new((0..count).map(|dim| (self.dims[dim].0, strides[dim] as isize)))
    }
}

/// Counts through the places of `band` in a copy of a grid, where each is `steps` pixels from the last.
pub(super) fn places_in(strides: [usize; 3], band: &Band, steps: [usize; 2]) -> Axis {
    let strides = [strides[0], strides[1] * steps[0], strides[2] * steps[1]];
    Axis::new(sizes_of(band).into_iter().zip(strides.map(|stride| stride as isize)))
}

/// The elements from one pixel to the next in a copy with so many `channels`.
pub(super) fn pitch_for<S: Simd>(channels: usize) -> usize {
    if channels < S::LANES { channels } else { channels.next_multiple_of(S::LANES) }
}

/// The methods are unsafe since the instructions must exist, and so must the channels and the examples.
/// A copy must have room for its whole grid, and for a spare vector.
impl Images<'_> {
    fn at(&self, channel: usize, offset: isize) -> *const u8 {
        let offset = offset.wrapping_add(channel as isize * self.layout.stride(0));
        self.base.wrapping_offset(offset.wrapping_mul(self.layout.element.bytes() as isize))
    }

    /// Copies some `channels` of `grid`, a pixel at a time, with zeros outside the images.
    pub unsafe fn load_pixels<S: Simd>(
        &self,
        channels: &Range<usize>,
        grid: &Grid,
        to: *mut S::Float,
        pitch: usize,
    ) {
        let (inside, strides) = (grid.clipped(self.layout), grid.strides(pitch));
        // SAFETY: see the impl.
        unsafe {
            clear_outside(to, grid, &inside, pitch);
            if !inside.is_empty() {
                let (lines, across) = (&Axis::new(inside.dims), &self.layout.axis([0]));
                let matrix = Matrix {
                    base: self.at(0, inside.offset),
                    element: self.layout.element,
                    lines,
                    across,
                };
                let panels = Panels::at(to.add(inside.start(strides)), inside.places(strides, 3));
                pack::<S>(matrix, [0..lines.len(), channels.clone()], &panels);
            }
        }
    }

    /// Sets some `channels` of the pixels of `grid` that are within the images, from such a copy.
    pub unsafe fn store_pixels<S: Simd>(
        &self,
        channels: &Range<usize>,
        grid: &Grid,
        from: *const S::Float,
        pitch: usize,
    ) {
        let (inside, strides) = (grid.clipped(self.layout), grid.strides(pitch));
        let start = self.at(channels.start, inside.offset).cast_mut().cast();
        let target =
            Target { start, lines: &Axis::new(inside.dims), stride: self.layout.stride(0) };
        // SAFETY: see the impl.
        unsafe {
            unpack::<S>(
                from.add(inside.start(strides)),
                &inside.places(strides, 3),
                channels.len(),
                target,
            )
        };
    }

    /// Copies one `channel` of `grid` to a copy with these `strides`, of which all else is set to zero.
    pub unsafe fn load_plane<S: Simd>(
        &self,
        channel: usize,
        grid: &Grid,
        to: *mut S::Float,
        strides: [usize; 3],
    ) {
        let inside = grid.clipped(self.layout);
        // SAFETY: see the impl.
        unsafe {
            to.write_bytes(0, grid.examples.len() * strides[0] + S::LANES);
            if !inside.is_empty() {
                let [examples, rows, columns] = inside.dims;
                let (lines, across) = (&Axis::new([examples, rows]), &Axis::new([columns]));
                let matrix = Matrix {
                    base: self.at(channel, inside.offset),
                    element: self.layout.element,
                    lines,
                    across,
                };
                let panels = Panels::at(to.add(inside.start(strides)), inside.places(strides, 2));
                pack::<S>(matrix, [0..lines.len(), 0..columns.0], &panels);
            }
        }
    }

    /// Sets one `channel` of the pixels of `grid` that are within the images, from such a copy.
    pub unsafe fn store_plane<S: Simd>(
        &self,
        channel: usize,
        grid: &Grid,
        from: *const S::Float,
        strides: [usize; 3],
    ) {
        let inside = grid.clipped(self.layout);
        if !inside.is_empty() {
            let [examples, rows, (len, stride)] = inside.dims;
            let start = self.at(channel, inside.offset).cast_mut().cast();
            let target = Target { start, lines: &Axis::new([examples, rows]), stride };
            // SAFETY: see the impl.
            unsafe {
                unpack::<S>(
                    from.add(inside.start(strides)),
                    &inside.places(strides, 2),
                    len,
                    target,
                )
            };
        }
    }
}

/// Sets to zero the pixels of a copy of `grid` that are not `inside`.
unsafe fn clear_outside<T>(to: *mut T, grid: &Grid, inside: &Clipped, pitch: usize) {
    let ([height, width], [rows, columns], mut done) = (grid.sizes, &inside.ranges, 0);
    let mut skip = |pixels: Range<usize>| {
        if pixels.start > done {
            // SAFETY: the caller has made room for the grid.
            unsafe { to.add(done * pitch).write_bytes(0, (pixels.start - done) * pitch) };
        }
        done = pixels.end;
    };
    for example in 0..grid.examples.len() {
        for first in rows.clone().map(|row| (example * height + row) * width) {
            skip(first + columns.start..first + columns.end);
        }
    }
    skip(grid.pixels()..grid.pixels());
}
