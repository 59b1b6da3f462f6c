//! Attention under a mask, which hides a key and its value whatever they hold.
//!
//! A weight of 0 is not enough, since `0 * inf` is NaN. So a product that sums over hidden keys takes
//! only the finite part of its other operand, and what is not finite is put back for the queries
//! that see it. None of this needs a further matrix product.

use cranegrad_ir::{DType, Op, ReduceOp};

use crate::error::{Result, error};
use crate::tensor::Tensor;
use crate::tensor::trace::apply;

/// Which keys each query sees.
pub(super) struct Mask {
    /// Bools, `[.., queries, keys]` or `[.., 1, keys]`.
    visible: Tensor,
    /// What is added to the scores.
    bias: Option<Tensor>,
    is_causal: bool,
}

impl Mask {
    /// The mask under which query `i` of `scores` sees the keys up to `i`.
    pub fn causal(scores: &Tensor) -> Result<Mask> {
        let queries = scores.coordinates(scores.rank() - 2)?;
        let keys = scores.coordinates(scores.rank() - 1)?;
        Ok(Mask { visible: keys.le(queries)?, bias: None, is_causal: true })
    }

    /// A user's `mask` of `scores`. A float mask hides where it is `-inf`.
    pub fn given(mask: &Tensor, scores: &Tensor) -> Result<Mask> {
        let dtype = scores.dtype();
        let (visible, bias) = match mask.dtype() {
            DType::Bool => (mask.clone(), None),
            own if own == DType::F32 || own.widened() == dtype => {
                let bias = mask.to(dtype)?;
                (bias.ne(f64::NEG_INFINITY)?, Some(bias))
            }
            own => return Err(error!(DType, "the mask must be bool or {dtype}, not {own}")),
        };
        // This refuses a mask that is larger than the scores.
        mask.broadcast_to(scores.extents())?;
        let mut shape = scores.ty().shape.clone();
        let (rank, added) = (scores.rank(), scores.rank() - mask.rank());
        for axis in (0..rank - 1).filter(|&axis| axis < added || mask.extents()[axis - added] == 1)
        {
            shape[axis] = 1.into();
        }
        Ok(Mask { visible: visible.broadcast_to(&shape)?, bias, is_causal: false })
    }

    /// `products`, which are `query · keyᵀ`, for a backward in which a hidden pair adds nothing.
    pub fn guard(&self, products: &Tensor, query: &Tensor, key: &Tensor) -> Result<Tensor> {
        // A causal query always sees a key, so it is never mere padding.
        let query = if self.is_causal { query.clone() } else { finite_part(query)? };
        with_derivative_of(products, &query.matmul(&finite_part(key)?.transpose(-2, -1)?)?)
    }

    /// The mean of `value` for each query, weighted by the softmax of the `scores` that it sees.
    pub fn attend(&self, scores: &Tensor, value: &Tensor) -> Result<Tensor> {
        let biased = match &self.bias {
            Some(bias) => scores.add(bias)?,
            None => scores.clone(),
        };
        let weights = self.visible.choose(biased, f64::NEG_INFINITY)?.softmax_or_zeros()?;
        if has_one_row(&self.visible) {
            self.mix_same_keys(&weights, value)
        } else {
            self.mix_own_keys(&weights, value)
        }
    }

    /// All queries see the same keys, so the values of the others can simply be zeroed.
    fn mix_same_keys(&self, weights: &Tensor, value: &Tensor) -> Result<Tensor> {
        let value = self.visible.transpose(-2, -1)?.choose(value, 0)?;
        if has_one_row(weights) {
            // A sum reads a cache where it lies, while a matrix product would need the zeroed copy.
            return weights.transpose(-2, -1)?.mul(value)?.sum(&[-2], true);
        }
        weights.matmul(&value)
    }

    fn mix_own_keys(&self, weights: &Tensor, value: &Tensor) -> Result<Tensor> {
        let mut output = weights.matmul(&finite_part(value)?)?;
        let columns = value.transpose(-2, -1)?;
        for infinity in [f64::INFINITY, f64::NEG_INFINITY] {
            // A NaN counts as both infinities, whose sum it is.
            let marked = columns.eq(infinity)?.logical_or(columns.isnan()?)?;
            output = output.add(self.reached_by(&marked)?.choose(infinity, 0.0)?)?;
        }
        // Backward has a number for each pair of query and value, so it can just drop the hidden ones.
        with_derivative_of(&output, &self.visible.choose(weights, 0)?.matmul(value)?)
    }

    /// The elements of the output that the `marked` ones of the values, `[.., columns, keys]`, reach.
    ///
    /// A query that sees no marked key has none. Any other has each column that is marked in a key up
    /// to the last marked one that it sees, which is exact if it sees all of those.
    fn reached_by(&self, marked: &Tensor) -> Result<Tensor> {
        let along_keys = |x: Tensor, extreme| x.reduce(extreme, &[x.rank() - 1], true);
        let keys = positions(marked, -1)?;
        let last_seen = if self.is_causal {
            positions(&self.visible, -2)?
        } else {
            let marked_keys = marked.any(&[-2], true)?.choose(&keys, -1)?;
            along_keys(self.visible.choose(marked_keys, -1)?, ReduceOp::Max)?
        };
        let first_marked = along_keys(marked.choose(&keys, i32::MAX)?, ReduceOp::Min)?;
        first_marked.transpose(-2, -1)?.le(last_seen)
    }
}

/// `x` with 0 for each infinity and NaN, and with its derivative unchanged.
fn finite_part(x: &Tensor) -> Result<Tensor> {
    with_derivative_of(&x.abs()?.lt(f64::INFINITY)?.choose(x, 0)?, x)
}

/// `values`, with the derivative of `other`, whose own values are not computed for it.
fn with_derivative_of(values: &Tensor, other: &Tensor) -> Result<Tensor> {
    apply(Op::Update(vec![Op::Detach]), &[other, &values.detach()?])
}

fn has_one_row(matrices: &Tensor) -> bool {
    matrices.extents()[matrices.rank() - 2] == 1
}

/// The coordinates of `x` along `dim`, in `i32`, of which a vector holds twice as many.
fn positions(x: &Tensor, dim: i64) -> Result<Tensor> {
    x.coordinates(x.locate(dim)?.0)?.to(DType::I32)
}
