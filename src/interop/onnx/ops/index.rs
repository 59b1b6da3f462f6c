//! Operators that read or write where data says.

use super::{along, axis};
use crate::error::{Result, ensure};
use crate::interop::onnx::attributes::NodeReader;
use crate::interop::onnx::graph::{Args, Operation};
use crate::interop::onnx::import::Role;
use crate::interop::onnx::known::{Number, constant, is_at_most};
use crate::interop::onnx::value::{Value, values};
use crate::{DType, ScatterReduce, Size, Tensor, scan};

/// What a scatter does with the element that is there.
#[derive(Clone, Copy)]
enum Combine {
    Replace,
    Reduce(ScatterReduce),
    Multiply,
}

pub(super) fn define(node: &mut NodeReader) -> Option<Operation> {
    Some(match node.op_type() {
        "Gather" => {
            let dim = node.int("axis").unwrap_or(0);
            Operation::single(2..=2, move |args| gather(args.value(0)?, dim, args.value(1)?))
        }
        "GatherElements" => {
            let dim = node.int("axis").unwrap_or(0);
            Operation::single(2..=2, move |args| {
                let x = args.tensor(0)?;
                x.gather(dim, &from_front(&args.tensor(1)?, &x.size(dim)?)?)
            })
        }
        "GatherND" => {
            let batch = node.amount("batch_dims", 0).unwrap_or(0) as usize;
            Operation::single(2..=2, move |args| {
                let (x, indices) = (args.tensor(0)?, args.tensor(1)?);
                let (positions, rest) = flat_positions(&x, &indices, batch)?;
                let shape = [positions.sizes(), rest.clone()].concat();
                rows(&x, &rest)?.index_select(0, &positions.flatten(0, -1)?)?.reshape(shape)
            })
        }
        "ScatterElements" => {
            let (dim, combine) = (node.int("axis").unwrap_or(0), Combine::read(node));
            Operation::single(3..=3, move |args| {
                let x = args.tensor(0)?;
                combine.scatter(
                    &x,
                    dim,
                    &from_front(&args.tensor(1)?, &x.size(dim)?)?,
                    &args.tensor(2)?,
                )
            })
        }
        "ScatterND" => {
            let combine = Combine::read(node);
            Operation::single(3..=3, move |args| {
                let (x, indices) = (args.tensor(0)?, args.tensor(1)?);
                let (positions, rest) = flat_positions(&x, &indices, 0)?;
                let updates =
                    args.tensor(2)?.reshape([positions.numel(), rest.iter().product()])?;
                let index =
                    positions.reshape([positions.numel(), 1.into()])?.expand(updates.sizes())?;
                combine.scatter(&rows(&x, &rest)?, 0, &index, &updates)?.reshape(x.sizes())
            })
        }
        "TensorScatter" => {
            let (dim, wraps) = (
                node.int("axis").unwrap_or(-2),
                node.choice("mode", &[("linear", false), ("circular", true)]),
            );
            Operation::single(2..=3, move |args| update_cache(args, dim, wraps))
        }
        "OneHot" => {
            let dim = node.int("axis").unwrap_or(-1);
            node.takes(Role::Setting, &[2]);
            Operation::single(3..=3, move |args| {
                let (classes, count, values) =
                    (args.tensor(0)?.to(DType::I64)?, args.size(1)?, args.tensor(2)?);
                let classes = from_front(&classes, &count)?.unsqueeze(dim)?;
                let positions =
                    along(&Tensor::arange(count)?, axis(dim, classes.rank())?, classes.rank())?;
                values.select(0, 1)?.r#where(&classes.eq(positions)?, values.select(0, 0)?)
            })
        }
        "NonZero" => Operation::unary(|x| x.nonzero()?.transpose(0, 1)),
        "Compress" => {
            let dim = node.int("axis");
            Operation::single(2..=2, move |args| {
                let (x, positions) = (args.tensor(0)?, args.tensor(1)?.nonzero()?.select(1, 0)?);
                let x = if dim.is_some() { x } else { x.flatten(0, -1)? };
                x.index_select(dim.unwrap_or(0), &positions)
            })
        }
        "TopK" => {
            let (dim, is_largest) = (node.int("axis").unwrap_or(-1), node.flag("largest", true));
            node.ignore(&["sorted"]);
            Operation::new(2..=2, move |args| {
                let (top, positions) = args.tensor(0)?.topk(args.size(1)?, dim, is_largest)?;
                Ok(values([top, positions]))
            })
        }
        _ => return None,
    })
}

/// `indices` in `i64`, with `size` added to those that are negative.
pub(super) fn from_front(indices: &Tensor, size: &Size) -> Result<Tensor> {
    let indices = indices.to(DType::I64)?;
    indices.r#where(&indices.ge(0)?, indices.add(size.to_tensor()?)?)
}

