//! The integer operations that have no vector instruction in Cranelift, on one lane. None traps.

use cranegrad_ir::BinaryOp;
use cranelift::prelude::{FunctionBuilder, InstBuilder, IntCC, Value};

pub(super) fn binary(b: &mut FunctionBuilder, op: BinaryOp, [x, y]: [Value; 2]) -> Value {
    let ty = b.func.dfg.value_type(x);
    let [one, two, last_bit] = [1, 2, ty.bits() - 1].map(|n| b.ins().iconst(ty, i64::from(n)));
    match op {
        BinaryOp::Quot | BinaryOp::Rem => {
            // To divide by -1, 0 or 1 is to multiply by it, and leaves no remainder.
            let successor = b.ins().iadd(y, one);
            let is_small = b.ins().icmp(IntCC::UnsignedLessThanOrEqual, successor, two);
            let divisor = b.ins().select(is_small, one, y);
            if op == BinaryOp::Rem {
                return b.ins().srem(x, divisor);
            }
            let product = b.ins().imul(x, y);
            let quotient = b.ins().sdiv(x, divisor);
            b.ins().select(is_small, product, quotient)
        }
        BinaryOp::Shl => {
            let is_inside = b.ins().icmp(IntCC::UnsignedLessThanOrEqual, y, last_bit);
            let (shifted, zero) = (b.ins().ishl(x, y), b.ins().iconst(ty, 0));
            b.ins().select(is_inside, shifted, zero)
        }
        BinaryOp::Shr => {
            let count = b.ins().umin(y, last_bit);
            b.ins().sshr(x, count)
        }
        _ => unreachable!("{op} has a vector instruction"),
    }
}
