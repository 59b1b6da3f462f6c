//! The pattern of an array's strides: as much of them as a program is specialised for.

use std::cmp::Reverse;
use std::fmt;

use cranegrad_ir::Size;
use cranegrad_ir::strides::Strides;
use smallvec::SmallVec;

use super::Array;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Layout {
    RowMajor,
    /// Each dim, from the smallest stride to the largest.
    Strided(SmallVec<[(u8, Stride); 8]>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Stride {
    Zero,
    /// The dim steps just over the one before it, or over one element.
    Dense,
    /// Known only at run time.
    Free,
}

impl Layout {
    pub fn of(dims: &[usize], strides: &[usize]) -> Layout {
        if is_row_major(dims, strides) {
            return Layout::RowMajor;
        }
        let mut order: SmallVec<[usize; 8]> = (0..dims.len()).collect();
        order.sort_by_key(|&dim| (strides[dim], dims[dim] != 1, Reverse(dim)));
        let mut span = 1;
        let classify = |dim: usize| match strides[dim] {
            _ if dims[dim] == 1 => (dim as u8, Stride::Dense),
            0 => (dim as u8, Stride::Zero),
            stride => {
                let is_dense =
                    stride == std::mem::replace(&mut span, stride.saturating_mul(dims[dim]));
                (dim as u8, if is_dense { Stride::Dense } else { Stride::Free })
            }
        };
        Layout::Strided(order.into_iter().map(classify).collect())
    }

    /// Whether code for this layout reads an array of these `dims` and `strides` rightly.
    pub fn fits(&self, dims: &[usize], strides: &[usize]) -> bool {
        let Layout::Strided(order) = self else { return is_row_major(dims, strides) };
        let mut span = 1_usize;
        let agrees = |&(dim, kind): &(u8, Stride)| {
            let (size, actual) = (dims[usize::from(dim)], strides[usize::from(dim)]);
            let stride = match kind {
                Stride::Zero => return size == 1 || actual == 0,
                Stride::Dense => span,
                Stride::Free => actual,
            };
            span = stride.saturating_mul(size);
            size == 1 || stride == actual
        };
        order.len() == dims.len() && (dims.contains(&0) || order.iter().all(agrees))
    }

    /// The position of the first of `arrays` that code for `layouts` cannot read.
    pub fn misfit(layouts: &[Layout], arrays: &[Array]) -> Option<usize> {
        arrays.iter().zip(layouts).position(|(array, layout)| !array.fits(layout))
    }

    /// The dims whose strides are free, in the order in which [`Layout::strides`] asks for them.
    pub fn free_dims(&self) -> impl Iterator<Item = usize> {
        let order = if let Layout::Strided(order) = self { &order[..] } else { &[] };
        order.iter().filter(|(_, kind)| *kind == Stride::Free).map(|&(dim, _)| dim.into())
    }

    /// The strides of a value of this `shape`, unless it is row-major. `free` gives each free one,
    /// from what a dense one would be.
    pub fn strides(&self, shape: &[Size], mut free: impl FnMut(Size) -> Size) -> Option<Strides> {
        let Layout::Strided(order) = self else { return None };
        let (mut strides, mut span) = (Strides::from_elem(0.into(), shape.len()), Size::from(1));
        for &(dim, kind) in order.iter().filter(|(_, kind)| *kind != Stride::Zero) {
            let dim = usize::from(dim);
            strides[dim] = if kind == Stride::Free { free(span) } else { span };
            span = &strides[dim] * &shape[dim];
        }
        Some(strides)
    }
}

pub(super) fn is_row_major(dims: &[usize], strides: &[usize]) -> bool {
    let mut expected = 1;
    let in_order = dims.iter().zip(strides).rev().all(|(&size, &stride)| {
        let fits = size == 1 || stride == expected;
        expected *= size;
        fits
    });
    in_order || dims.contains(&0)
}

impl fmt::Display for Layout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Layout::Strided(order) = self else { return f.write_str("contiguous") };
        let describe = |(dim, kind): &(u8, Stride)| match kind {
            Stride::Zero => format!("{dim} expanded"),
            Stride::Dense => dim.to_string(),
            Stride::Free => format!("{dim} with gaps"),
        };
        write!(f, "dims [{}]", order.iter().rev().map(describe).collect::<Vec<_>>().join(", "))
    }
}
