//! Printing graphs.

use std::fmt::{self, Display, Formatter};

use super::{MAGIC, TEXT_VERSION, call};
use crate::{DType, Graph, Inst, Op, Scalar, Value};

impl Display for Graph {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        graph(f, self, &[])
    }
}

/// The first values have `names`, and the rest their numbers.
pub(super) fn graph(f: &mut Formatter<'_>, graph: &Graph, names: &[String]) -> fmt::Result {
    writeln!(f, "{MAGIC} {TEXT_VERSION}")?;
    region(f, graph, names)?;
    writeln!(f)
}

/// A graph without the version line.
pub(super) fn region(f: &mut Formatter<'_>, graph: &Graph, names: &[String]) -> fmt::Result {
    let declared = |values: &[Value]| {
        list(values.iter().map(|&x| format!("{}: {}", name(x, names), graph.ty(x))))
    };
    writeln!(f, "graph({}) {{", declared(graph.params()))?;
    for inst in graph.insts() {
        let equals = if inst.results.is_empty() { "" } else { " = " };
        write!(f, "  {}{equals}", declared(&inst.results))?;
        instruction(f, inst, names)?;
        writeln!(f)?;
    }
    write!(f, "  return{}\n}}", operands(graph.results(), names))
}

/// Prints what stands to the right of the `=`.
impl Display for Inst {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        instruction(f, self, &[])
    }
}

fn instruction(f: &mut Formatter<'_>, inst: &Inst, names: &[String]) -> fmt::Result {
    let operands = operands(&inst.operands, names);
    f.write_str(inst.op.name())?;
    match &inst.op {
        Op::Call(callee) => call::print(f, callee, operands.trim_start())?,
        op => write!(f, "{operands}{}", attributes(op))?,
    }
    inst.origin.iter().try_for_each(|origin| write!(f, " @{}", origin.as_str()))
}

/// The attributes of `op` that the result's type does not show.
fn attributes(op: &Op) -> String {
    match op {
        Op::Const(Scalar::Float(value), ty) if ty.dtype != DType::F64 && !value.is_nan() => {
            format!(" {:?}", *value as f32)
        }
        Op::Const(value, _) => format!(" {value}"),
        Op::Check(fault) => format!(" fault={}", call::quoted(fault)),
        Op::Define(symbol) => format!(" symbol={symbol}"),
        Op::Size(size) => format!(" {size}"),
        Op::Permute(dims) | Op::Reduce(_, dims) => format!(" dims={:?}", &dims[..]),
        Op::Slice { dim, start, step, .. } => format!(" dim={dim} start={start} step={step}"),
        Op::Flip(dim)
        | Op::Concat(dim)
        | Op::Cumsum(dim)
        | Op::Argsort(dim)
        | Op::Gather(dim)
        | Op::ScatterAdd(dim)
        | Op::Scatter(_, dim) => format!(" dim={dim}"),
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

pub(crate) fn list(items: impl IntoIterator<Item = impl Display>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}

fn name(value: Value, names: &[String]) -> String {
    names.get(value.index()).map_or_else(|| value.to_string(), |name| format!("%{name}"))
}

/// The list of `values`, after a space unless it is empty.
fn operands(values: &[Value], names: &[String]) -> String {
    let space = if values.is_empty() { "" } else { " " };
    format!("{space}{}", list(values.iter().map(|&value| name(value, names))))
}
