//! Loops and branches as steps of a plan. The body is a plan of its own, in a frame of the same arena.

use std::sync::Arc;

use cranegrad_ir::{Call, Scan};

use super::{Arena, BufferId, Home, Plan, Provenance, Window, evaluate};
use crate::error::Result;
use crate::lower::loops::Index;

/// A cache line. A body stores straight into a stack's rows only if each starts on one.
const LINE: usize = 64;

/// A scan, and so a branch too. Its body has no opaque call, and overwrites no input but the carries.
#[derive(Clone)]
pub(crate) struct LoopStep {
    pub call: Arc<Call>,
    pub body: Arc<Plan>,
    pub length: Index,
    /// The first carries, the sequences and the shared values. Each is row-major.
    pub operands: Vec<Window>,
    /// The last carries, and the stacks of the body's other results.
    pub results: Vec<BufferId>,
    pub provenance: Provenance,
}

/// The memory of a loop's body, for given sizes.
#[derive(Clone)]
pub(crate) struct Frame {
    /// The body's intermediates, at the start of the frame.
    pub arena: Arena,
    /// For each of the body's results, the offset of a place after those, if it needs one. A carry takes
    /// turns between that and the loop's result. Any other is computed there.
    pub spares: Vec<Option<usize>>,
    pub bytes: usize,
}

impl LoopStep {
    pub fn scan(&self) -> &Scan {
        let cranegrad_ir::CallKind::Scan(scan) = &self.call.kind else {
            unreachable!("only a scan becomes a loop")
        };
        scan
    }

    /// The operands' buffers, and the results'.
    pub fn buffers(&self) -> Vec<BufferId> {
        let operands = self.operands.iter().map(|window| window.view.buffer);
        operands.chain(self.results.iter().copied()).collect()
    }

    /// A body's sizes need be legal only if a step runs, which is too late to refuse the whole run.
    pub fn can_fail(&self) -> bool {
        self.body.can_fail() || self.body.interface.symbols > 0
    }

    /// Whether the body can leave the successor of this carry in the same memory.
    pub fn carries_in_place(&self, carry: usize) -> bool {
        let result = self.body.results[carry].0;
        let mut recycling = self.body.recycling.iter();
        result == carry || recycling.any(|own| own.new == result && own.old.contains(&carry))
    }

    /// Checks the body's sizes, and lays out its memory, with such a `margin` around each buffer.
    pub(super) fn frame(&self, symbols: &[i64], margin: usize) -> Result<Frame> {
        let (body, length) = (&*self.body, evaluate(&self.length, symbols)?);
        body.check_sizes(symbols)?;
        let arena = Arena::plan(body, symbols, margin)?;
        let (mut end, mut spares) = (arena.bytes, Vec::new());
        for (position, &(buffer, _)) in body.results.iter().enumerate() {
            let bytes = body.buffers[buffer].bytes(symbols)?;
            let is_computed = matches!(arena.homes[buffer], Home::Own(_));
            let needs_spare = if position < self.scan().carries {
                !self.carries_in_place(position) && (length > 1 || body.overwrites(position))
            } else {
                let is_direct = length == 1 || (margin == 0 && bytes % LINE == 0);
                is_computed && (position >= body.outputs || !is_direct)
            };
            spares.push(needs_spare.then_some(end.saturating_add(margin)));
            if needs_spare {
                end = end.saturating_add((bytes + 2 * margin).next_multiple_of(LINE));
            }
        }
        Ok(Frame { arena, spares, bytes: end })
    }
}
