//! The types of registers and instructions.

use std::fmt;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Type {
    pub class: Class,
    pub bits: u32,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Class {
    Predicate,
    Bits,
    Unsigned,
    Signed,
    Float(Format),
    /// Two floats side by side.
    Pair(Format),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Format {
    E4m3,
    E5m2,
    F16,
    Bf16,
    F32,
    F64,
}

macro_rules! types {
    ($($constant:ident $name:literal $bits:literal $class:expr;)*) => {
        $(pub(crate) const $constant: Type = Type { class: $class, bits: $bits };)*
        const NAMES: &[(&str, Type)] = &[$(($name, $constant)),*];
    };
}

types! {
    PRED "pred" 1 Class::Predicate;
    B8 "b8" 8 Class::Bits;
    B16 "b16" 16 Class::Bits;
    B32 "b32" 32 Class::Bits;
    B64 "b64" 64 Class::Bits;
    U8 "u8" 8 Class::Unsigned;
    U16 "u16" 16 Class::Unsigned;
    U32 "u32" 32 Class::Unsigned;
    U64 "u64" 64 Class::Unsigned;
    S8 "s8" 8 Class::Signed;
    S16 "s16" 16 Class::Signed;
    S32 "s32" 32 Class::Signed;
    S64 "s64" 64 Class::Signed;
    F16 "f16" 16 Class::Float(Format::F16);
    BF16 "bf16" 16 Class::Float(Format::Bf16);
    F32 "f32" 32 Class::Float(Format::F32);
    F64 "f64" 64 Class::Float(Format::F64);
    E4M3X2 "e4m3x2" 16 Class::Pair(Format::E4m3);
    E5M2X2 "e5m2x2" 16 Class::Pair(Format::E5m2);
    F16X2 "f16x2" 32 Class::Pair(Format::F16);
    BF16X2 "bf16x2" 32 Class::Pair(Format::Bf16);
}

impl Type {
    pub fn named(name: &str) -> Option<Type> {
        NAMES.iter().find(|entry| entry.0 == name).map(|entry| entry.1)
    }

    /// Whether a register or a variable can have this type. The others are held as bits.
    pub fn is_declarable(self) -> bool {
        !matches!(self, BF16 | BF16X2 | E4M3X2 | E5M2X2)
    }

    pub fn is_integer(self) -> bool {
        matches!(self.class, Class::Unsigned | Class::Signed)
    }

    pub fn is_signed(self) -> bool {
        self.class == Class::Signed
    }

    pub fn format(self) -> Option<Format> {
        match self.class {
            Class::Float(format) | Class::Pair(format) => Some(format),
            _ => None,
        }
    }

    pub fn bytes(self) -> usize {
        self.bits as usize / 8
    }

    pub fn with_bits(self, bits: u32) -> Type {
        Type { bits, ..self }
    }

    /// Whether one type can stand for the other, sizes aside.
    pub fn agrees_with(self, other: Type) -> bool {
        match (self.class, other.class) {
            (Class::Predicate, _) | (_, Class::Predicate) => self == other,
            (Class::Bits, _) | (_, Class::Bits) => true,
            _ => self == other || self.is_integer() && other.is_integer(),
        }
    }

    /// The low bits of `value` that this type has room for.
    #[inline]
    pub fn truncate(self, value: u64) -> u64 {
        value & u64::MAX >> (64 - self.bits)
    }

    /// The low bits of `value`, extended with their sign if the type has one.
    #[inline]
    pub fn extend(self, value: u64) -> u64 {
        let sign = self.sign_bit();
        (self.truncate(value) ^ sign).wrapping_sub(sign)
    }

    /// The integer that the low bits of `value` stand for.
    #[inline]
    pub fn integer(self, value: u64) -> i128 {
        let sign = self.sign_bit();
        i128::from(self.truncate(value) ^ sign) - i128::from(sign)
    }

    /// The least and the greatest integer of this type.
    pub fn range(self) -> (i128, i128) {
        let least = -i128::from(self.sign_bit());
        (least, least + (1 << self.bits) - 1)
    }

    /// Zero, unless the type is a signed integer.
    #[inline]
    pub fn sign_bit(self) -> u64 {
        u64::from(self.is_signed()) << (self.bits - 1)
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match NAMES.iter().find(|entry| entry.1 == *self) {
            Some((name, _)) => write!(f, ".{name}"),
            None => write!(f, "{} bits", self.bits),
        }
    }
}
