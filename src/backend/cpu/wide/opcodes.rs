//! The vector instructions in use. AVX2 and AVX-512 give nearly all of them the same codes.
//!
//! `is_wide` says whether the elements have 64 bits. `tests/x86/` checks each opcode against a decoder.

use cranegrad_ir::{BinaryOp, CompareOp, DType};

use super::encode::Opcode;
use super::encode::OpcodeMap::{self, X0F, X0F3A, X0F38};
use super::encode::Prefix::{self, X66, XF2, XF3};
use crate::lower::loops::Shift;

const fn opcode(prefix: Prefix, map: OpcodeMap, code: u8, is_wide: bool) -> Opcode {
    Opcode { prefix, map, code, w: [false, is_wide], immediate: None }
}

const fn float(code: u8, is_wide: bool) -> Opcode {
    opcode(if is_wide { X66 } else { Prefix::None }, X0F, code, is_wide)
}

impl Opcode {
    pub const fn with(self, immediate: u8) -> Opcode {
        Opcode { immediate: Some(immediate), ..self }
    }
}

pub const LOAD: Opcode = float(0x10, false);
pub const STORE: Opcode = float(0x11, false);
/// A non-temporal store, to an aligned address.
pub const STREAM: Opcode = float(0x2b, false);
pub const STORE_LOW_WORD: Opcode = opcode(X66, X0F, 0xd6, true);
/// The masked load and store are for AVX2 only. Their mask is a vector.
pub const MASKED_LOAD: Opcode = opcode(X66, X0F38, 0x2c, false);
pub const MASKED_STORE: Opcode = opcode(X66, X0F38, 0x2e, false);

pub const AND: Opcode = float(0x54, false);
pub const OR: Opcode = float(0x56, false);
pub const XOR: Opcode = float(0x57, false);
pub const INT_MUL: Opcode = opcode(X66, X0F38, 0x40, false);
pub const INT_MIN: Opcode = opcode(X66, X0F38, 0x39, false);
pub const INT_MAX: Opcode = opcode(X66, X0F38, 0x3d, false);

pub const INT_TO_SINGLE: Opcode = float(0x5b, false);
/// A conversion that widens reads the lower half of a vector, and one that narrows writes it.
pub const EXTEND_INTS: Opcode = opcode(X66, X0F38, 0x25, false);
pub const SINGLE_TO_DOUBLE: Opcode = float(0x5a, false);
pub const DOUBLE_TO_SINGLE: Opcode = float(0x5a, true);
pub const HALF_TO_SINGLE: Opcode = opcode(X66, X0F38, 0x13, false);
/// It rounds to the nearest, and has its result in `rm`.
pub const SINGLE_TO_HALF: Opcode = opcode(X66, X0F3A, 0x1d, false).with(0);

/// A shuffle works within each 128 bits.
pub const SHUFFLE_BYTES: Opcode = opcode(X66, X0F38, 0x00, false);
pub const SHUFFLE_LANES: Opcode = float(0xc6, false);
/// Its operands are the positions to read, and the vector.
pub const PERMUTE: Opcode = opcode(X66, X0F38, 0x36, false);
/// AVX2 only: picks each half from those of two vectors.
pub const PICK_HALVES: Opcode = opcode(X66, X0F3A, 0x06, false);
/// AVX-512 only: picks two quarters from each of two vectors.
pub const PICK_QUARTERS: Opcode = opcode(X66, X0F3A, 0x23, false);

/// AVX2 only. The immediate names the mask.
pub const BLEND: Opcode = opcode(X66, X0F3A, 0x4a, false);
/// AVX-512 only, as is all that uses a mask register `k`. It finds the lanes that have a bit in common.
pub const TEST_BITS: Opcode = opcode(X66, X0F38, 0x27, false);

pub const fn blend_by_k(is_wide: bool) -> Opcode {
    opcode(X66, X0F38, 0x65, is_wide)
}

pub const fn k_to_lanes(is_wide: bool) -> Opcode {
    opcode(XF3, X0F38, 0x38, is_wide)
}

/// AVX-512 only: a store whose mask has a bit for each element of one or two bytes.
pub const fn store_narrow(bytes: usize) -> Opcode {
    opcode(XF2, X0F, 0x7f, bytes == 2)
}

