//! The product along a dim, as a tree of multiplications.
//!
//! Nothing is divided, so derivatives of every order are right at zeros too.

use cranegrad_ir::Size as Extent;

use super::dims::doublings;
use crate::error::Result;
use crate::tensor::Tensor;
use crate::tensor::trace::{is_open, op};

/// The lengths that deferred work is padded to, so that a changing length seldom compiles.
const ROUND_LENGTHS: [u64; 3] = [1 << 8, 1 << 12, 1 << 16];
/// Padding to this many elements in all takes about as long as deferring the work does.
const CHEAP_ELEMENTS: u64 = 1 << 16;

impl Tensor {
    /// The product along `dim`. Integers and bools multiply as `i64`. The product of no elements is 1.
    ///
    /// If `dim` is dynamic, one program serves the sizes up to 2⁸, another those up to 2¹⁶, and
    /// so on.
    #[track_caller]
    pub fn prod(&self, dim: i64, keepdim: bool) -> Result<Tensor> {
        op("prod", [self], || {
            let factors = self.summable()?;
            let [axis] = self.axes(&[dim])?[..] else { return Ok(factors) };
            let len = self.padded_len(axis);
            let mut products = factors.widened()?.extended(axis, &len, 1)?;
            for level in 1..=doublings(&len) {
                products = products.pair_products(axis, &len.ceil_div(1_i64 << level))?;
            }
            // A dynamic size has reached 1 as well, though its expression does not show that.
            products.span(axis, 0, 1)?.reduced_shape(&[axis], keepdim)?.to(factors.dtype())
        })
    }

    /// How many factors to multiply along `axis`. A static count is a power of two: the tree would
    /// otherwise have another shape for each length, and deferred work another program.
    pub(super) fn padded_len(&self, axis: usize) -> Extent {
        let len = self.extents()[axis].at_least(1);
        let Some(len) = len.as_const() else { return len };
        let mut padded = (len as u64).next_power_of_two();
        if !is_open() {
            let rows = self.ty().with_size(axis, 1).numel().constant() as u64;
            let round = ROUND_LENGTHS.into_iter().find(|&round| round >= padded).unwrap_or(padded);
            padded = padded.max(round.min(CHEAP_ELEMENTS / rows.next_power_of_two()));
        }
        (padded as i64).into()
    }

    /// `count` pairs of neighbours along `axis`, in a new dim after it. A missing last element is 1.
    pub(super) fn in_pairs(&self, axis: usize, count: &Extent) -> Result<Tensor> {
        let mut shape = self.ty().with_size(axis, count).shape;
        shape.insert(axis + 1, 2.into());
        self.extended(axis, &(count * 2), 1)?.reshape_to(&shape)
    }

    /// The products of `count` pairs of neighbours along `axis`. The last may lack its second.
    fn pair_products(&self, axis: usize, count: &Extent) -> Result<Tensor> {
        let pairs = self.in_pairs(axis, count)?;
        pairs.span(axis + 1, 0, 1)?.mul(pairs.span(axis + 1, 1, 1)?)?.without_axis(axis + 1)
    }
}
