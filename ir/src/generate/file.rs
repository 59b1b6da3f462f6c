//! A program as an IR file. Comments before the graph hold the rest:
//!
//! ```text
//! ; flavour: exact
//! ; seed: 7
//! ; sizes: 2
//! ; tolerances: 0.0
//! ; input 0: 1.5 nan
//! cranegrad-ir 1
//! graph(%0: f32[s0]) {
//!   return %0
//! }
//! ```

use std::fmt;
use std::str::FromStr;

use super::{Fault, Flavour, OpaqueOps, Program};
use crate::{DTypeKind, Graph, Literal, Scalar, Type};

impl fmt::Display for Program {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "; flavour: {}\n; seed: {}", self.flavour, self.seed)?;
        write_list(f, "sizes", &self.sizes)?;
        write_list(f, "tolerances", self.tolerances.iter().map(|&x| Scalar::Float(x)))?;
        for (number, input) in self.inputs.iter().enumerate() {
            write_list(f, &format!("input {number}"), input.elements())?;
        }
        write!(f, "{}", self.graph)
    }
}

/// proptest shows a failing case with `Debug`, so this gives the file too.
impl fmt::Debug for Program {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "\n{self}")
    }
}

fn write_list(
    f: &mut fmt::Formatter<'_>,
    name: &str,
    items: impl IntoIterator<Item = impl fmt::Display>,
) -> fmt::Result {
    write!(f, "; {name}:")?;
    items.into_iter().try_for_each(|item| write!(f, " {item}"))?;
    writeln!(f)
}

impl FromStr for Program {
    type Err = Fault;

    fn from_str(text: &str) -> Result<Program, Fault> {
        let graph = Graph::parse(text, &OpaqueOps)?;
        let flavour =
            Flavour::from_name(field(text, "flavour")?).ok_or("there is no such flavour")?;
        let (sizes, tolerances) = (list(field(text, "sizes")?)?, list(field(text, "tolerances")?)?);
        if tolerances.len() != graph.results().len() {
            return Err("each result needs one tolerance".into());
        }
        let input = |(number, &param)| {
            literal(field(text, &format!("input {number}"))?, graph.ty(param), &sizes)
        };
        let inputs = graph.params().iter().enumerate().map(input).collect::<Result<_, _>>()?;
        let seed = field(text, "seed")?.parse()?;
        Ok(Program { graph, flavour, sizes, inputs, seed, tolerances })
    }
}

fn field<'a>(text: &'a str, name: &str) -> Result<&'a str, Fault> {
    let prefix = format!("; {name}:");
    let line = text.lines().find_map(|line| line.strip_prefix(&prefix));
    Ok(line.ok_or_else(|| format!("no line starts with `{prefix}`"))?.trim())
}

fn list<T: FromStr<Err: std::error::Error + Send + Sync + 'static>>(
    words: &str,
) -> Result<Vec<T>, Fault> {
    Ok(words.split_whitespace().map(str::parse).collect::<Result<_, _>>()?)
}

fn literal(words: &str, ty: &Type, sizes: &[i64]) -> Result<Literal, Fault> {
    let elements: Vec<_> = match ty.dtype.kind() {
        DTypeKind::Bool => list(words)?.into_iter().map(Scalar::Bool).collect(),
        DTypeKind::Int => list(words)?.into_iter().map(Scalar::Int).collect(),
        DTypeKind::Float => list(words)?.into_iter().map(Scalar::Float).collect(),
    };
    let dims = ty.dims_at(sizes).ok_or_else(|| format!("the sizes do not suit {ty}"))?;
    Ok(Literal::new(ty.dtype, &dims, elements)?)
}
