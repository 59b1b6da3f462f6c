//! A tensor that is filled one slice at a time, as a recurrent layer fills its output.
//!
//! Each assignment gives a new tensor, so a sequence would be copied once for each of its steps. Kept as pieces,
//! it is joined only where it is read whole.

use std::ops::Range;

use burn_backend::Slice;

use crate::{Result, Tensor};

/// Consecutive parts of a tensor along one dim.
#[derive(Clone)]
pub struct Pieces {
    pub dim: usize,
    parts: Vec<Tensor>,
}

impl Pieces {
    pub fn whole(tensor: &Tensor, dim: usize) -> Pieces {
        Pieces { dim, parts: vec![tensor.clone()] }
    }

    /// The dim and the range, if `slices` pick a range of one dim that is not empty, and all of the others.
    pub fn range_of(slices: &[Slice], shape: &[usize]) -> Option<(usize, Range<usize>)> {
        let ranges = slices.iter().zip(shape).map(|(slice, &size)| slice.to_range(size));
        let mut partial = ranges.enumerate().filter(|(dim, range)| *range != (0..shape[*dim]));
        let (dim, range) = partial.next()?;
        let is_plain = slices.iter().all(|slice| slice.step == 1) && !range.is_empty();
        (is_plain && partial.next().is_none()).then_some((dim, range))
    }

    pub fn narrowed(&self, range: Range<usize>) -> Result<Pieces> {
        let (mut parts, mut offset) = (Vec::new(), 0);
        for part in &self.parts {
            let size = part.shape()[self.dim];
            let (start, end) = (range.start.max(offset), range.end.min(offset + size));
            if start < end {
                let is_whole = end - start == size;
                parts.push(if is_whole {
                    part.clone()
                } else {
                    part.narrow(self.dim as i64, start - offset, end - start)?
                });
            }
            offset += size;
        }
        Ok(Pieces { dim: self.dim, parts })
    }

    pub fn assigned(&self, range: Range<usize>, value: &Tensor) -> Result<Pieces> {
        let mut pieces = self.narrowed(0..range.start)?;
        pieces.parts.push(value.clone());
        pieces.parts.extend(self.narrowed(range.end..usize::MAX)?.parts);
        Ok(pieces)
    }

    pub fn joined(&self) -> Result<Tensor> {
        match &self.parts[..] {
            [only] => Ok(only.clone()),
            parts => Tensor::cat(parts, self.dim as i64),
        }
    }
}
