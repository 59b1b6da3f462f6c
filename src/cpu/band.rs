//! Running a band: each task takes blocks of rows through all its steps.

use cranegrad_matmul::Block;

use super::code::Code;
use super::launch::{FirstFault, Tasks};
use super::partials::Partials;
use super::product::{Matrices, share};
use super::run::{Addresses, Crew};
use crate::activity;
use crate::error::Result;
use crate::plan::{Band, BufferId, Plan, Role, Step, evaluate};

/// A block's share of the blocked buffers should stay in a core's own cache.
const BLOCK_BYTES: usize = 512 << 10;
/// Matrices are divided until there are so many tasks, though sums over their rows then need parts.
const ENOUGH_TASKS: usize = 8;

pub(super) struct Blocks {
    matrices: usize,
    height: usize,
    /// For each matrix, how many blocks, and how many tasks they are dealt out to.
    blocks: usize,
    runs: usize,
    steps: Vec<Piece>,
    /// Each blocked buffer, where it is in a member's scratch, and the bytes of one row.
    blocked: Vec<(BufferId, usize, usize)>,
    /// Where the steps' own scratch begins there.
    steps_scratch: usize,
    pub scratch_bytes: usize,
    pub shared_bytes: usize,
    pub work: i64,
}

enum Piece {
    Kernel(Tasks),
    Rows(Matrices),
    /// Each of a matrix's tasks has a part.
    Terms(Matrices, Partials),
}

impl Blocks {
    pub fn new(plan: &Plan, code: &Code, band: &Band, symbols: &[i64]) -> Result<Blocks> {
        let [matrices, height] = [
            evaluate(&band.matrices, symbols)? as usize,
            evaluate(&band.height, symbols)? as usize,
        ];
        let row_bytes = |buffers: &[BufferId]| {
            Ok(plan.bytes_of(buffers, symbols)? / (matrices * height).max(1))
        };
        let fitting: Result<usize> = row_bytes(&band.blocked);
        let [fewest, most] = plan.thresholds.block_rows;
        let block_rows = (BLOCK_BYTES / fitting?.max(1)).clamp(fewest, most);
        // Even with no rows, one block must set the sums to zero.
        let blocks = height.div_ceil(block_rows).max(1);
        let has_sums = band.steps.iter().any(|(_, role)| *role == Role::Terms);
        let runs =
            if has_sums { (ENOUGH_TASKS / matrices.max(1)).clamp(1, blocks) } else { blocks };

        let (mut blocked, mut steps_scratch) = (Vec::new(), 0);
        for &buffer in &band.blocked {
            let bytes = row_bytes(&[buffer])?;
            blocked.push((buffer, steps_scratch, bytes));
            steps_scratch += (bytes * height.div_ceil(blocks)).next_multiple_of(64);
        }
        let (mut steps, mut own_scratch, mut shared_bytes, mut work) = (Vec::new(), 0, 0, 0_i64);
        for (step, role) in &band.steps {
            let (scratch_bytes, amount) = match step {
                Step::Launch(launch) => {
                    let tasks = Tasks::new(plan, code, launch, symbols)?;
                    let needs = (tasks.scratch_bytes, tasks.work);
                    steps.push(Piece::Kernel(tasks));
                    needs
                }
                Step::Product(product) => {
                    let own = Matrices::new(plan, product, symbols)?;
                    let needs = (own.scratch_bytes(), own.work());
                    let partials = (*role == Role::Terms).then(|| own.partials(runs, shared_bytes));
                    shared_bytes = partials.as_ref().map_or(shared_bytes, Partials::end);
                    steps.push(match partials {
                        Some(partials) => Piece::Terms(own, partials),
                        None => Piece::Rows(own),
                    });
                    needs
                }
                _ => unreachable!("a band has kernels and products"),
            };
            (own_scratch, work) = (own_scratch.max(scratch_bytes), work.saturating_add(amount));
        }
        let scratch_bytes = steps_scratch + own_scratch;
        Ok(Blocks {
            matrices,
            height,
            blocks,
            runs,
            steps,
            blocked,
            steps_scratch,
            scratch_bytes,
            shared_bytes,
            work,
        })
    }

