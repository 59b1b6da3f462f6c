//! Rows or columns that count through several dims.

use std::mem::MaybeUninit;
use std::ops::Range;

use crate::simd::MAX_LANES;

/// The most dims that remain in an axis.
const MAX_DIMS: usize = 8;

/// The offsets of the positions along one side of a matrix.
#[derive(Clone, Debug)]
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
    pub fn new(dims: impl DoubleEndedIterator<Item = (usize, isize)>) -> Axis {
        let mut axis = Axis { dims: [(1, 1); MAX_DIMS], rank: 0 };
        for (size, stride) in dims.rev().filter(|dim| dim.0 != 1) {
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

    /// Whether its contiguous runs are longer than those of `other`, counting up to one vector.
    pub(crate) fn is_denser_than(&self, other: &Axis) -> bool {
        let run = |axis: &Axis| if axis.dims[0].1 == 1 { axis.dims[0].0.min(MAX_LANES) } else { 1 };
        run(self) > run(other)
    }

    /// The distance between neighbours, if there is only one.
    pub(crate) fn stride(&self) -> Option<isize> {
        (self.rank <= 1).then_some(self.dims[0].1)
    }

    /// Writes the offsets of `positions`, which must exist, to the start of `table`.
    pub(crate) fn offsets<'a>(
        &self,
        positions: Range<usize>,
        table: &'a mut [MaybeUninit<isize>],
    ) -> &'a [isize] {
        let table = &mut table[..positions.len()];
        let (size, stride) = self.dims[0];
        let mut done = 0;
        while done < table.len() {
            let position = positions.start + done;
            let (first, left) = match self.stride() {
                Some(stride) => (position as isize * stride, table.len()),
                None => (self.offset(position), size - position % size),
            };
            for (step, entry) in table[done..].iter_mut().take(left).enumerate() {
                entry.write(first + step as isize * stride);
            }
            done += left;
        }
        // SAFETY: the runs have covered the table.
        unsafe { table.assume_init_ref() }
    }

    fn offset(&self, mut position: usize) -> isize {
        let mut offset = 0;
        for &(size, stride) in &self.dims[..self.rank] {
            offset += (position % size) as isize * stride;
            position /= size;
        }
        offset
    }
}
