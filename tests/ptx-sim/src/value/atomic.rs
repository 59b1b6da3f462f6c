//! What `atom` and `red` leave in memory.

use super::float::Float;
use crate::memory::Space;
use crate::types::{F32, F64, Type};

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum AtomicOp {
    Add,
    Min,
    Max,
    And,
    Or,
    Xor,
    Exchange,
    CompareAndSwap,
}

impl AtomicOp {
    pub fn apply(self, ty: Type, space: Space, old: u64, a: u64, b: u64) -> u64 {
        match self {
            // The ISA notes that global memory flushes subnormals, and that shared memory does not.
            Self::Add if ty == F32 && space == Space::Global => {
                flush(sum::<f32>(flush(old), flush(a)))
            }
            Self::Add if ty == F32 => sum::<f32>(old, a),
            Self::Add if ty == F64 => sum::<f64>(old, a),
            Self::Add => ty.truncate(old.wrapping_add(a)),
            Self::Min => std::cmp::min_by_key(old, a, |&value| ty.integer(value)),
            Self::Max => std::cmp::max_by_key(old, a, |&value| ty.integer(value)),
            Self::And => old & a,
            Self::Or => old | a,
            Self::Xor => old ^ a,
            Self::Exchange => a,
            Self::CompareAndSwap if old == a => b,
            Self::CompareAndSwap => old,
        }
    }
}

fn sum<F: Float>(a: u64, b: u64) -> u64 {
    F::narrow(F::widen(a) + F::widen(b))
}

fn flush(bits: u64) -> u64 {
    if f32::from_bits(bits as u32).is_subnormal() { bits & <f32 as Float>::SIGN } else { bits }
}
