//! The buffers of a run that come as arrays: its inputs, and what its opaque calls return.

use std::collections::BTreeMap;

use crate::error::Result;
use crate::lower::plan::{BufferId, OpaqueCall};
use crate::runtime::device::Device;
use crate::runtime::foreign::{Foreign, Outcome};
use crate::runtime::memory::{Array, Patch};

pub(super) struct Given<'a> {
    inputs: &'a mut [Array],
    returned: BTreeMap<BufferId, Array>,
    /// For the result of each patch in place, the buffer whose array it lives in.
    holders: BTreeMap<BufferId, BufferId>,
    /// The buffers that were patched in place, oldest first, each with its old rows.
    journal: Vec<(BufferId, Patch)>,
}

impl<'a> Given<'a> {
    pub fn new(inputs: &'a mut [Array]) -> Given<'a> {
        Given { inputs, returned: BTreeMap::new(), holders: BTreeMap::new(), journal: Vec::new() }
    }

    /// The array of `buffer`. That of a patch's result has the dims of its base.
    pub fn get(&self, buffer: BufferId) -> &Array {
        let holder = self.holder(buffer);
        self.inputs.get(holder).unwrap_or_else(|| &self.returned[&holder])
    }

    pub fn inputs(&self) -> &[Array] {
        self.inputs
    }

    /// Makes the call of `step` on `device`, and keeps what it returns.
    pub fn call(
        &mut self,
        step: &OpaqueCall,
        operands: Vec<Array>,
        symbols: &[i64],
        device: Device,
    ) -> Result<()> {
        let mut in_place = Vec::new();
        let outcomes = Foreign::call(&step.call, &operands, symbols, device)?;
        for (&result, outcome) in step.results.iter().zip(outcomes) {
            match outcome {
                Outcome::Patched(operand, patch)
                    if step.donated.contains(&step.operands[operand].view.buffer) =>
                {
                    in_place.push((step.operands[operand].view.buffer, patch, result));
                }
                outcome => _ = self.returned.insert(result, outcome.whole(&operands)?),
            }
        }
        // The operands share the buffers that are about to be patched, which would then be copied.
        drop(operands);
        in_place.into_iter().try_for_each(|(base, patch, result)| self.patch(base, patch, result))
    }

    /// Makes `result` from the whole of the row-major `base`, which is used up.
    fn patch(&mut self, base: BufferId, mut patch: Patch, result: BufferId) -> Result<()> {
        let holder = self.holder(base);
        self.swap(holder, &mut patch)?;
        self.holders.insert(result, holder);
        self.journal.push((holder, patch));
        Ok(())
    }

    /// Gives the inputs back what they held before any patch.
    pub fn undo(&mut self) -> Result<()> {
        while let Some((holder, mut old_rows)) = self.journal.pop() {
            self.swap(holder, &mut old_rows)?;
        }
        Ok(())
    }

    fn holder(&self, buffer: BufferId) -> BufferId {
        self.holders.get(&buffer).copied().unwrap_or(buffer)
    }

    fn swap(&mut self, holder: BufferId, patch: &mut Patch) -> Result<()> {
        let array = self.inputs.get_mut(holder).or(self.returned.get_mut(&holder));
        patch.swap(array.expect("it was given"))
    }
}
