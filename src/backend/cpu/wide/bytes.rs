//! Loops over bytes and bools, which need no wider lanes and so do four times as many at once.

use cranegrad_ir::{BinaryOp, DType, ReduceOp, UnaryOp};

use crate::lower::loops::{Access, Class, Expr, Kernel, Memory, VectorLoop};

/// The bytes in a vector of AVX2, which these loops use on any processor that has more.
pub(in crate::backend::cpu) const BYTE_LANES: i64 = 32;

/// Whether the routine of `vector_loop` has a byte in each lane. It then has no tail.
pub(in crate::backend::cpu) fn has_byte_lanes(kernel: &Kernel, vector_loop: &VectorLoop) -> bool {
    let count = &vector_loop.end - &vector_loop.start;
    count.exact_div(&BYTE_LANES.into()).is_some() && is_of_bytes(kernel, vector_loop)
}

/// Whether the lowest byte of each register of `vector_loop` follows from those of the others.
pub(in crate::backend::cpu) fn is_of_bytes(kernel: &Kernel, vector_loop: &VectorLoop) -> bool {
    use BinaryOp::{Add, And, Max, Min, Or, Sub, Xor};
    let is_byte = |memory: Memory| matches!(kernel.dtype(memory), DType::U8 | DType::Bool);
    let (varying, mut fits) = (vector_loop.varying(), vec![false; vector_loop.reg_count()]);
    for (reg, def) in vector_loop.defs() {
        // Whether the whole value is in its lowest byte, as a maximum needs it to be.
        let fitting = || def.expr.operands().iter().map(|x| fits[x.index()]);
        fits[reg.index()] = match def.expr {
            _ if !matches!(def.class, Class::I32 | Class::Bool) => return false,
            Expr::Const(bits) => bits <= 0xff,
            Expr::Load(Access { memory, .. }) if is_byte(memory) && varying.reg(reg) => true,
            _ if !varying.reg(reg) => return false,
            Expr::Unary(UnaryOp::Not, _) => def.class == Class::Bool,
            Expr::Binary(Add | Sub, _) => false,
            Expr::Binary(And, _) => fitting().any(|fits| fits),
            Expr::Binary(Or | Xor, _) => fitting().all(|fits| fits),
            Expr::Binary(Min | Max, _) if fitting().all(|fits| fits) => true,
            _ => return false,
        };
    }
    // The identity of a maximum is that of an `i32`, whose lowest byte is 0. That of a minimum ends in 255.
    vector_loop.stores().all(|store| {
        is_byte(store.access.memory)
            && (fits[store.value.index()] || store.combine.is_none_or(|op| op == ReduceOp::Sum))
    })
}
