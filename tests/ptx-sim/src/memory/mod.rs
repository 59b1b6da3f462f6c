//! State spaces, as regions far apart.
//!
//! The high bits of an address number a slot, and a slot holds one allocation or variable. So a
//! lookup is a shift, and an access that runs off one region does not land in the next.

mod clock;
mod history;
mod region;

use std::fmt;

pub(crate) use clock::{Clock, Thread};
pub(crate) use history::Access;
pub(crate) use region::Region;

use crate::error::{Error, ErrorKind, Result};
use crate::module::Variable;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Space {
    Param,
    Global,
    Shared,
    Local,
    Const,
}

impl Space {
    pub const NAMES: [(&str, Space); 5] = [
        ("param", Space::Param),
        ("global", Space::Global),
        ("shared", Space::Shared),
        ("local", Space::Local),
        ("const", Space::Const),
    ];

    /// Whether one thread can see what another stores.
    pub fn is_contended(self) -> bool {
        matches!(self, Space::Global | Space::Shared)
    }

    /// The address of the region numbered `index`, if the space has room for it. It is an odd
    /// multiple of `align`, so that a kernel cannot count on more than it was promised.
    pub fn place(self, index: usize, bytes: usize, align: usize) -> Result<u64> {
        let (slot, address_bits) = (index as u64 + 1, if self == Space::Global { 63 } else { 31 });
        let quarter = 1 << (self.slot_bits() - 2);
        if slot >> (address_bits - self.slot_bits()) != 0 || bytes.max(align) as u64 > quarter {
            let reason = format!("{self} memory has no room for {bytes} more bytes");
            return Err(ErrorKind::OutOfMemory.because(reason));
        }
        Ok((slot << self.slot_bits()) + 2 * quarter - align as u64)
    }

    /// Addresses outside global memory must fit in 32 bits.
    fn slot_bits(self) -> u32 {
        if self == Space::Global { 40 } else { 21 }
    }

    fn index(self, address: u64) -> usize {
        ((address >> self.slot_bits()) as usize).wrapping_sub(1)
    }
}

impl fmt::Display for Space {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(Space::NAMES[*self as usize].0)
    }
}

/// What one thread's access covers: a power of two of bytes, up to [`Span::MAX_BYTES`].
#[derive(Clone, Copy)]
pub(crate) struct Span {
    pub space: Space,
    pub address: u64,
    pub bytes: usize,
}

impl Span {
    pub const MAX_BYTES: usize = 16;
}

/// The contents of one state space.
pub(crate) struct Memory {
    space: Space,
    /// `None` once freed.
    regions: Vec<Option<Box<Region>>>,
}

impl Memory {
    pub fn new(space: Space) -> Memory {
        Memory { space, regions: Vec::new() }
    }

    pub fn insert(
        &mut self,
        name: Option<&str>,
        bytes: usize,
        align: usize,
    ) -> Result<&mut Region> {
        let start = self.space.place(self.regions.len(), bytes, align)?;
        let slot = self.regions.push_mut(None);
        Ok(slot.insert(Box::new(Region::new(name, start, bytes))))
    }

    /// Returns the variable's address.
    pub fn declare(&mut self, variable: &Variable, dynamic_bytes: usize) -> Result<u64> {
        let bytes = variable.bytes.unwrap_or(dynamic_bytes);
        let region = self.insert(Some(&variable.name), bytes, variable.align)?;
        region.write(0, &variable.initial);
        Ok(region.start)
    }

    pub fn remove(&mut self, address: u64) {
        self.regions[self.space.index(address)] = None;
    }

    pub fn regions(&mut self) -> impl Iterator<Item = &mut Region> {
        self.regions.iter_mut().filter_map(Option::as_deref_mut)
    }

    /// The region that holds all `bytes` bytes from `address`, and their offset in it.
    #[inline]
    pub fn locate(&mut self, address: u64, bytes: usize) -> Result<(&mut Region, usize)> {
        let space = self.space;
        match self.regions.get_mut(space.index(address)) {
            Some(Some(region)) => {
                let offset = address.wrapping_sub(region.start) as usize;
                match offset.checked_add(bytes) {
                    Some(end) if end <= region.len() => Ok((region, offset)),
                    _ => Err(outside(region, offset, bytes)),
                }
            }
            Some(None) => Err(ErrorKind::UseAfterFree.because(format!("{address:#x} was freed"))),
            None => {
                let reason = format!("there is no {space} memory at {address:#x}");
                Err(ErrorKind::OutOfBounds.because(reason))
            }
        }
    }
}

#[cold]
fn outside(region: &Region, offset: usize, bytes: usize) -> Error {
    let (offset, len) = (offset as isize, region.len());
    let reason = format!("{bytes} bytes at offset {offset} are outside the {len} of {region}");
    ErrorKind::OutOfBounds.because(reason)
}
