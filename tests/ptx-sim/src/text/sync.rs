//! Barriers, fences, and the instructions that a warp executes together.

use super::operands::{Fit, Role};
use super::statement::Statement;
use crate::error::{ErrorKind, Result};
use crate::inst::{Mma, Op, Poll, Shuffle, ShuffleMode, WarpOp};
use crate::lanes::Mask;
use crate::memory::Space;
use crate::types::*;

const BARRIERS: u64 = 16;

impl Statement<'_, '_, '_> {
    pub fn barrier(&mut self) -> Result<Op> {
        let reduces = self.choice(&[("sync", false), ("red", true)])?;
        if !reduces && self.opcode == "bar" && self.has("warp") {
            return self.among_members(WarpOp::Sync);
        }
        let aligned = self.opcode == "bar" || self.has("aligned");
        let (number, any) = if reduces {
            self.needs(&["or", "pred"])?;
            let (dst, number) = (self.dst(PRED)?, self.src(U32)?);
            self.next_operand()?;
            (number, Some((dst, self.bare_condition()?)))
        } else {
            (self.src(U32)?, None)
        };
        match self.scope.constant_in(number).filter(|_| !self.cursor.starts_with(',')) {
            Some(number @ ..BARRIERS) => Ok(Op::Barrier { number, aligned, any }),
            Some(_) => Err(self.error(ErrorKind::Type, "needs a barrier from 0 to 15")),
            None => Err(self.error(ErrorKind::Unsupported, "is simulated only with one literal")),
        }
    }

    pub fn fence(&mut self) -> Result<Op> {
        let is_fence = self.opcode == "fence";
        if is_fence {
            self.any_of(&["sc", "acq_rel"]);
        }
        self.choice(&[("cta", ()), (if is_fence { "gpu" } else { "gl" }, ()), ("sys", ())])?;
        Ok(Op::Fence)
    }

    pub fn shuffle(&mut self) -> Result<Op> {
        use ShuffleMode::*;
        self.needs(&["sync"])?;
        let mode =
            self.choice(&[("up", Up), ("down", Down), ("bfly", Butterfly), ("idx", Index)])?;
        let ty = self.ty(&[&[B32]])?;
        let dst = self.dst(ty)?;
        let in_range = if self.cursor.eat('|') {
            self.scalar(Role::Destination, PRED, Fit::Exact)?.0
        } else {
            self.scope.sink()
        };
        let (src, selector, bounds) = (self.src(ty)?, self.src(ty)?, self.src(ty)?);
        self.among_members(WarpOp::Shuffle(Shuffle { mode, dst, in_range, src, selector, bounds }))
    }

    pub fn vote(&mut self) -> Result<Op> {
        use Poll::*;
        self.needs(&["sync"])?;
        let poll =
            self.choice(&[("all", All), ("any", Any), ("uni", Uniform), ("ballot", Ballot)])?;
        let ty = self.ty(&[&[if poll == Ballot { B32 } else { PRED }]])?;
        let dst = self.dst(ty)?;
        self.next_operand()?;
        let condition = self.bare_condition()?;
        self.among_members(WarpOp::Vote { poll, dst, condition })
    }

    pub fn load_matrices(&mut self) -> Result<Op> {
        self.require(75, (6, 5))?;
        self.needs(&["sync", "aligned", "m8n8", "shared"])?;
        let count = self.choice(&[("x1", 1), ("x2", 2), ("x4", 4)])?;
        let transposed = self.has("trans");
        self.ty(&[&[B16]])?;
        let dst = self.vector(Role::Destination, count, B32)?;
        let (rows, check_all_lanes) = (self.address(Space::Shared)?, self.target.sm == 75);
        Ok(self.among_all(WarpOp::LoadMatrices { dst, rows, transposed, check_all_lanes }))
    }

    pub fn multiply_matrices(&mut self) -> Result<Op> {
        if !self.is_spelled_with(&["row", "col"]) {
            return Err(self.error(ErrorKind::Type, "must be `.row.col`"));
        }
        self.needs(&["sync", "aligned", "row", "col"])?;
        let depth = self.choice(&[("m16n8k8", 1), ("m16n8k16", 2)])?;
        self.ty(&[&[F32]])?;
        let ty = self.ty(&[&[F16, BF16]])?;
        self.ty(&[&[ty]])?;
        self.ty(&[&[F32]])?;
        let (format, pair) = if ty == F16 { (Format::F16, F16X2) } else { (Format::Bf16, BF16X2) };
        let (sm, version) = if ty == F16 && depth == 1 { (75, (6, 5)) } else { (80, (7, 0)) };
        self.require(sm, version)?;
        let d = self.vector(Role::Destination, 4, F32)?;
        let a = self.vector(Role::Source, 2 * depth, pair)?;
        let b = self.vector(Role::Source, depth, pair)?;
        let c = self.vector(Role::Source, 4, F32)?;
        Ok(self.among_all(WarpOp::MultiplyMatrices(Box::new(Mma { format, d, a, b, c }))))
    }

    /// Reads the member mask, which is the last operand.
    fn among_members(&mut self, op: WarpOp) -> Result<Op> {
        Ok(Op::Warp { op, members: self.src(U32)? })
    }

    fn among_all(&mut self, op: WarpOp) -> Op {
        Op::Warp { op, members: self.scope.constant(Mask::MAX.into()) }
    }
}
