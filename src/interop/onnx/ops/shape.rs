//! Operators that read shapes, or give the same elements in another.

use super::{axes, axis};
use crate::error::{Result, ensure, error};
use crate::interop::onnx::attributes::NodeReader;
use crate::interop::onnx::graph::{Args, Operation};
use crate::interop::onnx::import::Role;
use crate::interop::onnx::known::{Known, MAX_KNOWN, constant, dims_of, is_equal};
use crate::interop::onnx::value::{Value, tensors};
use crate::{DType, Size, Tensor};

pub(super) fn define(node: &mut NodeReader) -> Option<Operation> {
    Some(match node.op_type() {
        "Shape" => {
            let (start, end) = (node.int("start"), node.int("end"));
            Operation::single(1..=1, move |args| {
                let shape = args.value(0)?.shape();
                let rank = shape.len() as i64;
                let bound =
                    |dim: i64| if dim < 0 { dim + rank } else { dim }.clamp(0, rank) as usize;
                let kept = shape.into_iter().take(bound(end.unwrap_or(rank)));
                Ok(Known::list(kept.skip(bound(start.unwrap_or(0)))))
            })
        }
        "Size" => Operation::single(1..=1, |args| {
            Ok(Known::scalar(args.value(0)?.shape().into_iter().product::<Size>(), DType::I64))
        }),
        "Reshape" => {
            let allows_zero = node.flag("allowzero", false);
            node.takes(Role::Setting, &[1]);
            Operation::single(2..=2, move |args| {
                reshape(args.value(0)?, args.sizes(1)?, allows_zero)
            })
        }
        "Flatten" => {
            let dim = node.int("axis").unwrap_or(1);
            Operation::single(1..=1, move |args| {
                let shape = args.value(0)?.shape();
                let cut =
                    if dim == shape.len() as i64 { shape.len() } else { axis(dim, shape.len())? };
                reshaped(
                    args.value(0)?,
                    &[shape[..cut].iter().product(), shape[cut..].iter().product()],
                )
            })
        }
        "Squeeze" => with_axes(node, squeeze),
        "Unsqueeze" => with_axes(node, unsqueeze),
        "Transpose" => {
            let order = node.longs("perm");
            Operation::single(1..=1, move |args| transpose(args.value(0)?, order.as_deref()))
        }
        "Expand" => {
            node.takes(Role::Setting, &[1]);
            Operation::single(2..=2, |args| expand(args.value(0)?, args.sizes(1)?))
        }
        "Tile" => Operation::single(2..=2, |args| args.tensor(0)?.repeat(args.sizes(1)?)),
        "Concat" => {
            let dim = node.int("axis");
            let dim = node.required("axis", dim);
            Operation::single(1..=usize::MAX, move |args| concat(args, dim))
        }
        "DepthToSpace" => with_blocks(node, depth_to_space),
        "SpaceToDepth" => with_blocks(node, space_to_depth),
        _ => return None,
    })
}

/// The axes are an attribute before opset 13, and then an input.
fn with_axes(
    node: &mut NodeReader,
    function: fn(&Value, Option<Vec<i64>>) -> Result<Value>,
) -> Operation {
    let stated = node.longs("axes");
    node.takes(Role::Setting, &[1]);
    Operation::single(1..=2, move |args| function(args.value(0)?, args.ints(1)?.or(stated.clone())))
}

fn reshaped(x: &Value, shape: &[Size]) -> Result<Value> {
    match x.known().and_then(|known| known.reshaped(shape)) {
        Some(known) => Ok(known.into()),
        None if shape.len() == 1 && matches!(x, Value::Joined(_)) && x.shape() == shape => {
            Ok(x.clone())
        }
        None => x.tensor()?.reshape(shape).map(Value::from),
    }
}

fn reshape(x: &Value, mut shape: Vec<Size>, allows_zero: bool) -> Result<Value> {
    let own = x.shape();
    for (dim, size) in shape.iter_mut().enumerate() {
        if !allows_zero && constant(size) == Some(0) {
            *size =
                own.get(dim).ok_or_else(|| error!(Shape, "there is no dim {dim} to copy"))?.clone();
        }
    }
    let is_open = |size: &Size| constant(size) == Some(-1);
    if let (Some(open), Value::Known(_) | Value::Joined(_)) = (shape.iter().position(is_open), x) {
        let rest: Size = shape.iter().filter(|size| !is_open(size)).product();
        if constant(&rest).is_some_and(|rest| rest > 0) {
            shape[open] = own.iter().product::<Size>() / rest;
        }
    }
    reshaped(x, &shape)
}

fn squeeze(x: &Value, given: Option<Vec<i64>>) -> Result<Value> {
    let shape = x.shape();
    let dropped = match given {
        Some(given) => axes(Some(&given), given.len(), shape.len())?,
        None => (0..shape.len()).filter(|&dim| shape[dim] == 1).collect(),
    };
    for &dim in &dropped {
        ensure!(
            is_equal(&shape[dim], 1) != Some(false),
            Shape,
            "dim {dim} does not have the size 1"
        );
    }
    let kept = shape.into_iter().enumerate().filter(|(dim, _)| !dropped.contains(dim));
    reshaped(x, &Vec::from_iter(kept.map(|(_, size)| size)))
}

