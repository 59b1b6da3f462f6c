//! Constant folding.

use smallvec::SmallVec;

use super::{Pass, rewrite};
use crate::UnaryOp::{Cos, Erf, Exp, Expm1, Log, Log1p, Log2, Sigmoid, Sin, Tanh};
use crate::interpret::elementwise;
use crate::{BinaryOp, Graph, Op, ReduceOp, Scalar, TypeError, Value};

/// Replaces arithmetic on constants, views of them and constant sizes, with constants.
pub struct FoldConstants;

impl Pass for FoldConstants {
    fn name(&self) -> &'static str {
        "fold-constants"
    }

    fn run(&self, graph: &Graph) -> Result<Graph, TypeError> {
        rewrite(graph, |b, inst, operands| match fold(b.graph(), &inst.op, operands) {
            Some(value) => {
                let ty = graph.ty(inst.result());
                b.push(Op::Const(value.convert(ty.dtype), ty.clone()), &[])
            }
            None => b.push(inst.op.clone(), operands),
        })
    }
}

fn fold(graph: &Graph, op: &Op, operands: &[Value]) -> Option<Scalar> {
    let constants = operands.iter().map(|&operand| graph.constant(operand));
    let constants: SmallVec<[Scalar; 3]> = constants.collect::<Option<_>>()?;
    match op {
        Op::Size(size) => size.as_const().map(Scalar::Int),
        // Reducing any number of identities, even none, gives the identity.
        Op::Reduce(reduction @ (ReduceOp::Max | ReduceOp::Min), _) => {
            let identity = reduction.identity(graph.ty(operands[0]).dtype);
            (constants[0] == identity).then_some(identity)
        }
        // A kernel rounds these differently, and on the tape a constant is an input of a kernel.
        Op::Unary(Exp | Expm1 | Log | Log1p | Log2 | Sin | Cos | Tanh | Sigmoid | Erf)
        | Op::Binary(BinaryOp::Pow) => None,
        _ if op.is_view() => Some(constants[0]),
        _ if op.is_elementwise() => Some(elementwise(op, &constants)),
        _ => None,
    }
}
