//! The interpreter's arrays.

use std::sync::Arc;

use super::{InterpretError, Result};
use crate::{DType, Scalar};

/// A concrete array, in row-major order. Every element is exactly representable in its dtype.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Literal {
    dtype: DType,
    dims: Vec<usize>,
    elements: Arc<Vec<Scalar>>,
}

impl Literal {
    /// An array of the given elements, each converted to `dtype`.
    pub fn new(
        dtype: DType,
        dims: &[usize],
        elements: impl IntoIterator<Item = Scalar>,
    ) -> Result<Literal> {
        let miscount = || InterpretError::Inputs(format!("wrong number of elements for {dims:?}"));
        let mut elements = elements.into_iter();
        let literal = Literal::from_fn(dtype, dims, |_| elements.next().ok_or_else(miscount))?;
        if elements.next().is_some() { Err(miscount()) } else { Ok(literal) }
    }

    /// The type of each element.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The size of each dim.
    pub fn dims(&self) -> &[usize] {
        &self.dims
    }

    /// The elements, in row-major order.
    pub fn elements(&self) -> &[Scalar] {
        &self.elements
    }

    pub(super) fn from_fn(
        dtype: DType,
        dims: &[usize],
        mut element: impl FnMut(&[usize]) -> Result<Scalar>,
    ) -> Result<Literal> {
        let count = dims.iter().fold(1_usize, |count, &size| count.saturating_mul(size));
        let mut elements = Vec::new();
        elements.try_reserve_exact(count).map_err(|_| InterpretError::OutOfMemory(count))?;
        for_each_position(dims, |at| {
            elements.push(element(at)?.convert(dtype));
            Ok(())
        })?;
        Ok(Literal { dtype, dims: dims.to_vec(), elements: Arc::new(elements) })
    }

    /// Position `number` of dim 0, without that dim.
    pub(super) fn row(&self, number: usize) -> Result<Literal> {
        let len = self.dims[1..].iter().product();
        let elements = &self.elements[number * len..][..len];
        Literal::new(self.dtype, &self.dims[1..], elements.iter().copied())
    }

    pub(super) fn elements_mut(&mut self) -> &mut [Scalar] {
        Arc::make_mut(&mut self.elements).as_mut_slice()
    }

    pub(super) fn at(&self, position: &[usize]) -> Scalar {
        self.elements[self.offset(position)]
    }

    /// Visits each position and its element, in row-major order.
    pub(super) fn for_each(
        &self,
        mut visit: impl FnMut(&[usize], Scalar) -> Result<()>,
    ) -> Result<()> {
        for_each_position(&self.dims, |at| visit(at, self.at(at)))
    }

    /// Changes one element, and does not round it: the array must be [`Literal::rounded`] at the end.
    pub(super) fn update(&mut self, position: &[usize], change: impl FnOnce(Scalar) -> Scalar) {
        let offset = self.offset(position);
        let element = &mut self.elements_mut()[offset];
        *element = change(*element);
    }

    pub(super) fn rounded(&self) -> Result<Literal> {
        Literal::new(self.dtype, &self.dims, self.elements.iter().copied())
    }

    fn offset(&self, position: &[usize]) -> usize {
        position.iter().zip(&self.dims).fold(0, |offset, (i, size)| offset * size + i)
    }
}

fn for_each_position(dims: &[usize], mut visit: impl FnMut(&[usize]) -> Result<()>) -> Result<()> {
    if dims.contains(&0) {
        return Ok(());
    }
    let mut at = vec![0; dims.len()];
    loop {
        visit(&at)?;
        let Some(dim) = (0..dims.len()).rfind(|&dim| at[dim] + 1 < dims[dim]) else {
            return Ok(());
        };
        at[dim] += 1;
        at[dim + 1..].fill(0);
    }
}
