//! An instruction's operands, each checked against the type that it should have.

use super::scope::undeclared;
use super::statement::Statement;
use crate::error::{ErrorKind, Result};
use crate::inst::{Address, Condition, Reg, Vector};
use crate::memory::Space;
use crate::module::{Register, Special};
use crate::types::{Class, PRED, S32, S64, Type, U32, U64};

/// The sizes that a register may have.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Fit {
    Exact,
    /// `ld`, `st` and `cvt` keep narrow values in wide registers.
    OrWider,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Role {
    /// A register or a literal.
    Source,
    Destination,
    /// A register, or `_` for a result that is not wanted.
    DestinationOrSink,
}

impl<'a> Statement<'_, 'a, '_> {
    /// Moves to the start of the next operand.
    pub fn next_operand(&mut self) -> Result<()> {
        if std::mem::replace(&mut self.after_operand, true) {
            self.cursor.expect(',')
        } else {
            self.check_no_modifier_is_left()
        }
    }

    pub fn dst(&mut self, ty: Type) -> Result<Reg> {
        self.next_operand()?;
        Ok(self.scalar(Role::Destination, ty, Fit::Exact)?.0)
    }

    pub fn src(&mut self, ty: Type) -> Result<Reg> {
        self.next_operand()?;
        Ok(self.scalar(Role::Source, ty, Fit::Exact)?.0)
    }

    /// Returns the type of the register too, if the operand is one.
    pub fn scalar(&mut self, role: Role, ty: Type, fit: Fit) -> Result<(Reg, Option<Type>)> {
        match self.cursor.eat_name() {
            Some("_") if role == Role::DestinationOrSink => Ok((self.scope.sink(), None)),
            Some(name) => self.register(name, ty, fit).map(|(reg, ty)| (reg, Some(ty))),
            None if role == Role::Source => {
                Ok((self.scope.constant(self.cursor.literal(ty)?), None))
            }
            None => Err(self.cursor.expected("a register")),
        }
    }

    fn register(&mut self, name: &'a str, wanted: Type, fit: Fit) -> Result<(Reg, Type)> {
        let Some((reg, ty)) = self.scope.register(name) else {
            let is_known = special(name, Some("x")).is_some()
                || special(name, None).is_some()
                || self.scope.address_of(name, 0).is_ok();
            let misplaced = || self.error(ErrorKind::Type, &format!("cannot take `{name}` here"));
            return Err(if is_known { misplaced() } else { undeclared(name) });
        };
        let fits = ty.bits == wanted.bits || fit == Fit::OrWider && ty.bits > wanted.bits;
        if fits && ty.agrees_with(wanted) {
            return Ok((reg, ty));
        }
        Err(self.error(ErrorKind::Type, &format!("needs a `{wanted}`, but `{name}` is a `{ty}`")))
    }

    /// Reads `len` operands in braces. Returns the type of their registers too.
    pub fn braces(&mut self, role: Role, len: usize, ty: Type, fit: Fit) -> Result<(Vector, Type)> {
        let (mut elements, mut types, mut are_floats) = (Vector::new(), Vec::new(), Vec::new());
        self.cursor.expect('{')?;
        for index in 0..len {
            if index > 0 {
                self.cursor.expect(',')?;
            }
            are_floats.extend(self.cursor.next_is_float());
            let (reg, ty) = self.scalar(role, ty, fit)?;
            are_floats.extend(ty.filter(|ty| ty.class != Class::Bits).map(|ty| !ty.is_integer()));
            elements.push(reg);
            types.extend(ty);
        }
        self.cursor.expect('}')?;
        let alike = |a: &Type| types.iter().all(|b| a.bits == b.bits && a.agrees_with(*b));
        let is_mixed = are_floats.contains(&true) && are_floats.contains(&false);
        let only_sinks = types.is_empty() && role != Role::Source;
        if !types.iter().all(alike) || is_mixed || only_sinks {
            return Err(self.error(ErrorKind::Type, "needs operands of one type in a vector"));
        }
        Ok((elements, types.first().copied().unwrap_or(ty)))
    }

