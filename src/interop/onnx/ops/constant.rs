//! Operators that make a tensor from numbers alone.

use crate::error::{Result, ensure, error};
use crate::interop::onnx::attributes::NodeReader;
use crate::interop::onnx::graph::{Args, Operation};
use crate::interop::onnx::known::{Known, Number, constant, dims_of};
use crate::interop::onnx::value::Value;
use crate::ir::Scalar;
use crate::{DType, Size, Tensor};

pub(super) fn define(node: &mut NodeReader) -> Option<Operation> {
    Some(match node.op_type() {
        "Constant" => {
            let value = stated(node);
            node.required("value", value.as_ref().map(drop));
            let value = value.unwrap_or_else(|| Known::list([]).into());
            node.result.constant = value.known().cloned();
            Operation::single(0..=0, move |_| Ok(value.clone()))
        }
        "ConstantOfShape" => {
            let zero = Known::scalar(Number::Fixed(Scalar::Float(0.0)), DType::F32);
            let value = node.tensor("value").unwrap_or(zero.into());
            Operation::single(1..=1, move |args| filled(&args.sizes(0)?, &value))
        }
        "Range" => {
            node.ignore(&["stash_type"]);
            Operation::single(3..=3, range)
        }
        "EyeLike" => {
            let (dtype, offset) = (node.dtype("dtype"), node.int("k").unwrap_or(0));
            Operation::unary(move |x| {
                ensure!(x.rank() == 2, Shape, "the input must be a matrix");
                let rows = Tensor::arange(x.size(0)?)?.add(offset)?.unsqueeze(1)?;
                rows.eq(Tensor::arange(x.size(1)?)?)?.to(dtype.unwrap_or(x.dtype()))
            })
        }
        _ => return None,
    })
}

fn stated(node: &mut NodeReader) -> Option<Value> {
    let scalar = |number, dtype| Value::from(Known::scalar(Number::Fixed(number), dtype));
    let list = |tensor: Result<Tensor>| {
        let tensor = tensor.ok()?;
        Some(Known::read(&tensor).ok()?.map_or(tensor.into(), Value::from))
    };
    (node.tensor("value"))
        .or_else(|| Some(scalar(Scalar::Float(node.float("value_float")?), DType::F32)))
        .or_else(|| Some(scalar(Scalar::Int(node.long("value_int")?), DType::I64)))
        .or_else(|| {
            node.floats("value_floats").and_then(|own| list(Tensor::from_slice(&own, [own.len()])))
        })
        .or_else(|| {
            node.longs("value_ints").and_then(|own| list(Tensor::from_slice(&own, [own.len()])))
        })
}

fn filled(shape: &[Size], value: &Value) -> Result<Value> {
    let value = value.known().and_then(|value| value.reshaped(&[]));
    let value = value.ok_or_else(|| error!(Shape, "its value must have one element"))?;
    let element = |_: &[usize]| Some(value.elements[0].clone());
    match dims_of(shape).and_then(|dims| Known::from_fn(value.dtype, dims, element)) {
        Some(known) => Ok(known.into()),
        None => Tensor::full(shape, value.tensor()?, value.dtype).map(Value::from),
    }
}

fn range(args: &Args) -> Result<Value> {
    let dtype = args.value(0)?.dtype();
    let wide = if dtype.is_float() { DType::F64 } else { DType::I64 };
    let scalar = |position| args.tensor(position)?.reshape([0; 0])?.to(wide);
    let (start, limit, step) = (scalar(0)?, scalar(1)?, scalar(2)?);
    let len = match known_len(args)? {
        Some(len) => len,
        None => {
            let step = step.ensure(&step.ne(0)?, "the step is 0")?;
            start.sub(limit)?.floor_divide(step)?.neg()?.clamp_min(0)?.to(DType::I64)?.to_size()?
        }
    };
    if let (false, Some(first), Some(step)) = (dtype.is_float(), args.known(0), args.known(2))
        && let Some(dims) = dims_of(std::slice::from_ref(&len))
    {
        let (first, step) = (first.elements[0].size(), step.elements[0].size());
        let known = Known::from_fn(dtype, dims, |at| Some((&step * at[0] + &first).into()));
        if let Some(known) = known {
            return Ok(known.into());
        }
    }
    Tensor::arange(len)?.to(wide)?.mul(step)?.add(start)?.to(dtype).map(Value::from)
}

/// The length of a range, unless data decides it.
fn known_len(args: &Args) -> Result<Option<Size>> {
    if args.values().any(|value| value.known().is_none()) {
        return Ok(None);
    }
    let number = |position| args.value(position).ok()?.number();
    ensure!(number(2) != Some(0.0), Argument, "the step is 0");
    if args.value(0)?.dtype().is_float() {
        let len = || Some(((number(1)? - number(0)?) / number(2)?).ceil() as i64);
        return Ok(len().map(|len| len.max(0).into()));
    }
    let (start, limit, step) = (args.size(0)?, args.size(1)?, args.size(2)?);
    let step = constant(&step).unwrap_or_else(|| step.get());
    Ok(Some((Size::from(0) - (start - limit) / step).max(0)))
}
