//! The views of `ndarray`, as ours.

use ndarray::{ArrayView, ArrayViewMut, Dimension};

use super::{View, ViewMut};
use crate::error::{Error, Result, error};
use crate::runtime::memory::Element;

/// The array may have any strides, negative ones too.
impl<'a, T: Element, D: Dimension> TryFrom<ArrayView<'a, T, D>> for View<'a> {
    type Error = Error;

    fn try_from(view: ArrayView<'a, T, D>) -> Result<View<'a>> {
        // SAFETY: they are the elements of a view with that lifetime.
        unsafe { View::from_raw(view.as_ptr(), view.shape(), view.strides()) }
    }
}

/// The array must be in the standard layout, and have the shape of its result.
impl<'a, T: Element, D: Dimension> TryFrom<ArrayViewMut<'a, T, D>> for ViewMut<'a> {
    type Error = Error;

    fn try_from(view: ArrayViewMut<'a, T, D>) -> Result<ViewMut<'a>> {
        let (shape, strides) = (view.shape().to_vec(), view.strides().to_vec());
        let cause = "a result's buffer must be row-major";
        let misfit = || error!(Argument, "{cause}, but {shape:?} has the strides {strides:?}");
        let mut buffer = ViewMut::new(view.into_slice().ok_or_else(misfit)?);
        buffer.shape = Some(shape.into());
        Ok(buffer)
    }
}
