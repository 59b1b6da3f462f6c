//! Reordering the column blocks of pooled embeddings.

use cranegrad::custom::{Attributes, Context, CustomOp, named};
use cranegrad::{Result, Size, Tensor};

use super::{require, sizes};

const NAME: &str = "permute_pooled_embs";

/// Cuts the matrix `input` into blocks of columns with these `widths`, and joins them again so that
/// block `j` of the result is block `order[j]`.
pub fn permute_pooled_embs(
    input: &Tensor,
    widths: impl IntoIterator<Item = impl Into<Size>>,
    order: &[usize],
) -> Result<Tensor> {
    named(NAME, [input], || {
        let widths = sizes(widths);
        require!(input.rank() == 2, Shape, "the input must be a matrix");
        let mut sorted = order.to_vec();
        sorted.sort_unstable();
        let count = widths.len();
        let is_permutation = sorted.into_iter().eq(0..count);
        require!(is_permutation, Argument, "{order:?} is no permutation of {count} blocks");
        Ok(Permute { widths, order: order.into() }.call([input])?.remove(0))
    })
}

struct Permute {
    widths: Vec<Size>,
    order: Vec<usize>,
}

impl CustomOp for Permute {
    fn forward(&self, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        let blocks = inputs[0].split(&self.widths, 1)?;
        Ok(vec![match &self.order[..] {
            [] => inputs[0].clone(),
            order => Tensor::cat(order.iter().map(|&block| &blocks[block]), 1)?,
        }])
    }

    fn save(&self, context: &mut Context, _: &[Tensor], _: &[Tensor]) -> Result<()> {
        context.save_shape(self.order.iter().map(|&block| &self.widths[block]));
        Ok(())
    }

    fn backward(&self, context: &Context, grads: &[Tensor]) -> Result<Vec<Option<Tensor>>> {
        let mut inverse: Vec<_> = (0..self.order.len()).collect();
        inverse.sort_unstable_by_key(|&position| self.order[position]);
        Ok(vec![Some(permute_pooled_embs(&grads[0], &context.shapes()[0], &inverse)?)])
    }

    fn name(&self) -> &str {
        NAME
    }

    fn attributes(&self) -> Attributes {
        let order: Vec<_> = self.order.iter().map(|&block| block as i64).collect();
        Attributes::default().with("order", order)
    }
}
