//! Steps on nested tensors. Most have the name of a dense operation, so their operands tell them apart.

use cranegrad::nested::{self, Nested};
use cranegrad::{Result, Tensor};

use crate::evaluate::{Values, runner_fault};
use crate::op::{Binary, Op};
use crate::step::{Operand, Ref};

pub enum Outcome {
    Nested(Nested),
    Dense(Vec<Tensor>),
}

/// The results of `op`, which makes a nested tensor or reads one.
pub fn apply(op: &Op, values: &Values) -> Result<Outcome> {
    let get = |tensor: &Ref| {
        values
            .nested(&tensor.name)
            .ok_or_else(|| runner_fault(format_args!("{} is not nested", tensor.name)))
    };
    let nested = |operand: &Operand| match operand {
        Operand::Tensor(tensor) => get(tensor),
        _ => Err(runner_fault("a number is not nested")),
    };
    let commuted = |Binary { input, other }: &Binary| -> Result<(&Nested, nested::Operand)> {
        Ok(match (nested(input), nested(other)) {
            (Ok(input), Ok(other)) => (input, other.into()),
            (Ok(input), Err(_)) => (input, values.operand(other)?.into()),
            (Err(_), other) => (other?, values.operand(input)?.into()),
        })
    };
    let result = match op {
        Op::Nested { tensors } => Nested::new(values.get_all(tensors)?),
        Op::ToPadded { input, padding, output_size } => {
            let (input, padding) = (get(input)?, values.operand(padding)?);
            return Ok(Outcome::Dense(vec![match output_size {
                Some(shape) => input.to_padded_with(padding, shape)?,
                None => input.to_padded(padding)?,
            }]));
        }
        Op::Unbind(a) => return get(&a.input)?.unbind(a.dim).map(Outcome::Dense),
        Op::Transpose { input, dim0, dim1 } => get(input)?.transpose(*dim0, *dim1),
        Op::Contiguous(a) => get(&a.input)?.contiguous(),
        Op::Linear { input, weight, bias } => {
            get(input)?.linear(values.get(weight)?, values.optional(bias)?)
        }
        Op::Matmul(a) => nested(&a.input)?.matmul(nested(&a.other)?),
        Op::Softmax(a) => get(&a.input)?.softmax(a.dim),
        Op::LayerNorm(a) => {
            let (weight, bias) = (values.optional(&a.weight)?, values.optional(&a.bias)?);
            get(&a.input)?.layer_norm(&a.normalized_shape, weight, bias, a.eps.0)
        }
        Op::Relu(a) => get(&a.input)?.relu(),
        Op::Silu(a) => get(&a.input)?.silu(),
        Op::Gelu { input, approximate } => get(input)?.gelu_with(approximate.parse()?),
        Op::Add(a) => commuted(a).and_then(|(x, other)| x.add(other)),
        Op::Mul(a) => commuted(a).and_then(|(x, other)| x.mul(other)),
        _ => Err(runner_fault("the op takes no nested tensor")),
    };
    result.map(Outcome::Nested)
}
