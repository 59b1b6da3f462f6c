//! Matmuls with known sizes, and sharing them among threads.
//!
//! Rows and columns are divided to suit the workers, which cannot change a sum. The K dimension is
//! divided only where there are too few rows and columns, and by the sizes alone.

use std::ops::Range;
use std::sync::Arc;

use cranegrad_ir::DType;
use cranegrad_kernels::{self as blocked, Block, Operand, Output};

use super::packed::Packable;
use super::partials::Partials;
use super::run::RunContext;
use super::work::{Needs, Sizing};
use crate::error::Result;
use crate::lower::loops::Index;
use crate::lower::plan::{Axis, BufferId, Matmul, MatmulOperand, evaluate};
use crate::runtime::memory::Buffer;

/// The fewest multiply-adds that are worth a task.
const MIN_TASK_WORK: usize = 1 << 18;
/// With so many multiply-adds, packing costs a task little. More tasks than threads then even out their speeds.
const AMPLE_TASK_WORK: usize = 1 << 26;
const MAX_TASKS_PER_THREAD: usize = 8;
/// What it costs to fetch an element of each operand, in multiply-adds.
const FETCH_COSTS: [usize; 2] = [4, 8];
/// The K dimension is divided into parts only if the result is at most this large.
const MAX_DIVIDED_RESULT: usize = 1 << 15;
const MAX_PARTS: usize = 16;

/// A batch of matmuls.
pub(super) struct Matrices {
    kernel: blocked::Matmul,
    batch: Vec<usize>,
    /// `m`, `n` and `k`.
    pub sizes: [usize; 3],
    /// For each operand, in bytes: its offset, and its stride in each dim of the batch.
    places: [(isize, Vec<isize>); 2],
    /// The buffers of the two operands, and of the result.
    pub buffers: [BufferId; 3],
    dtype: DType,
    pub accumulates: bool,
    /// The side whose packed copy can be kept, if there is one.
    packable: Option<(usize, Packable)>,
}

impl Matrices {
    pub fn new(sizing @ Sizing { plan, symbols, .. }: Sizing, matmul: &Matmul) -> Result<Matrices> {
        let size = |index: &Index| evaluate(index, symbols).map(|value| value as usize);
        let axis = |dims: &Axis| sizing.dims(dims).map(blocked::Axis::new);
        let operand = |operand: &MatmulOperand, kept: usize| -> Result<_> {
            let element = sizing.element(operand.buffer);
            let bytes = |index: &Index| {
                size(index).map(|n| (n as isize).wrapping_mul(element.bytes() as isize))
            };
            let strides = operand.batch_strides.iter().map(bytes).collect::<Result<_>>()?;
            let (kept, summed) = (axis(&operand.axes[kept])?, axis(&operand.axes[1 - kept])?);
            Ok((Operand { element, kept, summed }, (bytes(&operand.offset)?, strides)))
        };
        let (left, right) = (operand(&matmul.operands[0], 0)?, operand(&matmul.operands[1], 1)?);
        let (kernel, places): (_, [(_, Vec<_>); 2]) =
            (blocked::Matmul::new(left.0, right.0, sizing.setting()), [left.1, right.1]);
        let packable = kernel.packing().and_then(|packing| {
            let (side, (offset, strides)) = (packing.operand, &places[packing.operand]);
            let is_one_matrix = strides.iter().all(|&stride| stride == 0);
            let place = (matmul.operands[side].buffer, *offset);
            Some((side, Packable::new(sizing, place, packing).filter(|_| is_one_matrix)?))
        });
        Ok(Matrices {
            kernel,
            packable,
            batch: matmul.batch.iter().map(size).collect::<Result<_>>()?,
            sizes: [size(&matmul.m)?, size(&matmul.n)?, size(&matmul.k)?],
            places,
            buffers: matmul.buffers().try_into().expect("a matmul for the CPU has no epilogue"),
            dtype: plan.buffers[matmul.out].dtype,
            accumulates: matmul.accumulate,
        })
    }

