//! One run of a plan on a GPU: its memory, and its launches in order.
//!
//! All memory is allocated before the first launch. Kernels go on past a bad index, so their report of
//! faults is read before each opaque call, and at the end.

use std::sync::Arc;

use cranegrad_ir::Scalar;

use super::executable::is_aligned;
use super::queue::Queue;
use super::schedule::{ReadyLaunch, ReadyStep, Schedule};
use crate::backend::cuda::ptx::{FAULT_WORDS, Parameter, table_bytes};
use crate::backend::given::Given;
use crate::error::Result;
use crate::lower::plan::{BufferId, Home, OpaqueCall, Plan, Step};
use crate::runtime::driver::{Argument, Gpu, Launch};
use crate::runtime::memory::{Array, Buffer, Dims};
use crate::runtime::{activity, profile};

const FAULT_BYTES: usize = 8 * FAULT_WORDS;

struct GpuRun<'a> {
    plan: &'a Plan,
    gpu: &'static Gpu,
    schedule: &'a Schedule,
    given: Given<'a>,
    /// The array of each buffer that has an allocation of its own.
    own: Vec<Option<Array>>,
    queue: Queue<'a>,
    /// The addresses of the arena, of a step's scratch and parameter table, and of the report of faults.
    arena: u64,
    scratch: u64,
    table: u64,
    fault: u64,
    /// Whether a kernel with checks has started since the report was last read.
    must_check: bool,
}

/// # Safety
/// `schedule` must be that of `plan` for `gpu`, `inputs` must have been bound to its interface with the
/// schedule's symbols, and no other array may be on the buffer of one that it overwrites.
pub(super) unsafe fn run(
    plan: &Plan,
    gpu: &'static Gpu,
    schedule: &Schedule,
    inputs: &mut [Array],
) -> Result<Vec<Array>> {
    let recycled = plan.recycled(inputs, is_aligned);
    let array = |(buffer, home): (usize, &Home)| match (home, recycled.get(&buffer)) {
        (_, Some(&input)) => Ok(Some(inputs[input].clone())),
        (&Home::Own(bytes), _) => {
            let memory = Arc::new(Buffer::on(Some(gpu), bytes)?);
            let dtype = plan.buffers[buffer].dtype;
            let dims = Dims::from_elem(bytes / dtype.bytes(), 1);
            // SAFETY: the array is not read, lent or returned until the steps that fill it have started.
            Ok(Some(unsafe { Array::from_buffer(memory, dtype, dims) }))
        }
        _ => Ok(None),
    };
    let own = schedule.arena.homes.iter().enumerate().map(array).collect::<Result<_>>()?;

    let parts = [schedule.arena.bytes, schedule.scratch_bytes, schedule.table_bytes, FAULT_BYTES];
    let memory = Buffer::transient(Some(gpu), parts.into_iter().fold(0, usize::saturating_add))?;
    let arena = memory.remote().expect("it is on the GPU").1;
    let scratch = arena + schedule.arena.bytes as u64;
    let table = scratch + schedule.scratch_bytes as u64;
    let fault = table + schedule.table_bytes as u64;
    let (given, queue, must_check) = (Given::new(inputs), Queue::new(gpu, &schedule.graphs), false);
    let mut run =
        GpuRun { plan, gpu, schedule, given, own, queue, arena, scratch, table, fault, must_check };

    // SAFETY: the caller vouches for the inputs and the symbols, and each buffer has its planned size.
    unsafe { run.all_or_nothing()? };
    let result = |(buffer, ty): &(BufferId, cranegrad_ir::Type)| {
        let dims = ty.dims_at(&schedule.symbols).expect("a checked type");
        run.array(*buffer).reshaped(dims).expect("a row-major array")
    };
    Ok(plan.results[..plan.outputs].iter().map(result).collect())
}

