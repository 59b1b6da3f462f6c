//! The comparisons of `setp`.

use std::cmp::Ordering;

use super::float::Float;
use crate::lanes::{self, Lanes, Mask};
use crate::types::{F32, F64, Type};

/// The outcomes for which a comparison holds, as a set.
#[derive(Clone, Copy)]
pub(crate) struct Comparison(u8);

const LESS: u8 = 1;
const EQUAL: u8 = 2;
const GREATER: u8 = 4;
const UNORDERED: u8 = 8;

impl Comparison {
    /// For every type.
    pub const EQUALITIES: [(&str, Self); 2] = [("eq", Self(EQUAL)), ("ne", Self(LESS | GREATER))];
    /// For numbers.
    pub const ORDERS: [(&str, Self); 4] = [
        ("lt", Self(LESS)),
        ("le", Self(LESS | EQUAL)),
        ("gt", Self(GREATER)),
        ("ge", Self(GREATER | EQUAL)),
    ];
    pub const UNSIGNED: [(&str, Self); 4] = [
        ("lo", Self(LESS)),
        ("ls", Self(LESS | EQUAL)),
        ("hi", Self(GREATER)),
        ("hs", Self(GREATER | EQUAL)),
    ];
    pub const FLOAT: [(&str, Self); 8] = [
        ("equ", Self(UNORDERED | EQUAL)),
        ("neu", Self(UNORDERED | LESS | GREATER)),
        ("ltu", Self(UNORDERED | LESS)),
        ("leu", Self(UNORDERED | LESS | EQUAL)),
        ("gtu", Self(UNORDERED | GREATER)),
        ("geu", Self(UNORDERED | GREATER | EQUAL)),
        ("num", Self(LESS | EQUAL | GREATER)),
        ("nan", Self(UNORDERED)),
    ];

    pub(super) fn apply(self, ty: Type, active: Mask, a: &Lanes, b: &Lanes) -> Lanes {
        let sign = ty.sign_bit();
        match ty {
            F32 => lanes::map(active, |i| self.holds(f32::widen(a[i]), f32::widen(b[i]))),
            F64 => lanes::map(active, |i| self.holds(f64::widen(a[i]), f64::widen(b[i]))),
            _ => lanes::map(active, |i| self.holds(a[i] ^ sign, b[i] ^ sign)),
        }
    }

    fn holds<T: PartialOrd>(self, a: T, b: T) -> u64 {
        let outcome = match a.partial_cmp(&b) {
            Some(Ordering::Less) => LESS,
            Some(Ordering::Equal) => EQUAL,
            Some(Ordering::Greater) => GREATER,
            None => UNORDERED,
        };
        u64::from(self.0 & outcome != 0)
    }
}
