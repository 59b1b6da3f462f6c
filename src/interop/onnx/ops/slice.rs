//! Operators that cut a tensor, or extend it.

use cranegrad_ir::MAX_ELEMENTS;

use super::{axes, axis};
use crate::error::{Result, ensure};
use crate::interop::onnx::attributes::NodeReader;
use crate::interop::onnx::graph::{Args, Operation};
use crate::interop::onnx::import::Role;
use crate::interop::onnx::known::{constant, is_at_most};
use crate::interop::onnx::value::Value;
use crate::{DType, Size, Tensor};

#[derive(Clone, Copy)]
enum Padding {
    Constant,
    Reflect,
    Edge,
    Wrap,
}

pub(super) fn define(node: &mut NodeReader) -> Option<Operation> {
    Some(match node.op_type() {
        "Slice" => {
            node.takes(Role::Setting, &[3, 4]);
            Operation::single(3..=5, slice)
        }
        "Split" => {
            let (dim, stated) = (node.int("axis").unwrap_or(0), node.amounts("split", 0));
            if node.amount("num_outputs", 1).is_some_and(|count| count != node.outputs as i64) {
                node.refuse("a `num_outputs` that is not the number of its outputs");
            }
            Operation::new(1..=2, move |args| split(args, dim, stated.as_deref()))
        }
        "Pad" => {
            use Padding::*;
            let modes =
                [("constant", Constant), ("reflect", Reflect), ("edge", Edge), ("wrap", Wrap)];
            let mode = node.choice("mode", &modes);
            node.takes(Role::Setting, &[1, 3]);
            Operation::single(2..=4, move |args| pad(args, mode))
        }
        "CenterCropPad" => {
            let given = node.longs("axes");
            node.takes(Role::Setting, &[1]);
            Operation::single(2..=2, move |args| {
                let (mut x, sizes) = (args.tensor(0)?, args.sizes(1)?);
                for (dim, size) in
                    axes(given.as_deref(), sizes.len(), x.rank())?.into_iter().zip(sizes)
                {
                    let more = size - &x.sizes()[dim];
                    let before = more.max(0) / 2 - (Size::from(0) - &more).max(0) / 2;
                    x = padded(&x, dim, [before.clone(), more - before], 0)?;
                }
                Ok(x)
            })
        }
        "Trilu" => {
            let is_upper = node.flag("upper", true);
            Operation::single(1..=2, move |args| {
                let x = args.tensor(0)?;
                let rows = Tensor::arange(x.size(-2)?)?.unsqueeze(1)?;
                let offsets = Tensor::arange(x.size(-1)?)?.sub(rows)?;
                let edge = args.optional(1)?.map_or(Ok(0.into()), |edge| edge.reshape([0; 0]))?;
                let is_kept = if is_upper { offsets.ge(edge)? } else { offsets.le(edge)? };
                x.r#where(&is_kept, Tensor::zeros([0; 0], x.dtype())?)
            })
        }
        _ => return None,
    })
}

/// `x`, with so many of `value` before and after it along `dim`. A negative amount crops.
pub(super) fn padded(
    x: &Tensor,
    dim: usize,
    amounts: [Size; 2],
    value: impl Into<Tensor>,
) -> Result<Tensor> {
    if amounts.iter().all(|amount| constant(amount) == Some(0)) {
        return Ok(x.clone());
    }
    let later = std::iter::repeat_n(Size::from(0), 2 * (x.rank() - 1 - dim));
    x.pad(later.chain(amounts), value)
}

fn slice(args: &Args) -> Result<Value> {
    let (mut x, count) =
        (args.value(0)?.clone(), args.value(1)?.shape().into_iter().product::<Size>());
    let has_dims = count <= x.rank();
    ensure!(has_dims, Shape, "there are more bounds than dims");
    let count = count.get() as usize;
    let steps = args.ints(4)?.unwrap_or(vec![1; count]);
    let fits =
        args.value(2)?.shape() == [count] && args.value(1)?.rank() == 1 && steps.len() == count;
    ensure!(fits, Shape, "the starts, the ends and the steps must be lists of one length");
    let dims = axes(args.ints(3)?.as_deref(), count, x.rank())?;
    for (number, (dim, step)) in dims.into_iter().zip(steps).enumerate() {
        ensure!(step != 0, Argument, "a step is 0");
        let (size, step) = (&x.shape()[dim], step.clamp(-MAX_ELEMENTS, MAX_ELEMENTS));
        let [start, end] = [1, 2].map(|position| Bound::new(args.value(position)?, number));
        let (start, end) = (start?, end?);
        x = match (&start, &end) {
            // Shifted by one, a backward slice's bounds are those of a forward one of the flipped dim.
            _ if step < 0 => {
                let [start, end] = [start.within(size, 1, 1)?, end.within(size, 1, 0)?];
                strided(&x, dim, size - start.min(size), size - end, step)?
            }
            (Bound::Known(start), Bound::Known(end)) if x.known().is_none() => {
                // An end that is within the dim is the plainer size.
                let end_is_inside = constant(start) == Some(0)
                    && step == 1
                    && constant(end).is_none()
                    && is_at_most(0, end) == Some(true)
                    && is_at_most(end, size) == Some(true);
                match end_is_inside {
                    true => x.tensor()?.narrow(dim as i64, 0, end)?.into(),
                    false => x.tensor()?.slice(dim as i64, start, end, step)?.into(),
                }
            }
            _ => strided(&x, dim, start.within(size, 0, 0)?, end.within(size, 0, 0)?, step)?,
        };
    }
    Ok(x)
}