    pub fn vector(&mut self, role: Role, len: usize, ty: Type) -> Result<Vector> {
        self.next_operand()?;
        Ok(self.braces(role, len, ty, Fit::Exact)?.0)
    }

    /// Reads `%p` or `!%p`, with no comma before it.
    pub fn bare_condition(&mut self) -> Result<Condition> {
        let negated = self.cursor.eat('!');
        let name = self.cursor.name()?;
        Ok(Condition { predicate: self.register(name, PRED, Fit::Exact)?.0, negated })
    }

    /// Reads a special register as a `ty`, if one is next.
    pub fn eat_special(&mut self, ty: Type) -> Result<Option<Reg>> {
        let mut after = self.cursor.clone();
        let found = after.eat_name().and_then(|name| special(name, after.eat_dotted()));
        let Some(found) = found else { return Ok(None) };
        if ty.bits != 32 || !ty.agrees_with(U32) {
            return Err(self.error(ErrorKind::Type, "cannot read a special register"));
        }
        *self.cursor = after;
        Ok(Some(self.scope.holding(Register::Special(found))))
    }

    /// Reads `name` or `name+offset` as an address of type `ty`, if a variable is next.
    pub fn eat_variable(&mut self, ty: Type) -> Result<Option<(Space, Reg)>> {
        let name = self.cursor.clone().eat_name();
        let Some(name) = name.filter(|name| self.scope.register(name).is_none()) else {
            return Ok(None);
        };
        self.cursor.name()?;
        let offset = self.offset()?;
        let (space, reg) = self.scope.address_of(name, offset)?;
        self.check_address_type(space, ty)?;
        Ok(Some((space, reg)))
    }

    /// Reads `[base]` or `[base+offset]`, where the base is a register or a variable.
    pub fn address(&mut self, space: Space) -> Result<Address> {
        self.next_operand()?;
        self.cursor.expect('[')?;
        let address = match self.eat_variable(U64)? {
            Some((home, base)) if home == space => Address { space, base, offset: 0, ty: U64 },
            Some((home, _)) => {
                return Err(self.error(ErrorKind::Type, &format!("names a `.{home}` variable")));
            }
            None => {
                let name = self.cursor.name()?;
                let (base, ty) = self.register(name, U32, Fit::OrWider)?;
                self.check_address_type(space, ty)?;
                Address { space, base, offset: self.offset()?, ty }
            }
        };
        self.cursor.expect(']')?;
        Ok(address)
    }

    fn check_address_type(&self, space: Space, ty: Type) -> Result<()> {
        let least_bits = if space == Space::Global { 64 } else { 32 };
        if ty.bits >= least_bits && (ty.is_integer() || ty.class == Class::Bits) {
            return Ok(());
        }
        Err(self.error(ErrorKind::Type, &format!("cannot have a `.{space}` address in a `{ty}`")))
    }

    /// The ISA gives an offset 32 bits and a sign, though the assembler lets more pass.
    fn offset(&mut self) -> Result<u64> {
        let offset = if self.cursor.eat('+') { self.cursor.literal(S64)? } else { 0 };
        if S32.extend(offset) != offset {
            return Err(self.error(ErrorKind::Type, "has an offset of more than 32 bits"));
        }
        Ok(offset)
    }
}

fn special(name: &str, component: Option<&str>) -> Option<Special> {
    let axis = ["x", "y", "z"].iter().position(|&axis| component == Some(axis));
    match name {
        "%tid" => axis.map(Special::Thread),
        "%ntid" => axis.map(Special::BlockSize),
        "%ctaid" => axis.map(Special::Block),
        "%nctaid" => axis.map(Special::GridSize),
        "%laneid" if component.is_none() => Some(Special::Lane),
        _ => None,
    }
}