    pub fn needs(&self) -> Needs {
        let shared_work = Needs::of_multiply_adds(self.multiply_adds());
        Needs { scratch_bytes: self.kernel.scratch_bytes(), shared_bytes: 0, shared_work }
    }

    fn multiply_adds(&self) -> usize {
        self.sizes.iter().fold(self.count(), |work, &size| work.saturating_mul(size))
    }

    /// The result, in so many `parts`, from `start` on in the shared scratch.
    pub fn partials(&self, parts: usize, start: usize) -> Partials {
        let len = self.count() * self.sizes[0] * self.sizes[1];
        Partials { out: self.buffers[2], dtype: self.dtype, len, parts, start }
    }

    /// The packed copy of an operand, if one is kept.
    ///
    /// # Safety
    /// As for [`SizedStep::run`](super::work::SizedStep::run).
    pub unsafe fn packed(&self, context: &RunContext) -> Option<Arc<Buffer>> {
        let (side, packable) = self.packable.as_ref().filter(|_| self.multiply_adds() > 0)?;
        let operand =
            context.addresses.get(self.buffers[*side]).wrapping_offset(self.places[*side].0);
        // SAFETY: the vectors were detected, the axes are the buffer's, and the copy has the packing's bytes.
        packable.kept(context, |to| unsafe { self.kernel.pack(operand, to, context) })
    }

    /// [`Matrices::packed`], for blocks that may start at any row. A copy of the left operand would not suit those.
    ///
    /// # Safety
    /// As for [`Matrices::packed`].
    pub unsafe fn packed_right(&self, context: &RunContext) -> Option<Arc<Buffer>> {
        self.packable.as_ref().filter(|(side, _)| *side == 1)?;
        // SAFETY: the caller vouches for the context.
        unsafe { self.packed(context) }
    }

    /// Computes `block` of one `matrix`. The `addresses` are those of the whole buffers.
    ///
    /// # Safety
    /// The block must exist, and the buffers hold what it touches. Nothing else may be using its part
    /// of the result, or the scratch, which has what it [needs](Matrices::needs).
    pub unsafe fn run_block(
        &self,
        matrix: usize,
        block: Block,
        addresses: [*mut u8; 3],
        packed: Option<&Buffer>,
        accumulates: bool,
        scratch: *mut u8,
    ) {
        let operands = [0, 1].map(|side| {
            let (mut offset, ref strides) = self.places[side];
            let mut rest = matrix;
            for (size, stride) in self.batch.iter().zip(strides).rev() {
                offset = offset.wrapping_add(stride.wrapping_mul((rest % size) as isize));
                rest /= size;
            }
            addresses[side].wrapping_offset(offset).cast_const()
        });
        let ([m, n, _], [rows, columns]) = (self.sizes, &block.kept);
        let corner = addresses[2]
            .wrapping_add(((matrix * m + rows.start) * n + columns.start) * self.dtype.bytes());
        // SAFETY: the vectors were detected, the axes are the buffers', and the caller vouches for the rest.
        unsafe {
            let packed = packed.map(|buffer| buffer.as_ptr().cast_const());
            self.kernel.run(
                block,
                operands,
                packed,
                Output { corner, pitch: n, accumulates },
                scratch,
            )
        };
    }

    fn count(&self) -> usize {
        self.batch.iter().product()
    }
}

/// A matmul that is a step of its own.
pub(super) struct MatmulTasks {
    matrices: Matrices,
    partials: Partials,
}

impl MatmulTasks {
    /// The partial sums begin at `start` in the shared scratch.
    pub fn new(matrices: Matrices, part_depth: usize, start: usize) -> MatmulTasks {
        let whole = matrices.partials(1, start);
        let parts =
            if whole.len <= MAX_DIVIDED_RESULT { matrices.sizes[2] / part_depth } else { 1 };
        let partials = Partials { parts: 1 << parts.clamp(1, MAX_PARTS).ilog2(), ..whole };
        MatmulTasks { matrices, partials }
    }

