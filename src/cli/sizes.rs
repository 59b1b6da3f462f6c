//! The values of a program's symbols.

use cranegrad_ir::Symbol;

use super::failure::{Result, Status};
use super::output::{list, to_stderr};
use super::source::IrFile;
use crate::runtime::memory::Array;

/// The default for a symbol in the commands that show results.
pub(super) const SMALL: i64 = 4;
/// The default for a symbol in the commands that show or time code: what the compiler's heuristics assume.
pub(super) const TYPICAL: i64 = 256;

#[derive(clap::Args)]
pub(super) struct SizeArgs {
    /// The values of dynamic sizes, as in s0=32,s1=8
    #[arg(short, long = "size", value_delimiter = ',', value_name = "sN=SIZE,...")]
    #[arg(value_parser = assignment)]
    sizes: Vec<(Symbol, i64)>,
}

fn assignment(text: &str) -> Result<(Symbol, i64), &'static str> {
    let parts = text.strip_prefix('s').and_then(|rest| rest.split_once('='));
    let parsed = parts.and_then(|(symbol, size)| symbol.parse().ok().zip(size.parse().ok()));
    let legal = parsed.filter(|&(_, size)| size >= 0).map(|(symbol, size)| (Symbol(symbol), size));
    legal.ok_or("expected a symbol and a size that is not negative, as in s0=32")
}

impl SizeArgs {
    /// A value for each symbol: the one that was asked for, or else a dim of one of the inputs that
    /// are `given`, or else `default`.
    pub fn resolve(
        &self,
        source: &IrFile,
        given: &[Option<Array>],
        default: i64,
    ) -> Result<Vec<i64>> {
        let graph = &source.graph;
        let mut known = vec![None; graph.symbol_count()];
        for &(symbol, size) in &self.sizes {
            let absent =
                || Status::Usage.because(format_args!("--size: the program has no {symbol}"));
            *known.get_mut(symbol.0 as usize).ok_or_else(absent)? = Some(size);
        }
        for (&param, array) in graph.params().iter().zip(given) {
            let dims = array.iter().flat_map(Array::dims);
            for (size, &dim) in graph.ty(param).shape.iter().zip(dims) {
                if let Some(symbol) = size.as_var() {
                    known[symbol.0 as usize].get_or_insert(dim as i64);
                }
            }
        }
        let open = (0..).zip(&known).filter(|(_, size)| size.is_none()).map(|(n, _)| Symbol(n));
        let open = list(open);
        if !open.is_empty() {
            to_stderr(format_args!("note: taking {default} for {open}; choose with --size"));
        }
        let sizes: Vec<_> = known.iter().map(|size| size.unwrap_or(default)).collect();
        check(source, &sizes).map(|()| sizes)
    }
}

/// The `sizes` for a message, as in ` with s0=32, s1=8`, or nothing if there are none.
pub(super) fn with(sizes: &[i64]) -> String {
    let each = sizes.iter().enumerate().map(|(number, size)| format!("s{number}={size}"));
    if sizes.is_empty() { String::new() } else { format!(" with {}", list(each)) }
}

/// Refuses sizes that break a condition of the graph. A run would refuse them too, but could not say where.
fn check(source: &IrFile, sizes: &[i64]) -> Result<()> {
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
