//! Indexing several dims at once, by positions and ranges.

use std::ops::{Range, RangeFrom, RangeFull, RangeInclusive, RangeTo, RangeToInclusive};

use sealed::{Dim, Part};

use crate::error::{Result, ensure};
use crate::tensor::Tensor;
use crate::tensor::trace::{Size, named};
use crate::tensor::tree::containers::for_each_tuple;

/// What [`Tensor::i`] takes: a position, a range, or a tuple of up to eight of them. Positions and
/// bounds are integers or [`Size`]s.
pub trait Indices: sealed::Dims {}

impl<T: sealed::Dims> Indices for T {}

mod sealed {
    use crate::Size;

    /// What is taken of one dim.
    pub enum Part {
        At(Size),
        Between(Size, Size),
        /// The second bound is included.
        Through(Size, Size),
    }

    pub trait Dim {
        fn part(self) -> Part;
    }

    pub trait Dims {
        fn parts(self) -> Vec<Part>;
    }
}

impl Tensor {
    /// A view of part of this tensor, as `self[indices]` is in Python.
    ///
    /// Each index is for one dim, from the first. A position drops its dim, as
    /// [`select`](Tensor::select) does, and a range keeps it, as [`slice`](Tensor::slice) does.
    /// Negative numbers count from the end, and a range is cut to fit its dim.
    ///
    /// ```
    /// use cranegrad::Tensor;
    ///
    /// let x = Tensor::arange(24)?.reshape([2, 3, 4])?;
    /// assert_eq!(x.i((.., 1..3, 0))?.to_vec::<i64>()?, [4, 8, 16, 20]);
    /// assert_eq!(x.i((-1, -1, x.size(2)? / 2..))?.to_vec::<i64>()?, [22, 23]);
    /// # Ok::<(), cranegrad::Error>(())
    /// ```
    ///
    /// Clippy takes a range such as `1..-1` for a mistake: allow `reversed_empty_ranges` there.
    #[track_caller]
    pub fn i(&self, indices: impl Indices) -> Result<Tensor> {
        named("i", [self], || {
            let (parts, rank) = (indices.parts(), self.rank());
            ensure!(parts.len() <= rank, Index, "{} indices for rank {rank}", parts.len());
            // From the last, so that dropping a dim renumbers none that is still to come.
            let mut parts = parts.into_iter().enumerate().rev();
            parts.try_fold(self.clone(), |x, (dim, part)| match part {
                Part::At(position) => x.select(dim as i64, position),
                Part::Between(start, end) => x.slice(dim as i64, start, end, 1),
                Part::Through(start, last) => x.slice(dim as i64, start, after(last)?, 1),
            })
        })
    }
}

/// The end of a range that includes `last`. After -1 comes the end of the dim, not its start.
fn after(last: Size) -> Result<Size> {
    let is_open = last.expr()? == i64::MAX || last == -1;
    Ok(if is_open { i64::MAX.into() } else { last + 1 })
}

impl<T: Into<Size>> Dim for T {
    fn part(self) -> Part {
        Part::At(self.into())
    }
}

impl Dim for RangeFull {
    fn part(self) -> Part {
        (0..).part()
    }
}

impl<T: Into<Size>> Dim for Range<T> {
    fn part(self) -> Part {
        Part::Between(self.start.into(), self.end.into())
    }
}

impl<T: Into<Size>> Dim for RangeFrom<T> {
    fn part(self) -> Part {
        Part::Between(self.start.into(), i64::MAX.into())
    }
}

impl<T: Into<Size>> Dim for RangeTo<T> {
    fn part(self) -> Part {
        Part::Between(0.into(), self.end.into())
    }
}

impl<T: Into<Size>> Dim for RangeInclusive<T> {
    fn part(self) -> Part {
        let (start, last) = self.into_inner();
        Part::Through(start.into(), last.into())
    }
}

impl<T: Into<Size>> Dim for RangeToInclusive<T> {
    fn part(self) -> Part {
        Part::Through(0.into(), self.end.into())
    }
}

impl<T: Dim> sealed::Dims for T {
    fn parts(self) -> Vec<Part> {
        vec![self.part()]
    }
}

macro_rules! tuple {
    ($($name:ident $field:tt),*) => {
        impl<$($name: Dim),*> sealed::Dims for ($($name,)*) {
            fn parts(self) -> Vec<Part> {
                vec![$(self.$field.part()),*]
            }
        }
    };
}

for_each_tuple!(tuple);
