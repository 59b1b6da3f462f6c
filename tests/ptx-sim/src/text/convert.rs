//! `cvt`: which pairs of types it joins, with which modifiers, and on which targets.

use super::arithmetic::{FLOATS, INTEGERS};
use super::operands::{Fit, Role};
use super::statement::Statement;
use crate::error::{ErrorKind, Result};
use crate::inst::{LaneOp, Reg};
use crate::types::*;
use crate::value::{Clamp, Conversion, Function, Rounding};

const TYPES: &[&[Type]] = &[INTEGERS, FLOATS, &[U8, S8, F16, BF16, F16X2, BF16X2, E4M3X2, E5M2X2]];

const ROUNDINGS: [(&str, Rounding); 4] = [
    ("rn", Rounding::NearestEven),
    ("rz", Rounding::TowardZero),
    ("rm", Rounding::Down),
    ("rp", Rounding::Up),
];

const INTEGRAL_ROUNDINGS: [(&str, Rounding); 4] = [
    ("rni", Rounding::NearestEven),
    ("rzi", Rounding::TowardZero),
    ("rmi", Rounding::Down),
    ("rpi", Rounding::Up),
];

/// Which rounding modifier an instruction has.
#[derive(Clone, Copy, PartialEq)]
enum Rounds {
    Not,
    ToFloat(Rounding),
    ToIntegral(Rounding),
}

impl Statement<'_, '_, '_> {
    pub fn convert(&mut self) -> Result<LaneOp> {
        let (to, from) = (self.ty(TYPES)?, self.ty(TYPES)?);
        let rounds = self.option(&ROUNDINGS).map(Rounds::ToFloat);
        let rounds = rounds.or_else(|| self.option(&INTEGRAL_ROUNDINGS).map(Rounds::ToIntegral));
        let rounds = rounds.unwrap_or(Rounds::Not);
        let clamp = self.option(&[("sat", Clamp::Saturate), ("satfinite", Clamp::Finite)]);
        let clamp = clamp.unwrap_or(Clamp::None);
        if !exists(to, from) {
            return Err(self.error(ErrorKind::Type, "cannot join these types"));
        } else if !may_round(to, from, rounds) {
            return Err(self.error(ErrorKind::Type, "lacks the rounding that these types need"));
        } else if !may_clamp(to, from, rounds, clamp) {
            return Err(self.error(ErrorKind::Type, "lacks the saturation that these types need"));
        }
        self.check_target(to, from, clamp)?;

        let is_plain = |ty: Type| ty.is_declarable() && ty != F16X2;
        let fit = if is_plain(to) && is_plain(from) { Fit::OrWider } else { Fit::Exact };
        self.next_operand()?;
        let (dst, register) = self.scalar(Role::Destination, to, fit)?;
        self.next_operand()?;
        let special = if to.is_integer() { self.eat_special(from)? } else { None };
        let a = special.map_or_else(|| self.scalar(Role::Source, from, fit).map(|it| it.0), Ok)?;
        let b = if is_pair(to) && from == F32 { self.src(from)? } else { Reg::ZERO };

        let (rounding, integral) = match rounds {
            Rounds::Not => (Rounding::NearestEven, false),
            Rounds::ToFloat(rounding) => (rounding, false),
            Rounds::ToIntegral(rounding) => (rounding, true),
        };
        let register = register.unwrap_or(to);
        let conversion = Conversion { to, from, register, rounding, integral, clamp };
        let src = [a, b, Reg::ZERO, Reg::ZERO];
        Ok(LaneOp::Compute { function: Function::Convert(conversion), dst, src })
    }

    fn check_target(&self, to: Type, from: Type, clamp: Clamp) -> Result<()> {
        match (to, from) {
            (E4M3X2 | E5M2X2, _) | (_, E4M3X2 | E5M2X2) => {
                self.require(89, if self.target.sm == 89 { (8, 1) } else { (7, 8) })
            }
            _ if clamp == Clamp::Finite => self.require(80, (8, 1)),
            (BF16 | BF16X2 | F16X2, F32) => self.require(80, (7, 0)),
            (F32, BF16) => self.require(80, (7, 1)),
            (BF16, _) | (_, BF16) => self.require(90, (7, 8)),
            _ => Ok(()),
        }
    }
}

fn is_pair(ty: Type) -> bool {
    matches!(ty.class, Class::Pair(_))
}

fn is_nearest_or_zero(rounds: Rounds) -> bool {
    matches!(rounds, Rounds::ToFloat(Rounding::NearestEven | Rounding::TowardZero))
}

fn exists(to: Type, from: Type) -> bool {
    match (to, from) {
        (F16X2 | BF16X2, F32) | (E4M3X2 | E5M2X2, F32 | F16X2) | (F16X2, E4M3X2 | E5M2X2) => true,
        // The ISA lists these, but the assembler refuses them.
        (BF16, U8 | S8) | (U8 | S8, BF16) => false,
        _ => !is_pair(to) && !is_pair(from),
    }
}

fn may_round(to: Type, from: Type, rounds: Rounds) -> bool {
    let to_float = matches!(rounds, Rounds::ToFloat(_));
    match (to.format(), from.format()) {
        (None, None) => rounds == Rounds::Not,
        (None, Some(_)) => matches!(rounds, Rounds::ToIntegral(_)),
        (Some(_), None) => to_float,
        _ if is_pair(to) && to.bits == 32 && from == F32 => is_nearest_or_zero(rounds),
        _ if is_pair(to) => rounds == Rounds::ToFloat(Rounding::NearestEven),
        _ if to == from => !to_float,
        _ if to.bits > from.bits => rounds == Rounds::Not,
        // Between `f16` and `bf16`, it is optional.
        _ => to_float || rounds == Rounds::Not && to.bits == from.bits,
    }
}

fn may_clamp(to: Type, from: Type, rounds: Rounds, clamp: Clamp) -> bool {
    match clamp {
        _ if matches!(to, E4M3X2 | E5M2X2) => clamp == Clamp::Finite,
        Clamp::None => true,
        Clamp::Finite => {
            matches!((to, from), (F16 | BF16 | F16X2 | BF16X2, F32)) && is_nearest_or_zero(rounds)
        }
        Clamp::Saturate if to.is_integer() && from.is_integer() => {
            to.range().0 > from.range().0 || to.range().1 < from.range().1
        }
        Clamp::Saturate => to != BF16 && from != BF16 && !is_pair(to),
    }
}
