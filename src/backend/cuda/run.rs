//! One run of a plan on a GPU: its memory, and its launches in order.
//!
//! All memory is taken before the first launch. Kernels go on past a bad index, so whether there was one
//! is asked before each opaque call, and at the end.

use std::sync::Arc;

use cranegrad_ir::Scalar;
use smallvec::SmallVec;

use super::executable::is_aligned;
use super::schedule::{Schedule, Start};
use crate::backend::cuda::ptx::{FAULT_WORDS, Parameter};
use crate::error::Result;
use crate::lower::plan::{BufferId, Home, Opaque, Plan, Step};
use crate::runtime::driver::{Argument, Gpu};
use crate::runtime::foreign::Foreign;
use crate::runtime::memory::{Array, Buffer, Dims};
use crate::runtime::{activity, profile};

const FAULT_BYTES: usize = 8 * FAULT_WORDS;

struct Run<'a> {
    plan: &'a Plan,
    gpu: &'static Gpu,
    schedule: &'a Schedule,
    /// For each buffer that is not in the arena, once it exists.
    arrays: Vec<Option<Array>>,
    /// The addresses of the arena, of a step's scratch and its table, and of the report of a fault.
    arena: u64,
    scratch: u64,
    table: u64,
    fault: u64,
    /// Whether a kernel with checks has started since the report was last read.
    may_have_failed: bool,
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
        (Home::Input, _) => Ok(Some(inputs[buffer].clone())),
        (&Home::Own(bytes), _) => Buffer::on(Some(gpu), bytes).map(|own| {
            let dtype = plan.buffers[buffer].dtype;
            // SAFETY: the array is not read, lent or returned until the steps that fill it have started.
            Some(unsafe {
                Array::from_buffer(Arc::new(own), dtype, Dims::from_elem(bytes / dtype.bytes(), 1))
            })
        }),
        _ => Ok(None),
    };
    let arrays = schedule.arena.homes.iter().enumerate().map(array).collect::<Result<_>>()?;

    let most =
        |bytes: fn(&Start) -> usize| schedule.starts.iter().flatten().map(bytes).max().unwrap_or(0);
    let parts =
        [schedule.arena.bytes, most(|start| start.scratch_bytes), most(table_bytes), FAULT_BYTES];
    let memory = Buffer::transient(Some(gpu), parts.into_iter().fold(0, usize::saturating_add))?;
    let mut next = memory.remote().expect("it is on the GPU").1;
    let [arena, scratch, table, fault] = parts.map(|bytes| (next, next += bytes as u64).0);
    let mut run =
        Run { plan, gpu, schedule, arrays, arena, scratch, table, fault, may_have_failed: false };

    // SAFETY: the caller vouches for the inputs and the symbols, and each buffer has its planned size.
    unsafe { run.all_or_nothing()? };
    let result = |(buffer, ty): &(BufferId, cranegrad_ir::Type)| {
        let dims = ty.dims_at(&schedule.symbols).expect("a checked type");
        run.array(*buffer).reshaped(dims).expect("a row-major array")
    };
    Ok(plan.results[..plan.outputs].iter().map(result).collect())
}

fn table_bytes(start: &Start) -> usize {
    if start.code.has_table { 8 * start.code.parameters.len() } else { 0 }
}

