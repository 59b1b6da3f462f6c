//! Loads, stores and atomics. The lanes of one instruction take their turns in ascending order.

use super::{Fault, Outcome, Step};
use crate::error::Result;
use crate::inst::{Address, MemoryOp, Reg};
use crate::lanes::{self, Lanes, Mask, WARP_SIZE};
use crate::memory::{Access, Region, Space, Span, Thread};
use crate::types::Type;
use crate::value::AtomicOp;

impl Step<'_, '_> {
    pub fn access(&mut self, op: &MemoryOp) -> Outcome {
        match *op {
            MemoryOp::Load { ref dst, from, ty, register, access } => {
                let data = self.load(from, self.active, dst.len() * ty.bytes(), access)?;
                for (index, &dst) in (0..).zip(dst) {
                    let element = |i: usize| ty.extend((data[i] >> (index * ty.bits)) as u64);
                    let values = lanes::map(self.active, |i| register.truncate(element(i)));
                    self.registers.write(dst, self.active, &values);
                }
                Ok(())
            }
            MemoryOp::Store { to, ref src, ty, access } => self.store(to, src, ty, access),
            MemoryOp::Atomic { op, ty, dst, at, src } => self.update(op, ty, dst, at, src),
        }
    }

    /// Up to 16 bytes for each of `lanes`.
    pub fn load(
        &mut self,
        from: Address,
        lanes: Mask,
        bytes: usize,
        access: Access,
    ) -> Outcome<[u128; WARP_SIZE]> {
        // A parameter read by name is the same in every lane, and every kernel starts with some.
        let uniform = from.space == Space::Param && self.is_uniform(from.base, lanes)?;
        let first = lanes::first(lanes);
        let mut data = [0; WARP_SIZE];
        let readers = if uniform { 1 << first } else { lanes };
        self.visit(from, readers, bytes, Some(access), |lane, region, offset| {
            data[lane] = region.load(offset, bytes)?;
            Ok(())
        })?;
        Ok(if uniform { [data[first]; WARP_SIZE] } else { data })
    }

    fn is_uniform(&self, reg: Reg, lanes: Mask) -> Outcome<bool> {
        let values = self.registers.read(reg, lanes)?;
        Ok(values.iter().all(|&value| value == values[0]))
    }

    fn store(&mut self, to: Address, src: &[Reg], ty: Type, access: Access) -> Outcome {
        let mut data = [0; WARP_SIZE];
        for (index, &reg) in (0..).zip(src) {
            for (data, &value) in data.iter_mut().zip(self.registers.read(reg, self.active)?) {
                *data |= u128::from(ty.truncate(value)) << (index * ty.bits);
            }
        }
        let bytes = src.len() * ty.bytes();
        self.visit(to, self.active, bytes, Some(access), |lane, region, offset| {
            region.store(offset, bytes, data[lane]);
            Ok(())
        })
    }

    fn update(&mut self, op: AtomicOp, ty: Type, dst: Reg, at: Address, src: [Reg; 2]) -> Outcome {
        let a = *self.registers.read(src[0], self.active)?;
        let b = *self.registers.read(src[1], self.active)?;
        let (mut old, mut defined, bytes) = ([0; WARP_SIZE], self.active, ty.bytes());
        self.visit(at, self.active, bytes, Some(Access::AtomicStore), |lane, region, offset| {
            match region.load(offset, bytes) {
                Ok(value) => old[lane] = value as u64,
                // An exchange may be the first write, if nothing uses what it returns.
                Err(_) if op == AtomicOp::Exchange => defined &= !(1 << lane),
                Err(error) => return Err(error),
            }
            region.store(offset, bytes, op.apply(ty, at.space, old[lane], a[lane], b[lane]).into());
            Ok(())
        })?;
        self.registers.write_partly_defined(dst, self.active, &old, defined);
        Ok(())
    }

    /// Checks the address in each of `lanes`, and gives `action` the place that it leads to.
    #[inline]
    pub fn visit(
        &mut self,
        at: Address,
        lanes: Mask,
        bytes: usize,
        access: Option<Access>,
        mut action: impl FnMut(usize, &mut Region, usize) -> Result<()>,
    ) -> Outcome {
        let bases: &Lanes = self.registers.read(at.base, lanes)?;
        let address = |lane: usize| at.ty.truncate(bases[lane].wrapping_add(at.offset));
        if let (Some(counter), Some(access), 1..) = (&mut self.spaces.counter, access, lanes) {
            counter.add(at.space, access, &lanes::map(lanes, address), lanes, bytes);
        }
        for lane in lanes::each(lanes) {
            let span = Span { space: at.space, address: address(lane), bytes };
            self.spaces
                .locate(Thread { warp: self.warp, lane }, span, access)
                .and_then(|(region, offset)| action(lane, region, offset))
                .map_err(|error| Fault::new(lane, error))?;
        }
        Ok(())
    }
}
