//! The registers of a warp, and the lanes in which each holds a defined value.

use super::{Fault, Outcome};
use crate::error::ErrorKind;
use crate::inst::{Condition, Reg};
use crate::lanes::{self, Lanes, Mask, WARP_SIZE};
use crate::launch::{Launch, position};
use crate::module::{Register, Special};

pub(super) struct Registers<'a> {
    declared: &'a [Register],
    values: Vec<Lanes>,
    defined: Vec<Mask>,
}

impl<'a> Registers<'a> {
    /// Fills the registers that are the same in every block.
    pub fn new(launch: &Launch<'a>, globals: &[u64], warp: usize) -> Self {
        let declared = &launch.kernel.registers[..];
        let thread = |lane| position((warp * WARP_SIZE + lane) as u64, launch.block);
        let values = declared.iter().map(|register| match *register {
            Register::Named(_) | Register::Special(Special::Block(_)) => [0; WARP_SIZE],
            Register::Constant(value) => [value; WARP_SIZE],
            Register::Global { index, offset } => [globals[index].wrapping_add(offset); WARP_SIZE],
            Register::Special(Special::BlockSize(axis)) => [launch.block[axis].into(); WARP_SIZE],
            Register::Special(Special::GridSize(axis)) => [launch.grid[axis].into(); WARP_SIZE],
            Register::Special(Special::Lane) => std::array::from_fn(|lane| lane as u64),
            Register::Special(Special::Thread(axis)) => {
                std::array::from_fn(|lane| thread(lane)[axis].into())
            }
        });
        Registers { declared, values: values.collect(), defined: vec![Mask::MAX; declared.len()] }
    }

    pub fn start_block(&mut self, block: [u32; 3]) {
        for (index, register) in self.declared.iter().enumerate() {
            match *register {
                Register::Named(_) => self.defined[index] = 0,
                Register::Special(Special::Block(axis)) => {
                    self.values[index].fill(block[axis].into());
                }
                _ => {}
            }
        }
    }

    /// The values, defined or not, and the lanes in which they are.
    #[inline]
    pub fn peek(&self, reg: Reg) -> (&Lanes, Mask) {
        (&self.values[reg.index()], self.defined[reg.index()])
    }

    /// The values, which must be defined in `lanes`.
    #[inline]
    pub fn read(&self, reg: Reg, lanes: Mask) -> Outcome<&Lanes> {
        let (values, defined) = self.peek(reg);
        if lanes & !defined == 0 { Ok(values) } else { Err(self.undefined(reg, lanes & !defined)) }
    }

    /// Those of `lanes` in which `condition` holds.
    pub fn test(&self, condition: Condition, lanes: Mask) -> Outcome<Mask> {
        let values = self.read(condition.predicate, lanes)?;
        let set = lanes::those_where(|lane| values[lane] != 0);
        Ok(lanes & if condition.negated { !set } else { set })
    }

    #[inline]
    pub fn write(&mut self, reg: Reg, lanes: Mask, values: &Lanes) {
        self.write_partly_defined(reg, lanes, values, lanes);
    }

    #[inline]
    pub fn write_partly_defined(&mut self, reg: Reg, lanes: Mask, values: &Lanes, defined: Mask) {
        let slots = &mut self.values[reg.index()];
        if lanes == Mask::MAX {
            *slots = *values;
        } else {
            lanes::each(lanes).for_each(|lane| slots[lane] = values[lane]);
        }
        let known = &mut self.defined[reg.index()];
        *known = *known & !lanes | defined & lanes;
    }

    #[cold]
    fn undefined(&self, reg: Reg, lanes: Mask) -> Fault {
        let Register::Named(name) = &self.declared[reg.index()] else {
            unreachable!("the other registers are filled at the start, and never written")
        };
        let reason = format!("`{name}` is unwritten, or was given an undefined value");
        Fault::among(lanes, ErrorKind::UndefinedRegister, reason)
    }
}
