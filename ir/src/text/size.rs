//! Parsing sizes, within limits: no text may overflow the stack or a coefficient, or multiply out
//! to an exponentially long expression.

use super::cursor::{Cursor, Result};
use crate::limits::MAX_SIZE_NESTING;
use crate::poly::Function;
use crate::{Size, Symbol};

const MAX_ATOMS: usize = 1024;

/// Reads a size that lies within `depth` functions.
pub(super) fn sum(cursor: &mut Cursor, depth: usize) -> Result<Size> {
    let mut sum = Size::from(0);
    let mut sign = Some(if cursor.eat("-") { -1 } else { 1 });
    while let Some(this_sign) = sign {
        let at_term = *cursor;
        sum = sum + product(cursor, depth)? * this_sign;
        check(at_term, sum.magnitude(), sum.atom_count())?;
        sign = [("+", 1), ("-", -1)].into_iter().find(|s| cursor.eat(s.0)).map(|s| s.1);
    }
    Ok(sum)
}

fn product(cursor: &mut Cursor, depth: usize) -> Result<Size> {
    let mut product = Size::from(1);
    loop {
        let at_factor = *cursor;
        let (a, b) = (product, factor(cursor, depth)?);
        // The limits are checked before multiplying, since that is the work that they bound.
        let magnitude = a.magnitude().zip(b.magnitude()).and_then(|(a, b)| a.checked_mul(b));
        let atoms = a.atom_count() * b.term_count() + b.atom_count() * a.term_count();
        check(at_factor, magnitude, atoms)?;
        product = a * b;
        if !cursor.eat("*") {
            return Ok(product);
        }
    }
}

fn factor(cursor: &mut Cursor, depth: usize) -> Result<Size> {
    if depth > MAX_SIZE_NESTING {
        return Err(cursor.error("this size is nested too deeply"));
    }
    let functions = [("div", Function::Div), ("min", Function::Min), ("max", Function::Max)];
    if let Some((_, function)) = functions.into_iter().find(|f| cursor.eat(f.0)) {
        cursor.expect("(")?;
        let first = sum(cursor, depth + 1)?;
        cursor.expect(",")?;
        let second = sum(cursor, depth + 1)?;
        cursor.expect(")")?;
        return Ok(Size::apply(function, first, second));
    }
    cursor.word("a size", |word| match word.strip_prefix('s') {
        Some(number) => number.parse::<u16>().ok().map(|n| Size::var(Symbol(n.into()))),
        None => word.parse::<i64>().ok().map(Size::from),
    })
}

fn check(place: Cursor, magnitude: Option<i64>, atoms: usize) -> Result<()> {
    let is_small = magnitude.is_some() && atoms <= MAX_ATOMS;
    if is_small { Ok(()) } else { Err(place.error("this size is too large")) }
}
