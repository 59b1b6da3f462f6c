//! One label or instruction, and the instruction's modifiers.
//!
//! Most modifiers may come in any order. Each family takes those that it knows, and one that is
//! left over refuses the instruction, so none is ever ignored by mistake.

use smallvec::SmallVec;

use super::cursor::Cursor;
use super::scope::Scope;
use super::target::{Target, Version};
use crate::error::{Error, ErrorKind, Result};
use crate::inst::{Inst, Op};
use crate::types::Type;

pub(super) struct Statement<'s, 'a, 'm> {
    pub cursor: &'s mut Cursor<'a>,
    pub scope: &'s mut Scope<'a, 'm>,
    pub target: Target,
    pub opcode: &'a str,
    /// Whether a comma must come before the next operand.
    pub after_operand: bool,
    spelled: SmallVec<[&'a str; 10]>,
    /// Those of `spelled` that have not been taken.
    modifiers: SmallVec<[&'a str; 10]>,
}

pub(super) fn parse<'a>(
    cursor: &mut Cursor<'a>,
    scope: &mut Scope<'a, '_>,
    target: Target,
) -> Result<()> {
    let line = cursor.line;
    let (spelled, modifiers) = Default::default();
    let mut statement =
        Statement { cursor, scope, target, opcode: "", after_operand: false, spelled, modifiers };
    let guard = if statement.cursor.eat('@') { Some(statement.bare_condition()?) } else { None };
    statement.opcode = statement.cursor.name()?;
    if guard.is_none() && statement.cursor.eat(':') {
        return statement.scope.declare_label(statement.opcode);
    }
    statement.spelled = std::iter::from_fn(|| statement.cursor.eat_dotted()).collect();
    statement.modifiers = statement.spelled.clone();
    let op = statement.decode()?;
    statement.check_no_modifier_is_left()?;
    cursor.expect(';')?;
    scope.kernel.insts.push(Inst { op, guard, line });
    Ok(())
}

impl Statement<'_, '_, '_> {
    fn decode(&mut self) -> Result<Op> {
        if self.any_of(&["approx", "full", "ftz"]) {
            return Err(self.error(ErrorKind::Inexact, "has no one exact result"));
        }
        self.check_leading(match self.opcode {
            "mul" | "mad" => &["lo", "hi", "wide"],
            "shf" => &["l", "r"],
            "bar" => &["warp"],
            "cp" => &["async"],
            "cvta" => &["to"],
            _ => &[],
        })?;
        Ok(match self.opcode {
            "mov" => Op::Lane(self.mov()?),
            "cvta" => Op::Lane(self.cvta()?),
            "cvt" => Op::Lane(self.convert()?),
            "setp" => Op::Lane(self.compare()?),
            "selp" => Op::Lane(self.select()?),
            "ld" => Op::Memory(self.load()?),
            "st" => Op::Memory(self.store()?),
            "atom" | "red" => Op::Memory(self.atomic()?),
            "cp" => Op::Copy(self.copy()?),
            "bar" | "barrier" => self.barrier()?,
            "membar" | "fence" => self.fence()?,
            "shfl" => self.shuffle()?,
            "vote" => self.vote()?,
            "ldmatrix" => self.load_matrices()?,
            "mma" => self.multiply_matrices()?,
            "bra" => {
                self.scope.branch_to(self.cursor.name()?);
                Op::Branch { target: 0, uniform: self.has("uni") }
            }
            "ret" | "exit" => Op::Exit,
            "trap" => Op::Trap,
            _ => Op::Lane(self.arithmetic()?),
        })
    }

    /// Takes `modifier`, if it is there.
    pub fn has(&mut self, modifier: &str) -> bool {
        let index = self.modifiers.iter().position(|&it| it == modifier);
        index.map(|index| self.modifiers.remove(index)).is_some()
    }

    /// Takes one of `modifiers`, if any is there.
    pub fn any_of(&mut self, modifiers: &[&str]) -> bool {
        modifiers.iter().any(|modifier| self.has(modifier))
    }

    /// Takes one of `choices`, if any is there, and returns what it means.
    pub fn option<T: Copy>(&mut self, choices: &[(&str, T)]) -> Option<T> {
        choices.iter().find(|choice| self.has(choice.0)).map(|choice| choice.1)
    }

    pub fn choice<T: Copy>(&mut self, choices: &[(&str, T)]) -> Result<T> {
        self.option(choices).ok_or_else(|| {
            let names: Vec<_> = choices.iter().map(|choice| format!("`.{}`", choice.0)).collect();
            let reason = format!("is simulated only with {}", names.join(" or "));
            self.error(ErrorKind::Unsupported, &reason)
        })
    }

    pub fn needs(&mut self, modifiers: &[&str]) -> Result<()> {
        modifiers.iter().try_for_each(|&modifier| self.choice(&[(modifier, ())]))
    }

    /// Refuses the instruction if it has one of `modifiers` anywhere but first. The assembler
    /// counts a few as part of the opcode.
    fn check_leading(&self, modifiers: &[&str]) -> Result<()> {
        match self.spelled.iter().skip(1).find(|modifier| modifiers.contains(modifier)) {
            Some(late) => Err(self.error(ErrorKind::Syntax, &format!("must have `.{late}` first"))),
            None => Ok(()),
        }
    }

    /// Whether `modifiers` come in this order, with nothing between them.
    pub fn is_spelled_with(&self, modifiers: &[&str]) -> bool {
        self.spelled.windows(modifiers.len()).any(|window| window == modifiers)
    }

    /// The first modifier that is a type, without taking it.
    pub fn next_type(&self) -> Option<Type> {
        self.modifiers.iter().find_map(|name| Type::named(name))
    }

    /// Takes the first modifier that is a type, which must be in one of the lists.
    pub fn ty(&mut self, allowed: &[&[Type]]) -> Result<Type> {
        let mut types = self.modifiers.iter().enumerate();
        match types.find_map(|(index, name)| Some((index, Type::named(name)?))) {
            Some((index, ty)) if allowed.iter().any(|list| list.contains(&ty)) => {
                self.modifiers.remove(index);
                Ok(ty)
            }
            Some((_, ty)) => Err(self.error(ErrorKind::Type, &format!("cannot take `{ty}`"))),
            None => Err(self.error(ErrorKind::Type, "lacks a type")),
        }
    }

    /// Called before operands are read too, since an unknown modifier may change what they are.
    pub fn check_no_modifier_is_left(&self) -> Result<()> {
        let Some(modifier) = self.modifiers.first() else { return Ok(()) };
        Err(self.error(ErrorKind::Unsupported, &format!("is not simulated with `.{modifier}`")))
    }

    pub fn require(&self, sm: u32, version: Version) -> Result<()> {
        self.target.require(&self.spelling(), sm, version)
    }

    /// An error of which the instruction is the subject.
    pub fn error(&self, kind: ErrorKind, predicate: &str) -> Error {
        kind.because(format!("`{}` {predicate}", self.spelling()))
    }

    fn spelling(&self) -> String {
        [&[self.opcode], &self.spelled[..]].concat().join(".")
    }
}
