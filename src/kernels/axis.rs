//! Rows or columns that count through several dims.

use std::mem::MaybeUninit;
use std::ops::Range;

use crate::simd::MAX_LANES;

/// The most dims that remain in an axis.
const MAX_DIMS: usize = 8;

/// The offsets of the positions along one side of a matrix.
#[derive(Clone, Copy, Debug)]
pub struct Axis {
    /// The size and the stride of each dim, innermost first. Dims that can be merged have been.
    dims: [(usize, isize); MAX_DIMS],
    rank: usize,
}

impl Axis {
    /// Counts through dims of these sizes and strides, in row-major order.
    ///
    /// # Panics
    /// If there are more than eight.
    pub fn new(
        dims: impl IntoIterator<Item = (usize, isize), IntoIter: DoubleEndedIterator>,
    ) -> Axis {
        let mut axis = Axis { dims: [(1, 1); MAX_DIMS], rank: 0 };
        for (size, stride) in dims.into_iter().rev().filter(|dim| dim.0 != 1) {
            match axis.dims[..axis.rank].last_mut() {
                Some((inner, step)) if step.checked_mul(*inner as isize) == Some(stride) => {
                    *inner *= size
                }
                _ => {
                    axis.dims[axis.rank] = (size, stride);
                    axis.rank += 1;
                }
            }
        }
        axis
    }

    /// The number of positions.
    #[allow(clippy::len_without_is_empty, reason = "nothing asks")]
    pub fn len(&self) -> usize {
        self.dims[..self.rank].iter().map(|dim| dim.0).product()
    }

    /// So many positions, `stride` apart.
    pub(crate) fn even(len: usize, stride: usize) -> Axis {
        Axis::new([(len, stride as isize)])
    }

    /// The size and the stride of its innermost dim.
    pub(crate) fn innermost(&self) -> (usize, isize) {
        self.dims[0]
    }

    /// The length of its contiguous runs, up to one vector.
    pub(crate) fn run(&self) -> usize {
        if self.dims[0].1 == 1 { self.dims[0].0.min(MAX_LANES) } else { 1 }
    }

    pub(crate) fn is_denser_than(&self, other: &Axis) -> bool {
        self.run() > other.run()
    }

    /// The distance between neighbours, if there is only one.
    pub(crate) fn stride(&self) -> Option<isize> {
        (self.rank <= 1).then_some(self.dims[0].1)
    }

    /// Writes the offsets of `positions`, which must exist, to the start of `table`.
    pub(crate) fn offsets<'a>(&self, positions: Range<usize>, table: &'a mut Table) -> &'a [isize] {
        let table = &mut table.0[..positions.len()];
        let (size, stride) = self.dims[0];
        if self.rank <= 1 {
            for (entry, position) in table.iter_mut().zip(positions) {
                entry.write(position as isize * stride);
            }
        } else if !positions.is_empty() {
            let (mut at, mut rest) = ([0; MAX_DIMS], positions.start);
            for (at, (size, _)) in at.iter_mut().zip(&self.dims[..self.rank]) {
                (*at, rest) = (rest % size, rest / size);
            }
            let mut offset = self.offset(positions.start);
            let mut left = size - at[0];
            for entry in &mut *table {
                entry.write(offset);
                (offset, left) = (offset + stride, left - 1);
                if left == 0 {
                    (offset, left) = (offset - size as isize * stride + self.carry(&mut at), size);
                }
            }
        }
        // SAFETY: either loop has written every entry.
        unsafe { table.assume_init_ref() }
    }

    /// Moves `at` on by one in the outer dims, and gives the change in the offset.
    fn carry(&self, at: &mut [usize; MAX_DIMS]) -> isize {
        let mut change = 0;
        for (at, &(size, stride)) in at.iter_mut().zip(&self.dims[..self.rank]).skip(1) {
            *at += 1;
            if *at < size {
                return change + stride;
            }
            *at = 0;
            change -= (size - 1) as isize * stride;
        }
        change
    }

    pub(crate) fn offset(&self, mut position: usize) -> isize {
        if let Some(stride) = self.stride() {
            return position as isize * stride;
        }
        let mut offset = 0;
        for &(size, stride) in &self.dims[..self.rank] {
            offset += (position % size) as isize * stride;
            position /= size;
        }
        offset
    }
}

/// Room for the offsets of some positions of an axis.
pub(crate) struct Table([MaybeUninit<isize>; Table::LEN]);

impl Table {
    pub const LEN: usize = 384;

    pub fn new() -> Table {
        Table([MaybeUninit::uninit(); Table::LEN])
    }
}
