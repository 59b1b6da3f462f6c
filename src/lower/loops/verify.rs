//! The invariants of a kernel, which back ends rely on, and their verifier.
//!
//! For all sizes, as [`Kernel::check_structure`] shows:
//! - Each memory, symbol and check site exists. A variable is used only within its loop, and is not shadowed.
//! - A register is set once in its vector loop, before it is used.
//! - Each expression, load and store has the classes that [`Expr`] gives it.
//! - An index depends on data only through [`Expr::Checked`], except in a prefetch. A checked index may
//!   pass through scratch to a later loop.
//! - A vector loop loads from no memory that it stores to. So its iterations depend on each other only
//!   through combining stores and [`Expr::Running`].
//! - A [contended](Kernel::contended) buffer only gets sums or maxima.
//!
//! For sizes that meet the graph's conditions, as `footprint` checks:
//! - Each offset that is reached lies within its memory.
//! - No element that one task stores is loaded or stored by another, unless its buffer is contended.
//! - No element is loaded after an [overwriting](Kernel::overwriting) buffer has been stored in its place.

use std::fmt::Display;

use cranegrad_ir::{BinaryOp, ReduceOp, UnaryOp};

use super::{Access, Action, Class, Def, Expr, Index, Kernel, Loop, Memory, Reg, Stmt, Store};
use super::{Var, VectorLoop};
use crate::error::{Error, Result, ensure, error};
use crate::lower::math::MathFunction;

impl Kernel {
    /// With debug assertions, panics if the compiler's `stage` has left the structure invalid.
    pub fn verify(&self, stage: &str) {
        if cfg!(debug_assertions)
            && let Err(fault) = self.check_structure(usize::MAX, usize::MAX)
        {
            panic!("invalid kernel after {stage}: {fault}\n{self}");
        }
    }

    /// Checks the invariants that hold for all sizes, given how many symbols and check sites exist.
    pub fn check_structure(&self, symbols: usize, sites: usize) -> Result<()> {
        let (vars, regs, checked) = Default::default();
        let mut scope = Scope { kernel: self, symbols, sites, vars, regs, checked };
        for &buffer in self.overwriting.iter().chain(&self.contended) {
            scope.class_in(Memory::Buffer(buffer))?;
        }
        self.scratch.iter().try_for_each(|(_, len)| scope.index(len))?;
        scope.index(&self.tasks)?;
        scope.vars.push(Var::Task);
        self.body.iter().try_for_each(|stmt| scope.stmt(stmt))
    }
}

/// Says where `fault` was found.
pub(super) fn located(place: impl Display, fault: Error) -> Error {
    Error::new(fault.kind(), format_args!("{place}: {fault}"))
}

/// What a statement may name.
struct Scope<'a> {
    kernel: &'a Kernel,
    symbols: usize,
    sites: usize,
    vars: Vec<Var>,
    /// The class of each register that is set by now.
    regs: Vec<Option<Class>>,
    /// The scratch whose latest store was of checked indices.
    checked: Vec<Memory>,
}

