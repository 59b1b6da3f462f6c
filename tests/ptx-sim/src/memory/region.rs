//! One allocation or variable, which knows which of its bytes have been written.

use std::fmt;

use super::history::History;
use crate::error::{Error, ErrorKind, Result};

/// Offsets come from [`Memory::locate`](super::Memory::locate), which has checked them.
#[derive(Default)]
pub(crate) struct Region {
    /// `None` for an allocation.
    pub name: Option<String>,
    pub start: u64,
    pub history: History,
    bytes: Vec<u8>,
    written: Vec<bool>,
}

impl Region {
    pub fn new(name: Option<&str>, start: u64, len: usize) -> Region {
        let (name, history) = (name.map(str::to_owned), History::default());
        Region { name, start, history, bytes: vec![0; len], written: vec![false; len] }
    }

    pub fn len(&self) -> usize {
        self.bytes.len()
    }

    #[inline]
    pub fn read(&self, offset: usize, len: usize) -> Result<&[u8]> {
        match self.written[offset..][..len].iter().position(|written| !written) {
            None => Ok(&self.bytes[offset..][..len]),
            Some(index) => Err(self.unwritten(offset + index)),
        }
    }

    #[inline]
    pub fn write(&mut self, offset: usize, bytes: &[u8]) {
        self.bytes[offset..][..bytes.len()].copy_from_slice(bytes);
        self.written[offset..][..bytes.len()].fill(true);
    }

    /// As [`Region::read`], for one thread's access.
    #[inline]
    pub fn load(&self, offset: usize, len: usize) -> Result<u128> {
        // A word is by far the most common, and its constant length saves a call to `memcpy`.
        let mut value = [0; 16];
        match len {
            4 => value[..4].copy_from_slice(self.read(offset, 4)?),
            _ => value[..len].copy_from_slice(self.read(offset, len)?),
        }
        Ok(u128::from_le_bytes(value))
    }

    #[inline]
    pub fn store(&mut self, offset: usize, len: usize, value: u128) {
        match len {
            4 => self.write(offset, &value.to_le_bytes()[..4]),
            _ => self.write(offset, &value.to_le_bytes()[..len]),
        }
    }

    pub fn fill(&mut self, offset: usize, value: u8, len: usize) {
        self.bytes[offset..][..len].fill(value);
        self.written[offset..][..len].fill(true);
    }

    pub fn forget(&mut self, offset: usize, len: usize) {
        self.written[offset..][..len].fill(false);
    }

    /// A copy of some bytes, written or not.
    pub fn cut(&self, offset: usize, len: usize) -> Region {
        let (bytes, written) = (&self.bytes[offset..][..len], &self.written[offset..][..len]);
        Region { bytes: bytes.to_vec(), written: written.to_vec(), ..Region::default() }
    }

    pub fn paste(&mut self, offset: usize, piece: &Region) {
        self.bytes[offset..][..piece.len()].copy_from_slice(&piece.bytes);
        self.written[offset..][..piece.len()].copy_from_slice(&piece.written);
    }

    #[cold]
    fn unwritten(&self, offset: usize) -> Error {
        ErrorKind::UnwrittenMemory.because(format!("byte {offset} of {self} is unwritten"))
    }
}

impl fmt::Display for Region {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match &self.name {
            Some(name) => write!(f, "`{name}`"),
            None => write!(f, "the allocation at {:#x}", self.start),
        }
    }
}
