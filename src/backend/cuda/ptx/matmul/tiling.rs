//! The shape of a matmul's tiles, and how they lie in shared memory.
//!
//! Both operands are treated alike. Side 0 is the left one and side 1 the right. Each has an *outer* axis,
//! which the result has too, and the K axis, which is summed over.

use cranegrad_ir::DType;

use super::WARP_TILE;
use crate::backend::cuda::ptx::{VECTOR_BYTES, WARP};
use crate::error::Result;
use crate::lower::loops::Index;
use crate::lower::plan::{Axis, BufferId, Matmul, MatmulOperand, Plan, evaluate};
use crate::runtime::device::Architecture;

/// As much of a matmul's sizes and strides as its code depends on.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Tiling {
    /// The dtype of the sums.
    pub(super) dtype: DType,
    /// The dtype of the slabs. If it is narrow, tensor cores multiply them.
    pub(super) slab_dtype: DType,
    /// How many warps a tile has along each side's outer axis.
    pub(super) warps: [u32; 2],
    pub(super) patterns: [LoadPattern; 2],
}

/// How neighbouring threads read an operand.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct LoadPattern {
    pub is_along_k: bool,
    /// How many consecutive elements a thread loads at once.
    pub width: u32,
}

/// The outer axis and the K axis of the operand on `side`.
pub(super) fn axes(operand: &MatmulOperand, side: usize) -> [&Axis; 2] {
    [&operand.axes[side], &operand.axes[1 - side]]
}

impl Tiling {
    /// The tiling for a run with these `symbols`, in which the buffers that `is_aligned` accepts start at
    /// a multiple of 16 bytes.
    pub fn new(
        plan: &Plan,
        matmul: &Matmul,
        symbols: &[i64],
        is_aligned: impl Fn(BufferId) -> bool,
        architecture: Architecture,
    ) -> Result<Tiling> {
        let dtype = plan.buffers[matmul.out].dtype;
        let dtypes = matmul.operands.each_ref().map(|operand| plan.buffers[operand.buffer].dtype);
        let slab_dtype = match dtypes {
            [DType::F16, DType::F16] => DType::F16,
            [DType::BF16, DType::BF16] if architecture >= Architecture::Sm80 => DType::BF16,
            _ => dtype,
        };
        let (m, n) = (evaluate(&matmul.m, symbols)?, evaluate(&matmul.n, symbols)?);
        let elements = evaluate(&plan.buffers[matmul.out].len, symbols)?;
        let busy = plan.thresholds.gpu_tuning.busy_matmul;
        let warps = match m.min(n) > WARP_TILE.into() {
            true if elements >= 4 * busy && m > 64 && dtype == DType::F32 => [4, 2],
            true if elements >= busy / 2 => [2, 2],
            _ => [1, 1],
        };
        let pattern = |side: usize| {
            let operand = &matmul.operands[side];
            let most = VECTOR_BYTES / slab_dtype.bytes().max(dtypes[side].bytes());
            let width = if is_aligned(operand.buffer) { most as i64 } else { 1 };
            LoadPattern::of(operand, side, width, symbols)
        };
        Ok(Tiling { dtype, slab_dtype, warps, patterns: [pattern(0)?, pattern(1)?] })
    }

    pub fn threads(self) -> u32 {
        WARP * self.warps[0] * self.warps[1]
    }

    /// How many matrices there are, and how many tiles down and across each.
    pub fn counts(self, matmul: &Matmul) -> [Index; 3] {
        let [height, width] = [0, 1].map(|side| i64::from(self.extent(side)));
        [matmul.matrices(), matmul.m.ceil_div(height), matmul.n.ceil_div(width)]
    }

    /// The sums reuse the memory of the slabs.
    pub fn shared_bytes(self) -> u32 {
        let result = self.extent(0) * self.result_pitch() * self.dtype.bytes() as u32;
        result.max(self.slab_bytes(0) + self.slab_bytes(1))
    }

    pub(super) fn has_tensor_cores(self) -> bool {
        self.slab_dtype != self.dtype
    }

    pub(super) fn extent(self, side: usize) -> u32 {
        WARP_TILE * self.warps[side]
    }

    /// How much of the K dimension a slab has.
    pub(super) fn depth(self) -> u32 {
        if self.has_tensor_cores() { 32 } else { 16 }
    }

    pub(super) fn result_pitch(self) -> u32 {
        padded(self.extent(1), self.dtype)
    }

    /// A slab's strides in elements, along the outer axis and along K. Tensor cores can take a slab either
    /// way round, so theirs lie as the operand does.
    pub(super) fn slab_strides(self, side: usize) -> [u32; 2] {
        match self.has_tensor_cores() && self.patterns[side].is_along_k {
            true => [padded(self.depth(), self.slab_dtype), 1],
            false => [1, padded(self.extent(side), self.slab_dtype)],
        }
    }

    pub(super) fn slab_bytes(self, side: usize) -> u32 {
        let [outer, k] = self.slab_strides(side);
        (outer * self.extent(side)).max(k * self.depth()) * self.slab_dtype.bytes() as u32
    }
}

/// The distance between lines of `len` elements, so that each starts in other banks.
fn padded(len: u32, dtype: DType) -> u32 {
    len + (VECTOR_BYTES / dtype.bytes()) as u32
}

impl LoadPattern {
    /// Reads along the axis with the smaller stride, in vectors of `width` if all are whole and aligned.
    fn of(operand: &MatmulOperand, side: usize, width: i64, symbols: &[i64]) -> Result<Self> {
        let value = |index: &Index| evaluate(index, symbols);
        let step = |axis: &Axis| {
            axis.last().map_or(Ok(i64::MAX), |(_, stride)| value(stride).map(i64::abs))
        };
        let [outer, k] = axes(operand, side);
        let is_along_k = step(k)? < step(outer)?;
        let (along, across) = if is_along_k { (k, outer) } else { (outer, k) };
        let Some(((extent, stride), rest)) = along.split_last() else {
            return Ok(LoadPattern { is_along_k, width: 1 });
        };
        let strides = rest.iter().chain(across).map(|(_, stride)| stride);
        let mut has_vectors = value(stride)? == 1;
        for distance in strides.chain(&operand.batch_strides).chain([extent, &operand.offset]) {
            has_vectors &= value(distance)? % width == 0;
        }
        Ok(LoadPattern { is_along_k, width: if has_vectors { width as u32 } else { 1 } })
    }
}
