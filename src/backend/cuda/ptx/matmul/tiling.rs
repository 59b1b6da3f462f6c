//! The shape of a matmul's tiles, and how they lie in shared memory.
//!
//! Both operands are treated alike. Side 0 is the left one and side 1 the right. Each has an *outer* axis,
//! which the result has too, and the K axis, which is summed over.

use cranegrad_ir::DType;

use super::WARP_TILE;
use crate::backend::cuda::ptx::memory::padded;
use crate::backend::cuda::ptx::tensor_cores::factor_dtype;
use crate::backend::cuda::ptx::{VECTOR_BYTES, WARP};
use crate::error::Result;
use crate::lower::loops::{Action, Index, IndexExt};
use crate::lower::plan::{
    Axis, BufferId, Epilogue, Matmul, MatmulOperand, Plan, Prologue, evaluate,
};
use crate::lower::thresholds::GpuTuning;
use crate::runtime::device::Architecture;

const MAX_PARTS: i64 = 128;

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
    pub(super) is_split: bool,
}

/// How neighbouring threads read an operand.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct LoadPattern {
    pub is_along_k: bool,
    /// How many consecutive elements a thread loads at once.
    pub width: u32,
    /// Whether they go to shared memory by `cp.async`, and not by way of registers.
    pub is_asynchronous: bool,
}

/// The outer axis and the K axis of the operand on `side`.
pub(super) fn axes(operand: &MatmulOperand, side: usize) -> [&Axis; 2] {
    [&operand.axes[side], &operand.axes[1 - side]]
}

impl Tiling {
    /// The tiling for a run with these `symbols`, in which the buffers that `is_aligned` accepts start at
    /// a multiple of 16 bytes. Also gives how many parts the K dimension has, and how long each is.
    pub fn new(
        plan: &Plan,
        matmul: &Matmul,
        symbols: &[i64],
        is_aligned: impl Fn(BufferId) -> bool,
        architecture: Architecture,
    ) -> Result<(Tiling, [i64; 2])> {
        let dtype = plan.buffers[matmul.out].dtype;
        let dtypes = matmul.operands.each_ref().map(|operand| plan.buffers[operand.buffer].dtype);
        let slab_dtype = factor_dtype(&dtypes, dtype, architecture);
        let value = |index: &Index| evaluate(index, symbols);
        let (m, n, k) = (value(&matmul.m)?, value(&matmul.n)?, value(&matmul.k)?);
        let GpuTuning { busy_matmul: busy, min_part_k, .. } = plan.thresholds.gpu_tuning;
        let side = i64::from(WARP_TILE);
        let tiles =
            value(&(matmul.matrices() * matmul.m.ceil_div(side) * matmul.n.ceil_div(side)))?;
        let elements = tiles.saturating_mul(side * side);
        let parts = (busy / elements.max(1)).min(k / min_part_k).clamp(1, MAX_PARTS);
        let warps = match m.min(n) > side {
            true if elements >= 4 * busy && m > 64 && dtype == DType::F32 => [4, 2],
            true if elements * parts >= busy / 2 => [2, 2],
            _ => [1, 1],
        };
        let pattern = |side: usize| {
            let operand = &matmul.operands[side];
            let most = VECTOR_BYTES / slab_dtype.bytes().max(dtypes[side].bytes());
            let width = if is_aligned(operand.buffer) { most as i64 } else { 1 };
            let (is_along_k, width) = match &operand.prologue {
                Some(prologue) => (has_codes_along_k(prologue, side, symbols), 1),
                None => loads(operand, side, width, symbols)?,
            };
            let is_copied = operand.prologue.is_none() && dtypes[side] == slab_dtype;
            let is_asynchronous = is_copied
                && architecture >= Architecture::Sm80
                && width as usize * slab_dtype.bytes() >= 4;
            Result::Ok(LoadPattern { is_along_k, width, is_asynchronous })
        };
        let patterns = [pattern(0)?, pattern(1)?];
        let whole = Tiling { dtype, slab_dtype, warps, patterns, is_split: false };
        let part_len =
            (k as u64).div_ceil(parts as u64).max(1).next_multiple_of(whole.depth().into());
        let parts = (k as u64).div_ceil(part_len).max(1) as i64;
        Ok((Tiling { is_split: parts > 1, ..whole }, [parts, part_len as i64]))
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
        result.max(self.stages() * self.stage_bytes())
    }

