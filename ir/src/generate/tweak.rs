//! Changing one attribute of an op. A rewrite often checks all of them but one.

use super::edges::moderate;
use super::generator::Generator;
use crate::{BinaryOp, CallKind, CompareOp, Composite, Convolution, ConvolutionResult, DType, Op};
use crate::{ReduceOp, Scalar, Scan, UnaryOp, Value};

impl Generator<'_> {
    /// An op that is nearly `op`, for these `operands`. It may be ill typed.
    pub fn tweaked(&mut self, op: &Op, operands: &[Value]) -> Op {
        let rank = operands.first().map_or(0, |&x| self.builder.ty(x).rank());
        let (dim, choices) = (self.choices.below(rank.max(1)), &mut *self.choices);
        let mut op = op.clone();
        match &mut op {
            Op::Const(value, ty) => *value = moderate(near(*value, choices.below(6)), ty.dtype),
            Op::Unary(function) => *function = choices.pick(UnaryOp::ALL),
            Op::Binary(function) => *function = choices.pick(BinaryOp::ALL),
            Op::Compare(function) => *function = choices.pick(CompareOp::ALL),
            Op::Convert(dtype) => *dtype = choices.pick(DType::ALL),
            Op::Reduce(reduction, _) if choices.one_in(2) => {
                *reduction = choices.pick(ReduceOp::ALL)
            }
            Op::Reduce(_, dims) => match dims.binary_search(&dim) {
                Ok(at) => drop(dims.remove(at)),
                Err(at) => dims.insert(at, dim),
            },
            Op::Permute(order) if dim + 1 < order.len() => order.swap(dim, dim + 1),
            Op::Reshape(shape) | Op::Broadcast(shape) => choices.shuffle(shape),
            Op::Slice { dim: own, start, step, .. } => match choices.below(3) {
                0 => *own = dim,
                1 => *start = &*start + choices.pick(&[1, -1]),
                _ => *step = choices.between(1, 3),
            },
            Op::Flip(own) | Op::Cumsum(own) | Op::Argsort(own) | Op::Concat(own) => *own = dim,
            Op::Gather(own) | Op::ScatterAdd(own) | Op::Scatter(_, own) => *own = dim,
            Op::Check(fault) => *fault = format!("another check: {fault}").into(),
            Op::Call(call) => match call.kind.clone() {
                CallKind::Scan(scan) => {
                    return Scan { is_reversed: !scan.is_reversed, ..scan }.into_op();
                }
                CallKind::Composite(Composite::Attention { is_causal }) => {
                    return Composite::Attention { is_causal: !is_causal }.into_op();
                }
                CallKind::Composite(Composite::Convolution(own)) => {
                    return self.tweaked_convolution(own, operands).into_op();
                }
                _ => {}
            },
            _ => {}
        }
        op
    }

    fn tweaked_convolution(&mut self, mut own: Convolution, operands: &[Value]) -> Convolution {
        let Some(dim) = self.choices.pick_if_any(0..own.sliding.len()) else { return own };
        let from_end = own.sliding.len() - dim;
        let sliding = &mut own.sliding[dim];
        match self.choices.below(3) {
            0 => sliding.stride = self.choices.between(1, 3),
            1 => sliding.dilation = self.choices.between(1, 3),
            _ => sliding.padding = self.choices.between(0, 2),
        }
        let size = |&x: &Value| self.builder.ty(x).shape.iter().rev().nth(from_end - 1);
        if let (ConvolutionResult::Output, [Some(len), Some(taps)]) =
            (own.result, [0, 1].map(|at| operands.get(at).and_then(size)))
        {
            let room = len + 2 * sliding.padding - (taps - 1) * sliding.dilation - 1;
            own.extents[dim] = room.floor_div(sliding.stride) + 1;
        }
        own
    }
}

/// One of six numbers that a careless comparison takes for `value`.
fn near(value: Scalar, which: usize) -> Scalar {
    match value {
        Scalar::Float(x) if x == 0.0 => Scalar::Float([-x, -x, 1e-6, -1e-9, 1e-12, 1e-30][which]),
        Scalar::Float(x) => {
            Scalar::Float(x * [-1.0, 1.01, 1.0001, 0.999999, 1.0 + 1e-9, 1.0 + 1e-14][which])
        }
        Scalar::Int(x) => {
            Scalar::Int(x.wrapping_add([1, -1, 1 << 8, 1 << 16, 1 << 32, 1 << 53][which]))
        }
        Scalar::Bool(x) => Scalar::Bool(!x),
    }
}
