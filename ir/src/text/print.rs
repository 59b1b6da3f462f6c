//! Printing graphs.

use std::fmt::{self, Display, Formatter};

use super::{MAGIC, TEXT_VERSION};
use crate::{DType, Graph, Inst, Op, Scalar, Value};

impl Display for Graph {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let params = self.params().iter().map(|&param| format!("{param}: {}", self.ty(param)));
        writeln!(f, "{MAGIC} {TEXT_VERSION}")?;
        writeln!(f, "graph({}) {{", params.collect::<Vec<_>>().join(", "))?;
        for inst in self.insts() {
            writeln!(f, "  {}: {} = {inst}", inst.result, self.ty(inst.result))?;
        }
        writeln!(f, "  return{}\n}}", Operands(self.results()))
    }
}

/// Prints what stands to the right of the `=`.
impl Display for Inst {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.op.name(), Operands(&self.operands))?;
        match &self.op {
            Op::Const(Scalar::Float(value), ty) if ty.dtype != DType::F64 && !value.is_nan() => {
                write!(f, " {:?}", *value as f32)?;
            }
            Op::Const(value, _) => write!(f, " {value}")?,
            Op::Size(size) => write!(f, " {size}")?,
            Op::Permute(dims) | Op::Reduce(_, dims) => write!(f, " dims={:?}", &dims[..])?,
            Op::Slice { dim, start, step, .. } => {
                write!(f, " dim={dim} start={start} step={step}")?
            }
            Op::Flip(dim)
            | Op::Concat(dim)
            | Op::Cumsum(dim)
            | Op::Gather(dim)
            | Op::ScatterAdd(dim) => write!(f, " dim={dim}")?,
            _ => {}
        }
        self.origin.iter().try_for_each(|origin| write!(f, " @{}", origin.as_str()))
    }
}

struct Operands<'a>(&'a [Value]);

impl Display for Operands<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let separators = std::iter::once(" ").chain(std::iter::repeat(", "));
        separators.zip(self.0).try_for_each(|(separator, value)| write!(f, "{separator}{value}"))
    }
}