impl Scope<'_> {
    fn stmt(&mut self, stmt: &Stmt) -> Result<()> {
        let outer = self.vars.len();
        match stmt {
            Stmt::Loop(inner) => {
                self.enter(inner)?;
                inner.body.iter().try_for_each(|stmt| self.stmt(stmt))?;
            }
            Stmt::VectorLoop(inner) => {
                self.enter(inner)?;
                self.vector_loop(inner)?;
            }
        }
        self.vars.truncate(outer);
        Ok(())
    }

    fn enter<T>(&mut self, Loop { var, start, end, .. }: &Loop<T>) -> Result<()> {
        let in_head = |fault| located(format_args!("`for {var} in {start}..{end}`"), fault);
        if !matches!(var, Var::Loop(_)) || self.vars.contains(var) {
            return Err(in_head(error!(Internal, "{var} is no new loop variable")));
        }
        self.index(start).and(self.index(end)).map_err(in_head)?;
        self.vars.push(*var);
        Ok(())
    }

    fn vector_loop(&mut self, vector_loop: &VectorLoop) -> Result<()> {
        self.regs = vec![None; vector_loop.reg_count()];
        let stored: Vec<_> = vector_loop.stores().map(|store| store.access.memory).collect();
        vector_loop.body.iter().try_for_each(|action| {
            self.action(action, &stored).map_err(|fault| located(format_args!("`{action}`"), fault))
        })
    }

    fn action(&mut self, action: &Action, stored: &[Memory]) -> Result<()> {
        if let Some(&Access { memory: Memory::Buffer(buffer), .. }) = action.access() {
            let is_atomic = matches!(
                action,
                Action::Store(Store { combine: Some(ReduceOp::Sum | ReduceOp::Max), .. })
            );
            let is_contended = self.kernel.contended.contains(&buffer);
            ensure!(
                is_atomic || !is_contended,
                Internal,
                "a contended buffer only gets sums or maxima"
            );
        }
        match action {
            Action::Let(reg, def) => {
                ensure!(self.regs[reg.index()].is_none(), Internal, "{reg} is set twice");
                let operands = def.expr.operands().iter().map(|&operand| self.class_of(operand));
                let operands = operands.collect::<Result<Vec<_>>>()?;
                let is_typed = self.is_typed(def, &operands)?;
                ensure!(is_typed, Internal, "it cannot give {:?} from {operands:?}", def.class);
                match def.expr {
                    Expr::Load(Access { memory, .. }) => {
                        ensure!(!stored.contains(&memory), Internal, "its loop stores to {memory}");
                        self.vars.extend(self.checked.contains(&memory).then_some(Var::Data(*reg)));
                    }
                    Expr::Checked { site, .. } => {
                        ensure!(site < self.sites, Internal, "there is no check site {site}");
                        self.vars.push(Var::Data(*reg));
                    }
                    _ => {}
                }
                self.regs[reg.index()] = Some(def.class);
            }
            Action::Store(Store { access, value, combine }) => {
                let (held, class) = (self.access(access)?, self.class_of(*value)?);
                ensure!(held == class, Internal, "it stores {class:?} where {held:?} is held");
                let dtype = self.kernel.dtype(access.memory);
                let combines =
                    |op: ReduceOp| op.combiner().accepts(dtype) && dtype.narrow_format().is_none();
                ensure!(combine.is_none_or(combines), Internal, "it cannot combine {dtype}");
                self.checked.retain(|&memory| memory != access.memory);
                if let (Memory::Scratch(_), None) = (access.memory, combine)
                    && self.vars.contains(&Var::Data(*value))
                {
                    self.checked.push(access.memory);
                }
            }
            Action::Prefetch(access) => {
                let outer = self.vars.len();
                let indices =
                    (0..).map(Reg).zip(&self.regs).filter(|own| *own.1 == Some(Class::I64));
                self.vars.extend(indices.map(|(reg, _)| Var::Data(reg)));
                self.access(access)?;
                self.vars.truncate(outer);
            }
        }
        Ok(())
    }

    /// Whether the expression takes operands of these classes, and gives its own.
    fn is_typed(&self, &Def { class, ref expr }: &Def, operands: &[Class]) -> Result<bool> {
        use Class::{Bool, F32, F64, I32, I64};
        use UnaryOp::{Abs, Ceil, Floor, Neg, Not, Round, Sqrt, Trunc};
        let dtype = class.dtype();
        let bits = if class == Bool { 1 } else { 8 * dtype.bytes() as u32 };
        let are_alike = operands.iter().all(|&operand| operand == class);
        Ok(match *expr {
            Expr::Const(value) => value.unbounded_shr(bits) == 0,
            Expr::Index(ref index) => self.index(index).map(|()| class == I64)?,
            Expr::Load(ref access) => self.access(access)? == class,
            Expr::Checked { ref bound, .. } => {
                self.index(bound).map(|()| are_alike && class == I64)?
            }
            Expr::Unary(op, _) => {
                let is_basic = matches!(op, Neg | Abs | Not | Sqrt | Floor | Ceil | Round | Trunc);
                are_alike && is_basic && op.accepts(dtype)
            }
            Expr::Binary(BinaryOp::Pow | BinaryOp::Threefry, _) => false,
            Expr::Binary(BinaryOp::Rem, _) => are_alike && dtype.is_int(),
            Expr::Binary(op, _) => are_alike && op.accepts(dtype),
            Expr::Compare(..) => class == Bool && operands[0] == operands[1],
            Expr::Call(function, _) => {
                let arity =
                    if matches!(function, MathFunction::Pow | MathFunction::Rem) { 2 } else { 1 };
                are_alike && dtype.is_float() && operands.len() == arity
            }
            Expr::MulAdd(_) => are_alike && dtype.is_float(),
            Expr::Select(_) => operands == [Bool, class, class],
            Expr::Convert(_) => matches!(
                (operands[0], class),
                (I32, I64 | F32) | (I64, I32 | F32 | F64) | (F32, I64 | F64) | (F64, I64 | F32)
            ),
            Expr::Bitcast(_) => {
                matches!((operands[0], class), (I32, F32) | (F32, I32) | (I64, F64) | (F64, I64))
            }
            Expr::Shift(_, _, amount) => are_alike && dtype.is_int() && amount < bits,
            Expr::Decode(from, _) => {
                from.narrow_format().is_some() && (operands[0], class) == (I32, F32)
            }
            Expr::Encode(to, _) => {
                to.narrow_format().is_some() && (operands[0], class) == (F32, I32)
            }
            Expr::Running(_) => are_alike && class.is_wide(),
        })
    }

    fn class_of(&self, reg: Reg) -> Result<Class> {
        let class = self.regs.get(reg.index()).copied().flatten();
        class.ok_or_else(|| error!(Internal, "{reg} is used before it is set"))
    }

    fn class_in(&self, memory: Memory) -> Result<Class> {
        let exists = match memory {
            Memory::Buffer(number) => number < self.kernel.buffers.len(),
            Memory::Scratch(number) => number < self.kernel.scratch.len(),
        };
        ensure!(exists, Internal, "{memory} does not exist");
        Ok(Class::of(self.kernel.dtype(memory)))
    }

    fn access(&self, access: &Access) -> Result<Class> {
        self.index(&access.offset)?;
        self.class_in(access.memory)
    }

    fn index(&self, index: &Index) -> Result<()> {
        let mut stray = None;
        index.for_each_var(|var| match var {
            Var::Size(symbol) if (symbol.0 as usize) < self.symbols => {}
            _ if self.vars.contains(&var) => {}
            _ => stray = Some(var),
        });
        match stray {
            Some(Var::Data(reg)) => Err(error!(Internal, "{reg} is no checked index")),
            Some(var) => Err(error!(Internal, "{var} is not in scope")),
            None => Ok(()),
        }
    }
}
