//! Indices and conditions are checked when their operation is called. So pending work cannot fail on its
//! data, and whatever takes a tensor's place can be read.

use cranegrad_ir::{Op, Origin, Scalar};

use super::LazyValue;
use crate::error::{Error, Result, error};

/// Fails as `op` of the well-typed `operands` would when it ran.
pub(super) fn check_data(origin: &Option<Origin>, op: &Op, operands: &[LazyValue]) -> Result<()> {
    let name = origin.as_ref().map_or(op.name(), Origin::as_str);
    match op {
        Op::Check(fault) if elements(&operands[0])?.contains(&0) => {
            let shown = operands.get(1).map(|x| first_at_fault(&operands[0], x)).transpose()?;
            let fault = shown.map_or(fault.to_string(), |value| Op::fault_showing(fault, value));
            Err(Error::failed_check(name, &fault))
        }
        Op::Define(_) => {
            let cause = error!(TracedData, "outside `jit`, data cannot decide a size here");
            Err(cause.named(name))
        }
        _ if let Some(dim) = op.indexed_dim() => {
            let size = operands[0].ty().shape[dim].constant();
            let bad = elements(&operands[1])?.into_iter().find(|index| !(0..size).contains(index));
            bad.map_or(Ok(()), |index| Err(Error::bad_index(name, index, size)))
        }
        _ => Ok(()),
    }
}

/// The element of `shown` where `holds` is first false.
fn first_at_fault(holds: &LazyValue, shown: &LazyValue) -> Result<Scalar> {
    let passed =
        holds.array()?.collect(|bits| bits != 0)?.into_iter().take_while(|&own| own).count();
    Ok(shown.array()?.collect(|bits| Scalar::from_bits(bits, shown.ty().dtype))?[passed])
}

/// The elements of an `i64` or `bool` lazy value, without the repeats of a broadcast.
fn elements(lazy: &LazyValue) -> Result<Vec<i64>> {
    if lazy.ty().shape.iter().any(|size| *size == 0) {
        return Ok(Vec::new());
    }
    let mut lazy = lazy.clone();
    while let Some(recipe) = lazy.recipe() {
        match &recipe.op {
            Op::Const(value, ty) => return Ok(vec![value.to_bits(ty.dtype) as i64]),
            Op::Slice { .. } => break,
            op if op.is_view() || *op == Op::Copy => lazy = recipe.operands[0].clone(),
            _ => break,
        }
    }
    lazy.array()?.unexpanded().collect(|bits| bits as i64)
}
