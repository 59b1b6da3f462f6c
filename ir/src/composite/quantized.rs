//! The product with a weight that is stored as small integers, with a scale for each group of them.
//!
//! It and its input's gradient are each other's transposes.

use super::Result;
use super::broadcast::zip;
use crate::BinaryOp::{And, Mul, Shr, Sub, Xor};
use crate::typing::{Rule, ensure};
use crate::{Builder, DType, Op, Size, Type, TypeError, Value};

pub(super) fn result_type(rule: &mut Rule, is_gradient: bool, operands: &[&Type]) -> Result<Type> {
    let &[x, levels, scales] = operands else {
        return Err(TypeError::Malformed("quantized_linear takes 3 operands".into()));
    };
    let has_dtypes = x.dtype.is_float()
        && scales.dtype == x.dtype
        && matches!(levels.dtype, DType::I8 | DType::U8);
    ensure!(has_dtypes, DType, "{operands:?} are not floats, `i8` or `u8` levels, and such floats");
    let last = levels.rank().saturating_sub(1);
    let has_rows =
        last > 0 && scales.rank() == last + 1 && scales.shape[..last] == levels.shape[..last];
    ensure!(has_rows, Shape, "{scales} lacks a row of scales for each row of {levels}");
    let mut weight = levels.with_size(last, inputs(levels)).with_dtype(x.dtype);
    rule.legal(&weight)?;
    let (inputs, groups) = (&weight.shape[last], &scales.shape[last]);
    ensure!(
        group(levels, scales).is_some(),
        Shape,
        "{inputs} levels do not make {groups} equal groups"
    );
    if !is_gradient {
        weight.shape.swap(last - 1, last);
    }
    rule.result(&Op::Matmul, &[x, &weight])
}

/// The number of levels in a row. A `u8` holds two.
fn inputs(levels: &Type) -> Size {
    &levels.shape[levels.rank() - 1] * if levels.dtype == DType::U8 { 2 } else { 1 }
}

fn group(levels: &Type, scales: &Type) -> Option<Size> {
    let groups = &scales.shape[scales.rank() - 1];
    if *groups == 0 {
        (inputs(levels) == 0).then(|| 1.into())
    } else {
        inputs(levels).exact_div(groups)
    }
}

pub(super) fn body(b: &mut Builder, is_gradient: bool, operands: &[Value]) -> Result {
    let (x, mut levels, scales) = (operands[0], operands[1], operands[2]);
    let (ty, groups) = (b.ty(levels).clone(), b.ty(scales).shape.clone());
    let group = group(&ty, b.ty(scales)).expect("the type rule has found it");
    if ty.dtype == DType::U8 {
        levels = nibbles(b, levels)?;
    }
    let levels = b.convert(levels, b.ty(x).dtype)?;
    let levels = b.reshape(levels, &[&groups[..], &[group]].concat())?;
    let scales = b.reshape(scales, &[&groups[..], &[1.into()]].concat())?;
    let weight = zip(b, Op::Binary(Mul), &[levels, scales])?;
    let weight = b.reshape(weight, &ty.with_size(ty.rank() - 1, inputs(&ty)).shape)?;
    let right = if is_gradient { weight } else { b.transpose(weight)? };
    b.push(Op::Matmul, &[x, right])
}

/// The two signed halves of each byte, the low one first, along a new last dim.
fn nibbles(b: &mut Builder, bytes: Value) -> Result {
    let rank = b.ty(bytes).rank();
    let bytes = b.reshape(bytes, &[&b.ty(bytes).shape[..], &[1.into()]].concat())?;
    let bytes = b.convert(bytes, DType::I32)?;
    let halves = b.push(Op::Iota(2.into()), &[])?;
    let halves = b.convert(halves, DType::I32)?;
    let four = b.full_like(4.0, halves)?;
    let shifts = b.binary(Mul, halves, four)?;
    let shifts = b.along(shifts, rank, rank + 1)?;
    let mut levels = zip(b, Op::Binary(Shr), &[bytes, shifts])?;
    for (op, number) in [(And, 15.0), (Xor, 8.0), (Sub, 8.0)] {
        let number = b.full_like(number, levels)?;
        levels = b.binary(op, levels, number)?;
    }
    Ok(levels)
}
