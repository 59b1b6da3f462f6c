//! The memory that a lazy value keeps alive beyond its own elements.

use rustc_hash::FxHashSet;

use super::clock::{OP_BYTES, bytes_of};
use super::{LazyValue, Progress, row_major};
use crate::error::Result;
use crate::runtime::lock;
use crate::runtime::memory::Array;

/// Fewer bytes than this are not worth running a program for.
const NEGLIGIBLE_BYTES: u64 = 4096;

impl LazyValue {
    /// Whether this value waits for others, or is a small part of a buffer. A host's memory must not be
    /// read once its call is over, so a value that waits for that does not count.
    pub fn may_pin(&self) -> bool {
        match &*lock(&self.0.state) {
            Progress::Pending(recipe) => !recipe.operands.is_empty() && !recipe.reads_borrowed,
            Progress::Known(array) => is_small_part(array),
            Progress::Lent => false,
        }
    }

    /// An equal lazy value that keeps about its own size alive.
    pub fn unpinned(&self) -> Result<LazyValue> {
        let limit = bytes_of(self.ty()) + NEGLIGIBLE_BYTES;
        if !self.pins_more_than(limit) || !is_small_part(&self.array()?) {
            return Ok(self.clone());
        }
        let dense = row_major(self)?.array()?;
        Ok(LazyValue::placed(dense.copied(dense.gpu())?, self.placement()))
    }

    fn pins_more_than(&self, limit: u64) -> bool {
        let (mut unseen, mut seen, mut bytes) = (vec![self.clone()], FxHashSet::default(), 0);
        while let Some(lazy) = unseen.pop().filter(|_| bytes <= limit) {
            if !seen.insert(lazy.identity()) {
                continue;
            }
            bytes += OP_BYTES;
            match &*lock(&lazy.0.state) {
                Progress::Known(array) => bytes += array.buffer_bytes() as u64,
                Progress::Pending(recipe) => unseen.extend(recipe.operands.iter().cloned()),
                Progress::Lent => {}
            }
        }
        bytes > limit
    }
}

fn is_small_part(array: &Array) -> bool {
    array.buffer_bytes() as u64 > 2 * array.bytes() as u64 + NEGLIGIBLE_BYTES
}
