//! The instructions of tensor cores.
//!
//! A *fragment* is 16 by 8 sums. Each four lanes, a *quad*, have a row of its upper half and that row of its
//! lower half. A lane has two neighbouring columns of the first, and then of the second.

use cranegrad_ir::DType;

use super::Emitter;
use super::memory::{Pointer, Values};
use super::writer::{List, RegKind, Value, emit};
use crate::runtime::device::Architecture;

/// The dtype in which operands of these `dtypes` are multiplied into sums of `wide`. If it is narrow, tensor
/// cores take them.
pub(super) fn factor_dtype(dtypes: &[DType], wide: DType, architecture: Architecture) -> DType {
    match dtypes[0] {
        first if dtypes.iter().any(|&own| own != first) => wide,
        DType::BF16 if architecture < Architecture::Sm80 => wide,
        first => first,
    }
}

impl Emitter {
    /// Loads four blocks of 8 by 8 from shared memory. Each eight lanes point at the lines of one.
    pub(super) fn load_blocks(&mut self, lines: Pointer, is_transposed: bool) -> Values {
        let blocks: Values = (0..4).map(|_| self.w.register(RegKind::B32)).collect();
        let trans = if is_transposed { ".trans" } else { "" };
        let (list, address) = (List(&blocks), lines.address);
        emit!(self.w, "ldmatrix.sync.aligned.m8n8.x4{trans}.shared.b16 {{{list}}}, {address}");
        blocks
    }

    /// Multiplies 16 positions of the K dimension into a fragment. Turing takes only eight at a time.
    pub(super) fn mma(&mut self, dtype: DType, a: &[Value], b: [Value; 2], sums: &[Value]) {
        let blocks = if self.w.architecture >= Architecture::Sm80 { 2 } else { 1 };
        let name = format!("mma.sync.aligned.m16n8k{}.row.col.f32.{dtype}.{dtype}.f32", 8 * blocks);
        let sums = List(sums);
        for (a, b) in a.chunks(2 * blocks).map(List).zip(b.chunks(blocks).map(List)) {
            emit!(self.w, "{name} {{{sums}}}, {{{a}}}, {{{b}}}, {{{sums}}}");
        }
    }
}