fn gather(x: &Value, dim: i64, indices: &Value) -> Result<Value> {
    let own_axis = axis(dim, x.rank())?;
    let mut shape = x.shape();
    let size = shape.splice(own_axis..=own_axis, indices.shape()).next().expect("the axis exists");
    if let Some(indices) = indices.known() {
        let positions = indices.elements.iter().map(|own| Some(own.fixed()?.to_i64()));
        let taken = x.known().zip(positions.collect::<Option<Vec<_>>>());
        if let Some(known) = taken.and_then(|(x, at)| x.take(own_axis, &at)?.reshaped(&shape)) {
            return Ok(known.into());
        }
        // Consecutive positions are a view, which has a cheaper gradient too.
        let positions = Vec::from_iter(indices.elements.iter().map(Number::size));
        let follows = |pair: &[Size]| constant(&(&pair[1] - &pair[0])) == Some(1);
        if let Some(first) = positions.first()
            && positions.windows(2).all(follows)
            && is_at_most(0, first)
                .is_some_and(|is_from_front| is_from_front || positions.len() == 1)
        {
            return x
                .tensor()?
                .narrow(dim, first, positions.len())?
                .reshape(shape)
                .map(Value::from);
        }
    }
    let positions = from_front(&indices.tensor()?, &size)?.flatten(0, -1)?;
    x.tensor()?.index_select(dim, &positions)?.reshape(shape).map(Value::from)
}

/// For each tuple in the last dim of `indices`, the row of `x` that it names, and the sizes of such a row. The
/// first `batch` dims of both go together.
fn flat_positions(x: &Tensor, indices: &Tensor, batch: usize) -> Result<(Tensor, Vec<Size>)> {
    let (sizes, tuple) = (x.sizes(), indices.size(-1)?.get() as usize);
    let fits = batch < indices.rank() && batch + tuple <= x.rank();
    ensure!(fits, Shape, "{batch} batch dims and tuples of {tuple} are too many");
    let outer = &indices.sizes()[..indices.rank() - 1];
    let examples = Tensor::arange(sizes[..batch].iter().product::<Size>())?;
    let ones = vec![Size::from(1); outer.len() - batch];
    let mut positions = examples.reshape([&sizes[..batch], &ones].concat())?.expand(outer)?;
    for (part, size) in sizes[batch..][..tuple].iter().enumerate() {
        // This counts a negative index from the end, and checks each against its own dim.
        let own = Tensor::arange(size)?.index([indices.select(-1, part)?])?;
        positions = positions.mul(size.to_tensor()?)?.add(own)?;
    }
    Ok((positions, sizes[batch + tuple..].into()))
}

/// `x` as a matrix, with its last dims, which have the sizes `row`, as one.
fn rows(x: &Tensor, row: &[Size]) -> Result<Tensor> {
    x.reshape([x.sizes()[..x.rank() - row.len()].iter().product::<Size>(), row.iter().product()])
}

fn update_cache(args: &Args, dim: i64, wraps: bool) -> Result<Tensor> {
    let (cache, update) = (args.tensor(0)?, args.tensor(1)?);
    let mut positions =
        along(&Tensor::arange(update.size(dim)?)?, axis(dim, update.rank())?, update.rank())?;
    if let Some(starts) = args.optional(2)? {
        positions = positions.add(along(&starts, 0, update.rank())?)?;
    }
    if wraps {
        positions = positions.remainder(cache.size(dim)?.to_tensor()?)?;
    }
    cache.scatter(dim, &positions.expand(update.sizes())?, &update)
}

impl Combine {
    fn read(node: &mut NodeReader) -> Combine {
        let kinds = [
            ("none", Combine::Replace),
            ("add", Combine::Reduce(ScatterReduce::Sum)),
            ("max", Combine::Reduce(ScatterReduce::Amax)),
            ("min", Combine::Reduce(ScatterReduce::Amin)),
            ("mul", Combine::Multiply),
        ];
        node.choice("reduction", &kinds)
    }

    fn scatter(self, x: &Tensor, dim: i64, index: &Tensor, updates: &Tensor) -> Result<Tensor> {
        match self {
            Combine::Replace => x.scatter(dim, index, updates),
            Combine::Reduce(reduce) => x.scatter_reduce(dim, index, updates, reduce, true),
            // No primitive multiplies, but the updates of one slice along `dim` never meet.
            Combine::Multiply => {
                let slices = |all: &Tensor| {
                    all.unsqueeze(0)?.transpose(0, axis(dim, all.rank())? as i64 + 1)
                };
                let step = |x: &Tensor, (index, factors): &(Tensor, Tensor)| {
                    Ok((x.scatter(dim, index, x.gather(dim, index)?.mul(factors)?)?, ()))
                };
                Ok(scan(x, &(slices(index)?, slices(updates)?), step)?.0)
            }
        }
    }
}