    pub fn needs(&self) -> Needs {
        let needs = Needs { shared_bytes: self.partials.end(), ..self.matrices.needs() };
        if self.max_tasks() > 1 { needs } else { Needs { shared_work: 0, ..needs } }
    }

    /// The most tasks that the work is worth.
    fn max_tasks(&self) -> usize {
        let [m, n, _] = self.matrices.sizes;
        (self.cost([m, n]).saturating_mul(self.pieces()) / MIN_TASK_WORK).max(1)
    }

    /// # Safety
    /// As for [`SizedStep::run`](super::work::SizedStep::run).
    pub unsafe fn run(&self, context: &RunContext) {
        let Matrices { sizes: [m, n, k], buffers, accumulates, .. } = &self.matrices;
        let parts = self.partials.parts;
        if self.partials.len == 0 {
            return;
        }
        // SAFETY: the caller vouches for the context.
        let packed = unsafe { self.matrices.packed(context) };
        let tasks = self.tasks(context.workers.members());
        let [height, width] = self.block(tasks.div_ceil(self.pieces()));
        let (down, across) = (m.div_ceil(height), n.div_ceil(width));
        let blocks = self.pieces() * down * across;
        let tasks = if down * across > 1 { blocks } else { tasks.min(blocks) };
        context.workers.run(tasks, &|worker, task| {
            for number in share(blocks, tasks, task) {
                let piece = number / (down * across);
                let row = number / across % down * height;
                let column = number % across * width;
                let kept = [row..(row + height).min(*m), column..(column + width).min(*n)];
                let (matrix, part) = (piece / parts, piece % parts);
                let [left, right] = [0, 1].map(|side| context.addresses.get(buffers[side]));
                let addresses = [left, right, self.partials.address(context, part)];
                let block = Block { kept, depth: share(*k, parts, part) };
                let (accumulates, scratch) = (*accumulates && part == 0, context.scratch(worker));
                // SAFETY: each block of each part has one task, and a worker runs one at a time.
                unsafe {
                    self.matrices.run_block(
                        matrix,
                        block,
                        addresses,
                        packed.as_deref(),
                        accumulates,
                        scratch,
                    )
                };
            }
        });
        // SAFETY: the tasks have covered every part.
        unsafe { self.partials.add_up(context) };
    }

    /// The parts of all the matrices.
    fn pieces(&self) -> usize {
        self.matrices.count() * self.partials.parts
    }

    fn tasks(&self, worker_count: usize) -> usize {
        let rounds = self.matrices.multiply_adds() / (worker_count * AMPLE_TASK_WORK);
        if worker_count == 1 {
            1
        } else {
            (worker_count * rounds.clamp(1, MAX_TASKS_PER_THREAD)).min(self.max_tasks())
        }
    }

    /// The rows and columns of the cheapest block that a piece has no more than `count` of.
    fn block(&self, count: usize) -> [usize; 2] {
        let tile = self.matrices.kernel.tile();
        let side = |dim: usize, count: usize| {
            let size = self.matrices.sizes[dim];
            size.div_ceil(count).next_multiple_of(tile[dim]).min(size)
        };
        let blocks = (1..=count).map(|down| [side(0, down), side(1, count / down)]);
        blocks.min_by_key(|&block| self.cost(block)).expect("at least one")
    }

    fn cost(&self, [rows, columns]: [usize; 2]) -> usize {
        let per_k = rows * columns + FETCH_COSTS[0] * rows + FETCH_COSTS[1] * columns;
        per_k.saturating_mul((self.matrices.sizes[2] / self.partials.parts).max(1))
    }
}

/// Share `number` of `0..len`, among `count` that differ by at most one.
pub(super) fn share(len: usize, count: usize, number: usize) -> Range<usize> {
    let boundary = |number: usize| len / count * number + number.min(len % count);
    boundary(number)..boundary(number + 1)
}
