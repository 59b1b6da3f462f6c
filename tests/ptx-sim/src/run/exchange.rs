//! Instructions in which the lanes of a warp meet. All that are named have arrived.

use super::{Outcome, Step};
use crate::inst::{Condition, Poll, Reg, Shuffle, ShuffleMode, WarpOp};
use crate::lanes::{self, Lanes, Mask, WARP_SIZE};

impl Step<'_, '_> {
    pub fn exchange(&mut self, op: &WarpOp, members: Reg) -> Outcome {
        let masks = self.registers.read(members, self.active)?;
        let groups = masks.map(|mask| mask as Mask & self.active);
        match *op {
            WarpOp::Sync => {
                let leaders = lanes::each(self.active).filter(|&i| lanes::first(groups[i]) == i);
                leaders.for_each(|lane| self.spaces.clock.meet(self.warp, groups[lane]));
                Ok(())
            }
            WarpOp::Shuffle(ref shuffle) => self.shuffle(shuffle, &groups),
            WarpOp::Vote { poll, dst, condition } => self.vote(poll, dst, condition, &groups),
            WarpOp::LoadMatrices { ref dst, rows, transposed, check_all_lanes } => {
                self.load_matrices(dst, rows, transposed, check_all_lanes)
            }
            WarpOp::MultiplyMatrices(ref mma) => self.multiply_matrices(mma),
        }
    }

    fn shuffle(&mut self, shuffle: &Shuffle, groups: &[Mask; WARP_SIZE]) -> Outcome {
        let selectors = self.registers.read(shuffle.selector, self.active)?;
        let bounds = self.registers.read(shuffle.bounds, self.active)?;
        let (offered, offered_defined) = self.registers.peek(shuffle.src);
        let (mut values, mut in_range, mut defined) = (Lanes::default(), Lanes::default(), 0);
        for lane in lanes::each(self.active) {
            let source = source_lane(shuffle.mode, lane, selectors[lane], bounds[lane]);
            in_range[lane] = source.is_some().into();
            let source = source.unwrap_or(lane);
            values[lane] = offered[source];
            defined |= Mask::from(lanes::contains(groups[lane] & offered_defined, source)) << lane;
        }
        self.registers.write_partly_defined(shuffle.dst, self.active, &values, defined);
        self.registers.write(shuffle.in_range, self.active, &in_range);
        Ok(())
    }

    fn vote(
        &mut self,
        poll: Poll,
        dst: Reg,
        condition: Condition,
        groups: &[Mask; WARP_SIZE],
    ) -> Outcome {
        let in_favour = self.registers.test(condition, self.active)?;
        let results = groups.map(|group| {
            let ballot = in_favour & group;
            match poll {
                Poll::All => u64::from(ballot == group),
                Poll::Any => u64::from(ballot != 0),
                Poll::Uniform => u64::from(ballot == 0 || ballot == group),
                Poll::Ballot => u64::from(ballot),
            }
        });
        self.registers.write(dst, self.active, &results);
        Ok(())
    }
}

/// The lane that `lane` copies from, unless that is out of range.
fn source_lane(mode: ShuffleMode, lane: usize, selector: u64, bounds: u64) -> Option<usize> {
    let [selector, clamp, segment] =
        [selector, bounds, bounds >> 8].map(|x| x as usize % WARP_SIZE);
    let segment_start = lane & segment;
    let limit = segment_start | clamp & !segment;
    let source = match mode {
        ShuffleMode::Up => return lane.checked_sub(selector).filter(|&source| source >= limit),
        ShuffleMode::Down => lane + selector,
        ShuffleMode::Butterfly => lane ^ selector,
        ShuffleMode::Index => segment_start | selector & !segment,
    };
    (source <= limit).then_some(source)
}
