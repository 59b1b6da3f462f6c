//! Buffer planning: where each buffer lives, for given sizes.
//!
//! Intermediates share one arena. Each occupies it from the first step that touches it to the last.
//! A kernel may write one over another that it reads for the last time.

use std::collections::BTreeMap;

use super::{Frame, Plan, Reuse, Step};
use crate::error::{Result, error};

/// A cache line.
const ALIGNMENT: usize = 64;

#[derive(Clone)]
pub(crate) struct Arena {
    /// The home of each buffer of the plan.
    pub homes: Vec<Home>,
    pub bytes: usize,
    /// How many bytes are left free on each side of each buffer, within its home.
    pub margin: usize,
    /// By the identity of each loop's body, its offset and its frame, or why it cannot run at these sizes.
    pub frames: BTreeMap<u64, Result<(usize, Frame)>>,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Home {
    Input,
    /// An allocation of this many bytes, which the caller or an opaque call gets.
    Own(usize),
    /// Wherever the opaque call that returns it has put it.
    Returned,
    /// At this offset in the arena.
    Arena(usize),
    /// Fused away.
    Nowhere,
}

impl Arena {
    pub fn plan(plan: &Plan, symbols: &[i64], margin: usize) -> Result<Arena> {
        let bytes =
            |buffer: usize| plan.buffers[buffer].bytes(symbols).map(|bytes| bytes + 2 * margin);
        let mut homes = vec![Home::Nowhere; plan.buffers.len()];
        let lent = plan.calls().flat_map(|call| &call.operands).map(|window| window.view.buffer);
        for buffer in plan.results.iter().map(|&(buffer, _)| buffer).chain(lent) {
            homes[buffer] = Home::Own(bytes(buffer)?);
        }
        for &buffer in plan.calls().flat_map(|call| &call.results) {
            homes[buffer] = Home::Returned;
        }
        homes[..plan.interface.inputs.len()].fill(Home::Input);

        let touched: Vec<_> = plan.steps.iter().map(|step| step.buffers()).collect();
        let mut touches_left = vec![0_usize; homes.len()];
        touched.iter().flatten().for_each(|&buffer| touches_left[buffer] += 1);

        let (mut free, mut frames) = (FreeList::default(), BTreeMap::new());
        for (step, buffers) in plan.steps.iter().zip(&touched) {
            let mut handed_on = Vec::new();
            for Reuse { new, old } in step.reuses() {
                let is_spare = |old: &&usize| {
                    matches!(homes[**old], Home::Arena(_)) && !handed_on.contains(*old)
                };
                if homes[*new] == Home::Nowhere
                    && let Some(&old) = old.iter().find(is_spare)
                {
                    homes[*new] = homes[old];
                    handed_on.push(old);
                }
            }
            for &buffer in buffers {
                if homes[buffer] == Home::Nowhere {
                    homes[buffer] = Home::Arena(free.take(bytes(buffer)?)?);
                }
            }
            if let Step::Loop(own) = step {
                let placed = own.frame(symbols, margin).and_then(|frame| {
                    let offset = free.take(frame.bytes)?;
                    free.give_back(offset, frame.bytes);
                    Ok((offset, frame))
                });
                frames.insert(own.body.identity, placed);
            }
            for &buffer in buffers.iter().filter(|buffer| !handed_on.contains(buffer)) {
                touches_left[buffer] -= 1;
                if let (Home::Arena(offset), 0) = (homes[buffer], touches_left[buffer]) {
                    free.give_back(offset, bytes(buffer)?);
                }
            }
        }
        Ok(Arena { homes, bytes: free.end, margin, frames })
    }
}

/// A best-fit allocator of offsets.
#[derive(Default)]
struct FreeList {
    /// The start and length of each free range. No two touch.
    gaps: BTreeMap<usize, usize>,
    end: usize,
}

impl FreeList {
    fn take(&mut self, bytes: usize) -> Result<usize> {
        let bytes = rounded(bytes.min(isize::MAX as usize));
        let gaps = || self.gaps.iter().map(|(&start, &len)| (start, len));
        let best = gaps().filter(|&(_, len)| len >= bytes).min_by_key(|&(_, len)| len);
        // If none fits, a gap at the very end can still be extended.
        let last = || gaps().next_back().filter(|&(start, len)| start + len == self.end);
        let (start, len) = best.or_else(last).unwrap_or((self.end, 0));
        self.gaps.remove(&start);
        if len > bytes {
            self.gaps.insert(start + bytes, len - bytes);
        }
        let end = start.checked_add(bytes).filter(|&end| end < isize::MAX as usize);
        self.end = self.end.max(end.ok_or_else(|| error!(OutOfMemory, "the arena is too large"))?);
        Ok(start)
    }

    fn give_back(&mut self, mut start: usize, bytes: usize) {
        let mut end = start + rounded(bytes);
        end += self.gaps.remove(&end).unwrap_or(0);
        if let Some((&before, &len)) = self.gaps.range(..start).next_back()
            && before + len == start
        {
            start = before;
        }
        self.gaps.insert(start, end - start);
    }
}

fn rounded(bytes: usize) -> usize {
    bytes.max(1).next_multiple_of(ALIGNMENT)
}

#[cfg(test)]
mod tests {
    use super::FreeList;

    #[test]
    fn freed_ranges_are_joined_and_reused() {
        let mut free = FreeList::default();
        let offsets = [64, 128, 64, 1].map(|bytes| free.take(bytes).unwrap());
        assert_eq!(offsets, [0, 64, 192, 256]);
        free.give_back(0, 64);
        free.give_back(192, 64);
        free.give_back(64, 128);
        assert_eq!(free.take(256).unwrap(), 0);
        free.give_back(256, 1);
        assert_eq!((free.take(100).unwrap(), free.end), (256, 384));
    }
}
