//! The type of a value: a dtype and a shape.

use std::fmt;

use smallvec::SmallVec;

use crate::{DType, Size};

/// The most dims that a value may have.
pub const MAX_RANK: usize = 32;

/// The most elements that a value may have, with each size of 0 counted as 1. Byte offsets then
/// stay far from overflow.
pub const MAX_ELEMENTS: i64 = 1 << 48;

/// The sizes of a value's dims, outermost first.
pub type Shape = SmallVec<[Size; 4]>;

/// A dtype and a shape. It prints as `f32[s0, 4]`.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Type {
    /// The type of each element.
    pub dtype: DType,
    /// The size of each dim.
    pub shape: Shape,
}

impl Type {
    /// The type with these sizes.
    pub fn new(dtype: DType, sizes: impl IntoIterator<Item = impl Into<Size>>) -> Type {
        Type { dtype, shape: sizes.into_iter().map(Into::into).collect() }
    }

    /// The type of rank 0.
    pub fn scalar(dtype: DType) -> Type {
        Type { dtype, shape: Shape::new() }
    }

    /// The number of dims.
    pub fn rank(&self) -> usize {
        self.shape.len()
    }

    /// The number of elements.
    pub fn numel(&self) -> Size {
        self.shape.iter().product()
    }

    /// The same shape with another dtype.
    pub fn with_dtype(&self, dtype: DType) -> Type {
        Type { dtype, shape: self.shape.clone() }
    }

    /// The same type with another size in `dim`.
    ///
    /// # Panics
    /// If there is no such dim.
    pub fn with_size(&self, dim: usize, size: impl Into<Size>) -> Type {
        let mut ty = self.clone();
        ty.shape[dim] = size.into();
        ty
    }

    /// The sizes when symbol `n` is `sizes[n]`. `None` unless they make a legal shape.
    pub fn dims_at(&self, sizes: &[i64]) -> Option<SmallVec<[usize; 4]>> {
        let mut extent = 1_i64;
        let dim = |size: &Size| {
            let size = size.at(sizes)?;
            extent = extent.checked_mul(size.max(1)).filter(|&extent| extent <= MAX_ELEMENTS)?;
            usize::try_from(size).ok()
        };
        self.shape.iter().map(dim).collect()
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{:?}", self.dtype, &self.shape[..])
    }
}

impl fmt::Debug for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
