//! Instructions that stay within a lane's registers.

use super::{Outcome, Step};
use crate::inst::LaneOp;
use crate::lanes::{self, Mask, WARP_SIZE};

impl Step<'_, '_> {
    pub fn compute(&mut self, op: &LaneOp) -> Outcome {
        let (registers, active) = (&mut *self.registers, self.active);
        match *op {
            LaneOp::Compute { function, dst, src: [a, b, c, d] } => {
                let read = |reg| registers.read(reg, active);
                let operands = [read(a)?, read(b)?, read(c)?, read(d)?];
                let defined = !function.unspecified(operands);
                let values = function.apply(active, operands);
                registers.write_partly_defined(dst, active, &values, defined);
            }
            LaneOp::Move { dst, src } => {
                let (&values, defined) = registers.peek(src);
                registers.write_partly_defined(dst, active, &values, defined);
            }
            LaneOp::Select { dst, if_true, if_false, condition } => {
                let condition = registers.read(condition, active)?;
                let chosen = lanes::those_where(|i| condition[i] != 0);
                let (a, a_defined) = registers.peek(if_true);
                let (b, b_defined) = registers.peek(if_false);
                let values = lanes::map(active, |i| if condition[i] != 0 { a[i] } else { b[i] });
                let defined = chosen & a_defined | !chosen & b_defined;
                registers.write_partly_defined(dst, active, &values, defined);
            }
            LaneOp::Pack { dst, ref parts, part } => {
                let (mut whole, mut defined) = ([0; WARP_SIZE], Mask::MAX);
                for (values, part_defined) in parts.iter().rev().map(|&reg| registers.peek(reg)) {
                    whole = lanes::map(active, |i| whole[i] << part.bits | values[i]);
                    defined &= part_defined;
                }
                registers.write_partly_defined(dst, active, &whole, defined);
            }
            LaneOp::Unpack { ref parts, src, part } => {
                let (&whole, defined) = registers.peek(src);
                for (index, &dst) in (0..).zip(parts) {
                    let values =
                        lanes::map(active, |i| part.truncate(whole[i] >> (index * part.bits)));
                    registers.write_partly_defined(dst, active, &values, defined);
                }
            }
        }
        Ok(())
    }
}