    pub fn tasks(&self) -> usize {
        self.matrices * self.runs
    }

    pub fn multiply_adds(&self) -> usize {
        let products = self.steps.iter().map(|step| match step {
            Piece::Kernel(_) => 0,
            Piece::Rows(product) | Piece::Terms(product, _) => product.multiply_adds(),
        });
        products.fold(0, usize::saturating_add)
    }

    /// # Safety
    /// As for [`Tasks::run`].
    pub unsafe fn run(&self, crew: &Crew, faults: &FirstFault) {
        let kernels = self.steps.iter().filter(|step| matches!(step, Piece::Kernel(_))).count();
        activity::count(|counters| counters.kernels += kernels as u64);
        crew.team.run(self.tasks(), &|member, task| {
            let (matrix, run) = (task / self.runs, task % self.runs);
            let blocks = share(self.blocks, self.runs, run);
            for block in blocks.clone() {
                let place =
                    Place { member, task, matrix, run, block, is_first: block == blocks.start };
                // SAFETY: each block has one task, as has each part of a matrix's sums.
                if !unsafe { self.run_block(crew, &place, faults) } {
                    return;
                }
            }
        });
        for step in self.steps.iter().filter(|_| !faults.has_any()) {
            if let Piece::Terms(_, partials) = step {
                // SAFETY: the tasks have covered every part.
                unsafe { partials.add_up(crew) };
            }
        }
    }

    /// Says whether it met no fault.
    unsafe fn run_block(&self, crew: &Crew, place: &Place, faults: &FirstFault) -> bool {
        let &Place { member, task, matrix, run, block, is_first } = place;
        let (rows, before) = (share(self.height, self.blocks, block), matrix * self.height);
        // A blocked buffer is given the address that puts the block's rows into the scratch.
        let address = |buffer: BufferId| match self.blocked.iter().find(|own| own.0 == buffer) {
            Some(&(_, offset, bytes)) => crew
                .scratch(member)
                .wrapping_add(offset)
                .wrapping_sub((before + rows.start) * bytes),
            None => crew.addresses.get(buffer),
        };
        let scratch = crew.scratch(member).wrapping_add(self.steps_scratch);
        // SAFETY: in a blocked buffer, and in any that another step of the band writes, a step
        // touches only the shares of the rows that it is given.
        self.steps.iter().all(|step| unsafe {
            match step {
                Piece::Kernel(kernel) => {
                    let buffers: Addresses = kernel.buffers.iter().copied().map(address).collect();
                    let fault = |row| kernel.run_one(&buffers, scratch, before + row, false);
                    return !rows.clone().map(fault).any(|fault| faults.note(task, fault));
                }
                Piece::Rows(product) => {
                    let [_, n, k] = product.sizes;
                    let block = Block { kept: [rows.clone(), 0..n], depth: 0..k };
                    product.run_block(
                        matrix,
                        block,
                        product.buffers.map(address),
                        product.accumulates,
                        scratch,
                    );
                }
                Piece::Terms(product, partials) => {
                    let ([m, n, _], [left, right, _]) =
                        (product.sizes, product.buffers.map(address));
                    let block = Block { kept: [0..m, 0..n], depth: rows.clone() };
                    let accumulates = !is_first || (run == 0 && product.accumulates);
                    product.run_block(
                        matrix,
                        block,
                        [left, right, partials.address(crew, run)],
                        accumulates,
                        scratch,
                    );
                }
            }
            true
        })
    }
}

/// One block, and who runs it.
struct Place {
    member: usize,
    task: usize,
    matrix: usize,
    /// Which of the matrix's tasks it is, and which of its blocks.
    run: usize,
    block: usize,
    /// Whether the task has done no other.
    is_first: bool,
}