    pub(super) fn is_asynchronous(self) -> bool {
        self.patterns.iter().any(|pattern| pattern.is_asynchronous)
    }

    /// Registers can hold only one slab that is on its way, and asynchronous copies two.
    pub(super) fn stages(self) -> u32 {
        if self.is_asynchronous() { 3 } else { 2 }
    }

    pub(super) fn stage_bytes(self) -> u32 {
        self.slab_bytes(0) + self.slab_bytes(1)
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

    /// A quad of a fragment stores 32 bytes of a row, and so the next row starts that much further on.
    pub(super) fn result_pitch(self) -> u32 {
        self.extent(1) + padded(0, self.dtype) * if self.has_tensor_cores() { 2 } else { 1 }
    }

    /// A slab's strides in elements, along the outer axis and along K. It lies as the operand does, so that
    /// filling it is a plain copy.
    pub(super) fn slab_strides(self, side: usize) -> [u32; 2] {
        match self.patterns[side].is_along_k {
            true if self.has_tensor_cores() => [padded(self.depth(), self.slab_dtype), 1],
            true => [self.depth(), 1],
            false => [1, padded(self.extent(side), self.slab_dtype)],
        }
    }

    /// The elements that are skipped after each four lines. Without tensor cores, neighbouring lanes read lines
    /// that are four apart, and those must start in other banks.
    pub(super) fn skew(self, side: usize) -> u32 {
        let is_skewed = self.patterns[side].is_along_k && !self.has_tensor_cores();
        if is_skewed { padded(0, self.slab_dtype) } else { 0 }
    }

    pub(super) fn slab_bytes(self, side: usize) -> u32 {
        let [outer, k] = self.slab_strides(side);
        let skipped = self.extent(side) / 4 * self.skew(side);
        ((outer * self.extent(side)).max(k * self.depth()) + skipped)
            * self.slab_dtype.bytes() as u32
    }
}

/// Whether the K axis has the smaller stride, and how many elements a load takes: `width` if all such vectors
/// are whole and aligned.
fn loads(operand: &MatmulOperand, side: usize, width: i64, symbols: &[i64]) -> Result<(bool, u32)> {
    let value = |index: &Index| evaluate(index, symbols);
    let step =
        |axis: &Axis| axis.last().map_or(Ok(i64::MAX), |(_, stride)| value(stride).map(i64::abs));
    let [outer, k] = axes(operand, side);
    let is_along_k = step(k)? < step(outer)?;
    let (along, across) = if is_along_k { (k, outer) } else { (outer, k) };
    let Some(((extent, stride), rest)) = along.split_last() else { return Ok((is_along_k, 1)) };
    let strides = rest.iter().chain(across).map(|(_, stride)| stride);
    let mut has_vectors = value(stride)? == 1;
    for distance in strides.chain(&operand.batch_strides).chain([extent, &operand.offset]) {
        has_vectors &= value(distance)? % width == 0;
    }
    Ok((is_along_k, if has_vectors { width as u32 } else { 1 }))
}

/// Whether the codes that `prologue` loads first are closer together along K. Several elements may share a code.
fn has_codes_along_k(prologue: &Prologue, side: usize, symbols: &[i64]) -> bool {
    const STEP: i64 = 16;
    let Some(codes) = prologue.actions.iter().find_map(Action::access) else { return false };
    let [outer, k] = [1 + side, 2 - side].map(|dim| Epilogue::POSITION[dim]);
    let distance = |var| codes.offset.first_step(var, STEP).at(symbols).map(i64::unsigned_abs);
    distance(k) < distance(outer)
}
