//! burn's operations in terms of ours, with the meaning that `flex` gives them.
//!
//! Each result is checked against the shape that burn recorded, and converted to its dtype.

mod elementwise;
mod indexing;
mod layers;
mod matmuls;
mod pieces;
mod reductions;
mod shapes;
mod windows;

use burn_ir::{ModuleOperationIr, OperationIr, ScalarIr, TensorId, TensorIr};
use rustc_hash::FxHashMap;

use self::matmuls::Matmuls;
use self::pieces::Pieces;
use crate::custom::Direction;
use crate::error::{Error, Result, ensure, error};
use crate::{DType, Tensor};

/// The tensors of one half of a recording, so far.
pub struct Values {
    tensors: FxHashMap<TensorId, Tensor>,
    /// Those that are the results of `slice_assign`, again.
    pieces: FxHashMap<TensorId, Pieces>,
    direction: Direction,
}

/// The results of an operation.
enum Results {
    One(Tensor),
    WithIndices(Tensor, Tensor),
}

impl From<Tensor> for Results {
    fn from(result: Tensor) -> Results {
        Results::One(result)
    }
}

impl From<(Tensor, Tensor)> for Results {
    fn from((values, indices): (Tensor, Tensor)) -> Results {
        Results::WithIndices(values, indices)
    }
}

impl Values {
    pub fn new(direction: Direction) -> Values {
        Values { tensors: FxHashMap::default(), pieces: FxHashMap::default(), direction }
    }

    pub fn extend<'a>(&mut self, tensors: impl Iterator<Item = (TensorId, &'a Tensor)>) {
        self.tensors.extend(tensors.map(|(id, tensor)| (id, tensor.clone())));
    }

    /// The tensors that the translation of `operation` reads.
    pub fn operands(operation: &OperationIr) -> Vec<TensorId> {
        match operation {
            OperationIr::Module(ModuleOperationIr::MaxPool1dWithIndicesBackward(op)) => {
                vec![op.x.id, op.grad.id]
            }
            OperationIr::Module(ModuleOperationIr::MaxPool2dWithIndicesBackward(op)) => {
                vec![op.x.id, op.grad.id]
            }
            _ => operation.inputs().map(|operand| operand.id).collect(),
        }
    }

    pub fn of(&self, id: TensorId) -> Result<&Tensor> {
        // Every other result of an operation has a value.
        let absent = || {
            error!(Argument, "the indices of `MaxPoolWithIndices` have no counterpart in cranegrad")
        };
        self.tensors.get(&id).ok_or_else(absent)
    }

    pub fn translate(&mut self, operations: &[OperationIr]) -> Result<()> {
        let mut matmuls = Matmuls::new(operations);
        for operation in operations {
            self.define(operation, &mut matmuls).map_err(|error| {
                let describe = |x: &TensorIr| format!("{}{:?}", x.dtype.name(), &x.shape[..]);
                error.within(&name(operation), operation.inputs().map(describe))
            })?;
        }
        Ok(())
    }

    fn define(&mut self, operation: &OperationIr, matmuls: &mut Matmuls) -> Result<()> {
        let results = match matmuls.merged(operation, self)? {
            Some(sum) => sum.into(),
            None => self.results(operation)?,
        };
        let results = match results {
            Results::One(result) => vec![result],
            Results::WithIndices(values, indices) => vec![values, indices],
        };
        for (out, result) in operation.outputs().zip(results) {
            let (ours, theirs) = (result.shape(), &out.shape[..]);
            ensure!(
                ours == theirs,
                Shape,
                "burn's result has the shape {theirs:?}, and cranegrad's {ours:?}"
            );
            self.tensors.insert(out.id, result.to(dtype(out)?)?);
        }
        Ok(())
    }

    fn results(&mut self, operation: &OperationIr) -> Result<Results> {
        use OperationIr as Op;
        Ok(match operation {
            Op::BaseFloat(op) | Op::BaseInt(op) | Op::BaseBool(op) => self.base(op)?.into(),
            Op::NumericFloat(_, op) | Op::NumericInt(_, op) => self.numeric(op)?,
            Op::Float(_, op) => self.float(op)?.into(),
            Op::Int(op) => self.int(op)?.into(),
            Op::Bool(op) => self.logical(op)?.into(),
            Op::Activation(op) => self.activation(op)?.into(),
            Op::Module(op) => self.layer(op)?.into(),
            Op::Init(_) | Op::Custom(_) | Op::Drop(_) | Op::Distributed(_) => {
                return Err(no_counterpart());
            }
        })
    }

    fn get(&self, tensor: &TensorIr) -> Result<&Tensor> {
        self.of(tensor.id)
    }

    fn optional(&self, tensor: &Option<TensorIr>) -> Result<Option<&Tensor>> {
        tensor.as_ref().map(|tensor| self.get(tensor)).transpose()
    }
}

fn no_counterpart() -> Error {
    error!(Argument, "this operation of burn's has no counterpart in cranegrad")
}

/// The innermost variant, which only `Debug` tells: `Add` of `NumericFloat(F32, Add(BinaryOpIr { .. }))`.
fn name(operation: &OperationIr) -> String {
    let text = format!("{operation:?}");
    let variants = text.split(" {").next().unwrap_or_default();
    variants.rsplit(['(', ' ']).nth(1).unwrap_or(variants).into()
}

fn dtype(tensor: &TensorIr) -> Result<DType> {
    use burn_backend::DType as Theirs;
    Ok(match tensor.dtype {
        Theirs::Bool(_) => DType::Bool,
        Theirs::U8 => DType::U8,
        Theirs::I8 => DType::I8,
        Theirs::I16 => DType::I16,
        Theirs::I32 => DType::I32,
        Theirs::I64 => DType::I64,
        Theirs::F16 => DType::F16,
        Theirs::BF16 => DType::BF16,
        Theirs::F32 => DType::F32,
        Theirs::F64 => DType::F64,
        other => return Err(error!(DType, "cranegrad has no dtype {}", other.name())),
    })
}

/// `scalar`, as a number of the kind of `operand`.
fn number(scalar: ScalarIr, operand: &TensorIr) -> Tensor {
    match operand.dtype {
        dtype if dtype.is_float() => scalar.elem::<f64>().into(),
        dtype if dtype.is_bool() => scalar.elem::<bool>().into(),
        _ => scalar.elem::<i64>().into(),
    }
}

fn signed(sizes: &[usize]) -> Vec<i64> {
    sizes.iter().map(|&size| size as i64).collect()
}
