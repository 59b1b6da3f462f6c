//! Storage, and views of it: what gives `write` its meaning.

use std::cell::RefCell;
use std::collections::HashSet;
use std::rc::Rc;

use super::{InterpretError, Literal, Result};
use crate::{DType, Need, Scalar};

/// A value of a running graph: some elements of a storage, which other values may share.
#[derive(Clone)]
pub(super) struct Reference {
    storage: Rc<RefCell<Literal>>,
    /// Where each element is in the storage, or `None` if this is the whole storage in its own order.
    offsets: Option<Literal>,
}

impl Reference {
    pub fn fresh(literal: Literal) -> Reference {
        Reference { storage: Rc::new(RefCell::new(literal)), offsets: None }
    }

    /// The view that `rearrange` makes of this value, by rearranging the array of its offsets.
    pub fn view(&self, rearrange: impl FnOnce(Literal) -> Result<Literal>) -> Result<Reference> {
        Ok(Reference { storage: self.storage.clone(), offsets: Some(rearrange(self.offsets()?)?) })
    }

    pub fn read(&self) -> Result<Literal> {
        let storage = self.storage.borrow();
        let Some(offsets) = &self.offsets else { return Ok(storage.clone()) };
        let elements = each(offsets).map(|offset| storage.elements()[offset]);
        Literal::new(storage.dtype(), offsets.dims(), elements)
    }

    /// Overwrites these elements, on behalf of the operation `op`.
    pub fn write(&self, values: &Literal, op: &str) -> Result<()> {
        let offsets = self.offsets()?;
        if each(&offsets).collect::<HashSet<_>>().len() < offsets.elements().len() {
            return Err(InterpretError::Overlap { op: op.into() });
        }
        let mut storage = self.storage.borrow_mut();
        let elements = storage.elements_mut();
        each(&offsets).zip(values.elements()).for_each(|(offset, &value)| elements[offset] = value);
        Ok(())
    }

    /// Whether the elements lie as `need` asks.
    pub fn meets(&self, need: Need) -> Result<bool> {
        let offsets = self.offsets()?;
        let Some(first) = offsets.elements().first() else { return Ok(true) };
        let distance = |n: usize| offsets.elements()[n].to_i64() - first.to_i64();
        let dims = offsets.dims();
        let stride = |dim: usize| match dims[dim + 1..].iter().product::<usize>() {
            _ if dims[dim] == 1 => 0,
            step if need == Need::Strided => distance(step).max(0),
            step => step as i64,
        };
        let mut is_regular = true;
        offsets.for_each(|at, offset| {
            let expected: i64 = at.iter().enumerate().map(|(dim, &i)| i as i64 * stride(dim)).sum();
            is_regular &= offset.to_i64() - first.to_i64() == expected;
            Ok(())
        })?;
        Ok(is_regular)
    }

    fn offsets(&self) -> Result<Literal> {
        let storage = self.storage.borrow();
        let in_order = (0..storage.elements().len() as i64).map(Scalar::Int);
        self.offsets.clone().map_or_else(|| Literal::new(DType::I64, storage.dims(), in_order), Ok)
    }
}

pub(super) fn read_all(values: &[Reference]) -> Result<Vec<Literal>> {
    values.iter().map(Reference::read).collect()
}

fn each(offsets: &Literal) -> impl Iterator<Item = usize> {
    offsets.elements().iter().map(|offset| offset.to_i64() as usize)
}
