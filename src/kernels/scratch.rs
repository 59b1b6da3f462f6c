//! Dividing scratch into arrays, and work into blocks.

use std::marker::PhantomData;
use std::ops::Range;

use crate::simd::MAX_LANES;

pub(crate) const CACHE_LINE: usize = 64;
/// No machine has so many bytes, and a few such sizes can be added without overflow.
const TOO_LARGE: usize = 1 << 56;

/// Hands out the parts of some scratch, before it exists.
#[derive(Default)]
pub(crate) struct Scratch {
    pub bytes: usize,
}

/// Where in some scratch an array of `T` starts.
pub(crate) struct Slot<T>(usize, PhantomData<fn() -> T>);

impl Scratch {
    /// Room for an array with these dims, from the start of a cache line, and for a spare vector.
    pub fn slot<T>(&mut self, dims: &[usize]) -> Slot<T> {
        let start = self.bytes;
        let bytes = product(&[product(dims) + MAX_LANES, size_of::<T>()]);
        self.bytes = (start + bytes).min(TOO_LARGE).next_multiple_of(CACHE_LINE);
        Slot(start, PhantomData)
    }
}

impl<T> Slot<T> {
    pub fn of(&self, scratch: *mut u8) -> *mut T {
        scratch.wrapping_add(self.0).cast()
    }
}

/// The product of `factors`, or else a size that cannot be allocated.
pub(crate) fn product(factors: &[usize]) -> usize {
    factors.iter().fold(1, |product: usize, &factor| product.saturating_mul(factor)).min(TOO_LARGE)
}

/// At least `len` elements that make an odd number of cache lines. Rows at such a pitch do not crowd
/// each other out of a cache.
pub(crate) fn odd_lines<T>(len: usize) -> usize {
    let line = CACHE_LINE / size_of::<T>();
    (len.next_multiple_of(MAX_LANES).div_ceil(line) | 1) * line
}

/// The length of the fewest equal pieces of `len` that are at most `most`, made whole `unit`s.
pub(crate) fn piece_len(len: usize, most: usize, unit: usize) -> usize {
    len.div_ceil(len.div_ceil(most).max(1)).max(1).next_multiple_of(unit)
}

/// Piece `number` of `0..len`, where all but the last have `step` elements.
pub(crate) fn piece(len: usize, step: usize, number: usize) -> Range<usize> {
    (number * step).min(len)..((number + 1) * step).min(len)
}

/// `range` in pieces of `step`.
pub(crate) fn pieces(
    range: &Range<usize>,
    step: usize,
) -> impl DoubleEndedIterator<Item = Range<usize>> + use<> {
    let end = range.end;
    range.clone().step_by(step).map(move |start| start..end.min(start + step))
}

/// `range` in the fewest pieces of at most `most`, which are about equal and whole `unit`s.
pub(crate) fn split(
    range: &Range<usize>,
    most: usize,
    unit: usize,
) -> impl DoubleEndedIterator<Item = Range<usize>> + use<> {
    pieces(range, if range.len() <= most { most } else { piece_len(range.len(), most, unit) })
}

/// The position that `number` has in an array with these sizes, in row-major order.
pub(crate) fn unravel<const N: usize>(mut number: usize, sizes: [usize; N]) -> [usize; N] {
    let mut position = [0; N];
    for dim in (0..N).rev() {
        position[dim] = number % sizes[dim];
        number /= sizes[dim];
    }
    position
}
