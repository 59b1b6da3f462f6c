//! The large matmuls that cuBLAS can take, in its terms.

use cranegrad_ir::DType;

use crate::error::Result;
use crate::lower::loops::Index;
use crate::lower::plan::{Axis, BufferId, Matmul, MatmulOperand, Plan, evaluate};
use crate::runtime::device::Architecture;
use crate::runtime::driver::{Gemm, Matrices};

/// A row-major matrix is the column-major one of its transpose, so the operands change places.
pub(super) struct BlasProduct {
    /// Its addresses count from the start of each buffer.
    gemm: Gemm,
    operands: [BufferId; 2],
    /// Without one, the sums go to scratch, where the epilogue finds them.
    pub result: Option<BufferId>,
}

impl BlasProduct {
    pub fn of(
        plan: &Plan,
        matmul: &Matmul,
        symbols: &[i64],
        architecture: Architecture,
    ) -> Result<Option<BlasProduct>> {
        let value = |index: &Index| evaluate(index, symbols);
        let [count, m, n, k] =
            [value(&matmul.matrices())?, value(&matmul.m)?, value(&matmul.n)?, value(&matmul.k)?];
        let [least, work] = plan.thresholds.gpu_tuning.blas_matmul;
        let is_large = m.min(n).min(k) >= least && (count * m * n).saturating_mul(k) >= work;
        let [left, right] = &matmul.operands;
        let dtype = plan.buffers[left.buffer].dtype;
        let has_dtype = dtype == plan.buffers[right.buffer].dtype
            && (dtype != DType::BF16 || architecture >= Architecture::Sm80);
        if !is_large || !has_dtype || count.max(m).max(n).max(k) > i32::MAX.into() {
            return Ok(None);
        }
        let of = |operand| transposed(matmul, operand, dtype, symbols);
        let (Some(a), Some(b)) = (of(right)?, of(left)?) else { return Ok(None) };
        let (dtype, leading) = (plan.buffers[matmul.out].dtype, n as i32);
        let c = Matrices { address: 0, dtype, is_transposed: false, leading, stride: m * n };
        let gemm = Gemm { sizes: [count, n, m, k].map(|size| size as i32), matrices: [a, b, c] };
        let result = (matmul.epilogue.is_none() && !matmul.accumulate).then_some(matmul.out);
        Ok(Some(BlasProduct { gemm, operands: [right.buffer, left.buffer], result }))
    }

    /// The call, given the address of each buffer and that of the scratch.
    pub fn at(&self, address: impl Fn(BufferId) -> u64, scratch: u64) -> Gemm {
        let [a, b] = self.operands.map(&address);
        let mut gemm = self.gemm;
        for (own, start) in
            gemm.matrices.iter_mut().zip([a, b, self.result.map_or(scratch, address)])
        {
            own.address += start;
        }
        gemm
    }
}

/// The transposes of `operand`, if their rows or their columns are contiguous and apart, and one stride leads
/// from each matrix to the next.
fn transposed(
    matmul: &Matmul,
    operand: &MatmulOperand,
    dtype: DType,
    symbols: &[i64],
) -> Result<Option<Matrices>> {
    let batch: Axis =
        matmul.batch.iter().cloned().zip(operand.batch_strides.iter().cloned()).collect();
    let [rows, columns] = &operand.axes;
    let (Some([_, stride @ (0..)]), Some([height, down]), Some([width, across]), None) = (
        joined(&batch, symbols)?,
        joined(rows, symbols)?,
        joined(columns, symbols)?,
        &operand.prologue,
    ) else {
        return Ok(None);
    };
    let (is_transposed, leading) = match (down, across) {
        (_, 1) if down >= width => (false, down),
        (1, _) if across >= height => (true, across),
        _ => return Ok(None),
    };
    let address = evaluate(&operand.offset, symbols)? as u64 * dtype.bytes() as u64;
    let leading = i32::try_from(leading).ok();
    Ok(leading.map(|leading| Matrices { address, dtype, is_transposed, leading, stride }))
}

/// The extent and the stride of `axis`, if its dims make one.
fn joined(axis: &Axis, symbols: &[i64]) -> Result<Option<[i64; 2]>> {
    let [mut len, mut step] = [1, 0];
    for (extent, stride) in axis.iter().rev() {
        let (extent, stride) = (evaluate(extent, symbols)?, evaluate(stride, symbols)?);
        if len == 1 {
            step = stride;
        } else if extent != 1 && step.checked_mul(len) != Some(stride) {
            return Ok(None);
        }
        len *= extent;
    }
    Ok(Some([len, if len == 1 { 0 } else { step }]))
}