fn unsqueeze(x: &Value, given: Option<Vec<i64>>) -> Result<Value> {
    let (given, mut shape) = (given.ok_or_else(|| error!(Format, "it has no axes"))?, x.shape());
    ensure!(given.len() <= MAX_KNOWN, Limit, "it has {} axes", given.len());
    let mut added = axes(Some(&given), given.len(), shape.len() + given.len())?;
    added.sort_unstable();
    added.into_iter().for_each(|dim| shape.insert(dim, 1.into()));
    reshaped(x, &shape)
}

fn transpose(x: &Value, order: Option<&[i64]>) -> Result<Value> {
    let reversed = Vec::from_iter((0..x.rank() as i64).rev());
    let order = order.unwrap_or(&reversed);
    let sources = axes(Some(order), x.rank(), x.rank())?;
    let known = x.known().and_then(|known| {
        Known::from_fn(
            known.dtype,
            sources.iter().map(|&dim| known.dims[dim]).collect(),
            |position| {
                let mut source = position.to_vec();
                sources.iter().zip(position).for_each(|(&dim, &at)| source[dim] = at);
                Some(known.at(&source).clone())
            },
        )
    });
    known.map_or_else(|| x.tensor()?.permute(order).map(Value::from), |known| Ok(known.into()))
}

/// Unlike `expand`, it broadcasts both ways.
fn expand(x: &Value, mut shape: Vec<Size>) -> Result<Value> {
    let own = x.shape();
    shape.splice(..0, vec![Size::from(1); own.len().saturating_sub(shape.len())]);
    for (size, own) in shape.iter_mut().rev().zip(own.iter().rev()) {
        let differs = || is_equal(size, own) == Some(false);
        if constant(size) == Some(1) || (constant(own) != Some(1) && differs() && *size == 1) {
            size.clone_from(own);
        }
    }
    let known = x.known().zip(dims_of(&shape)).and_then(|(known, dims)| {
        let zeros = Known::from_fn(known.dtype, dims, |_| Some(false.into()))?;
        Known::map([known, &zeros], known.dtype, |[own, _]| Some(own.clone()))
    });
    known.map_or_else(|| x.tensor()?.expand(shape).map(Value::from), |known| Ok(known.into()))
}

fn concat(args: &Args, dim: i64) -> Result<Value> {
    let (dtype, first) = (args.value(0)?.dtype(), args.value(0)?.shape());
    let own_axis = axis(dim, first.len())?;
    let len = args.values().flat_map(|part| part.shape().into_iter().take(1)).sum::<Size>();
    let is_list = args.values().all(|part| part.rank() == 1 && part.dtype() == dtype)
        && constant(&len).is_some_and(|len| len <= MAX_KNOWN as i64);
    if let Some(parts) =
        args.values().map(Value::known).collect::<Option<Vec<_>>>().filter(|_| is_list)
    {
        let elements = Vec::from_iter(parts.iter().flat_map(|part| part.elements.iter().cloned()));
        return Ok(Known { dtype, dims: vec![elements.len()], elements }.into());
    }
    if is_list && dtype == DType::I64 && constant(&len) != Some(0) {
        let parts = args.values().filter(|part| constant(&part.shape()[0]) != Some(0));
        let flat = parts.flat_map(|part| match part {
            Value::Joined(inner) => inner.clone(),
            _ => vec![part.clone()],
        });
        return Ok(Value::Joined(flat.collect()));
    }
    Tensor::cat(tensors(args.values())?, own_axis as i64).map(Value::from)
}

type Rearrangement = fn(&Tensor, [Size; 4], i64, bool) -> Result<Tensor>;

fn with_blocks(node: &mut NodeReader, function: Rearrangement) -> Operation {
    let (side, is_depth_first) =
        (node.amount("blocksize", 1), node.choice("mode", &[("DCR", true), ("CRD", false)]));
    let side = node.required("blocksize", side);
    Operation::unary(move |x| {
        let sizes =
            x.sizes().try_into().map_err(|_| error!(Shape, "the input must have rank 4"))?;
        function(x, sizes, side, is_depth_first)
    })
}

fn depth_to_space(
    x: &Tensor,
    [n, c, h, w]: [Size; 4],
    side: i64,
    is_depth_first: bool,
) -> Result<Tensor> {
    let blocks = || x.reshape(crate::sizes![&n, side * side, &c / (side * side), &h, &w]);
    let by_channel =
        if is_depth_first { blocks()?.transpose(1, 2)?.flatten(1, 2)? } else { x.clone() };
    by_channel.pixel_shuffle(side)
}

fn space_to_depth(
    x: &Tensor,
    [n, c, h, w]: [Size; 4],
    side: i64,
    is_depth_first: bool,
) -> Result<Tensor> {
    let blocks = x.reshape(crate::sizes![n, c, h / side, side, w / side, side])?;
    let order = if is_depth_first { [0, 3, 5, 1, 2, 4] } else { [0, 1, 3, 5, 2, 4] };
    blocks.permute(&order)?.flatten(1, 3)
}
