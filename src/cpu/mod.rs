//! The CPU back end: kernels compiled by Cranelift, products by the `gemm` crate, on all cores.

mod code;
mod emit;
mod product;
mod routines;
mod team;
mod tile;

use std::sync::{Arc, Mutex};

use smallvec::SmallVec;

pub(crate) use code::Machine;

use crate::cache::Cache;
use crate::error::{Error, Result};
use crate::loops::IndexExt;
use crate::memory::{Array, Buffer, Dims, lock};
use crate::plan::{Arena, Home, Launch, Plan, Step, evaluate};
use crate::report::{KernelReport, Report};
use code::{Code, Fault};
use product::Tiling;
use team::Team;

/// A call with less work than this to share is done before a sleeping thread could join in.
const MIN_SHARED_WORK: i64 = 1 << 20;

/// A plan and its machine code.
pub(crate) struct Executable {
    plan: Plan,
    code: Code,
    schedules: Cache<Schedule>,
}

/// All about a run that depends on the values of the symbols, worked out once for those values.
struct Schedule {
    symbols: Vec<i64>,
    arena: Arena,
    steps: Vec<Work>,
    /// The most that any task needs.
    scratch_bytes: usize,
    is_parallel: bool,
    result_dims: Vec<Dims>,
}

enum Work {
    Tasks(usize),
    Tiles(Tiling),
}

/// The address of each buffer of a plan, during one run.
struct Addresses(SmallVec<[*mut u8; 64]>);

// SAFETY: the addresses are only handed to tasks, and no task touches what another writes.
unsafe impl Sync for Addresses {}

impl Executable {
    pub fn compile(plan: Plan, machine: &Machine, report: Option<&mut Report>) -> Result<Self> {
        let mut listings = Vec::new();
        let code =
            Code::compile(&plan.kernels, machine, report.is_some().then_some(&mut listings))?;
        if let Some(report) = report {
            report.compiled_kernels = plan.kernels.len();
            for step in &plan.steps {
                match step {
                    Step::Product(_) => report.matmuls += 1,
                    Step::Launch(launch) => report.kernels.push(KernelReport {
                        ops: launch.ops.clone(),
                        loops: plan.kernels[launch.kernel].to_string(),
                        clif: listings[launch.kernel].clone(),
                    }),
                }
            }
        }
        Ok(Executable { plan, code, schedules: Cache::new(16) })
    }

    pub fn planned_bytes(&self, inputs: &[&Array], sizes: &[i64]) -> Result<usize> {
        Ok(self.schedule(inputs, sizes)?.arena.bytes)
    }

    pub fn run(&self, inputs: &[&Array], sizes: &[i64]) -> Result<Vec<Array>> {
        let schedule = self.schedule(inputs, sizes)?;
        let team = Team::gather(schedule.is_parallel);
        let scratch_bytes = schedule.scratch_bytes.saturating_mul(team.size());
        let memory = Buffer::new(schedule.arena.bytes.saturating_add(scratch_bytes))?;

        let mut results = SmallVec::<[Option<Arc<Buffer>>; 64]>::new();
        let mut addresses = Addresses(SmallVec::new());
        for (buffer, home) in schedule.arena.homes.iter().enumerate() {
            let result =
                if let Home::Result(bytes) = *home { Some(Buffer::new(bytes)?) } else { None };
            addresses.0.push(match (home, &result) {
                (_, Some(result)) => result.as_ptr(),
                (Home::Input, _) => inputs[buffer].as_ptr().cast_mut(),
                (Home::Arena(offset), _) => memory.as_ptr().wrapping_add(*offset),
                _ => std::ptr::null_mut(),
            });
            results.push(result.map(Arc::new));
        }
        // The scratch of the team's members comes last, in the arena and in the list.
        addresses.0.push(memory.as_ptr().wrapping_add(schedule.arena.bytes));

        for (step, work) in self.plan.steps.iter().zip(&schedule.steps) {
            // SAFETY: `schedule` checked the inputs and the symbols against the plan's interface,
            // each address is that of a live buffer of the planned size, and the steps run in order.
            unsafe {
                match (step, work) {
                    (Step::Launch(launch), &Work::Tasks(tasks)) => {
                        self.launch(launch, tasks, &addresses, &schedule, &team)?;
                    }
                    (Step::Product(product), Work::Tiles(tiling)) => {
                        let buffers = Addresses(
                            product.buffers().map(|id| addresses.0[id]).into_iter().collect(),
                        );
                        team.run(tiling.tasks(), &|_, task| tiling.run(task, &buffers));
                    }
                    _ => unreachable!("a schedule matches its plan"),
                }
            }
        }

        let result = |((buffer, ty), dims): (&(usize, cranegrad_ir::Type), &Dims)| match &results
            [*buffer]
        {
            // SAFETY: the steps wrote every element of each result, and have all finished.
            Some(memory) => unsafe { Array::from_buffer(memory.clone(), ty.dtype, dims.clone()) },
            None => inputs[*buffer].reshaped(dims.clone()).expect("a row-major input"),
        };
        Ok(self.plan.results.iter().zip(&schedule.result_dims).map(result).collect())
    }

