//! Views of parts of a tensor along one dim.

use cranegrad_ir::{Condition, MAX_ELEMENTS, Op, Size as Extent};

use super::broadcast::{agree, equal};
use super::create::shape_of;
use super::dims::{as_size, at_most, within};
use crate::error::{Result, ensure, error};
use crate::tensor::Tensor;
use crate::tensor::trace::{Size, apply, is_up_to_data, named};

impl Tensor {
    /// The `length` positions from `start` along `dim`. A negative `start` counts from the end.
    #[track_caller]
    pub fn narrow(
        &self,
        dim: i64,
        start: impl Into<Size>,
        length: impl Into<Size>,
    ) -> Result<Tensor> {
        named("narrow", [self], || {
            let ((axis, size), start) = (self.locate(dim)?, start.into().expr()?);
            let first = from_front(&start, &size);
            let is_inside = within(0, &first)? && within(&first, &size)?;
            ensure!(is_inside, Index, "the start {start} is out of range for size {size}");
            self.span(axis, first, length.into().expr()?)
        })
    }

    /// Python's `start:end:step` along `dim`, with a positive `step`.
    ///
    /// A negative bound counts from the end, and one that is out of range is moved into it, so an
    /// `end` of `i64::MAX` takes all that follows `start`.
    #[track_caller]
    pub fn slice(
        &self,
        dim: i64,
        start: impl Into<Size>,
        end: impl Into<Size>,
        step: i64,
    ) -> Result<Tensor> {
        named("slice", [self], || {
            ensure!(step > 0, Argument, "the step must be positive, not {step}");
            let (dim, size) = self.locate(dim)?;
            let (start, len) = slice_range(start.into().expr()?, end.into().expr()?, &size);
            let step = step.min(size.as_const().unwrap_or(MAX_ELEMENTS).max(1));
            let len = len.ceil_div(step);
            apply(Op::Slice { dim, start, len, step }, &[self])
        })
    }

    /// Position `index` of `dim`, without that dim. A negative `index` counts from the end.
    #[track_caller]
    pub fn select(&self, dim: i64, index: impl Into<Size>) -> Result<Tensor> {
        named("select", [self], || {
            let ((axis, size), index) = (self.locate(dim)?, index.into().expr()?);
            let position = from_front(&index, &size);
            let is_inside = within(0, &position)? && within(&position + 1, &size)?;
            ensure!(is_inside, Index, "index {index} is out of range for size {size}");
            self.span(axis, position, 1)?.without_axis(axis)
        })
    }

    /// Each position of `dim`, without that dim. In a trace, this ties the program to its size.
    #[track_caller]
    pub fn unbind(&self, dim: i64) -> Result<Vec<Tensor>> {
        named("unbind", [self], || pieces(self.size(dim)?.get(), |index| self.select(dim, index)))
    }

    /// Consecutive pieces along `dim`, whose `sizes` must add up to its size.
    #[track_caller]
    pub fn split(
        &self,
        sizes: impl IntoIterator<Item = impl Into<Size>>,
        dim: i64,
    ) -> Result<Vec<Tensor>> {
        let sizes = shape_of(sizes);
        named("split", [self], || {
            let (sizes, (axis, whole)) = (sizes?, self.locate(dim)?);
            let total: Extent = sizes.iter().sum();
            ensure!(agree(&whole, total)?, Shape, "{sizes:?} do not add up to {whole}");
            let mut end = Extent::from(0);
            let next = |len: &Extent| {
                end = &end + len;
                self.span(axis, &end - len, len)
            };
            sizes.iter().map(next).collect()
        })
    }

    /// At most `chunks` consecutive pieces along `dim`. All but the last have the same size.
    #[track_caller]
    pub fn chunk(&self, chunks: i64, dim: i64) -> Result<Vec<Tensor>> {
        named("chunk", [self], || {
            ensure!(chunks > 0, Argument, "the number of chunks must be positive, not {chunks}");
            let (axis, whole) = self.locate(dim)?;
            let each = whole.ceil_div(chunks.min(MAX_ELEMENTS));
            let count =
                if equal(&whole, 0) { chunks } else { as_size(whole.ceil_div(&each)).get() };
            pieces(count, |number| {
                let start = &each * number;
                let len = if number + 1 < count { each.clone() } else { &whole - &start };
                self.span(axis, start, len)
            })
        })
    }

    /// The `len` positions from `start` along `axis`.
    pub(super) fn span(
        &self,
        axis: usize,
        start: impl Into<Extent>,
        len: impl Into<Extent>,
    ) -> Result<Tensor> {
        // Even a whole dim is sliced, so that deferred work has one structure for all lengths.
        apply(Op::Slice { dim: axis, start: start.into(), len: len.into(), step: 1 }, &[self])
    }
}

/// `position`, which counts from the end of `size` if it is negative.
fn from_front(position: &Extent, size: &Extent) -> Extent {
    if is_up_to_data(&Condition::AtMost(0.into(), position.clone())) {
        let is_negative = (Extent::from(0) - position).at_least(0).at_most(1);
        return position + size * is_negative;
    }
    if at_most(0, position) { position.clone() } else { position + size }
}

/// The first position of `start:end` in `size`, and how many there are. These are expressions, so
/// that no size needs a guard. The count names `size` once where it can: a slice of a slice would
/// otherwise double it each time.
fn slice_range(start: Extent, end: Extent, size: &Extent) -> (Extent, Extent) {
    let limited = |bound: Extent| {
        bound.as_const().map_or(bound, |n| n.clamp(-MAX_ELEMENTS, MAX_ELEMENTS).into())
    };
    let (start, end) = (limited(start), limited(end));
    // Where the slice ends, as a distance from the end of the dim, if that is how it is given.
    let short_by =
        if end == MAX_ELEMENTS { Some(0.into()) } else { (!at_most(0, &end)).then(|| -&end) };
    let stop = short_by.as_ref().map_or_else(|| end.at_most(size), |short_by| size - short_by);
    if at_most(0, &start) {
        return (start.at_most(size), (stop - start).at_least(0));
    }
    let tail = if start == -MAX_ELEMENTS { size.clone() } else { (-&start).at_most(size) };
    let len = short_by.map_or_else(|| stop - size + &tail, |short_by| &tail - short_by);
    (size - tail, len.at_least(0))
}

/// Collects `count` pieces. An empty or broadcast tensor can have more of them than memory holds.
fn pieces(count: i64, piece: impl Fn(i64) -> Result<Tensor>) -> Result<Vec<Tensor>> {
    let mut pieces = Vec::new();
    let reserved = pieces.try_reserve_exact(count as usize);
    reserved.map_err(|_| error!(OutOfMemory, "out of memory for {count} pieces"))?;
    for number in 0..count {
        pieces.push(piece(number)?);
    }
    Ok(pieces)
}
