//! Running a tiled group: each task takes blocks of rows through all its steps.

use std::sync::Arc;

use cranegrad_kernels::Block;

use super::launch::{FirstFault, KernelTasks};
use super::matmul::{Matrices, share};
use super::partials::Partials;
use super::run::{Addresses, RunContext};
use super::work::{Needs, Sizing};
use crate::error::Result;
use crate::lower::plan::{BufferId, Role, Step, TiledGroup, evaluate};
use crate::runtime::activity;
use crate::runtime::memory::Buffer;

/// A block's share of the blocked buffers should stay in a core's own cache.
const BLOCK_BYTES: usize = 512 << 10;
/// Matrices are divided until there are so many tasks, though sums over their rows then need parts.
const ENOUGH_TASKS: usize = 8;

pub(super) struct RowBlocks {
    matrices: usize,
    height: usize,
    /// For each matrix, how many blocks, and how many tasks they are dealt out to.
    blocks: usize,
    runs: usize,
    steps: Vec<GroupStep>,
    /// Each blocked buffer, where it is in a task's slot, and the bytes of one row.
    blocked: Vec<(BufferId, usize, usize)>,
    slot_bytes: usize,
    /// What the steps need. The slots follow the steps' partial sums in the shared scratch.
    needs: Needs,
}

enum GroupStep {
    Kernel(KernelTasks),
    Rows(Matrices),
    /// A matmul whose K dimension is the rows. Each of a matrix's tasks sums into a part of its own.
    AlongK(Matrices, Partials),
}

impl RowBlocks {
    pub fn new(sizing: Sizing, tiled_group: &TiledGroup) -> Result<RowBlocks> {
        let Sizing { plan, symbols, .. } = sizing;
        let matrices = evaluate(&tiled_group.matrices, symbols)? as usize;
        let height = evaluate(&tiled_group.height, symbols)? as usize;
        let row_bytes = |buffers: &[BufferId]| {
            plan.bytes_of(buffers, symbols).map(|bytes| bytes / (matrices * height).max(1))
        };
        let [fewest, most] = plan.thresholds.block_rows;
        let block_rows =
            (BLOCK_BYTES / row_bytes(&tiled_group.blocked)?.max(1)).clamp(fewest, most);
        // Even with no rows, one block must set the sums to zero.
        let blocks = height.div_ceil(block_rows).max(1);
        let blocks = if matrices == 1 { easily_shared(blocks) } else { blocks };
        let has_sums = tiled_group.steps.iter().any(|(_, role)| *role == Role::Depth);
        let runs =
            if has_sums { (ENOUGH_TASKS / matrices.max(1)).clamp(1, blocks) } else { blocks };

        let (mut blocked, mut slot_bytes) = (Vec::new(), 0);
        for &buffer in &tiled_group.blocked {
            let bytes = row_bytes(&[buffer])?;
            blocked.push((buffer, slot_bytes, bytes));
            slot_bytes += (bytes * height.div_ceil(blocks)).next_multiple_of(64);
        }
        let (mut steps, mut needs) = (Vec::new(), Needs::default());
        for (step, role) in &tiled_group.steps {
            let sized = match (step, role) {
                (Step::Launch(launch), _) => GroupStep::Kernel(KernelTasks::new(sizing, launch)?),
                (Step::Matmul(matmul), Role::Rows) => {
                    GroupStep::Rows(Matrices::new(sizing, matmul)?)
                }
                (Step::Matmul(matmul), Role::Depth) => {
                    let matmul = Matrices::new(sizing, matmul)?;
                    let partials = matmul.partials(runs, needs.shared_bytes);
                    GroupStep::AlongK(matmul, partials)
                }
                _ => unreachable!("a tiled group has only kernels and matmuls"),
            };
            needs = needs.then(match &sized {
                GroupStep::Kernel(tasks) => tasks.needs(),
                GroupStep::Rows(matmul) => matmul.needs(),
                GroupStep::AlongK(matmul, partials) => {
                    Needs { shared_bytes: partials.end(), ..matmul.needs() }
                }
            });
            steps.push(sized);
        }
        Ok(RowBlocks { matrices, height, blocks, runs, steps, blocked, slot_bytes, needs })
    }

    pub fn count(&self) -> usize {
        self.matrices * self.blocks
    }

