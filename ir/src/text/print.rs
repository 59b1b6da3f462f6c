//! Printing graphs.

use std::fmt::{self, Display, Formatter};

use super::{MAGIC, TEXT_VERSION, call};
use crate::{DType, Graph, Inst, Op, Scalar, Value};

impl Display for Graph {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        writeln!(f, "{MAGIC} {TEXT_VERSION}\n{}", Region(self))
    }
}

/// A graph without the version line.
pub(super) struct Region<'a>(pub &'a Graph);

impl Display for Region<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let graph = self.0;
        let declared =
            |values: &[Value]| list(values.iter().map(|&x| format!("{x}: {}", graph.ty(x))));
        writeln!(f, "graph({}) {{", declared(graph.params()))?;
        for inst in graph.insts() {
            let equals = if inst.results.is_empty() { "" } else { " = " };
            writeln!(f, "  {}{equals}{inst}", declared(&inst.results))?;
        }
        write!(f, "  return{}\n}}", Operands(graph.results()))
    }
}

/// Prints what stands to the right of the `=`.
impl Display for Inst {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str(self.op.name())?;
        match &self.op {
            Op::Call(callee) => call::print(f, callee, &self.operands)?,
            op => write!(f, "{}{}", Operands(&self.operands), attributes(op))?,
        }
        self.origin.iter().try_for_each(|origin| write!(f, " @{}", origin.as_str()))
    }
}

/// Those that the result's type does not show.
fn attributes(op: &Op) -> String {
    match op {
        Op::Const(Scalar::Float(value), ty) if ty.dtype != DType::F64 && !value.is_nan() => {
            format!(" {:?}", *value as f32)
        }
        Op::Const(value, _) => format!(" {value}"),
        Op::Check(fault) => format!(" fault={}", call::quoted(fault)),
        Op::Size(size) => format!(" {size}"),
        Op::Permute(dims) | Op::Reduce(_, dims) => format!(" dims={:?}", &dims[..]),
        Op::Slice { dim, start, step, .. } => format!(" dim={dim} start={start} step={step}"),
        Op::Flip(dim)
        | Op::Concat(dim)
        | Op::Cumsum(dim)
        | Op::Argsort(dim)
        | Op::Gather(dim)
        | Op::ScatterAdd(dim) => format!(" dim={dim}"),
        Op::PermuteBlocks(blocks) => {
            let shapes = blocks.shapes.iter().map(|shape| format!("{:?}", &shape[..]));
            format!(" shapes=[{}] dims={:?}", list(shapes), &blocks.order[..])
        }
        Op::Update(views) => format!(" through=[{}]", list(views.iter().map(view))),
        _ => String::new(),
    }
}

/// A view that has no result to show its sizes.
fn view(op: &Op) -> String {
    let sizes = match op {
        Op::Broadcast(shape) | Op::Reshape(shape) => format!(" shape={:?}", &shape[..]),
        Op::Slice { len, .. } => format!(" len={len}"),
        _ => String::new(),
    };
    format!("{}{}{sizes}", op.name(), attributes(op))
}

pub(super) fn list(items: impl IntoIterator<Item = impl Display>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}

struct Operands<'a>(&'a [Value]);

impl Display for Operands<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let separators = std::iter::once(" ").chain(std::iter::repeat(", "));
        separators.zip(self.0).try_for_each(|(separator, value)| write!(f, "{separator}{value}"))
    }
}