impl GpuRun<'_> {
    /// Runs the steps, and restores what they have overwritten if one fails.
    ///
    /// # Safety
    /// The conditions of [`run`] must hold, for this method and for those that it calls.
    unsafe fn all_or_nothing(&mut self) -> Result<()> {
        let (saved, all) = (self.plan.backups, self.plan.steps.len());
        // SAFETY: the report lies in this run's memory, and the steps run in order.
        unsafe {
            if !self.plan.sites.is_empty() {
                self.gpu.driver.clear(self.fault, FAULT_BYTES)?;
            }
            let outcome = (0..all - saved).try_for_each(|number| self.step(number));
            let outcome = outcome.and_then(|()| self.read_report());
            // Each of the first steps is one launch, and nothing is overwritten before they have all started.
            if outcome.is_err() && self.queue.started >= saved {
                self.queue.abandon();
                self.given.undo()?;
                (all - saved..all).try_for_each(|number| self.step(number))?;
            }
            outcome
        }
    }

    unsafe fn step(&mut self, number: usize) -> Result<()> {
        let GpuRun { plan, schedule, gpu, .. } = *self;
        let (step, ready) = (&plan.steps[number], &schedule.steps[number]);
        let is_timed = profile::is_on();
        let mut run = || {
            let is_kernel = matches!(step, Step::Launch(_));
            activity::count(|counters| counters.kernels += u64::from(is_kernel));
            // SAFETY: the caller vouches for the inputs, and all earlier steps are in the queue or have started.
            unsafe {
                match step {
                    Step::Call(call) => self.call(call)?,
                    _ => self.start(ready)?,
                }
            }
            if is_timed { gpu.driver.synchronize() } else { Ok(()) }
        };
        match step {
            Step::Launch(_) if ready.launches.is_empty() => Ok(()),
            _ => plan.timed(number, &schedule.symbols, &mut run),
        }
    }

    fn array(&self, buffer: BufferId) -> &Array {
        self.own[buffer].as_ref().unwrap_or_else(|| self.given.get(buffer))
    }

    /// The address and the size of `buffer`, unless it is a scalar in CPU memory.
    fn range(&self, buffer: BufferId) -> Option<(u64, usize)> {
        if let Home::Arena(offset) = self.schedule.arena.homes[buffer] {
            return Some((self.arena + offset as u64, self.schedule.bytes[buffer]));
        }
        let array = self.array(buffer);
        Some((array.remote()?.1, array.span_bytes()))
    }

    unsafe fn start(&mut self, step: &ReadyStep) -> Result<()> {
        let driver = &self.gpu.driver;
        if self.queue.is_immediate() {
            let fresh = step.fresh.iter().filter_map(|&buffer| self.range(buffer));
            for (address, bytes) in fresh.chain([(self.scratch, step.scratch_bytes)]) {
                driver.discard(address, bytes);
            }
        }
        if let Some(product) = &step.product {
            self.queue.flush()?;
            let address = |buffer| self.range(buffer).expect("a matrix is on the GPU").0;
            let blas = driver.blas().expect("it was there when the step was scheduled");
            // SAFETY: the matrices lie in their buffers, and the result is this run's own.
            unsafe { blas.multiply(&product.at(address, self.scratch))? };
        }
        // SAFETY: the caller vouches for the inputs.
        step.launches
            .iter()
            .try_for_each(|launch| unsafe { self.launch(launch, step.scratch_bytes) })
    }

    unsafe fn launch(&mut self, launch: &ReadyLaunch, scratch_bytes: usize) -> Result<()> {
        let ReadyLaunch { kernel, shape, sizes } = launch;
        let mut arguments = Vec::with_capacity(sizes.len());
        for (parameter, &size) in kernel.parameters.iter().zip(sizes) {
            arguments.push(match *parameter {
                Parameter::Buffer(buffer) => self
                    .range(buffer)
                    .map_or(Argument::Wide(0), |(at, bytes)| Argument::Range(at, bytes)),
                Parameter::Bits(buffer) => Argument::Wide(bits_on_cpu(self.array(buffer))?),
                Parameter::Size(_) | Parameter::Split => Argument::Wide(size as u64),
                Parameter::Scratch => Argument::Range(self.scratch, scratch_bytes),
                Parameter::Fault => Argument::Range(self.fault, FAULT_BYTES),
            });
        }
        self.must_check |= kernel.parameters.contains(&Parameter::Fault);
        // SAFETY: the table has room, and its last reader has started. The kernel stays within its buffers and
        // its scratch for these sizes, and writes only to those that are this run's own. The schedule alone
        // decides what is pushed, and when it is flushed.
        unsafe {
            if table_bytes(&kernel.parameters) > 0 {
                let table: Vec<_> = arguments.iter().flat_map(|x| x.bits().to_le_bytes()).collect();
                self.queue.flush()?;
                self.gpu.driver.upload(self.table, &table)?;
                arguments = vec![Argument::Range(self.table, table.len())];
            }
            self.queue.push(Launch { function: kernel.function.clone(), shape: *shape, arguments })
        }
    }

    /// Starts what is queued. Then waits for the device if a check may have failed, and gives the error if one has.
    fn read_report(&mut self) -> Result<()> {
        self.queue.flush()?;
        let mut report = [[0; 8]; FAULT_WORDS];
        if std::mem::take(&mut self.must_check) {
            // SAFETY: the report lies in this run's memory.
            unsafe { self.gpu.driver.download(report.as_flattened_mut(), self.fault)? };
        }
        match report.map(i64::from_le_bytes) {
            [0, ..] => Ok(()),
            [site, index, bound] => Err(self.plan.sites[site as usize - 1].error(index, bound)),
        }
    }

    unsafe fn call(&mut self, step: &OpaqueCall) -> Result<()> {
        self.read_report()?;
        let symbols = &self.schedule.symbols;
        let operands = step.operands.iter().map(|window| {
            let (dims, strides, offset) = window.at(symbols)?;
            // SAFETY: a plan writes to no buffer once it has lent it, and its views stay within their buffers.
            Ok(unsafe { self.array(window.view.buffer).rearranged(dims, strides, offset) })
        });
        let operands = operands.collect::<Result<Vec<_>>>()?;
        self.given.call(step, operands, symbols, self.gpu.device)
    }
}

/// The one element of `scalar` as a register holds it, or 0 if `scalar` is not in CPU memory.
fn bits_on_cpu(scalar: &Array) -> Result<u64> {
    let extended = |bits| match Scalar::from_bits(bits, scalar.dtype()) {
        Scalar::Int(value) => value as u64,
        _ => bits,
    };
    Ok(if scalar.gpu().is_some() { 0 } else { scalar.collect(extended)?[0] })
}
