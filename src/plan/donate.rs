//! Finding the patches that need no copy.

use super::{BufferId, Foreign, Opaque, Plan, Step};
use crate::loops::Index;
use crate::memory::Layout;

impl Plan {
    /// Lets each opaque call patch in place the inputs, and the results of other calls, that nothing
    /// needs after it.
    pub fn donate(&mut self) {
        let mut last_steps = vec![0; self.buffers.len()];
        for (number, step) in self.steps.iter().enumerate() {
            step.buffers().into_iter().for_each(|buffer| last_steps[buffer] = number);
        }
        self.results.iter().for_each(|&(buffer, _)| last_steps[buffer] = usize::MAX);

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

    /// The buffers that `call` gives one patch of, and that for the whole buffer.
    fn wholly_patched(&self, call: &Opaque) -> Vec<BufferId> {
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