    /// There is a slot for each worker or for each task, whichever are fewer.
    pub fn needs(&self, worker_count: usize) -> Needs {
        let slots = self.slot_bytes.saturating_mul(worker_count.min(self.tasks()));
        Needs { shared_bytes: self.needs.shared_bytes.saturating_add(slots), ..self.needs }
    }

    fn tasks(&self) -> usize {
        self.matrices * self.runs
    }

    /// # Safety
    /// As for [`SizedStep::run`](super::work::SizedStep::run).
    pub unsafe fn run(&self, context: &RunContext, faults: &FirstFault) {
        let kernels = self.steps.iter().filter(|step| matches!(step, GroupStep::Kernel(_))).count();
        activity::count(|counters| counters.kernels += kernels as u64);
        let packed = Vec::from_iter(self.steps.iter().map(|step| match step {
            // SAFETY: the caller vouches for the context.
            GroupStep::Rows(matmul) => unsafe { matmul.packed_right(context) },
            _ => None,
        }));
        context.workers.run(self.tasks(), &|worker, task| {
            // SAFETY: each block has one task, as has each part of a matrix's sums.
            unsafe { self.run_task(context, &packed, worker, task, faults) }
        });
        for step in self.steps.iter().filter(|_| !faults.has_any()) {
            if let GroupStep::AlongK(_, partials) = step {
                // SAFETY: the tasks have covered every part.
                unsafe { partials.add_up(context) };
            }
        }
    }

    /// Takes each of a task's blocks through all the steps, unless it meets a fault.
    unsafe fn run_task(
        &self,
        context: &RunContext,
        packed: &[Option<Arc<Buffer>>],
        worker: usize,
        task: usize,
        faults: &FirstFault,
    ) {
        let (matrix, run) = (task / self.runs, task % self.runs);
        let (blocks, before) = (share(self.blocks, self.runs, run), matrix * self.height);
        let slot = if self.tasks() < context.workers.members() { task } else { worker };
        let slot = context.shared().wrapping_add(self.needs.shared_bytes + slot * self.slot_bytes);
        let scratch = context.scratch(worker);
        for block in blocks.clone() {
            let (rows, is_first) = (share(self.height, self.blocks, block), block == blocks.start);
            // A blocked buffer is given the address that puts the block's rows into the slot.
            let address = |buffer: BufferId| match self.blocked.iter().find(|own| own.0 == buffer) {
                Some(&(_, at, bytes)) => {
                    slot.wrapping_add(at).wrapping_sub((before + rows.start) * bytes)
                }
                None => context.addresses.get(buffer),
            };
            // SAFETY: in a blocked buffer, and in any that another step of the tiled group writes, a step
            // touches only the shares of the rows that it is given.
            let has_fault = self.steps.iter().zip(packed).any(|(step, packed)| unsafe {
                match step {
                    GroupStep::Kernel(kernel) => {
                        let own: Addresses = kernel.buffers.iter().copied().map(address).collect();
                        let fault = |row| kernel.run_one(&own, scratch, before + row, false);
                        return rows.clone().map(fault).any(|fault| faults.note(task, fault));
                    }
                    GroupStep::Rows(matmul) => {
                        let [_, n, k] = matmul.sizes;
                        let block = Block { kept: [rows.clone(), 0..n], depth: 0..k };
                        let addresses = matmul.buffers.map(address);
                        matmul.run_block(
                            matrix,
                            block,
                            addresses,
                            packed.as_deref(),
                            matmul.accumulates,
                            scratch,
                        );
                    }
                    GroupStep::AlongK(matmul, partials) => {
                        let [m, n, _] = matmul.sizes;
                        let [left, right, _] = matmul.buffers.map(address);
                        let block = Block { kept: [0..m, 0..n], depth: rows.clone() };
                        let accumulates = !is_first || (run == 0 && matmul.accumulates);
                        let addresses = [left, right, partials.address(context, run)];
                        matmul.run_block(matrix, block, addresses, None, accumulates, scratch);
                    }
                }
                false
            });
            if has_fault {
                return;
            }
        }
    }
}

/// At most so many `blocks`, in a number that 2, 4 or 8 threads divide evenly. A block grows by at most a half.
fn easily_shared(blocks: usize) -> usize {
    let unit = 1 << (blocks / 2).clamp(2, 8).ilog2();
    (blocks - blocks % unit).max(1)
}