pub const fn splat(is_wide: bool) -> Opcode {
    opcode(X66, X0F38, if is_wide { 0x19 } else { 0x18 }, is_wide)
}

/// A load that gives each element of `dtype` at least 32 bits.
pub fn load(dtype: DType) -> Opcode {
    let code = match (dtype, dtype.bytes()) {
        (DType::I8, _) => 0x21,
        (DType::I16, _) => 0x23,
        (_, 1) => 0x31,
        (_, 2) => 0x33,
        _ => return LOAD,
    };
    opcode(X66, X0F38, code, false)
}

/// AVX2 only: arithmetic on unsigned bytes.
pub fn byte_binary(op: BinaryOp) -> Opcode {
    let code = match op {
        BinaryOp::Add => 0xfc,
        BinaryOp::Sub => 0xf8,
        BinaryOp::Min => 0xda,
        BinaryOp::Max => 0xde,
        _ => unreachable!("{op} has no instruction for bytes"),
    };
    opcode(X66, X0F, code, false)
}

/// On floats, `Min` and `Max` give their second operand unless the first beats it.
pub fn float_binary(op: BinaryOp, is_wide: bool) -> Opcode {
    let code = match op {
        BinaryOp::Add => 0x58,
        BinaryOp::Mul => 0x59,
        BinaryOp::Sub => 0x5c,
        BinaryOp::Min => 0x5d,
        BinaryOp::Div => 0x5e,
        BinaryOp::Max => 0x5f,
        _ => unreachable!("{op} is a call"),
    };
    float(code, is_wide)
}

pub const fn int_add(is_wide: bool) -> Opcode {
    opcode(X66, X0F, if is_wide { 0xd4 } else { 0xfe }, is_wide)
}

pub const fn int_sub(is_wide: bool) -> Opcode {
    opcode(X66, X0F, if is_wide { 0xfb } else { 0xfa }, is_wide)
}

pub const fn sqrt(is_wide: bool) -> Opcode {
    float(0x51, is_wide)
}

/// `mode` is 0 for the nearest integer, 1 for down, 2 for up and 3 for towards zero.
pub const fn round(mode: u8, is_wide: bool) -> Opcode {
    const QUIETLY: u8 = 8;
    opcode(X66, X0F3A, if is_wide { 0x09 } else { 0x08 }, is_wide).with(QUIETLY | mode)
}

/// The instruction, and the number that its `reg` field must hold.
pub fn shift(shift: Shift, amount: u32, is_wide: bool) -> (Opcode, u8) {
    let kind = match shift {
        Shift::Left => 6,
        Shift::Right => 2,
        Shift::RightSigned => 4,
    };
    (opcode(X66, X0F, if is_wide { 0x73 } else { 0x72 }, is_wide).with(amount as u8), kind)
}

/// Which operand a multiply-add overwrites, and which may be in memory.
#[derive(Clone, Copy)]
pub enum MulAdd {
    /// `reg = reg * rm + vvvv`
    FactorByMemory = 0x98,
    /// `reg = reg * vvvv + rm`
    FactorPlusMemory = 0xa8,
    /// `reg = vvvv * rm + reg`
    Addend = 0xb8,
}

pub const fn mul_add(form: MulAdd, is_wide: bool) -> Opcode {
    Opcode { w: [is_wide; 2], ..opcode(X66, X0F38, form as u8, is_wide) }
}

pub fn float_test(op: CompareOp, is_wide: bool) -> Opcode {
    float(0xc2, is_wide).with(match op {
        CompareOp::Eq => 0,
        CompareOp::Lt => 1,
        CompareOp::Le => 2,
        CompareOp::Ne => 4,
        _ => unreachable!("{op} is unknown"),
    })
}

pub const fn either_is_nan(is_wide: bool) -> Opcode {
    float(0xc2, is_wide).with(3)
}

pub fn int_equal(is_wide: bool) -> Opcode {
    if is_wide { opcode(X66, X0F38, 0x29, true) } else { opcode(X66, X0F, 0x76, false) }
}

pub fn int_greater(is_wide: bool) -> Opcode {
    if is_wide { opcode(X66, X0F38, 0x37, true) } else { opcode(X66, X0F, 0x66, false) }
}
