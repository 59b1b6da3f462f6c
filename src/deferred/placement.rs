//! Which device each term is on: see [`crate::device`].
//!
//! A term's placement never changes. Its array may still lie elsewhere, if it was computed along with
//! other work; whatever reads it then fetches it.

use cranegrad_ir::{Op, Type};

use super::{State, Term, pending, row_major};
use crate::device::Device;
use crate::driver::Gpu;
use crate::error::Result;
use crate::memory::Array;

/// The placement of a value of the type `ty` that is computed or stored on `device`.
pub(super) fn of(ty: &Type, device: Option<Device>) -> Option<Device> {
    device.filter(|&device| device != Device::Cpu || ty.rank() > 0)
}

impl Term {
    /// For data that goes wherever it is used.
    pub fn unplaced(array: Array) -> Term {
        Term::placed(array, None)
    }

    /// For data that takes the place of a term with this `placement`.
    pub fn placed(array: Array, placement: Option<Device>) -> Term {
        Term::new(array.ty(), placement, State::Known(array))
    }

    pub fn placement(&self) -> Option<Device> {
        self.0.placement
    }

    /// The placement of what is computed from `terms`.
    pub fn common_placement<'a>(
        terms: impl IntoIterator<Item = &'a Term>,
    ) -> Result<Option<Device>> {
        Device::common(terms.into_iter().map(Term::placement))
    }

    /// This term, to take the place of one with that `placement`: a tensor stays on its device.
    pub fn kept_on(self, placement: Option<Device>) -> Result<Term> {
        match (self.placement(), Device::common([placement, self.placement()])?) {
            (None, Some(device)) => moved(&self, device),
            _ => Ok(self),
        }
    }
}

/// A row-major term on `device` that equals `term`. What could go anywhere is made there later.
pub(crate) fn moved(term: &Term, device: Device) -> Result<Term> {
    Gpu::of(device)?;
    match term.placement() {
        None => {
            pending(&None, &Op::Copy, std::slice::from_ref(term), term.ty().clone(), Some(device))
        }
        Some(_) => row_major(term)?.array()?.to(device).map(Term::known),
    }
}
