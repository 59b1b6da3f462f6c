//! The host's memory, lent for the length of a call.

use std::fmt;
use std::marker::PhantomData;

use cranegrad_ir::{DType, Type};
use smallvec::SmallVec;

use crate::Tree;
use crate::error::{Result, ensure};
use crate::runtime::memory::{Array, Dims, Element};
use crate::tensor::{Access, Tensor, checked_type, holding};
use crate::transforms::custom::{Context, CustomOp};

pub(super) const BORROWED: Access = Access::Fixed("it is the host's memory");

/// Elements that a [`Function`](super::Function) may read, with any strides. Nothing is copied.
#[derive(Clone)]
pub struct View<'a> {
    /// The array points into the borrowed memory, so no clone of it may outlive a call.
    pub(super) array: Array,
    pub(super) decoding: Decoding,
    is_tracked: bool,
    borrow: PhantomData<&'a [u8]>,
}

/// What is done to an array in the trace, to give the tensor that a view stands for.
#[derive(Clone, Copy, Default, PartialEq, Tree)]
pub(super) struct Decoding {
    #[tree(static)]
    is_unsigned: bool,
    /// A bit for each dim that runs backwards through memory.
    #[tree(static)]
    reversed: u32,
}

/// A buffer that a [`Function`](super::Function) fills with one result, in row-major order.
pub struct ViewMut<'a> {
    start: *mut u8,
    len: usize,
    dtype: DType,
    /// The shape that the result must have, if the host's buffer has one.
    pub(super) shape: Option<Dims>,
    borrow: PhantomData<&'a mut [u8]>,
}

// SAFETY: it is a `&mut` slice of elements, which are `Send`.
unsafe impl Send for ViewMut<'_> {}

impl<'a> View<'a> {
    /// All of `elements`, in row-major order.
    pub fn new<T: Element>(elements: &'a [T], shape: &[usize]) -> Result<View<'a>> {
        let dims =
            holding(elements.len(), T::DTYPE, shape).map_err(|error| error.named("View::new"))?;
        Ok(View::of(whole(elements).reshaped(dims.into()).expect("as many elements")))
    }

    /// The elements that these strides and this offset pick out, both counted in elements.
    pub fn strided<T: Element>(
        elements: &'a [T],
        shape: &[usize],
        strides: &[usize],
        offset: usize,
    ) -> Result<View<'a>> {
        let array = checked_type(T::DTYPE, shape)
            .and_then(|_| whole(elements).restride(shape, strides, offset));
        array.map(View::of).map_err(|error| error.named("View::strided"))
    }

    /// A [strided](View::strided) view of indices in `u32`, which is no dtype. The function gets them as `i64`.
    pub fn unsigned(
        elements: &'a [u32],
        shape: &[usize],
        strides: &[usize],
        offset: usize,
    ) -> Result<View<'a>> {
        // SAFETY: the two types have one size and alignment, and any bits are valid in both.
        let bits =
            unsafe { std::slice::from_raw_parts(elements.as_ptr().cast::<i32>(), elements.len()) };
        let decoding = Decoding { is_unsigned: true, ..Decoding::default() };
        Ok(View { decoding, ..View::strided(bits, shape, strides, offset)? })
    }

    /// The elements at `first + Σ position[d] * strides[d]`.
    ///
    /// # Safety
    /// Each of them must be valid, and must not change, for `'a`.
    #[cfg(feature = "ndarray")]
    pub(super) unsafe fn from_raw<T: Element>(
        first: *const T,
        shape: &[usize],
        strides: &[isize],
    ) -> Result<View<'a>> {
        checked_type(T::DTYPE, shape).map_err(|error| error.named("View::try_from"))?;
        let (mut lowest, mut decoding) = (first, Decoding::default());
        for (dim, (&size, &stride)) in shape.iter().zip(strides).enumerate() {
            if size > 1 && stride < 0 && !shape.contains(&0) {
                lowest = lowest.wrapping_offset(stride * (size as isize - 1));
                decoding.reversed |= 1 << dim;
            }
        }
        let used =
            |(&size, stride): (&usize, &isize)| if size > 1 { stride.unsigned_abs() } else { 0 };
        let strides = shape.iter().zip(strides).map(used).collect();
        // SAFETY: these are the same elements, and the view keeps the array within `'a`.
        let array = unsafe { Array::borrowed(lowest.cast(), T::DTYPE, shape.into(), strides) };
        Ok(View { decoding, ..View::of(array) })
    }

    fn of(array: Array) -> View<'a> {
        View { array, decoding: Decoding::default(), is_tracked: false, borrow: PhantomData }
    }

    /// Sets whether [`forward`](super::Function::forward) prepares a gradient for this view. By default it
    /// does not.
    pub fn tracked(self, is_tracked: bool) -> View<'a> {
        View { is_tracked, ..self }
    }

    pub(super) fn is_tracked(&self) -> bool {
        self.is_tracked
    }

    /// The tensor that a program takes. It must go to nothing but a compiled program, and be dropped before
    /// this view is.
    pub(super) fn leaf(&self) -> Tensor {
        Tensor::from_array(self.array.clone(), BORROWED).frozen(!self.is_tracked)
    }
}

