//! `cp.async`. A copy's destination is unwritten from its start until its thread waits for it.

use super::{Fault, Outcome, Step};
use crate::error::ErrorKind;
use crate::inst::{Address, CopyOp, Reg};
use crate::lanes::{self, WARP_SIZE};
use crate::memory::{Access, Space, Span, Thread};

/// The copies of one thread that have not arrived.
#[derive(Clone, Default)]
pub(super) struct InFlight {
    /// How many groups it has committed.
    groups: u64,
    copies: Vec<Started>,
}

#[derive(Clone)]
struct Started {
    group: u64,
    to: Span,
    data: u128,
}

impl Step<'_, '_> {
    pub fn copy(&mut self, op: &CopyOp) -> Outcome {
        let warp = self.warp;
        let threads = lanes::each(self.active).map(|lane| Thread { warp, lane });
        match *op {
            CopyOp::Start { to, from, bytes, taken } => self.start_copy(to, from, bytes, taken)?,
            CopyOp::Commit => threads.for_each(|own| self.spaces.copies[own.index()].groups += 1),
            CopyOp::Wait { spared } => {
                for thread in threads {
                    self.finish_copies(thread, spared)?;
                }
            }
        }
        Ok(())
    }

    fn start_copy(&mut self, to: Address, from: Address, bytes: usize, taken: Reg) -> Outcome {
        let taken = *self.registers.read(taken, self.active)?;
        let [whole, empty] =
            [bytes as u64, 0].map(|len| self.active & lanes::those_where(|i| taken[i] == len));
        if whole | empty != self.active {
            let reason = "a copy is simulated only if it takes all its bytes or none";
            return Err(Fault::among(
                self.active ^ (whole | empty),
                ErrorKind::Unsupported,
                reason,
            ));
        }
        let data = self.load(from, whole, bytes, Access::Load)?;
        let mut addresses = [0; WARP_SIZE];
        self.visit(to, self.active, bytes, Some(Access::Store), |lane, region, offset| {
            region.forget(offset, bytes);
            addresses[lane] = region.start + offset as u64;
            Ok(())
        })?;
        for lane in lanes::each(self.active) {
            let own = &mut self.spaces.copies[Thread { warp: self.warp, lane }.index()];
            let to = Span { space: Space::Shared, address: addresses[lane], bytes };
            own.copies.push(Started { group: own.groups, to, data: data[lane] });
        }
        Ok(())
    }

    fn finish_copies(&mut self, thread: Thread, spared: Option<u64>) -> Outcome {
        let InFlight { groups, copies } = &mut self.spaces.copies[thread.index()];
        let is_due = |own: &mut Started| spared.is_none_or(|newest| own.group + newest < *groups);
        for Started { to, data, .. } in Vec::from_iter(copies.extract_if(.., is_due)) {
            let place = self.spaces.locate(thread, to, Some(Access::Store));
            let (region, offset) = place.map_err(|error| Fault::new(thread.lane, error))?;
            region.store(offset, to.bytes, data);
        }
        Ok(())
    }
}
