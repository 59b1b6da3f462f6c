//! The memory that a block can reach, and the checks on each thread's access to it.

use super::Settings;
use super::copy::InFlight;
use crate::counts::Counter;
use crate::error::{ErrorKind, Result};
use crate::launch::{Launch, volume};
use crate::memory::{Access, Clock, Memory, Region, Space, Span, Thread};

pub(super) struct Spaces<'a> {
    pub clock: &'a mut Clock,
    pub counter: Option<Counter>,
    /// One for each thread.
    pub copies: Vec<InFlight>,
    global: &'a mut Memory,
    global_races: bool,
    param: Memory,
    constant: Memory,
    shared: Memory,
    /// One for each thread.
    local: Vec<Memory>,
}

impl<'a> Spaces<'a> {
    pub fn new(
        launch: &Launch,
        global: &'a mut Memory,
        clock: &'a mut Clock,
        Settings { global_races, is_counting, .. }: Settings,
    ) -> Result<Self> {
        let declare = |space| {
            let mut memory = Memory::new(space);
            for variable in launch.kernel.variables_in(space) {
                memory.declare(variable, launch.dynamic_shared_bytes)?;
            }
            Ok(memory)
        };
        let mut param = declare(Space::Param)?;
        param.regions().zip(launch.parameters).for_each(|(region, bytes)| region.write(0, bytes));
        let (constant, shared) = (declare(Space::Const)?, declare(Space::Shared)?);
        let local = (0..volume(launch.block)).map(|_| declare(Space::Local));
        let local = local.collect::<Result<_>>()?;
        let counter = is_counting.then(Counter::default);
        let copies = vec![InFlight::default(); volume(launch.block) as usize];
        Ok(Spaces { clock, counter, copies, global, global_races, param, constant, shared, local })
    }

    pub fn start_block(&mut self) {
        self.clock.start_block();
        self.counter.iter_mut().for_each(Counter::start_block);
        self.copies.fill_with(InFlight::default);
        for region in self.local.iter_mut().chain([&mut self.shared]).flat_map(Memory::regions) {
            region.forget(0, region.len());
        }
    }

    /// Finds `span`, which must be in bounds and aligned. If it is to be touched by an `access`,
    /// that must race with no other.
    #[inline]
    pub fn locate(
        &mut self,
        thread: Thread,
        span @ Span { space, address, bytes }: Span,
        access: Option<Access>,
    ) -> Result<(&mut Region, usize)> {
        let (memory, race) = match space {
            Space::Global => {
                (&mut *self.global, self.global_races.then_some(ErrorKind::GlobalRace))
            }
            Space::Shared => (&mut self.shared, Some(ErrorKind::SharedRace)),
            Space::Param => (&mut self.param, None),
            Space::Const => (&mut self.constant, None),
            Space::Local => (&mut self.local[thread.index()], None),
        };
        let (region, offset) = memory.locate(address, bytes)?;
        if address as usize & (bytes - 1) != 0 {
            let reason = format!("offset {offset} of {region} is not aligned to {bytes} bytes");
            return Err(ErrorKind::Misaligned.because(reason));
        }
        if let (Some(kind), Some(access)) = (race, access)
            && let Err(race) = region.history.record(region.start, span, access, thread, self.clock)
        {
            let (this, that, culprit) = (access.noun(), race.access.noun(), race.culprit);
            let reason =
                format!("{this} at offset {offset} of {region} races with {that} by {culprit}");
            return Err(kind.because(reason));
        }
        Ok((region, offset))
    }
}