impl Run<'_> {
    /// # Safety
    /// As for [`run`], here and below.
    unsafe fn all_or_nothing(&mut self) -> Result<()> {
        let (saved, all) = (self.plan.backups, self.plan.steps.len());
        // SAFETY: the report lies in this run's memory, and the steps run in order.
        unsafe {
            if !self.plan.sites.is_empty() {
                self.gpu.driver.clear(self.fault, FAULT_BYTES)?;
            }
            (0..saved).try_for_each(|number| self.step(number))?;
            let outcome = (saved..all - saved).try_for_each(|number| self.step(number));
            let outcome = outcome.and_then(|()| self.read_report());
            if outcome.is_err() {
                (all - saved..all).try_for_each(|number| self.step(number))?;
            }
            outcome
        }
    }

    unsafe fn step(&mut self, number: usize) -> Result<()> {
        let (plan, schedule, is_timed) = (self.plan, self.schedule, profile::is_on());
        let run = || {
            match (&plan.steps[number], &schedule.starts[number]) {
                // SAFETY: by the caller's promise, and all earlier steps have started.
                (Step::Call(call), _) => unsafe { self.call(call)? },
                (step, Some(start)) => {
                    activity::count(|counters| {
                        counters.kernels += u64::from(matches!(step, Step::Launch(_)))
                    });
                    // SAFETY: as above.
                    unsafe { self.launch(start)? }
                }
                _ => {}
            }
            if is_timed { self.gpu.driver.synchronize() } else { Ok(()) }
        };
        profile::timed((plan.identity, number), run, || plan.describe(number, &schedule.symbols))
    }

    fn array(&self, buffer: BufferId) -> &Array {
        self.arrays[buffer].as_ref().expect("it is not in the arena")
    }

    /// Where `buffer` is, unless it is a scalar in the host's memory.
    fn range(&self, buffer: BufferId) -> Option<(u64, usize)> {
        match (self.schedule.arena.homes[buffer], &self.arrays[buffer]) {
            (Home::Arena(offset), _) => {
                Some((self.arena + offset as u64, self.schedule.bytes[buffer]))
            }
            (_, array) => array.as_ref().and_then(|own| Some((own.remote()?.1, own.span_bytes()))),
        }
    }

    unsafe fn launch(&mut self, start: &Start) -> Result<()> {
        let (Start { code, shape, sizes, scratch_bytes, fresh }, driver) =
            (start, &self.gpu.driver);
        let fresh = fresh.iter().filter_map(|&buffer| self.range(buffer));
        fresh
            .chain([(self.scratch, *scratch_bytes)])
            .for_each(|(at, bytes)| driver.discard(at, bytes));
        let argument = |(parameter, &size): (&Parameter, &i64)| {
            Ok(match *parameter {
                Parameter::Buffer(buffer) => self
                    .range(buffer)
                    .map_or(Argument::Wide(0), |(at, bytes)| Argument::Range(at, bytes)),
                Parameter::Bits(buffer) => Argument::Wide(bits_on_host(self.array(buffer))?),
                Parameter::Size(_) => Argument::Wide(size as u64),
                Parameter::Scratch => Argument::Range(self.scratch, *scratch_bytes),
                Parameter::Fault => Argument::Range(self.fault, FAULT_BYTES),
            })
        };
        let mut arguments = code
            .parameters
            .iter()
            .zip(sizes)
            .map(argument)
            .collect::<Result<SmallVec<[_; 32]>>>()?;
        self.may_have_failed |= code.parameters.contains(&Parameter::Fault);
        // SAFETY: the table has room. The kernel stays within its buffers and its scratch for these sizes,
        // and writes only to those that are this run's own.
        unsafe {
            if code.has_table {
                let table: Vec<_> =
                    arguments.iter().flat_map(|own| own.bits().to_le_bytes()).collect();
                driver.upload(self.table, &table)?;
                arguments = SmallVec::from_elem(Argument::Range(self.table, table.len()), 1);
            }
            code.function.launch(*shape, &arguments)
        }
    }

    /// Waits for the device if a check may have failed, and gives the error if one has.
    fn read_report(&mut self) -> Result<()> {
        let mut report = [[0; 8]; FAULT_WORDS];
        if std::mem::take(&mut self.may_have_failed) {
            // SAFETY: the report lies in this run's memory.
            unsafe { self.gpu.driver.download(report.as_flattened_mut(), self.fault)? };
        }
        match report.map(i64::from_le_bytes) {
            [0, ..] => Ok(()),
            [site, index, bound] => Err(self.plan.sites[site as usize - 1].error(index, bound)),
        }
    }

    unsafe fn call(&mut self, step: &Opaque) -> Result<()> {
        self.read_report()?;
        let symbols = &self.schedule.symbols;
        let operands = step.operands.iter().map(|window| {
            let (dims, strides, offset) = window.at(symbols)?;
            // SAFETY: a plan writes to no buffer once it has lent it, and its views stay within their buffers.
            Ok(unsafe { self.array(window.view.buffer).rearranged(dims, strides, offset) })
        });
        let operands = operands.collect::<Result<Vec<_>>>()?;
        for (&result, outcome) in
            step.results.iter().zip(Foreign::call(&step.call, &operands, symbols, self.gpu.device)?)
        {
            self.arrays[result] = Some(outcome.whole(&operands)?);
        }
        Ok(())
    }
}

/// The one element of `scalar` as a register holds it, if that is in the host's memory.
fn bits_on_host(scalar: &Array) -> Result<u64> {
    let extended = |bits| match Scalar::from_bits(bits, scalar.dtype()) {
        Scalar::Int(value) => value as u64,
        _ => bits,
    };
    Ok(if scalar.gpu().is_some() { 0 } else { scalar.collect(extended)?[0] })
}