/// The positions from `start` to `end` along `dim`, both within it. With a negative `step`, they count from its end.
fn strided(x: &Value, dim: usize, start: Size, end: Size, step: i64) -> Result<Value> {
    let known =
        x.known().zip(constant(&start).zip(constant(&end))).and_then(|(known, (start, end))| {
            let positions = (start..end).step_by(step.unsigned_abs() as usize);
            known
                .take(dim, &Vec::from_iter(positions.map(|at| if step < 0 { -1 - at } else { at })))
        });
    if let Some(known) = known {
        return Ok(known.into());
    }
    let (x, dim) = (x.tensor()?, dim as i64);
    let forward = if step < 0 { x.flip(&[dim])? } else { x };
    forward
        .narrow(dim, &start, (end - &start).max(0))?
        .slice(dim, 0, i64::MAX, step.abs())
        .map(Value::from)
}

/// The start or the end of a slice.
enum Bound {
    Known(Size),
    Data(Tensor),
}

impl Bound {
    fn new(list: &Value, position: usize) -> Result<Bound> {
        let Some(known) = list.known() else {
            return list.tensor()?.select(0, position)?.to(DType::I64).map(Bound::Data);
        };
        let element = &known.elements[position];
        let limited = element.fixed().map(|own| own.to_i64().clamp(-MAX_ELEMENTS, MAX_ELEMENTS));
        Ok(Bound::Known(limited.map_or_else(|| element.size(), Size::from)))
    }

    /// Its position from the front plus `shift`, moved to between `least` and `size`.
    fn within(&self, size: &Size, shift: i64, least: i64) -> Result<Size> {
        match self {
            Bound::Known(bound) if let Some(is_from_front) = is_at_most(0, bound) => {
                let position = if is_from_front { bound.clone() } else { bound + size };
                Ok((position + shift).min(size).max(least))
            }
            Bound::Known(bound) => Bound::Data(bound.to_tensor()?).within(size, shift, least),
            Bound::Data(bound) => {
                let (bound, size) = (bound.clamp(-MAX_ELEMENTS, MAX_ELEMENTS)?, size.to_tensor()?);
                let position = bound.r#where(&bound.ge(0)?, bound.add(&size)?)?;
                position.add(shift)?.minimum(size)?.maximum(least)?.to_size()
            }
        }
    }
}

fn split(args: &Args, dim: i64, stated: Option<&[i64]>) -> Result<Vec<Value>> {
    let x = args.value(0)?;
    let own_axis = axis(dim, x.rank())?;
    let whole = &x.shape()[own_axis];
    let sizes = match (args.get(1), stated) {
        (Some(given), _) => given.sizes()?,
        (None, Some(stated)) => stated.iter().map(Size::from).collect(),
        (None, None) => {
            let count = args.outputs.max(1);
            let each = (whole + (count - 1)) / count;
            let last = whole - &each * (count - 1);
            std::iter::repeat_n(each, count - 1).chain([last]).collect()
        }
    };
    let (pieces, mut end) = (x.tensor()?.split(&sizes, dim)?, Size::from(0));
    let piece = |(piece, size): (Tensor, Size)| {
        end = &end + &size;
        if x.known().is_some() {
            strided(x, own_axis, &end - size, end.clone(), 1)
        } else {
            Ok(piece.into())
        }
    };
    pieces.into_iter().zip(sizes).map(piece).collect()
}

fn pad(args: &Args, mode: Padding) -> Result<Tensor> {
    let (mut x, amounts, given) = (args.tensor(0)?, args.sizes(1)?, args.ints(3)?);
    let count = given.as_ref().map_or(x.rank(), Vec::len);
    ensure!(amounts.len() == 2 * count, Shape, "there are {} pads for {count} axes", amounts.len());
    let value = args.optional(2)?.filter(|value| value.numel() != 0);
    let value =
        value.map_or_else(|| Tensor::zeros([0; 0], x.dtype()), |value| value.reshape([0; 0]))?;
    for (number, dim) in axes(given.as_deref(), count, x.rank())?.into_iter().enumerate() {
        let ends = [amounts[number].clone(), amounts[number + count].clone()];
        x = match mode {
            _ if ends.iter().all(|amount| constant(amount) == Some(0)) => x,
            Padding::Constant => padded(&x, dim, ends, &value)?,
            _ => repeating(&x, dim, ends, mode)?,
        };
    }
    Ok(x)
}

/// `x`, padded along `dim` with its own elements. Unlike `pad_with`, it may go round more than once.
fn repeating(x: &Tensor, dim: usize, ends: [Size; 2], mode: Padding) -> Result<Tensor> {
    let x = padded(x, dim, ends.clone().map(|amount| amount.min(0)), 0)?;
    let ([before, after], size) = (ends.map(|amount| amount.max(0)), &x.sizes()[dim]);
    let positions = Tensor::arange(size + &before + after)?.sub(before.to_tensor()?)?;
    let last = (size - 1).to_tensor()?;
    let sources = match mode {
        Padding::Reflect => {
            let period = (size * 2 - 2).max(1).to_tensor()?;
            last.sub(positions.remainder(period)?.sub(&last)?.abs()?)?
        }
        Padding::Wrap => positions.remainder(size.to_tensor()?)?,
        Padding::Edge | Padding::Constant => positions.clamp(0, last)?,
    };
    x.index_select(dim as i64, &sources)
}
