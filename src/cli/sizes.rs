//! The values of a program's symbols.

use std::path::Path;

use super::failure::{Result, Status};
use super::output::{list, to_stderr};
use super::source::Source;
use crate::runtime::memory::Array;

/// The default for a symbol in the commands that show results, and for any open dim of an ONNX model.
pub(super) const SMALL: i64 = 4;
/// The default for a symbol in the commands that show or time code: what the compiler's heuristics assume.
pub(super) const TYPICAL: i64 = 256;

#[derive(clap::Args)]
pub(super) struct SizeArgs {
    /// The values of dynamic sizes, as in s0=32,s1=8, or for an ONNX model batch=32
    #[arg(short, long = "size", value_delimiter = ',', value_name = "NAME=SIZE,...")]
    #[arg(value_parser = assignment)]
    sizes: Vec<(String, i64)>,
}

fn assignment(text: &str) -> Result<(String, i64), &'static str> {
    let parsed =
        text.rsplit_once('=').and_then(|(name, size)| Some((name.into(), size.parse().ok()?)));
    let legal = parsed.filter(|&(_, size)| size >= 0);
    legal.ok_or("expected a symbol and a size that is not negative, as in s0=32")
}

impl SizeArgs {
    /// For a command that keeps the symbols of IR, and so needs sizes only to trace an ONNX model.
    pub fn read_symbolic(&self, path: &Path) -> Result<Source> {
        let source = Source::read(path, self, &Default::default())?;
        match source.is_onnx() || self.sizes.is_empty() {
            true => Ok(source),
            false => Err(Status::Usage.because("--size is only for an ONNX model here")),
        }
    }

    /// Sets each size that was asked for. `known` has one for each of `names`.
    pub fn assign(&self, names: &[String], known: &mut [Option<i64>]) -> Result<()> {
        for (name, size) in &self.sizes {
            let absent = || format!("--size: the program has no {name}, among [{}]", list(names));
            let position = names.iter().position(|own| own == name);
            known[position.ok_or_else(|| Status::Usage.because(absent()))?] = Some(*size);
        }
        Ok(())
    }

    /// A value for each symbol: the one that was asked for, or else a dim of one of the inputs that
    /// are `given`, or else `default`.
    pub fn resolve(
        &self,
        source: &Source,
        given: &[Option<Array>],
        default: i64,
    ) -> Result<Vec<i64>> {
        if source.is_onnx() {
            return Ok(Vec::new());
        }
        let graph = &source.graph;
        let names = Vec::from_iter((0..graph.symbol_count()).map(|number| format!("s{number}")));
        let mut known = vec![None; names.len()];
        self.assign(&names, &mut known)?;
        for (&param, array) in graph.params().iter().zip(given) {
            let dims = array.iter().flat_map(Array::dims);
            for (size, &dim) in graph.ty(param).shape.iter().zip(dims) {
                if let Some(symbol) = size.as_var() {
                    known[symbol.0 as usize].get_or_insert(dim as i64);
                }
            }
        }
        let sizes = or_default(&names, &known, default);
        check(source, &sizes).map(|()| sizes)
    }
}

/// The sizes that are `known`, and `default` for the others, with a note that gives their `names`.
pub(super) fn or_default(names: &[String], known: &[Option<i64>], default: i64) -> Vec<i64> {
    let open =
        list(names.iter().zip(known).filter(|(_, size)| size.is_none()).map(|(name, _)| name));
    if !open.is_empty() {
        to_stderr(format_args!("note: taking {default} for {open}; choose with --size"));
    }
    known.iter().map(|size| size.unwrap_or(default)).collect()
}

/// The `sizes` for a message, as in ` with s0=32, s1=8`, or nothing if there are none.
pub(super) fn with(sizes: &[i64]) -> String {
    let each = sizes.iter().enumerate().map(|(number, size)| format!("s{number}={size}"));
    if sizes.is_empty() { String::new() } else { format!(" with {}", list(each)) }
}

/// Refuses sizes that break a condition of the graph. A run would refuse them too, but could not say where.
fn check(source: &Source, sizes: &[i64]) -> Result<()> {
    let graph = &source.graph;
    for inst in graph.insts() {
        let types: Vec<_> = inst.operands.iter().map(|&operand| graph.ty(operand)).collect();
        for (condition, fault) in inst.op.infer(&types)?.conditions {
            if !condition.holds(sizes) {
                let cause =
                    format!("{}: {fault}: {condition} is false{}", inst.label(), with(sizes));
                let failure = Status::Inputs.because(cause);
                return Err(source.at_inst(failure, |other| std::ptr::eq(other, inst)));
            }
        }
    }
    if let Some(value) = graph.values().find(|&value| graph.ty(value).dims_at(sizes).is_none()) {
        let ty = graph.ty(value);
        let cause = format!("{ty} has a negative size or over 2^48 elements{}", with(sizes));
        return Err(Status::Inputs.because(cause).at(source.declaration(value)));
    }
    Ok(())
}