    /// # Safety
    /// `addresses` must be those of the buffers and the scratch that `schedule` planned, and all
    /// earlier steps must have finished.
    unsafe fn launch(
        &self,
        launch: &Launch,
        tasks: usize,
        addresses: &Addresses,
        schedule: &Schedule,
        team: &Team,
    ) -> Result<()> {
        let entry = self.code.entry(launch.kernel);
        let buffers = Addresses(launch.buffers.iter().map(|&buffer| addresses.0[buffer]).collect());
        // The fault of the lowest task is the one that a single thread would have met first.
        let first_fault = Mutex::new(None::<(usize, Fault)>);
        team.run(tasks, &|member, task| {
            let scratch = addresses.last().wrapping_add(member * schedule.scratch_bytes);
            let mut fault = Fault::NONE;
            // SAFETY: the kernel stays within its buffers for these symbols, its tasks are
            // independent, and a member runs one task at a time in its own scratch.
            unsafe {
                entry(buffers.as_ptr(), schedule.symbols.as_ptr(), scratch, task, &mut fault)
            };
            if fault.site().is_some() {
                let mut first = lock(&first_fault);
                *first = first.filter(|first| first.0 < task).or(Some((task, fault)));
            }
        });
        let first_fault = lock(&first_fault).and_then(|(_, fault)| Some((fault.site()?, fault)));
        first_fault.map_or(Ok(()), |(site, fault)| {
            Err(Error::bad_index(&self.plan.sites[site], fault.index, fault.bound))
        })
    }

    fn schedule(&self, inputs: &[&Array], sizes: &[i64]) -> Result<Arc<Schedule>> {
        let symbols = self.plan.interface.bind(inputs, sizes)?;
        match self.schedules.find(|schedule| (schedule.symbols == symbols).then_some(())) {
            Some((schedule, ())) => Ok(schedule),
            None => Ok(self.schedules.insert(self.plan_schedule(symbols)?)),
        }
    }

    fn plan_schedule(&self, symbols: Vec<i64>) -> Result<Schedule> {
        let plan = &self.plan;
        plan.interface.check(&symbols)?;
        let (mut steps, mut scratch_bytes, mut shared_work) = (Vec::new(), 0, 0_i64);
        for step in &plan.steps {
            let (work, tasks, amount) = match step {
                Step::Launch(launch) => {
                    let tasks = evaluate(&plan.kernels[launch.kernel].tasks, &symbols)? as usize;
                    let scratch = evaluate(self.code.scratch_bytes(launch.kernel), &symbols)?;
                    scratch_bytes = scratch_bytes.max(scratch as usize);
                    (Work::Tasks(tasks), tasks, launch.work.at(&symbols).unwrap_or(i64::MAX))
                }
                Step::Product(product) => {
                    let tiling = Tiling::new(product, plan.buffers[product.out].dtype, &symbols)?;
                    let (tasks, amount) = (tiling.tasks(), tiling.work());
                    (Work::Tiles(tiling), tasks, amount)
                }
            };
            shared_work = shared_work.saturating_add(if tasks > 1 { amount } else { 0 });
            steps.push(work);
        }
        let dims =
            |(_, ty): &(_, cranegrad_ir::Type)| ty.dims_at(&symbols).expect("a checked type");
        Ok(Schedule {
            arena: Arena::plan(plan, &symbols)?,
            result_dims: plan.results.iter().map(dims).collect(),
            is_parallel: shared_work >= MIN_SHARED_WORK,
            symbols,
            steps,
            scratch_bytes,
        })
    }
}

impl Addresses {
    fn get(&self, position: usize) -> *mut u8 {
        self.0[position]
    }

    fn last(&self) -> *mut u8 {
        self.0[self.0.len() - 1]
    }

    fn as_ptr(&self) -> *const *mut u8 {
        self.0.as_ptr()
    }
}
