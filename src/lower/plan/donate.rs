//! Finding the patches that need no copy, and the outputs that need no memory of their own.

use std::collections::{BTreeMap, BTreeSet};

use super::{BufferId, OpaqueCall, Plan, Reuse, Step};
use crate::lower::loops::Index;
use crate::runtime::foreign::Foreign;
use crate::runtime::memory::{Array, Layout};

impl Plan {
    /// Lets each opaque call patch in place the inputs, and the results of other calls, that nothing
    /// needs after it.
    pub fn donate(&mut self) {
        let last_steps = self.last_steps();
        let mut is_array = vec![false; self.buffers.len()];
        for (input, (_, layout)) in self.interface.inputs.iter().enumerate() {
            is_array[input] = *layout == Layout::RowMajor;
        }
        for number in 0..self.steps.len() {
            let Step::Call(call) = &self.steps[number] else { continue };
            call.results.iter().for_each(|&buffer| is_array[buffer] = true);
            let mut donated = self.wholly_patched(call);
            donated.retain(|&buffer| is_array[buffer] && last_steps[buffer] == number);
            if let Step::Call(call) = &mut self.steps[number] {
                call.donated = donated;
            }
        }
    }

    /// Lets outputs take the memory of inputs, once nothing can fail: an error must leave those whole.
    pub fn recycle(&mut self) {
        let is_output: BTreeSet<_> = self.results.iter().map(|&(buffer, _)| buffer).collect();
        // A callee may have kept what it was lent.
        let lent = self.calls().flat_map(OpaqueCall::buffers);
        let taken: BTreeSet<_> =
            lent.chain(self.overwritten.iter().map(|own| own.view.buffer)).collect();
        let is_spare = |buffer: &BufferId| {
            matches!(self.interface.inputs.get(*buffer), Some((_, Layout::RowMajor)))
                && !taken.contains(buffer)
        };
        let can_fail = |step: &Step| match step {
            Step::Launch(launch) => self.kernels[launch.kernel].has_checks(),
            Step::Loop(own) => own.can_fail(),
            _ => matches!(step, Step::Call(_)),
        };
        let safe = self.steps.iter().rev().take_while(|step| !step.parts().any(can_fail));
        let reuses = safe.flat_map(|step| step.reuses()).filter(|own| is_output.contains(&own.new));
        let spare = |Reuse { new, old }: &Reuse| Reuse {
            new: *new,
            old: old.iter().copied().filter(is_spare).collect(),
        };
        self.recycling = reuses.map(spare).filter(|own| !own.old.is_empty()).collect();
    }

    /// Maps each output that gets the memory of one of `inputs` to that input, which must be alone on its
    /// buffer and accepted by `suits`.
    pub fn recycled(
        &self,
        inputs: &mut [Array],
        suits: impl Fn(&Array) -> bool,
    ) -> BTreeMap<BufferId, BufferId> {
        let (mut recycled, mut taken) = (BTreeMap::new(), BTreeSet::new());
        for Reuse { new, old } in &self.recycling {
            let is_spare = |input: &mut Array| input.is_exclusive() && suits(input);
            let spare =
                old.iter().find(|&&input| is_spare(&mut inputs[input]) && taken.insert(input));
            recycled.extend(spare.map(|&input| (*new, input)));
        }
        recycled
    }

    /// The buffers that are overwritten, recycled or patched in place.
    pub fn used_up(&self) -> BTreeSet<BufferId> {
        let windows = self.overwritten.iter().map(|window| &window.view.buffer);
        let recycled = self.recycling.iter().flat_map(|reuse| &reuse.old);
        let donated = self.calls().flat_map(|call| &call.donated);
        windows.chain(recycled).chain(donated).copied().collect()
    }

    /// The buffers of which `call` patches one view only, which covers the whole buffer.
    fn wholly_patched(&self, call: &OpaqueCall) -> Vec<BufferId> {
        let patches = call.call.handler::<Foreign>().map_or(&[][..], |foreign| &foreign.patches);
        let windows = || patches.iter().filter_map(|&(_, operand)| call.operands.get(operand));
        let whole = windows().filter(|window| {
            let buffer = window.view.buffer;
            window.extents.iter().product::<Index>() == self.buffers[buffer].len
                && windows().filter(|other| other.view.buffer == buffer).count() == 1
        });
        whole.map(|window| window.view.buffer).collect()
    }
}
