//! The loop IR: what fusion makes of a graph, and what a back end compiles.
//!
//! A [`Kernel`] is a nest of loops that runs once for each of its tasks. It knows nothing of
//! tensors, views or gradients: only memories, offsets into them, and arithmetic on elements.
//! `verify` lists the invariants that back ends rely on.

mod body;
mod expand;
mod footprint;
mod index;
mod narrow;
mod parameters;
mod print;
mod verify;

use cranegrad_ir::{BinaryOp, CompareOp, DType, ReduceOp, UnaryOp};
use smallvec::SmallVec;

pub(crate) use body::Body;
pub(crate) use footprint::BufferArgument;
pub(crate) use index::{Index, IndexExt, Ranges, Var, flatten, is_ranged, unflatten};

use crate::lower::math::MathFunction;

/// One launch of generated code.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Kernel {
    /// The dtype of each [`Memory::Buffer`].
    pub buffers: Vec<DType>,
    /// The buffers that may lie in the memory of one that is read. A vector loop stores to them after all
    /// its loads, and only where that other buffer is read no more.
    pub overwriting: Vec<usize>,
    /// The buffers in which several tasks may combine with one element. Only a kernel for a GPU has any.
    pub contended: Vec<usize>,
    /// The dtype and length of each [`Memory::Scratch`].
    pub scratch: Vec<(DType, Index)>,
    /// The body runs with [`Var::Task`] at each number below this. It depends on sizes alone, never
    /// on the thread count, so that results do not either.
    pub tasks: Index,
    pub body: Vec<Stmt>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Stmt {
    Loop(Loop<Stmt>),
    VectorLoop(VectorLoop),
}

/// Runs `body` with `var` at each number from `start` up to, but not including, `end`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Loop<T> {
    pub var: Var,
    pub start: Index,
    pub end: Index,
    pub body: Vec<T>,
}

