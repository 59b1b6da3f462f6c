//! Writing and combining at positions that a tensor gives. The indices are those of [`Tensor::gather`].

use cranegrad_ir::{DType, Op, ReduceOp, ScatterOp};

use super::promote::same_dtype;
use crate::error::{Result, ensure};
use crate::library::families::rules::impl_from_str;
use crate::tensor::trace::{apply, op};
use crate::tensor::{Tensor, axis};

/// How [`Tensor::scatter_reduce`] combines. It parses from `sum`, `mean`, `amax` and `amin`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ScatterReduce {
    /// The sum.
    Sum,
    /// The mean. That of integers is rounded down.
    Mean,
    /// The largest, or NaN if any is. Ties split the gradient evenly.
    Amax,
    /// The smallest, or NaN if any is. Ties split the gradient evenly.
    Amin,
}

impl_from_str!(ScatterReduce, "the reduction must be `sum`, `mean`, `amax` or `amin`", {
    "sum" => Self::Sum,
    "mean" => Self::Mean,
    "amax" => Self::Amax,
    "amin" => Self::Amin,
});

/// The primitive that scatters along an axis.
pub(super) type Primitive = fn(usize) -> Op;

pub(super) const ADD: Primitive = Op::ScatterAdd;
pub(super) const SET: Primitive = |axis| Op::Scatter(ScatterOp::Set, axis);
const MAX: Primitive = |axis| Op::Scatter(ScatterOp::Max, axis);

impl Tensor {
    /// This tensor, with each element of `src` put where [`gather`](Tensor::gather) would read. `src` may
    /// be a number. Of several for one position, the last stays and gets the gradient.
    ///
    /// ```
    /// use cranegrad::{DType, Tensor};
    ///
    /// let index = Tensor::from_slice(&[2_i64, 0], [2])?;
    /// assert_eq!(Tensor::zeros([3], DType::I64)?.scatter(0, &index, 7)?.to_vec::<i64>()?, [7, 0, 7]);
    /// # Ok::<(), cranegrad::Error>(())
    /// ```
    #[track_caller]
    pub fn scatter(&self, dim: i64, index: &Tensor, src: impl Into<Tensor>) -> Result<Tensor> {
        let src = src.into();
        op("scatter", [self, index, &src], || match src.marks().weak {
            true => self.scattered(
                SET,
                dim,
                index,
                &src.fitted(self.dtype())?.broadcast_to(index.extents())?,
            ),
            false => self.scattered(SET, dim, index, &src),
        })
    }

    /// This tensor, with each element of `src` added where [`gather`](Tensor::gather) would read.
    #[track_caller]
    pub fn scatter_add(&self, dim: i64, index: &Tensor, src: &Tensor) -> Result<Tensor> {
        op("scatter_add", [self, index, src], || self.scattered(ADD, dim, index, src))
    }

    /// This tensor, with the elements of `src` combined where [`gather`](Tensor::gather) would read.
    /// Without `include_self`, its own elements count only where none arrives.
    #[track_caller]
    pub fn scatter_reduce(
        &self,
        dim: i64,
        index: &Tensor,
        src: &Tensor,
        reduce: ScatterReduce,
        include_self: bool,
    ) -> Result<Tensor> {
        op("scatter_reduce", [self, index, src], || {
            same_dtype(self, src)?;
            let (base, src) = (self.widened()?, src.widened()?);
            let combined = |primitive, reduction: ReduceOp, base: &Tensor, src: &Tensor| {
                let identity = Tensor::number(reduction.identity(base.dtype()), base.dtype());
                let start = match include_self {
                    true => base.clone(),
                    false => {
                        base.scattered(SET, dim, index, &identity.broadcast_to(index.extents())?)?
                    }
                };
                start.scattered(primitive, dim, index, src)
            };
            let result = match reduce {
                ScatterReduce::Sum => combined(ADD, ReduceOp::Sum, &base, &src)?,
                ScatterReduce::Mean => {
                    let ones = |like: &Tensor| Tensor::ones(like.sizes(), DType::I64);
                    let counts = combined(ADD, ReduceOp::Sum, &ones(self)?, &ones(index)?)?;
                    let sums = combined(ADD, ReduceOp::Sum, base.ordered()?, &src)?;
                    if sums.dtype().is_float() {
                        sums.div(counts)?
                    } else {
                        sums.floor_divide(counts)?
                    }
                }
                ScatterReduce::Amax => combined(MAX, ReduceOp::Max, &base, &src)?,
                ScatterReduce::Amin => {
                    combined(MAX, ReduceOp::Max, &base.mirrored()?, &src.mirrored()?)?.mirrored()?
                }
            };
            result.to(self.dtype())
        })
    }

    /// This tensor, with position `i` of `source` along `dim` added to its position `index[i]`.
    #[track_caller]
    pub fn index_add(&self, dim: i64, index: &Tensor, source: &Tensor) -> Result<Tensor> {
        op("index_add", [self, index, source], || {
            ensure!(source.rank() == self.rank(), Shape, "the source must have the same rank");
            let index = index.spread_over(&self.with_a_dim()?, axis(dim, self.rank())?)?;
            let source = source.with_a_dim()?.with_shape(index.extents(), "the source")?;
            self.scatter_add(dim, &index, &source)
        })
    }

    /// Values in the opposite order, from which this gives the first ones back.
    fn mirrored(&self) -> Result<Tensor> {
        if self.dtype().is_float() { self.neg() } else { self.bitwise_not() }
    }

    pub(super) fn scattered(
        &self,
        primitive: Primitive,
        dim: i64,
        index: &Tensor,
        src: &Tensor,
    ) -> Result<Tensor> {
        same_dtype(self, src)?;
        let (axis, base) = (axis(dim, self.rank())?, self.with_a_dim()?);
        let scattered = || {
            let index = index.as_index()?.with_a_dim()?;
            let updates = src.with_a_dim()?.cropped_to(&index, None)?;
            base.check_covers(&index, Some(axis))?;
            base.scattered_along(primitive, axis, &index, &updates)
        };
        let unchanged = || {
            let nowhere = base.ty().with_size(axis, 0).with_dtype(DType::I64);
            let updates = src.nothing_as(&nowhere.shape)?;
            base.scattered_along(primitive, axis, &Tensor::zeros_of(&nowhere)?, &updates)
        };
        index.unless_empty(scattered, unchanged)?.reshape_to(self.extents())
    }

    fn scattered_along(
        &self,
        primitive: Primitive,
        axis: usize,
        index: &Tensor,
        updates: &Tensor,
    ) -> Result<Tensor> {
        if self.dtype() == DType::Bool {
            let counts = self.to(DType::I64)?.scattered_along(
                primitive,
                axis,
                index,
                &updates.to(DType::I64)?,
            )?;
            return counts.to(DType::Bool);
        }
        // The primitive wants equal sizes, so what the index does not reach is set aside.
        let (own, reach) = (self.extents(), index.extents());
        let Some(short) = (0..self.rank()).find(|&d| d != axis && own[d] != reach[d]) else {
            return apply(primitive(axis), &[self, index, updates]);
        };
        let reached =
            self.span(short, 0, &reach[short])?.scattered_along(primitive, axis, index, updates)?;
        let rest = self.span(short, &reach[short], &own[short] - &reach[short])?;
        Tensor::cat([reached, rest], short as i64)
    }
}
