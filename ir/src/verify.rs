//! The verifier. A graph is valid when:
//!
//! - every value is defined once, as a parameter or by one instruction;
//! - every operand is defined before the instruction that uses it, and every result is defined;
//! - every parameter's type is within the limits on rank and elements;
//! - every instruction's results have the types that its primitive's rule gives;
//! - the body of every call is valid.

use std::collections::HashSet;

use crate::limits::MAX_SYMBOL;
use crate::text::list;
use crate::{Call, Graph, Inst, Size, Type, Value};

/// A broken invariant, and where it is.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("invalid IR at {place}: {cause}")]
#[non_exhaustive]
pub struct VerifyError {
    /// The value whose definition or use is wrong, or an instruction that defines none.
    pub place: String,
    /// What is wrong.
    pub cause: String,
}

impl Graph {
    /// Checks the invariants that passes and back ends rely on.
    pub fn verify(&self) -> Result<(), VerifyError> {
        let at = |value: Value| move |cause| VerifyError { place: value.to_string(), cause };
        let mut defined = vec![false; self.values.len()];
        for &param in &self.params {
            define(&mut defined, param).map_err(at(param))?;
            self.ty(param).validate().map_err(|error| error.to_string()).map_err(at(param))?;
        }
        for inst in &self.insts {
            self.verify_inst(inst, &mut defined).map_err(|cause| {
                let place = inst.results.first().map_or_else(|| inst.to_string(), Value::to_string);
                VerifyError { place, cause }
            })?;
        }
        self.results.iter().try_for_each(|&x| check_defined(&defined, x).map_err(at(x)))
    }

    /// Checks that the shapes of inputs are enough to give each symbol its value.
    #[doc(hidden)]
    pub fn check_symbols_are_dims(&self) -> Result<(), String> {
        let dims = self.params.iter().flat_map(|&param| &self.ty(param).shape);
        let (bound, mut verdict) = (dims.filter_map(Size::as_var).collect::<HashSet<_>>(), Ok(()));
        let free = self.free_symbols();
        self.for_each_symbol(&mut |symbol| {
            if free.contains(&symbol) && !bound.contains(&symbol) {
                verdict = Err(format!("no parameter gives the value of {symbol}"));
            } else if symbol.0 > MAX_SYMBOL {
                verdict = Err(format!("{symbol} exceeds the limit of s{MAX_SYMBOL}"));
            }
        });
        verdict
    }

    fn verify_inst(&self, inst: &Inst, defined: &mut [bool]) -> Result<(), String> {
        inst.operands.iter().try_for_each(|&operand| check_defined(defined, operand))?;
        inst.results.iter().try_for_each(|&result| define(defined, result))?;
        if let Some(body) = inst.op.as_call().and_then(Call::region) {
            body.verify().map_err(|error| format!("its body has {error}"))?;
        }
        let name = inst.op.name();
        let typing = self.infer(&inst.op, &inst.operands).map_err(|e| format!("{name}: {e}"))?;
        check_results(name, &Vec::from_iter(&typing.results), &self.types(&inst.results))
    }
}

/// Checks that what the primitive `name` gives is what was declared.
pub(crate) fn check_results(name: &str, given: &[&Type], declared: &[&Type]) -> Result<(), String> {
    if given == declared {
        return Ok(());
    }
    let show = |types: &[&Type]| if types.is_empty() { "nothing".into() } else { list(types) };
    Err(format!("{name} gives {}, not {}", show(given), show(declared)))
}

fn define(is_defined: &mut [bool], value: Value) -> Result<(), String> {
    let slot = is_defined.get_mut(value.index()).ok_or_else(|| format!("{value} has no type"))?;
    if std::mem::replace(slot, true) { Err(format!("{value} is defined twice")) } else { Ok(()) }
}

fn check_defined(is_defined: &[bool], value: Value) -> Result<(), String> {
    match is_defined.get(value.index()) {
        Some(true) => Ok(()),
        _ => Err(format!("{value} is used before it is defined")),
    }
}

#[cfg(test)]
mod tests {
    use crate::{BinaryOp, Builder, DType, Graph, Op, Type, UnaryOp};

    fn fault(corrupt: impl FnOnce(&mut Graph)) -> String {
        let mut builder = Builder::new();
        let x = builder.param(Type::new(DType::F32, [2]));
        let y = builder.unary(UnaryOp::Exp, x).unwrap();
        let z = builder.binary(BinaryOp::Add, x, y).unwrap();
        let mut graph = builder.finish([z]);
        graph.verify().unwrap();
        corrupt(&mut graph);
        graph.verify().unwrap_err().to_string()
    }

    #[test]
    fn each_invariant_is_checked() {
        type Corruption = fn(&mut Graph);
        let cases: [(Corruption, &str); 5] = [
            (|g| g.insts.swap(0, 1), "at %2: %1 is used before it is defined"),
            (|g| g.insts[1].results = g.insts[0].results.clone(), "at %1: %1 is defined twice"),
            (|g| g.values[2].ty.dtype = DType::F64, "at %2: add gives f32[2], not f64[2]"),
            (|g| g.insts[0].op = Op::Matmul, "at %1: matmul: matmul cannot take 1 operands"),
            (|g| g.insts.truncate(1), "at %2: %2 is used before it is defined"),
        ];
        for (corrupt, expected) in cases {
            assert_eq!(fault(corrupt), format!("invalid IR {expected}"));
        }
    }
}
