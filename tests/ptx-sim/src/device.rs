//! The driver's interface: memory by address, and launches.

use std::sync::{Arc, Weak};

use crate::counts::Counts;
use crate::error::{Error, ErrorKind, Result};
use crate::launch::{Launch, MAX_SHARED_BYTES};
use crate::memory::{Clock, Memory, Region, Space};
use crate::module::{Module, Variable};
use crate::order::Order;
use crate::run::{self, Settings};

const ALLOCATION_ALIGN: usize = 256;

/// A simulated GPU. Every call is finished when it returns.
///
/// After a launch has failed, memory holds what was written up to the failure, and the device can
/// be used again.
pub struct Device {
    shared_limit: usize,
    memory: Memory,
    clock: Clock,
    capacity: usize,
    allocated: usize,
    loaded: Vec<LoadedGlobals>,
    settings: Settings,
    instructions: u64,
    counts: Vec<Counts>,
}

/// Where one module's `.global` variables are.
struct LoadedGlobals {
    variables: Weak<[Variable]>,
    addresses: Vec<u64>,
}

impl Device {
    /// A device that can have `capacity` bytes allocated at once.
    pub fn new(capacity: usize) -> Device {
        Device {
            shared_limit: MAX_SHARED_BYTES,
            memory: Memory::new(Space::Global),
            clock: Clock::default(),
            capacity,
            allocated: 0,
            loaded: Vec::new(),
            settings: Settings {
                order: Order::Forward,
                step_budget: 1 << 25,
                global_races: true,
                is_counting: false,
            },
            instructions: 0,
            counts: Vec::new(),
        }
    }

    /// Chooses the order of blocks and warps in later launches.
    pub fn set_order(&mut self, order: Order) {
        self.settings.order = order;
    }

    /// Sets how much shared memory a block may have. At first it is 48 KB, as for a kernel that has not asked for more.
    pub fn set_shared_limit(&mut self, bytes: usize) {
        self.shared_limit = bytes;
    }

    /// Sets how many instructions the warps of one block may issue in all. It is 2²⁵ at first.
    pub fn set_step_budget(&mut self, steps: u64) {
        self.settings.step_budget = steps;
    }

    /// Turns the check for races in global memory on or off. It is on at first, and must be off for
    /// a kernel whose blocks hand each other data by means of fences.
    pub fn set_global_race_check(&mut self, on: bool) {
        self.settings.global_races = on;
    }

    /// Has later launches counted, which slows them.
    pub fn start_counting(&mut self) {
        self.settings.is_counting = true;
    }

    /// The counts of each launch that has succeeded since this was last called.
    pub fn take_counts(&mut self) -> Vec<Counts> {
        std::mem::take(&mut self.counts)
    }

    /// How many bytes are allocated, with each allocation rounded up to 256.
    pub fn allocated(&self) -> usize {
        self.allocated
    }

    /// How many instructions threads have reached in the launches that succeeded.
    pub fn instructions(&self) -> u64 {
        self.instructions
    }

    /// Returns the address of `bytes` unwritten bytes. No address is ever given out twice.
    pub fn allocate(&mut self, bytes: usize) -> Result<u64> {
        if bytes == 0 {
            return Err(ErrorKind::InvalidValue.because("an allocation cannot be empty"));
        }
        let left = self.capacity - self.allocated;
        let taken = bytes.checked_next_multiple_of(ALLOCATION_ALIGN).filter(|&taken| taken <= left);
        let taken = taken.ok_or_else(|| {
            ErrorKind::OutOfMemory.because(format!("{bytes} bytes are asked for, of {left} left"))
        })?;
        let address = self.memory.insert(None, bytes, ALLOCATION_ALIGN)?.start;
        self.allocated += taken;
        Ok(address)
    }

    /// Frees the allocation that starts at `address`.
    pub fn free(&mut self, address: u64) -> Result<()> {
        let (region, offset) = self.memory.locate(address, 0)?;
        if offset != 0 || region.name.is_some() {
            let reason = format!("{address:#x} is not the start of an allocation");
            return Err(ErrorKind::InvalidValue.because(reason));
        }
        self.allocated -= region.len().next_multiple_of(ALLOCATION_ALIGN);
        self.memory.remove(address);
        Ok(())
    }

