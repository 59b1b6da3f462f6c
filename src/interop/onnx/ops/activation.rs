//! Functions of one tensor's elements.

use super::{axis, widely};
use crate::error::Result;
use crate::interop::onnx::attributes::NodeReader;
use crate::interop::onnx::graph::Operation;
use crate::interop::onnx::import::Role;
use crate::interop::onnx::known::{Known, Number};
use crate::interop::onnx::pattern::{self, noting};
use crate::interop::onnx::value::Value;
use crate::ir::Scalar;
use crate::{DType, GeluApproximation, Tensor};

type Function = fn(&Tensor) -> Result<Tensor>;

pub(super) fn define(node: &mut NodeReader) -> Option<Operation> {
    let plain: Function = match node.op_type() {
        "Abs" => Tensor::abs,
        "Acos" => Tensor::acos,
        "Acosh" => Tensor::acosh,
        "Asin" => Tensor::asin,
        "Asinh" => Tensor::asinh,
        "Atan" => Tensor::atan,
        "Atanh" => Tensor::atanh,
        "BitwiseNot" => Tensor::bitwise_not,
        "Cos" => Tensor::cos,
        "Cosh" => Tensor::cosh,
        "Erf" => Tensor::erf,
        "Exp" => Tensor::exp,
        "HardSwish" => Tensor::hardswish,
        "Log" => Tensor::log,
        "Mish" => Tensor::mish,
        "Relu" => Tensor::relu,
        "Round" => Tensor::round,
        "Sigmoid" => Tensor::sigmoid,
        "Sign" => Tensor::sign,
        "Sin" => Tensor::sin,
        "Sinh" => Tensor::sinh,
        "Softplus" => |x| x.logaddexp(0),
        "Softsign" => |x| widely(x, |x| x.div(x.abs()?.add(1)?)),
        "Tan" => Tensor::tan,
        "Tanh" => Tensor::tanh,
        _ => return with_attributes(node),
    };
    Some(Operation::unary(plain))
}

