//! Reductions, and running results.

use super::slice::padded;
use super::{axes, axis, widely};
use crate::error::Result;
use crate::interop::onnx::attributes::NodeReader;
use crate::interop::onnx::graph::{Operation, only};
use crate::interop::onnx::import::Role;
use crate::interop::onnx::known::{Known, Number, is_equal};
use crate::interop::onnx::value::Value;
use crate::ir::ReduceOp;
use crate::{DType, Size, Tensor};

/// It reduces these dims, and keeps each with the size 1.
type Reduction = fn(&Tensor, &[i64]) -> Result<Tensor>;

pub(super) fn define(node: &mut NodeReader) -> Option<Operation> {
    let reduction: Reduction = match node.op_type() {
        "ReduceSum" => |x, dims| x.sum(dims, true),
        "ReduceMean" => |x, dims| floated(x)?.mean(dims, true),
        "ReduceProd" => |x, dims| dims.iter().try_fold(x.clone(), |x, &dim| x.prod(dim, true)),
        "ReduceMax" => |x, dims| extreme(x, dims, ReduceOp::Max),
        "ReduceMin" => |x, dims| extreme(x, dims, ReduceOp::Min),
        "ReduceL1" => |x, dims| x.abs()?.sum(dims, true),
        "ReduceL2" => |x, dims| floated(x)?.vector_norm(2.0, dims, true),
        "ReduceSumSquare" => |x, dims| x.square()?.sum(dims, true),
        "ReduceLogSum" => |x, dims| floated(x)?.sum(dims, true)?.log(),
        "ReduceLogSumExp" => |x, dims| floated(x)?.logsumexp(dims, true),
        "ArgMax" => return Some(position_of(node, Tensor::argmax)),
        "ArgMin" => return Some(position_of(node, Tensor::argmin)),
        "CumSum" => return Some(running(node, Tensor::cumsum, 0)),
        "CumProd" => return Some(running(node, Tensor::cumprod, 1)),
        _ => return None,
    };
    let (stated, keeps) = (node.longs("axes"), node.flag("keepdims", true));
    let (may_skip, is_product) =
        (node.flag("noop_with_empty_axes", false), node.op_type() == "ReduceProd");
    node.takes(Role::Setting, &[1]);
    Some(Operation::single(1..=2, move |args| {
        let (x, given) = (args.value(0)?, args.ints(1)?.or(stated.clone()).unwrap_or_default());
        let dims = match given.is_empty() && !may_skip {
            true => (0..x.rank()).collect(),
            false => axes(Some(&given), given.len(), x.rank())?,
        };
        let size = |(dim, size): (usize, Size)| {
            if dims.contains(&dim) { keeps.then(|| 1.into()) } else { Some(size) }
        };
        let shape = Vec::from_iter(x.shape().into_iter().enumerate().filter_map(size));
        if let Some(known) =
            x.known().filter(|own| is_product && own.dtype == DType::I64 && dims.len() == x.rank())
            && let Some(product) =
                Known::list([known.elements.iter().map(Number::size).product()]).reshaped(&shape)
        {
            return Ok(Value::from(product));
        }
        // One more dim is reduced, since no dims would stand for all.
        let dims =
            Vec::from_iter(dims.iter().map(|&dim| dim as i64).chain(dims.is_empty().then_some(-1)));
        let x = if dims == [-1] { x.tensor()?.unsqueeze(-1)? } else { x.tensor()? };
        widely(&x, |x| reduction(x, &dims))?.reshape(shape).map(Value::from)
    }))
}

fn floated(x: &Tensor) -> Result<Tensor> {
    if x.dtype().is_float() { Ok(x.clone()) } else { x.to(DType::F64) }
}

/// The extreme of no elements is the identity here, where PyTorch has an error.
fn extreme(x: &Tensor, dims: &[i64], op: ReduceOp) -> Result<Tensor> {
    let mut x = x.clone();
    for &dim in dims {
        if is_equal(&x.size(dim)?, 0) != Some(false) {
            let identity = Tensor::number(op.identity(x.dtype()), x.dtype());
            x = padded(&x, axis(dim, x.rank())?, [0.into(), 1.into()], identity)?;
        }
    }
    if op == ReduceOp::Max { x.amax(dims, true) } else { x.amin(dims, true) }
}

fn position_of(node: &mut NodeReader, find: fn(&Tensor, i64, bool) -> Result<Tensor>) -> Operation {
    let (dim, keeps) = (node.int("axis").unwrap_or(0), node.flag("keepdims", true));
    let takes_last = node.flag("select_last_index", false);
    Operation::unary(move |x| match takes_last {
        true => (x.size(dim)? - 1).to_tensor()?.sub(find(&x.flip(&[dim])?, dim, keeps)?),
        false => find(x, dim, keeps),
    })
}

fn running(
    node: &mut NodeReader,
    function: fn(&Tensor, i64) -> Result<Tensor>,
    identity: i64,
) -> Operation {
    let (is_exclusive, is_reversed) = (node.flag("exclusive", false), node.flag("reverse", false));
    node.takes(Role::Setting, &[1]);
    Operation::single(2..=2, move |args| {
        let (x, dim) = (args.tensor(0)?, only(args.value(1)?.ints()?)?);
        let turned = |x: Tensor| if is_reversed { x.flip(&[dim]) } else { Ok(x) };
        let shift = i64::from(is_exclusive);
        let shifted =
            padded(&turned(x.clone())?, axis(dim, x.rank())?, [shift.into(), 0.into()], identity)?;
        turned(function(&shifted.narrow(dim, 0, x.size(dim)?)?, dim)?)?.to(x.dtype())
    })
}