/// An innermost loop, which a back end spreads over its lanes. Registers are local to it.
pub(crate) type VectorLoop = Loop<Action>;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Action {
    Let(Reg, Def),
    Store(Store),
    /// A hint that an element, which need not exist, will be loaded. Only a back end adds these.
    Prefetch(Access),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Store {
    pub access: Access,
    pub value: Reg,
    /// If set, the value is combined with what is there.
    pub combine: Option<ReduceOp>,
}

/// One element of a memory.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Access {
    pub memory: Memory,
    pub offset: Index,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Memory {
    /// An argument of the kernel. Until a kernel is built, the number is that of a plan's buffer.
    Buffer(usize),
    /// Private to a task, and undefined when the task begins.
    Scratch(usize),
}

/// A register: one element.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct Reg(pub u32);

/// What a register can hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Class {
    Bool,
    /// Holds narrower integers too, extended, and the bits of narrow floats.
    I32,
    I64,
    F32,
    F64,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Def {
    pub class: Class,
    pub expr: Expr,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Expr {
    /// The bits of a constant; 0 or 1 for a bool.
    Const(u64),
    Index(Index),
    Load(Access),
    /// An index from data, which [`Var::Data`] may then name. Unless it is in `0..bound`, the task
    /// stops, and reports `site`.
    Checked {
        index: Reg,
        bound: Index,
        site: usize,
    },
    /// A unary or binary op that a machine does in an instruction or two. The others are calls.
    Unary(UnaryOp, Reg),
    Binary(BinaryOp, [Reg; 2]),
    Compare(CompareOp, [Reg; 2]),
    Call(MathFunction, SmallVec<[Reg; 2]>),
    /// `a * b + c`, rounded once.
    MulAdd([Reg; 3]),
    Select([Reg; 3]),
    /// A conversion between `F32` and `F64`, `I32` and `I64`, `I64` and either float, or from `I32` to `F32`.
    Convert(Reg),
    /// The same bits as another class: `I32` and `F32`, or `I64` and `F64`.
    Bitcast(Reg),
    Shift(Shift, Reg, u32),
    /// The `F32` that has these bits as a narrow float, where the target has an instruction for it.
    Decode(DType, Reg),
    /// The bits of the narrow float nearest an `F32`, where the target has an instruction for it.
    Encode(DType, Reg),
    /// The sum of the operand over the iterations of the vector loop, up to this one.
    Running(Reg),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Shift {
    Left,
    Right,
    RightSigned,
}

impl Kernel {
    /// Whether a task can stop at an index.
    pub fn has_checks(&self) -> bool {
        let mut defs = self.vector_loops().into_iter().flat_map(VectorLoop::defs);
        defs.any(|(_, def)| matches!(def.expr, Expr::Checked { .. }))
    }

    pub fn vector_loops(&self) -> Vec<&VectorLoop> {
        Stmt::vector_loops(&self.body)
    }

    pub fn dtype(&self, memory: Memory) -> DType {
        match memory {
            Memory::Buffer(number) => self.buffers[number],
            Memory::Scratch(number) => self.scratch[number].0,
        }
    }
}

impl Stmt {
    /// The vector loops among `stmts` and within them, in order.
    pub fn vector_loops(stmts: &[Stmt]) -> Vec<&VectorLoop> {
        let mut found = Vec::new();
        for stmt in stmts {
            match stmt {
                Stmt::Loop(outer) => found.extend(Stmt::vector_loops(&outer.body)),
                Stmt::VectorLoop(vector_loop) => found.push(vector_loop),
            }
        }
        found
    }
}

impl VectorLoop {
    /// The number of iterations, if it is static.
    pub fn count(&self) -> Option<i64> {
        (&self.end - &self.start).as_const()
    }

    pub fn loads(&self) -> impl Iterator<Item = &Access> {
        self.defs().filter_map(|(_, def)| match &def.expr {
            Expr::Load(access) => Some(access),
            _ => None,
        })
    }

    /// The memories that are loaded from or combined into.
    pub fn reads(&self) -> impl Iterator<Item = Memory> {
        let combined = self.stores().filter(|store| store.combine.is_some());
        combined.map(|store| &store.access).chain(self.loads()).map(|access| access.memory)
    }

    pub fn has_running_sum(&self) -> bool {
        self.defs().any(|(_, def)| matches!(def.expr, Expr::Running(_)))
    }

    /// Whether the loop calls a function on elements that vary.
    pub fn has_calls(&self) -> bool {
        let varying = self.varying();
        self.defs().any(|(reg, def)| matches!(def.expr, Expr::Call(..)) && varying.reg(reg))
    }

    pub fn defs(&self) -> impl DoubleEndedIterator<Item = (Reg, &Def)> {
        self.body.iter().filter_map(|action| match action {
            Action::Let(reg, def) => Some((*reg, def)),
            _ => None,
        })
    }

    pub fn stores(&self) -> impl Iterator<Item = &Store> {
        self.body.iter().filter_map(|action| match action {
            Action::Store(store) => Some(store),
            _ => None,
        })
    }

    /// One more than the highest register.
    pub fn reg_count(&self) -> usize {
        self.defs().map(|(reg, _)| reg.index() + 1).max().unwrap_or(0)
    }

    pub fn varying(&self) -> Varying {
        let mut varying = Varying { var: self.var, regs: vec![false; self.reg_count()] };
        for (reg, Def { expr, .. }) in self.defs() {
            varying.regs[reg.index()] = matches!(expr, Expr::Running(_))
                || expr.index().is_some_and(|index| varying.index(index))
                || expr.operands().iter().any(|&operand| varying.reg(operand));
        }
        varying
    }
}

impl Action {
    /// The element that is loaded or stored.
    pub fn access(&self) -> Option<&Access> {
        match self {
            Action::Let(_, Def { expr: Expr::Load(access), .. }) => Some(access),
            Action::Store(store) => Some(&store.access),
            _ => None,
        }
    }
}

impl Store {
    /// The registers that must be set first.
    pub fn needs(&self) -> impl Iterator<Item = Reg> {
        self.access.offset.data().into_iter().chain([self.value])
    }
}

/// What changes from one iteration of a vector loop to the next.
pub(crate) struct Varying {
    var: Var,
    regs: Vec<bool>,
}

impl Varying {
    pub fn reg(&self, reg: Reg) -> bool {
        self.regs[reg.index()]
    }

    pub fn var(&self, var: Var) -> bool {
        var == self.var || matches!(var, Var::Data(reg) if self.reg(reg))
    }

    pub fn index(&self, index: &Index) -> bool {
        index.mentions(&|var| self.var(var))
    }

    /// How far `index` moves with each iteration, if it moves evenly.
    pub fn stride(&self, index: &Index) -> Option<Index> {
        let follows_data = index.mentions(&|var| var != self.var && self.var(var));
        index.slope(self.var).filter(|_| !follows_data)
    }
}

impl Reg {
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

impl Class {
    pub fn of(dtype: DType) -> Class {
        match dtype {
            DType::Bool => Class::Bool,
            DType::I64 => Class::I64,
            DType::F32 => Class::F32,
            DType::F64 => Class::F64,
            _ => Class::I32,
        }
    }

    /// Whether a value takes 64 bits.
    pub fn is_wide(self) -> bool {
        matches!(self, Class::I64 | Class::F64)
    }

    /// The dtype that holds any value of this class.
    pub fn dtype(self) -> DType {
        match self {
            Class::Bool => DType::Bool,
            Class::I32 => DType::I32,
            Class::I64 => DType::I64,
            Class::F32 => DType::F32,
            Class::F64 => DType::F64,
        }
    }
}

impl Expr {
    /// The registers that are named directly.
    pub fn operands(&self) -> &[Reg] {
        use Expr::*;
        match self {
            Const(_) | Index(_) | Load(_) => &[],
            Checked { index: x, .. }
            | Unary(_, x)
            | Convert(x)
            | Bitcast(x)
            | Shift(_, x, _)
            | Decode(_, x)
            | Encode(_, x)
            | Running(x) => std::slice::from_ref(x),
            Binary(_, operands) | Compare(_, operands) => operands,
            MulAdd(operands) | Select(operands) => operands,
            Call(_, operands) => operands,
        }
    }

    /// The index that is computed or loaded from.
    pub fn index(&self) -> Option<&Index> {
        match self {
            Expr::Index(index) | Expr::Load(Access { offset: index, .. }) => Some(index),
            _ => None,
        }
    }

    /// The registers that must be set first: the operands, and those that the index names.
    pub fn needs(&self) -> SmallVec<[Reg; 3]> {
        let from_index = self.index().into_iter().flat_map(Index::data);
        self.operands().iter().copied().chain(from_index).collect()
    }

    /// This expression, with other operands and another index.
    pub fn map(&self, reg: impl Fn(Reg) -> Reg, index: impl Fn(&Index) -> Index) -> Expr {
        use Expr::*;
        match self {
            Const(bits) => Const(*bits),
            Index(value) => Index(index(value)),
            Load(Access { memory, offset }) => {
                Load(Access { memory: *memory, offset: index(offset) })
            }
            Checked { index, bound, site } => {
                Checked { index: reg(*index), bound: bound.clone(), site: *site }
            }
            Unary(op, x) => Unary(*op, reg(*x)),
            Binary(op, operands) => Binary(*op, operands.map(reg)),
            Compare(op, operands) => Compare(*op, operands.map(reg)),
            Call(function, operands) => {
                Call(*function, operands.iter().copied().map(reg).collect())
            }
            MulAdd(operands) => MulAdd(operands.map(reg)),
            Select(operands) => Select(operands.map(reg)),
            Convert(x) => Convert(reg(*x)),
            Bitcast(x) => Bitcast(reg(*x)),
            Shift(shift, x, amount) => Shift(*shift, reg(*x), *amount),
            Decode(dtype, x) => Decode(*dtype, reg(*x)),
            Encode(dtype, x) => Encode(*dtype, reg(*x)),
            Running(x) => Running(reg(*x)),
        }
    }
}