fn with_attributes(node: &mut NodeReader) -> Option<Operation> {
    Some(match node.op_type() {
        "Ceil" => folding(Tensor::ceil, f64::ceil),
        "Floor" => folding(Tensor::floor, f64::floor),
        "Reciprocal" => folding(Tensor::reciprocal, f64::recip),
        "Sqrt" => folding(Tensor::sqrt, f64::sqrt),
        "Celu" => with_alpha(node, 1.0, |x, alpha| x.div(alpha)?.elu(1.0)?.mul(alpha)),
        "Elu" => with_alpha(node, 1.0, Tensor::elu),
        "LeakyRelu" => with_alpha(node, 0.01, Tensor::leaky_relu),
        "Swish" => with_alpha(node, 1.0, swish),
        "ThresholdedRelu" => with_alpha(node, 1.0, |x, alpha| x.r#where(&x.gt(alpha)?, 0)),
        "SwiGLU" => {
            let alpha = node.float("alpha").unwrap_or(1.0);
            Operation::single(2..=2, move |args| {
                widely(&args.tensor(0)?, |gate| swish(gate, alpha)?.mul(args.tensor(1)?))
            })
        }
        "HardSigmoid" => {
            let (alpha, beta) =
                (node.float("alpha").unwrap_or(0.2), node.float("beta").unwrap_or(0.5));
            Operation::unary(move |x| widely(x, |x| x.mul(alpha)?.add(beta)?.clamp(0, 1)))
        }
        "Selu" => {
            let alpha = node.float("alpha").unwrap_or(1.673_263_192_176_818_8);
            let gamma = node.float("gamma").unwrap_or(1.050_701_022_148_132_3);
            Operation::unary(move |x| widely(x, |x| x.elu(alpha)?.mul(gamma)))
        }
        "Shrink" => {
            let (bias, edge) =
                (node.float("bias").unwrap_or(0.0), node.float("lambd").unwrap_or(0.5));
            Operation::unary(move |x| {
                x.sub(x.sign()?.mul(bias)?)?.r#where(&x.abs()?.gt(edge)?, 0)?.to(x.dtype())
            })
        }
        "Gelu" => {
            let kinds = [("none", GeluApproximation::None), ("tanh", GeluApproximation::Tanh)];
            let approximation = node.choice("approximate", &kinds);
            Operation::unary(move |x| x.gelu_with(approximation))
        }
        "PRelu" => {
            node.takes(Role::Learnt, &[1]);
            Operation::single(2..=2, |args| {
                let x = args.tensor(0)?;
                x.r#where(&x.gt(0)?, x.mul(args.tensor(1)?)?)
            })
        }
        "IsNaN" => Operation::single(1..=1, |args| {
            Ok(noting(args.tensor(0)?.isnan()?, pattern::tested(args.value(0)?)))
        }),
        "IsInf" => {
            let [below, above] =
                ["detect_negative", "detect_positive"].map(|name| node.flag(name, true));
            Operation::unary(move |x| match (below, above) {
                (true, true) => x.isinf(),
                (false, false) => Tensor::zeros(x.sizes(), DType::Bool),
                _ => x.isinf()?.logical_and(if below { x.lt(0)? } else { x.gt(0)? }),
            })
        }
        "Softmax" => along_rows(node, Tensor::softmax, pattern::softmax),
        "LogSoftmax" => along_rows(node, Tensor::log_softmax, |_| None),
        "Hardmax" => along_rows(node, hardmax, |_| None),
        "Dropout" => dropout(node),
        _ => return None,
    })
}

/// An operator that exporters also apply to the sizes from which they make a scale.
fn folding(function: Function, fold: fn(f64) -> f64) -> Operation {
    Operation::single(1..=1, move |args| {
        let number =
            |[x]: [&Number; 1]| Some(Number::Fixed(Scalar::Float(fold(x.fixed()?.to_f64()))));
        match args.known(0).and_then(|x| Known::map([x], x.dtype, number)) {
            Some(known) => Ok(Value::from(known)),
            None => function(&args.tensor(0)?).map(Value::from),
        }
    })
}

fn with_alpha(
    node: &mut NodeReader,
    default: f64,
    function: fn(&Tensor, f64) -> Result<Tensor>,
) -> Operation {
    let alpha = node.float("alpha").unwrap_or(default);
    Operation::unary(move |x| widely(x, |x| function(x, alpha)))
}

fn swish(x: &Tensor, alpha: f64) -> Result<Tensor> {
    x.mul(x.mul(alpha)?.sigmoid()?)
}

fn hardmax(x: &Tensor, dim: i64) -> Result<Tensor> {
    let positions = super::along(&Tensor::arange(x.size(dim)?)?, dim as usize, x.rank())?;
    positions.eq(x.argmax(dim, true)?)?.to(x.dtype())
}

/// Before opset 13, a row is all the dims from the axis on.
fn along_rows(
    node: &mut NodeReader,
    function: fn(&Tensor, i64) -> Result<Tensor>,
    recognise: fn(&Value) -> Option<pattern::Pattern>,
) -> Operation {
    let flattens = node.opset() < 13;
    let dim = node.int("axis").unwrap_or(if flattens { 1 } else { -1 });
    Operation::single(1..=1, move |args| {
        let x = args.tensor(0)?;
        let dim = axis(dim, x.rank())?;
        let rows = if flattens { x.flatten(dim as i64, -1)? } else { x.clone() };
        let pattern = recognise(args.value(0)?).filter(|_| dim + 1 == x.rank());
        Ok(noting(function(&rows, dim as i64)?.reshape(x.sizes())?, pattern))
    })
}

/// A file holds no generator, so only the form that draws nothing is taken.
fn dropout(node: &mut NodeReader) -> Operation {
    node.ignore(&["ratio", "seed"]);
    let mode =
        node.facts(2).map(|facts| facts.constant.clone().and_then(|own| Value::from(own).number()));
    if mode.is_some_and(|mode| mode != Some(0.0)) {
        node.refuse("a `training_mode` that may be true");
    }
    Operation::new(1..=3, |args| {
        let x = args.value(0)?;
        Ok(vec![x.clone(), Tensor::ones(x.shape(), DType::Bool)?.into()])
    })
}
