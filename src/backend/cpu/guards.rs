//! Checked runs. Sanitizers do not see into generated code, so this looks at what it leaves behind.
//!
//! Each buffer lies between two margins of poison, and holds poison until its first step. The arena
//! is planned as in any run, so a buffer that is reused too early loses its values at once.

use super::run::RunContext;
use super::schedule::Schedule;
use crate::error::{Result, ensure};
use crate::lower::plan::{Home, Plan, Reuse, Step};
use crate::runtime::memory::POISON;

/// More than a kernel stores in one unrolled iteration, and a whole number of cache lines.
pub(super) const MARGIN: usize = 256;

#[derive(Clone)]
pub(super) struct Guards {
    /// For each buffer that has margins, its size and whether it is still to be poisoned.
    buffers: Vec<Option<(usize, bool)>>,
}

impl Guards {
    /// For a run whose inputs lie between margins, and span these numbers of bytes. A loop's have none.
    pub fn new(plan: &Plan, schedule: &Schedule, input_bytes: &[usize]) -> Result<Guards> {
        let entry = |(buffer, home): (usize, &Home)| {
            Ok(match home {
                Home::Input => input_bytes.get(buffer).map(|&bytes| (bytes, false)),
                Home::Own(_) | Home::Arena(_) => {
                    Some((plan.buffers[buffer].bytes(&schedule.symbols)?, true))
                }
                Home::Returned | Home::Nowhere => None,
            })
        };
        let buffers = schedule.arena.homes.iter().enumerate().map(entry).collect::<Result<_>>()?;
        Ok(Guards { buffers })
    }

    /// Poisons the scratch, and the buffers that `step` is the first to touch.
    ///
    /// # Safety
    /// The context must be that of the run, and no step may be running.
    pub unsafe fn before(&mut self, step: &Step, context: &RunContext) {
        let addresses = context.addresses;
        let lies_over =
            |own: &&Reuse| own.old.iter().any(|&old| addresses.get(old) == addresses.get(own.new));
        for Reuse { new, .. } in step.reuses().iter().filter(lies_over) {
            if let Some((_, is_fresh)) = &mut self.buffers[*new] {
                *is_fresh = false;
            }
        }
        for buffer in step.buffers() {
            if let Some((bytes, is_fresh @ true)) = &mut self.buffers[buffer] {
                *is_fresh = false;
                // SAFETY: the buffer's home includes its margins, and holds nothing yet.
                unsafe {
                    addresses.get(buffer).sub(MARGIN).write_bytes(POISON, *bytes + 2 * MARGIN)
                };
            }
        }
        // SAFETY: the scratch has that size, and carries nothing from step to step.
        unsafe {
            context
                .scratch(0)
                .write_bytes(POISON, context.workers.members() * context.schedule.scratch_bytes)
        };
    }

    /// Checks the margins of all that `step` has touched.
    ///
    /// # Safety
    /// [`Guards::before`] must have come before the step, and its contract applies.
    pub unsafe fn after(&self, step: &Step, context: &RunContext) -> Result<()> {
        // SAFETY: each address that this is given starts a margin, which has been poisoned.
        let is_intact = |start: *mut u8| unsafe { std::slice::from_raw_parts(start, MARGIN) } == [POISON; MARGIN];
        let name = match step {
            Step::Launch(_) | Step::Composite(_) => format!("the kernel of {}", step.provenance()),
            Step::Matmul(_) | Step::TiledGroup(_) => "a matrix product".into(),
            Step::Loop(_) | Step::Call(_) => step.provenance().to_string(),
        };
        for buffer in step.buffers() {
            let (Some((bytes, _)), start) = (self.buffers[buffer], context.addresses.get(buffer))
            else {
                continue;
            };
            let (before, past) = (start.wrapping_sub(MARGIN), start.wrapping_add(bytes));
            ensure!(is_intact(before), Internal, "{name} wrote before buffer {buffer}");
            ensure!(is_intact(past), Internal, "{name} wrote past buffer {buffer}");
        }
        for worker in 1..=context.workers.members() {
            let past = context.scratch(worker).wrapping_sub(MARGIN);
            ensure!(is_intact(past), Internal, "{name} wrote past its scratch");
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use cranegrad_ir::Graph;

    use super::super::{Executable, Machine};
    use crate::DType;
    use crate::lower::fusion;
    use crate::lower::plan::Interface;
    use crate::lower::thresholds::Thresholds;
    use crate::runtime::memory::{Array, Layout};

    /// Negates 5 floats, in a plan that takes its result's buffer to hold `planned` of them.
    fn negated(planned: i64) -> crate::Result<Vec<Array>> {
        let graph: Graph =
            "cranegrad-ir 1 graph(%x: f32[5]) { %y: f32[5] = neg %x return %y }".parse().unwrap();
        let interface = Interface::of(&graph, &[Layout::RowMajor]);
        let target = crate::backend::cpu_target(Thresholds::REAL);
        let mut plan = fusion::fuse(&graph, interface, target);
        plan.buffers[plan.results[0].0].len = planned.into();
        let input = Array::from_fn(DType::F32, &[5], |_| 0)?;
        Executable::compile(plan, Machine::native()?, true, None)?.run(&mut [input], &[], &[])
    }

    #[test]
    fn a_write_out_of_bounds_is_an_error() {
        assert_eq!(negated(5).unwrap()[0].span::<f32>(), [0.0; 5]);
        let error = negated(4).err().unwrap().to_string();
        assert!(error.contains("wrote past buffer 1"), "{error}");
    }
}
