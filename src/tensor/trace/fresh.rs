//! Giving an operation's results storage of their own, and the strides that PyTorch would.

use cranegrad_ir::strides::Strides;
use cranegrad_ir::{Op, Size};

use super::frame::with_frame;
use super::{apply, is_open};
use crate::error::Result;
use crate::tensor::{Access, Backing, Marks, Tensor, TensorNode};

/// What an operation can give.
pub(crate) trait OpResults: Sized {
    fn map_tensors(self, function: impl FnMut(Tensor) -> Result<Tensor>) -> Result<Self>;
}

impl OpResults for Tensor {
    fn map_tensors(self, mut function: impl FnMut(Tensor) -> Result<Tensor>) -> Result<Self> {
        function(self)
    }
}

impl OpResults for (Tensor, Tensor) {
    fn map_tensors(self, mut function: impl FnMut(Tensor) -> Result<Tensor>) -> Result<Self> {
        Ok((function(self.0)?, function(self.1)?))
    }
}

impl OpResults for (Tensor, Tensor, Tensor) {
    fn map_tensors(self, mut function: impl FnMut(Tensor) -> Result<Tensor>) -> Result<Self> {
        Ok((function(self.0)?, function(self.1)?, function(self.2)?))
    }
}

/// `result`, as a root with these strides that only the operation `maker` has seen.
pub(super) fn fresh(result: Tensor, maker: u64, strides: Option<Strides>) -> Result<Tensor> {
    let (root, marks) = (result.root(), result.marks());
    if result.as_number().is_some() && marks.weak {
        return Ok(result);
    }
    let has_storage = matches!(
        (root.backing(), is_open()),
        (Backing::Traced(_), true) | (Backing::Stored(_), false)
    );
    let is_own = has_storage && root.node.maker == Some(maker);
    if is_own && root.identity() == result.identity() && strides.is_none() {
        return Ok(result);
    }
    let is_unreached = result.is_unreached();
    let node = if is_open() {
        let is_writable = is_own && !result.is_expanded() && !result.is_detached();
        let own = if is_writable { result } else { apply(Op::Copy, &[&result])? };
        with_frame(|frame| frame.value(&own).map(|value| frame.node(value)))?
    } else {
        let variable = result.operand()?;
        TensorNode::stored(if is_own { variable } else { variable.rehomed() })
    };
    let marks = Marks { weak: marks.weak, ..Default::default() };
    Ok(Tensor::from(node.with_strides(strides)).with_marks(marks).unreached_if(is_unreached))
}

/// The traced `tensor`, which cannot be written for this `reason`.
pub(crate) fn read_only(tensor: &Tensor, reason: &'static str) -> Result<Tensor> {
    let mut node = with_frame(|frame| frame.value(tensor).map(|value| frame.node(value)))?;
    node.access = Access::Fixed(reason);
    Ok(node.into())
}

/// Strides for `shape` with no gaps, whose dims are ordered as those of `guides` are. Where the
/// guides disagree, the first decides. None if that order is row-major.
pub(super) fn dense_like(shape: &[Size], guides: &[&Tensor]) -> Option<Strides> {
    guides.iter().find(|guide| guide.own_strides().is_some())?;
    let strides_of = |guide: &&Tensor| {
        let value =
            |size: &Size| guide.symbols().map_or(size.constant(), |symbols| symbols.peek(size));
        let (own, added) = (guide.strides(), shape.len().checked_sub(guide.rank())?);
        let aligned = |dim: usize| dim.checked_sub(added).filter(|&own| guide.ty().shape[own] != 1);
        let stride = |dim: usize| aligned(dim).map_or(0, |dim| value(&own[dim]));
        Some((0..shape.len()).map(stride).collect::<Vec<_>>())
    };
    let guides: Vec<_> = guides.iter().filter_map(strides_of).collect();
    let is_outside = |a: usize, b: usize| {
        let deciding = guides.iter().find(|s| s[a] != 0 && s[b] != 0 && s[a] != s[b]);
        deciding.map(|strides| strides[a] > strides[b])
    };
    // An insertion sort, innermost first, that passes over pairs which no guide orders.
    let mut order: Vec<_> = (0..shape.len()).rev().collect();
    for start in 1..order.len() {
        let mut moving = start;
        for inner in (0..start).rev() {
            match is_outside(order[inner], order[moving]) {
                Some(true) => order.swap(inner, std::mem::replace(&mut moving, inner)),
                Some(false) => break,
                None => {}
            }
        }
    }
    let (mut strides, mut span) = (Strides::from(shape), Size::from(1));
    for dim in order {
        strides[dim] = span.clone();
        span = span * &shape[dim];
    }
    Some(strides)
}
