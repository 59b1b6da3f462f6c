//! The verifier. A graph is valid when:
//!
//! - every value is defined once, as a parameter or by one instruction;
//! - every operand is defined before the instruction that uses it, and every result is defined;
//! - every parameter's type is within the limits on rank and elements;
//! - every instruction's result has the type that its primitive's rule gives.

use crate::{Graph, Inst, Value};

/// A broken invariant, and where it is.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("invalid IR at {value}: {cause}")]
#[non_exhaustive]
pub struct VerifyError {
    /// The value whose definition or use is wrong.
    pub value: Value,
    /// What is wrong.
    pub cause: String,
}

impl Graph {
    /// Checks the invariants that passes and back ends rely on.
    pub fn verify(&self) -> Result<(), VerifyError> {
        let at = |value| move |cause| VerifyError { value, cause };
        let mut defined = Defined(vec![false; self.values.len()]);
        for &param in &self.params {
            defined.define(param).map_err(at(param))?;
            self.ty(param).validate().map_err(|error| error.to_string()).map_err(at(param))?;
        }
        for inst in &self.insts {
            self.verify_inst(inst, &mut defined).map_err(at(inst.result))?;
        }
        self.results.iter().try_for_each(|&result| defined.check(result).map_err(at(result)))
    }

    fn verify_inst(&self, inst: &Inst, defined: &mut Defined) -> Result<(), String> {
        inst.operands.iter().try_for_each(|&operand| defined.check(operand))?;
        defined.define(inst.result)?;
        let name = inst.op.name();
        let typing = self.infer(&inst.op, &inst.operands).map_err(|e| format!("{name}: {e}"))?;
        let (inferred, declared) = (&typing.result, self.ty(inst.result));
        if inferred != declared {
            return Err(format!("{name} gives {inferred}, not {declared}"));
        }
        Ok(())
    }
}

struct Defined(Vec<bool>);

impl Defined {
    fn define(&mut self, value: Value) -> Result<(), String> {
        match self.0.get_mut(value.index()).map(|slot| std::mem::replace(slot, true)) {
            Some(false) => Ok(()),
            Some(true) => Err(format!("{value} is defined twice")),
            None => Err(format!("{value} has no type")),
        }
    }

    fn check(&self, value: Value) -> Result<(), String> {
        match self.0.get(value.index()) {
            Some(true) => Ok(()),
            _ => Err(format!("{value} is used before it is defined")),
        }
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
            (|g| g.insts[1].result = g.insts[0].result, "at %1: %1 is defined twice"),
            (|g| g.values[2].ty.dtype = DType::F64, "at %2: add gives f32[2], not f64[2]"),
            (|g| g.insts[0].op = Op::Matmul, "at %1: matmul: matmul cannot take 1 operands"),
            (|g| g.insts.truncate(1), "at %2: %2 is used before it is defined"),
        ];
        for (corrupt, expected) in cases {
            assert_eq!(fault(corrupt), format!("invalid IR {expected}"));
        }
    }
}