    /// Copies from the host to the device.
    pub fn copy_in(&mut self, to: u64, from: &[u8]) -> Result<()> {
        self.with_range(to, from.len(), |region, offset| region.write(offset, from))
    }

    /// Copies from the device to the host. Every byte must have been written.
    pub fn copy_out(&mut self, to: &mut [u8], from: u64) -> Result<()> {
        if !to.is_empty() {
            let (region, offset) = self.memory.locate(from, to.len())?;
            to.copy_from_slice(region.read(offset, to.len())?);
        }
        Ok(())
    }

    /// Copies within the device. What is unwritten at the source becomes unwritten in the copy.
    pub fn copy(&mut self, to: u64, from: u64, bytes: usize) -> Result<()> {
        let mut piece = Region::default();
        self.with_range(from, bytes, |region, offset| piece = region.cut(offset, bytes))?;
        self.with_range(to, bytes, |region, offset| region.paste(offset, &piece))
    }

    /// Sets `bytes` bytes to `value`.
    pub fn fill(&mut self, to: u64, value: u8, bytes: usize) -> Result<()> {
        self.with_range(to, bytes, |region, offset| region.fill(offset, value, bytes))
    }

    /// Makes `bytes` bytes unwritten again, as an arena should when it reuses them.
    pub fn mark_unwritten(&mut self, address: u64, bytes: usize) -> Result<()> {
        self.with_range(address, bytes, |region, offset| region.forget(offset, bytes))
    }

    /// Runs the kernel `entry` of `module`. Each of `parameters` is the bytes of one `.param`, in
    /// little-endian order.
    pub fn launch(
        &mut self,
        module: &Module,
        entry: &str,
        grid: [u32; 3],
        block: [u32; 3],
        dynamic_shared_bytes: usize,
        parameters: &[&[u8]],
    ) -> Result<()> {
        let shared_limit = self.shared_limit;
        let kernel = module.kernels.iter().find(|kernel| kernel.name == entry);
        kernel
            .ok_or_else(|| ErrorKind::InvalidLaunch.because("the module has no such entry"))
            .map(|kernel| Launch {
                kernel,
                grid,
                block,
                dynamic_shared_bytes,
                shared_limit,
                parameters,
            })
            .and_then(|launch| self.run(module, &launch))
            .map_err(|error| Error { kernel: Some(entry.to_owned()), ..error })
    }

    fn run(&mut self, module: &Module, launch: &Launch) -> Result<()> {
        launch.check()?;
        let globals = self.load_globals(&module.globals)?;
        let (instructions, counts) =
            run::grid(launch, self.settings, &globals, &mut self.memory, &mut self.clock)?;
        self.instructions += instructions;
        self.counts.extend(counts);
        Ok(())
    }

    /// The addresses of `variables`, which do not count against the capacity.
    fn load_globals(&mut self, variables: &Arc<[Variable]>) -> Result<Vec<u64>> {
        for dropped in self.loaded.extract_if(.., |loaded| loaded.variables.strong_count() == 0) {
            dropped.addresses.into_iter().for_each(|address| self.memory.remove(address));
        }
        let weak = Arc::downgrade(variables);
        if let Some(loaded) = self.loaded.iter().find(|loaded| loaded.variables.ptr_eq(&weak)) {
            return Ok(loaded.addresses.clone());
        }
        let addresses = variables.iter().map(|variable| self.memory.declare(variable, 0));
        let addresses = addresses.collect::<Result<Vec<_>>>()?;
        if !addresses.is_empty() {
            self.loaded.push(LoadedGlobals { variables: weak, addresses: addresses.clone() });
        }
        Ok(addresses)
    }

    /// An empty range needs no memory, as an empty tensor has none.
    fn with_range(
        &mut self,
        address: u64,
        bytes: usize,
        action: impl FnOnce(&mut Region, usize),
    ) -> Result<()> {
        if bytes > 0 {
            let (region, offset) = self.memory.locate(address, bytes)?;
            action(region, offset);
        }
        Ok(())
    }
}
