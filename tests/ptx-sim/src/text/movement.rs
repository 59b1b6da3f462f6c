//! Moves, loads, stores and atomics.

use smallvec::smallvec;

use super::arithmetic::{BITS, FLOATS, INTEGERS};
use super::operands::{Fit, Role};
use super::statement::Statement;
use crate::error::{ErrorKind, Result};
use crate::inst::{CopyOp, LaneOp, MemoryOp, Reg, Vector};
use crate::memory::{Access, Space, Span};
use crate::types::*;
use crate::value::AtomicOp;

const EVICTIONS: &[&str] = &[
    "L1::evict_normal",
    "L1::evict_unchanged",
    "L1::evict_first",
    "L1::evict_last",
    "L1::no_allocate",
];

impl Statement<'_, '_, '_> {
    pub fn mov(&mut self) -> Result<LaneOp> {
        let ty = self.ty(&[BITS, INTEGERS, FLOATS, &[PRED]])?;
        if self.cursor.starts_with('{') {
            self.next_operand()?;
            let (parts, part) = self.parts(Role::DestinationOrSink, ty)?;
            return Ok(LaneOp::Unpack { parts, src: self.src(ty)?, part });
        }
        let dst = self.dst(ty)?;
        self.next_operand()?;
        if self.cursor.starts_with('{') {
            let (parts, part) = self.parts(Role::Source, ty)?;
            return Ok(LaneOp::Pack { dst, parts, part });
        }
        let src = if let Some(special) = self.eat_special(ty)? {
            special
        } else if let Some((_, address)) = self.eat_variable(ty)? {
            address
        } else {
            self.scalar(Role::Source, ty, Fit::Exact)?.0
        };
        Ok(LaneOp::Move { dst, src })
    }

    /// Reads the halves or quarters of a `whole`, and returns their type too.
    fn parts(&mut self, role: Role, whole: Type) -> Result<(Vector, Type)> {
        let len = self.cursor.items_before('}');
        if whole.class != Class::Bits || !matches!((len, whole.bits), (2, _) | (4, 32 | 64)) {
            return Err(self.error(ErrorKind::Type, &format!("cannot have {len} parts")));
        }
        let part = whole.with_bits(whole.bits / len as u32);
        Ok((self.braces(role, len, part, Fit::Exact)?.0, part))
    }

    /// A global address is the same as its generic address.
    pub fn cvta(&mut self) -> Result<LaneOp> {
        self.has("to");
        self.needs(&["global"])?;
        let ty = self.ty(&[&[U64]])?;
        Ok(LaneOp::Move { dst: self.dst(ty)?, src: self.src(ty)? })
    }

    pub fn load(&mut self) -> Result<MemoryOp> {
        let space = self.choice(&Space::NAMES)?;
        let is_volatile = space.is_contended() && self.has("volatile");
        let access = if is_volatile || self.is_scoped(space, &["relaxed", "acquire"])? {
            Access::AtomicLoad
        } else if space == Space::Global && self.has("nc") {
            self.cache_hint(space, &["ca", "cg", "cs"])?;
            Access::NonCoherentLoad
        } else {
            self.cache_hint(space, &["ca", "cg", "cs", "lu", "cv"])?;
            Access::Load
        };
        if space == Space::Global {
            if self.any_of(&["L2::64B", "L2::128B"]) {
                self.require(75, (7, 4))?;
            } else if self.has("L2::256B") {
                self.require(80, (7, 4))?;
            }
        }
        let (len, ty) = self.element_types()?;
        let (dst, register) = self.elements(Role::Destination, len, ty)?;
        Ok(MemoryOp::Load { dst, from: self.address(space)?, ty, register, access })
    }

    pub fn store(&mut self) -> Result<MemoryOp> {
        let writable =
            [("global", Space::Global), ("shared", Space::Shared), ("local", Space::Local)];
        let space = self.choice(&writable)?;
        let is_atomic = self.is_scoped(space, &["relaxed", "release"])?;
        if !(is_atomic || space.is_contended() && self.has("volatile")) {
            self.cache_hint(space, &["wb", "cg", "cs", "wt"])?;
        }
        let access = if is_atomic { Access::AtomicStore } else { Access::Store };
        let (len, ty) = self.element_types()?;
        let to = self.address(space)?;
        Ok(MemoryOp::Store { to, src: self.elements(Role::Source, len, ty)?.0, ty, access })
    }

    pub fn copy(&mut self) -> Result<CopyOp> {
        self.require(80, (7, 0))?;
        self.needs(&["async"])?;
        if self.has("commit_group") {
            return Ok(CopyOp::Commit);
        } else if self.has("wait_all") {
            return Ok(CopyOp::Wait { spared: None });
        } else if self.has("wait_group") {
            return Ok(CopyOp::Wait { spared: Some(self.immediate()?) });
        }
        let sizes: &[u64] = self.choice(&[("ca", &[4, 8, 16][..]), ("cg", &[16])])?;
        if !self.is_spelled_with(&["shared", "global"]) {
            return Err(self.error(ErrorKind::Type, "must be `.shared.global`"));
        }
        self.needs(&["shared", "global"])?;
        let (to, from) = (self.address(Space::Shared)?, self.address(Space::Global)?);
        let bytes = self.immediate()?;
        if !sizes.contains(&bytes) {
            return Err(self.error(ErrorKind::Type, &format!("cannot copy {bytes} bytes")));
        }
        let taken =
            if self.cursor.starts_with(',') { self.src(U32)? } else { self.scope.constant(bytes) };
        Ok(CopyOp::Start { to, from, bytes: bytes as usize, taken })
    }

    fn immediate(&mut self) -> Result<u64> {
        let operand = self.src(U32)?;
        self.scope
            .constant_in(operand)
            .ok_or_else(|| self.error(ErrorKind::Type, "needs a literal"))
    }

    /// Takes one of `orderings`, if any is there, and the scope that must come with it.
    fn is_scoped(&mut self, space: Space, orderings: &[&str]) -> Result<bool> {
        let found = space.is_contended() && self.any_of(orderings);
        if found && !self.scope_covering(space) {
            return Err(self.error(ErrorKind::Unsupported, "needs a scope that covers its space"));
        }
        Ok(found)
    }

    /// An access to global memory with the scope of a block would be atomic to only some threads,
    /// which the check for races does not model.
    fn scope_covering(&mut self, space: Space) -> bool {
        self.any_of(&["gpu", "sys"]) || space == Space::Shared && self.has("cta")
    }

    /// Takes one of `operators` or a priority of eviction, neither of which changes a result.
    fn cache_hint(&mut self, space: Space, operators: &[&str]) -> Result<()> {
        if !self.any_of(operators) && space == Space::Global && self.any_of(EVICTIONS) {
            self.require(75, (7, 4))?;
        }
        Ok(())
    }

    /// How many elements an access has, and their type.
    fn element_types(&mut self) -> Result<(usize, Type)> {
        let len = self.option(&[("v2", 2), ("v4", 4)]).unwrap_or(1);
        let ty = self.ty(&[BITS, INTEGERS, FLOATS, &[B8, U8, S8]])?;
        if len * ty.bytes() > Span::MAX_BYTES {
            return Err(self.error(ErrorKind::Target, "is wider than the target's 128 bits"));
        }
        Ok((len, ty))
    }

    fn elements(&mut self, role: Role, len: usize, ty: Type) -> Result<(Vector, Type)> {
        self.next_operand()?;
        if len > 1 || self.cursor.starts_with('{') {
            return self.braces(role, len, ty, Fit::OrWider);
        }
        let (reg, register) = self.scalar(role, ty, Fit::OrWider)?;
        Ok((smallvec![reg], register.unwrap_or(ty)))
    }

    pub fn atomic(&mut self) -> Result<MemoryOp> {
        use AtomicOp::*;
        const OPS: [(&str, (AtomicOp, &[Type])); 8] = [
            ("add", (Add, &[U32, S32, U64, F32, F64])),
            ("min", (Min, &[U32, S32, U64, S64])),
            ("max", (Max, &[U32, S32, U64, S64])),
            ("and", (And, &[B32, B64])),
            ("or", (Or, &[B32, B64])),
            ("xor", (Xor, &[B32, B64])),
            ("exch", (Exchange, &[B32, B64])),
            ("cas", (CompareAndSwap, BITS)),
        ];
        const ORDERINGS: [&str; 4] = ["relaxed", "release", "acquire", "acq_rel"];
        // `red` returns nothing, so it lacks what is of use only with a result.
        let returns = self.opcode == "atom";
        let (ops, orderings) =
            if returns { (&OPS[..], &ORDERINGS[..]) } else { (&OPS[..6], &ORDERINGS[..2]) };
        let space = self.choice(&[("global", Space::Global), ("shared", Space::Shared)])?;
        let (op, types) = self.choice(ops)?;
        let ty = self.ty(&[types])?;
        self.any_of(orderings);
        self.scope_covering(space);
        let dst = if returns {
            self.next_operand()?;
            self.scalar(Role::DestinationOrSink, ty, Fit::Exact)?.0
        } else {
            self.scope.sink()
        };
        let (at, a) = (self.address(space)?, self.src(ty)?);
        let b = if op == CompareAndSwap { self.src(ty)? } else { Reg::ZERO };
        Ok(MemoryOp::Atomic { op, ty, dst, at, src: [a, b] })
    }
}
