//! Kernels as text, for reading.

use std::fmt::{self, Display, Formatter};

use cranegrad_ir::Scalar;

use super::{Access, Action, Def, Expr, Kernel, Loop, Memory, Reg, Stmt, Store, Var};

impl Display for Kernel {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let buffers = self.buffers.iter().enumerate();
        let buffers = buffers.map(|(n, dtype)| format!("{}: {dtype}", Memory::Buffer(n)));
        writeln!(f, "kernel({}) for task in 0..{} {{", list(buffers), self.tasks)?;
        for (number, (dtype, len)) in self.scratch.iter().enumerate() {
            writeln!(f, "  {}: {dtype}[{len}]", Memory::Scratch(number))?;
        }
        block(f, &self.body, 1)?;
        writeln!(f, "}}")
    }
}

fn block(f: &mut Formatter<'_>, stmts: &[Stmt], depth: usize) -> fmt::Result {
    let indent = "  ".repeat(depth);
    stmts.iter().try_for_each(|stmt| match stmt {
        Stmt::Loop(Loop { var, start, end, body }) => {
            writeln!(f, "{indent}for {var} in {start}..{end} {{")?;
            block(f, body, depth + 1)?;
            writeln!(f, "{indent}}}")
        }
        Stmt::VectorLoop(Loop { var, start, end, body }) => {
            writeln!(f, "{indent}vector for {var} in {start}..{end} {{")?;
            body.iter().try_for_each(|action| writeln!(f, "{indent}  {action}"))?;
            writeln!(f, "{indent}}}")
        }
    })
}

impl Display for Action {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Action::Let(reg, def) => write!(f, "{reg}: {} = {def}", def.class.dtype()),
            Action::Prefetch(access) => write!(f, "prefetch {access}"),
            Action::Store(Store { access, value, combine }) => {
                write!(f, "{access} {}= {value}", combine.map_or("", |op| op.combiner().name()))
            }
        }
    }
}

fn list(items: impl IntoIterator<Item = impl Display>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}

impl Display for Def {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let operands = list(self.expr.operands());
        match &self.expr {
            Expr::Const(bits) => Scalar::from_bits(*bits, self.class.dtype()).fmt(f),
            Expr::Index(index) => index.fmt(f),
            Expr::Load(access) => access.fmt(f),
            Expr::Checked { bound, .. } => write!(f, "check {operands} < {bound}"),
            Expr::Unary(op, _) => write!(f, "{op} {operands}"),
            Expr::Binary(op, _) => write!(f, "{op} {operands}"),
            Expr::Compare(op, _) => write!(f, "{op} {operands}"),
            Expr::Call(function, _) => write!(f, "{function:?}({operands})"),
            Expr::MulAdd(_) => write!(f, "mul_add {operands}"),
            Expr::Select(_) => write!(f, "select {operands}"),
            Expr::Convert(_) => write!(f, "convert {operands}"),
            Expr::Bitcast(_) => write!(f, "bitcast {operands}"),
            Expr::Shift(shift, _, amount) => write!(f, "shift {shift:?} {operands}, {amount}"),
            Expr::Decode(dtype, _) => write!(f, "decode {dtype} {operands}"),
            Expr::Encode(dtype, _) => write!(f, "encode {dtype} {operands}"),
            Expr::Running(_) => write!(f, "running_sum {operands}"),
        }
    }
}

impl Display for Access {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{}[{}]", self.memory, self.offset)
    }
}

impl Display for Memory {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Memory::Buffer(number) => write!(f, "buffer{number}"),
            Memory::Scratch(number) => write!(f, "scratch{number}"),
        }
    }
}

impl Display for Reg {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "r{}", self.0)
    }
}

impl Display for Var {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Var::Size(symbol) => symbol.fmt(f),
            Var::Task => f.write_str("task"),
            Var::Loop(number) => write!(f, "i{number}"),
            Var::Data(reg) => reg.fmt(f),
        }
    }
}
