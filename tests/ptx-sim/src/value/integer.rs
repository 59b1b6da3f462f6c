//! Arithmetic on integers, and operations on bits and predicates.

use crate::lanes::{self, Lanes, Mask};
use crate::types::Type;

#[derive(Clone, Copy)]
pub(crate) enum IntegerOp {
    Add,
    Sub,
    /// `a b + c`. A `mul` adds zero.
    Mad(Product),
    Div,
    Rem,
    Neg,
    Abs,
    Min,
    Max,
    And,
    Or,
    Xor,
    Not,
    Shl,
    Shr,
    /// Shifts the 64 bits of two operands, and keeps the half that they moved towards.
    Funnel {
        left: bool,
        clamp: bool,
    },
    Extract,
    Insert,
    Permute,
    LeadingZeros,
    CountOnes,
    Reverse,
}

/// The part of a product that is kept.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Product {
    Low,
    High,
    Wide,
}

impl IntegerOp {
    pub(super) fn apply(self, ty: Type, active: Mask, [a, b, c, d]: [&Lanes; 4]) -> Lanes {
        let wide = matches!(self, IntegerOp::Mad(Product::Wide));
        let result = if wide { ty.with_bits(2 * ty.bits) } else { ty };
        // A loop for each operation, so that none has to ask which it is.
        macro_rules! each {
            (|$i:ident| $value:expr) => {
                lanes::map(active, |$i| result.truncate($value))
            };
        }
        let sign = ty.sign_bit();
        match self {
            Self::Add => each!(|i| a[i].wrapping_add(b[i])),
            Self::Sub => each!(|i| a[i].wrapping_sub(b[i])),
            Self::Mad(Product::Low | Product::Wide) => {
                each!(|i| ty.extend(a[i]).wrapping_mul(ty.extend(b[i])).wrapping_add(c[i]))
            }
            Self::Mad(Product::High) => each!(|i| {
                let product = ty.integer(a[i]).wrapping_mul(ty.integer(b[i]));
                ((product >> ty.bits) as u64).wrapping_add(c[i])
            }),
            Self::Div => each!(|i| divide(ty, a[i], b[i])),
            Self::Rem => each!(|i| a[i].wrapping_sub(divide(ty, a[i], b[i]).wrapping_mul(b[i]))),
            Self::Neg => each!(|i| a[i].wrapping_neg()),
            Self::Abs => each!(|i| (ty.extend(a[i]) as i64).unsigned_abs()),
            Self::Min => each!(|i| (a[i] ^ sign).min(b[i] ^ sign) ^ sign),
            Self::Max => each!(|i| (a[i] ^ sign).max(b[i] ^ sign) ^ sign),
            Self::And => each!(|i| a[i] & b[i]),
            Self::Or => each!(|i| a[i] | b[i]),
            Self::Xor => each!(|i| a[i] ^ b[i]),
            Self::Not => each!(|i| !a[i]),
            Self::Shl => each!(|i| a[i].unbounded_shl(b[i] as u32)),
            Self::Shr => each!(|i| shift_right(ty, a[i], b[i])),
            Self::Funnel { left, clamp } => each!(|i| {
                let (both, by) = (b[i] << 32 | a[i], if clamp { c[i].min(32) } else { c[i] % 32 });
                if left { both << by >> 32 } else { both >> by }
            }),
            Self::Extract => each!(|i| extract(ty, a[i], b[i] & 0xff, c[i] & 0xff)),
            Self::Insert => each!(|i| insert(a[i], b[i], c[i] & 0xff, d[i] & 0xff)),
            Self::Permute => each!(|i| permute(b[i] << 32 | a[i], c[i])),
            Self::LeadingZeros => each!(|i| u64::from(a[i].leading_zeros() - (64 - ty.bits))),
            Self::CountOnes => each!(|i| u64::from(a[i].count_ones())),
            Self::Reverse => each!(|i| a[i].reverse_bits() >> (64 - ty.bits)),
        }
    }
}

/// Rounds towards zero, as GPUs do. The ISA leaves the direction to the machine.
fn divide(ty: Type, a: u64, b: u64) -> u64 {
    if ty.is_signed() {
        (ty.extend(a) as i64).checked_div(ty.extend(b) as i64).unwrap_or(0) as u64
    } else {
        a.checked_div(b).unwrap_or(0)
    }
}

fn shift_right(ty: Type, value: u64, by: u64) -> u64 {
    if ty.is_signed() {
        (ty.extend(value) as i64).unbounded_shr(by as u32) as u64
    } else {
        value.unbounded_shr(by as u32)
    }
}

fn extract(ty: Type, value: u64, start: u64, len: u64) -> u64 {
    match len {
        0 => 0,
        _ => ty.with_bits(len.min(64) as u32).extend(shift_right(ty, value, start)),
    }
}

fn insert(field: u64, into: u64, start: u64, len: u64) -> u64 {
    let place = (!u64::MAX.unbounded_shl(len as u32)).unbounded_shl(start as u32);
    into & !place | field.unbounded_shl(start as u32) & place
}

/// Each nibble of `selectors` picks a byte. If its top bit is set, the byte's sign is spread.
fn permute(bytes: u64, selectors: u64) -> u64 {
    let picked = [0, 4, 8, 12].map(|shift| {
        let selector = selectors >> shift;
        let byte = bytes.to_le_bytes()[selector as usize & 7];
        if selector & 8 == 0 { byte } else { (byte as i8 >> 7) as u8 }
    });
    u32::from_le_bytes(picked).into()
}
