//! Making shapes agree.
//!
//! The IR wants sizes that are equal as expressions. Two that are only equal in this call get a
//! guard, and a `reshape` that renames one as the other.

use cranegrad_ir::{CompareOp, Condition, Op, Scalar, Shape, Size, Type};

use super::ensure::check;
use crate::error::{Result, ensure, error};
use crate::tensor::Tensor;
use crate::tensor::trace::{apply, holds, is_up_to_data};

/// Whether two sizes are equal in this call.
pub(super) fn equal(a: &Size, b: impl Into<Size>) -> bool {
    holds(Condition::Equal(a.clone(), b.into()))
}

/// Whether `condition` holds, where it is an error if not. If data decides, the running program checks it.
pub(super) fn meets(condition: Condition) -> Result<bool> {
    if !is_up_to_data(&condition) {
        return Ok(holds(condition));
    }
    let (compare, a, b) = match &condition {
        Condition::AtMost(a, b) => (CompareOp::Le, a, b),
        Condition::Equal(a, b) => (CompareOp::Eq, a, b),
        Condition::Unequal(a, b) => (CompareOp::Ne, a, b),
        _ => return Ok(holds(condition)),
    };
    let [a, b] = [a, b].map(|size| apply(Op::Size(size.clone()), &[]));
    let fault = format!("the sizes that data has decided break {condition}");
    check(&fault, None, || apply(Op::Compare(compare), &[&a?, &b?])).map(|()| true)
}

/// Whether two sizes are equal, where it is an error if not: see [`meets`].
pub(super) fn agree(a: &Size, b: impl Into<Size>) -> Result<bool> {
    meets(Condition::Equal(a.clone(), b.into()))
}

/// Whether `size` is not 1, where it is an error if it is: see [`meets`].
pub(super) fn is_not_one(size: &Size) -> Result<bool> {
    meets(Condition::Unequal(size.clone(), 1.into()))
}

/// The shape that both shapes broadcast to.
pub(super) fn common_shape(a: &[Size], b: &[Size]) -> Result<Shape> {
    let (longer, shorter) = if a.len() >= b.len() { (a, b) } else { (b, a) };
    let mut shape = Shape::from(&longer[..longer.len() - shorter.len()]);
    for (a, b) in a[a.len() - shorter.len()..].iter().zip(&b[b.len() - shorter.len()..]) {
        shape.push(common_size(a, b)?.clone());
    }
    Ok(shape)
}

fn common_size<'a>(a: &'a Size, b: &'a Size) -> Result<&'a Size> {
    // A static 1 is tried first, so that a dynamic size that happens to be 1 needs no guard.
    match () {
        _ if *b == 1 => Ok(a),
        _ if *a == 1 => Ok(b),
        _ if agree(a, b)? => Ok(if b.as_const().is_some() { b } else { a }),
        _ if equal(b, 1) => Ok(a),
        _ if equal(a, 1) => Ok(b),
        _ => Err(error!(Shape, "the shapes do not broadcast: {a} against {b}")),
    }
}

impl Tensor {
    pub(crate) fn zeros_of(ty: &Type) -> Result<Tensor> {
        apply(Op::Const(Scalar::Int(0).convert(ty.dtype), ty.clone()), &[])
    }

    /// This tensor, repeated to fill `shape`.
    pub(crate) fn broadcast_to(&self, shape: &[Size]) -> Result<Tensor> {
        let own = &self.ty().shape;
        if own[..] == *shape {
            return Ok(self.clone());
        }
        if let Some(value) = self.as_number() {
            return apply(Op::Const(value, Type::new(self.dtype(), shape)), &[]);
        }
        let refuse = || error!(Shape, "{own:?} does not broadcast to {shape:?}");
        let added = shape.len().checked_sub(own.len()).ok_or_else(refuse)?;
        let renamed = own.iter().zip(&shape[added..]).map(|(from, to)| match () {
            _ if *from != 1 && agree(from, to)? => Ok(to.clone()),
            _ if equal(from, 1) => Ok(1.into()),
            _ => Err(refuse()),
        });
        let renamed = self.reshape_to(&renamed.collect::<Result<Shape>>()?)?;
        match renamed.ty().shape[..] == *shape {
            true => Ok(renamed),
            false => apply(Op::Broadcast(shape.into()), &[&renamed]),
        }
    }

    /// This tensor, which broadcasts to `shape`, with either that size or 1 in each of those dims.
    pub(super) fn lined_up_with(&self, shape: &[Size]) -> Result<Tensor> {
        let mut lined_up = Shape::from_elem(1.into(), shape.len());
        for (own, dim) in self.extents().iter().rev().zip((0..shape.len()).rev()) {
            if *own != 1 && equal(own, &shape[dim]) {
                lined_up[dim] = shape[dim].clone();
            }
        }
        self.reshape_to(&lined_up)
    }

    /// Checks that this tensor has `shape`, and gives it those sizes. `what` names it in the error.
    pub(crate) fn with_shape(&self, shape: &[Size], what: &str) -> Result<Tensor> {
        let own = &self.ty().shape;
        let mut fits = own.len() == shape.len();
        for (a, b) in own.iter().zip(shape) {
            fits = fits && agree(a, b)?;
        }
        ensure!(fits, Shape, "{what} must have the shape {shape:?}, not {own:?}");
        self.reshape_to(shape)
    }

    /// Checks that this tensor has the type `ty`, or converts a number. `what` names it in the error.
    pub(crate) fn with_type(&self, ty: &Type, what: &str) -> Result<Tensor> {
        let (own, dtype) = (self.dtype(), ty.dtype);
        let fits = own == dtype || self.marks().weak;
        ensure!(fits, DType, "{what} must have the dtype {dtype}, not {own}");
        self.to(dtype)?.with_shape(&ty.shape, what)
    }

    /// This tensor's elements in `shape`, which has no -1.
    pub(crate) fn reshape_to(&self, shape: &[Size]) -> Result<Tensor> {
        match self.ty().shape[..] == *shape {
            true => Ok(self.clone()),
            false => apply(Op::Reshape(shape.into()), &[self]),
        }
    }
}