/// An array on `elements`, which it must not outlive.
fn whole<T: Element>(elements: &[T]) -> Array {
    let [dims, strides] = [elements.len(), 1].map(|only| Dims::from_elem(only, 1));
    // SAFETY: they are the elements of a slice, which each caller puts in a view of the same lifetime.
    unsafe { Array::borrowed(elements.as_ptr().cast(), T::DTYPE, dims, strides) }
}

impl Decoding {
    /// The type of what [`Decoding::apply`] gives.
    pub fn ty(self, array: &Array) -> Type {
        Type { dtype: if self.is_unsigned { DType::I64 } else { array.dtype() }, ..array.ty() }
    }

    pub fn apply(self, leaf: &Tensor) -> Result<Tensor> {
        let x = match self.reversed {
            0 => leaf.clone(),
            dims => FlipDims(dims).call([leaf])?.remove(0),
        };
        if self.is_unsigned { x.to(DType::I64)?.bitwise_and(i64::from(u32::MAX)) } else { Ok(x) }
    }
}

/// Flips the dims that run backwards through memory. Their gradient is wanted in the view's order, so the
/// backward does not flip it.
struct FlipDims(u32);

impl CustomOp for FlipDims {
    fn forward(&self, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        let dims: Vec<_> = (0..u32::BITS.into()).filter(|dim| self.0 >> dim & 1 == 1).collect();
        Ok(vec![inputs[0].flip(&dims)?])
    }

    fn backward(&self, _: &Context, grads: &[Tensor]) -> Result<Vec<Option<Tensor>>> {
        Ok(vec![Some(grads[0].clone())])
    }
}

impl<'a> ViewMut<'a> {
    /// All of `elements`. They must be as many as the result has.
    pub fn new<T: Element>(elements: &'a mut [T]) -> ViewMut<'a> {
        let (start, len) = (elements.as_mut_ptr().cast(), elements.len());
        ViewMut { start, len, dtype: T::DTYPE, shape: None, borrow: PhantomData }
    }

    /// Arrays for `buffers` to take results of these `types`, which are called `what`. They must be dropped
    /// before the buffers are used again.
    pub(super) fn lend_all(
        buffers: &mut [ViewMut],
        types: &[(DType, Dims)],
        what: &str,
    ) -> Result<SmallVec<[Array; 2]>> {
        let (given, wanted) = (buffers.len(), types.len());
        ensure!(given == wanted, Argument, "there are {given} buffers for {wanted} {what}s");
        let lend = |(number, (buffer, (dtype, shape))): (usize, (&mut ViewMut, &(DType, Dims)))| {
            let misfit =
                || format!("{what} {number} is {dtype}{shape:?}, but its buffer is {buffer:?}");
            ensure!(buffer.dtype == *dtype, DType, "{}", misfit());
            let fits = buffer.len == shape.iter().product::<usize>()
                && buffer.shape.as_ref().is_none_or(|own| own[..] == shape[..]);
            ensure!(fits, Shape, "{}", misfit());
            // SAFETY: they are the elements of a slice that is borrowed mutably.
            Ok(unsafe { Array::writable(buffer.start, *dtype, buffer.len) })
        };
        buffers.iter_mut().zip(types).enumerate().map(lend).collect()
    }
}

/// Shows the type.
impl fmt::Debug for View<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "View({})", self.array.ty())
    }
}

/// Shows the type.
impl fmt::Debug for ViewMut<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{:?}", self.dtype, self.shape.as_deref().unwrap_or(&[self.len]))
    }
}
