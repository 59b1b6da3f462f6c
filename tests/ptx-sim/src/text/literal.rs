//! Numbers in the text, and the types that each can have.

use super::cursor::Cursor;
use crate::error::{ErrorKind, Result};
use crate::types::{B32, B64, Class, F32, F64, PRED, Type};

#[derive(Clone, Copy)]
enum Literal {
    Integer(u64),
    /// `0f` and eight hexadecimal digits.
    Single(u32),
    /// `0d` and sixteen, or a decimal with a point or an exponent.
    Double(f64),
}

impl Literal {
    fn parse(token: &str) -> Option<Literal> {
        let hex = |digits| u64::from_str_radix(digits, 16).ok();
        match token.split_at_checked(2) {
            Some(("0f" | "0F", digits)) if digits.len() == 8 => {
                Some(Literal::Single(hex(digits)? as u32))
            }
            Some(("0d" | "0D", digits)) if digits.len() == 16 => {
                Some(Literal::Double(f64::from_bits(hex(digits)?)))
            }
            _ => integer(token).map(Literal::Integer).or_else(|| {
                token.parse().ok().filter(|_| token.contains(['.', 'e', 'E'])).map(Literal::Double)
            }),
        }
    }

    fn negated(self) -> Option<Literal> {
        match self {
            Literal::Integer(value) => Some(Literal::Integer(value.wrapping_neg())),
            Literal::Double(value) => Some(Literal::Double(-value)),
            // It cannot be part of an expression, which this would be.
            Literal::Single(_) => None,
        }
    }

    /// A `0f` literal is refused for `.f64`, though the assembler takes it: it is a slip.
    fn bits(self, ty: Type) -> Option<u64> {
        match (self, ty) {
            (Literal::Integer(value), PRED) => Some(u64::from(value != 0)),
            (Literal::Integer(value), _) if ty.is_integer() || ty.class == Class::Bits => {
                Some(ty.truncate(value))
            }
            (Literal::Single(bits), F32 | B32) => Some(bits.into()),
            (Literal::Double(value), F32) => Some((value as f32).to_bits().into()),
            (Literal::Double(value), F64 | B64) => Some(value.to_bits()),
            _ => None,
        }
    }
}

fn integer(token: &str) -> Option<u64> {
    let token = token.strip_suffix('U').unwrap_or(token);
    let (digits, radix) = match token.split_at_checked(2) {
        Some(("0x" | "0X", digits)) => (digits, 16),
        Some(("0b" | "0B", digits)) => (digits, 2),
        _ if token.starts_with('0') => (token, 8),
        _ => (token, 10),
    };
    u64::from_str_radix(digits, radix).ok()
}

impl Cursor<'_> {
    /// Reads a literal, and returns its bits as a `ty`.
    pub fn literal(&mut self, ty: Type) -> Result<u64> {
        let negative = self.eat('-');
        let literal = self.number("a number", |token| {
            Literal::parse(token).and_then(|it| if negative { it.negated() } else { Some(it) })
        })?;
        let mismatch = || ErrorKind::Type.because(format!("this literal cannot be a `{ty}`"));
        literal.bits(ty).ok_or_else(mismatch)
    }

    /// Whether the literal that is next is a float, if one is next.
    pub fn next_is_float(&self) -> Option<bool> {
        let mut ahead = self.clone();
        ahead.eat('-');
        let literal = ahead.eat_number(Literal::parse)?;
        Some(!matches!(literal, Literal::Integer(_)))
    }

    /// Reads a size or a count.
    pub fn count(&mut self) -> Result<u32> {
        self.number("a count", |token| integer(token)?.try_into().ok())
    }
}
