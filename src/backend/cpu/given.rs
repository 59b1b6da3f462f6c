//! The buffers of a run that come as arrays: its inputs, and what its opaque calls return.

use std::collections::BTreeMap;

use crate::error::Result;
use crate::lower::plan::BufferId;
use crate::runtime::memory::{Array, Dims, Patch};

pub(super) struct Given<'a> {
    inputs: &'a mut [Array],
    returned: BTreeMap<BufferId, Array>,
    /// The patches that were made in place, oldest first.
    journal: Vec<Entry>,
}

struct Entry {
    base: BufferId,
    base_dims: Dims,
    result: BufferId,
    old_rows: Patch,
}

impl<'a> Given<'a> {
    pub fn new(inputs: &'a mut [Array]) -> Given<'a> {
        Given { inputs, returned: BTreeMap::new(), journal: Vec::new() }
    }

    pub fn get(&self, buffer: BufferId) -> &Array {
        self.inputs.get(buffer).unwrap_or_else(|| &self.returned[&buffer])
    }

    /// Gives what `buffer` held before, if anything.
    pub fn put(&mut self, buffer: BufferId, array: Array) -> Option<Array> {
        match self.inputs.get_mut(buffer) {
            Some(input) => Some(std::mem::replace(input, array)),
            None => self.returned.insert(buffer, array),
        }
    }

    /// Makes `result` from the whole of the row-major `base`, seen with these `dims`, which is used up.
    pub fn patch(
        &mut self,
        base: BufferId,
        dims: Dims,
        mut patch: Patch,
        result: BufferId,
    ) -> Result<()> {
        let base_dims = self.get(base).dims().into();
        self.transfer(base, &mut patch, result, dims)?;
        self.journal.push(Entry { base, base_dims, result, old_rows: patch });
        Ok(())
    }

    /// Gives the inputs back what they held before any patch.
    pub fn undo(mut self) -> Result<()> {
        while let Some(Entry { base, base_dims, result, mut old_rows }) = self.journal.pop() {
            self.transfer(result, &mut old_rows, base, base_dims)?;
        }
        Ok(())
    }

    fn transfer(
        &mut self,
        from: BufferId,
        patch: &mut Patch,
        to: BufferId,
        dims: Dims,
    ) -> Result<()> {
        let placeholder = patch.arrays()[0].clone();
        let mut array = self.put(from, placeholder).expect("it was given");
        let outcome = patch.swap(&mut array);
        match outcome {
            Ok(()) => self.put(to, array.reshaped(dims).expect("as many elements")),
            Err(_) => self.put(from, array),
        };
        outcome
    }
}
