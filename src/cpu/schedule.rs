//! All about a run that depends on the values of the symbols, worked out once for those values.

use cranegrad_ir::Type;

use super::code::Code;
use super::product::Tiling;
use crate::error::Result;
use crate::loops::IndexExt;
use crate::memory::Dims;
use crate::plan::{Arena, Plan, Step, evaluate};

/// A call with less work than this to share is done before a sleeping thread could join in.
const MIN_SHARED_WORK: i64 = 1 << 20;

pub(super) struct Schedule {
    pub symbols: Vec<i64>,
    pub arena: Arena,
    pub steps: Vec<Work>,
    /// The most that any task needs, and a margin after it.
    pub scratch_bytes: usize,
    pub is_parallel: bool,
    pub result_dims: Vec<Dims>,
}

pub(super) enum Work {
    /// How many, and the values of the kernel's symbols.
    Tasks(usize, Vec<i64>),
    Tiles(Tiling),
    Call,
}

impl Schedule {
    pub fn new(plan: &Plan, code: &Code, symbols: Vec<i64>, margin: usize) -> Result<Schedule> {
        plan.interface.check(&symbols)?;
        let (mut steps, mut scratch_bytes, mut shared_work) = (Vec::new(), 0, 0_i64);
        for step in &plan.steps {
            let (work, tasks, amount) = match step {
                Step::Launch(launch) => {
                    let sizes = launch.sizes.iter().map(|size| evaluate(size, &symbols));
                    let sizes = sizes.collect::<Result<Vec<_>>>()?;
                    let tasks = evaluate(&plan.kernels[launch.kernel].tasks, &sizes)? as usize;
                    let scratch = evaluate(code.scratch_bytes(launch.kernel), &sizes)?;
                    scratch_bytes = scratch_bytes.max(scratch as usize);
                    (Work::Tasks(tasks, sizes), tasks, launch.work.at(&symbols).unwrap_or(i64::MAX))
                }
                Step::Product(product) => {
                    let tiling = Tiling::new(product, plan.buffers[product.out].dtype, &symbols)?;
                    let (tasks, amount) = (tiling.tasks(), tiling.work());
                    (Work::Tiles(tiling), tasks, amount)
                }
                Step::Call(_) => (Work::Call, 1, 0),
            };
            shared_work = shared_work.saturating_add(if tasks > 1 { amount } else { 0 });
            steps.push(work);
        }
        let dims = |(_, ty): &(_, Type)| ty.dims_at(&symbols).expect("a checked type");
        Ok(Schedule {
            arena: Arena::plan(plan, &symbols, margin)?,
            result_dims: plan.results.iter().map(dims).collect(),
            is_parallel: shared_work >= MIN_SHARED_WORK,
            symbols,
            steps,
            scratch_bytes: scratch_bytes + margin,
        })
    }
}
