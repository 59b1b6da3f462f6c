//! Tensors of different shapes that lie end to end in one dim.

use cranegrad_ir::Blocks;

use super::create::shape_of;
use crate::error::Result;
use crate::tensor::Tensor;
use crate::tensor::axis;
use crate::tensor::trace::{Size, apply, named, op};

impl Tensor {
    /// A vector of the elements of each of `tensors` in turn, in row-major order and in their common
    /// dtype. Their shapes may differ.
    #[track_caller]
    pub fn cat_flat(tensors: impl IntoIterator<Item = impl Into<Tensor>>) -> Result<Tensor> {
        let tensors: Vec<Tensor> = tensors.into_iter().map(Into::into).collect();
        op("cat_flat", &tensors, || {
            Tensor::cat(tensors.iter().map(|x| x.flatten(0, -1)).collect::<Result<Vec<_>>>()?, 0)
        })
    }

    /// Takes the last dim as consecutive row-major blocks of these `shapes`, and reorders the dims
    /// of each as [`permute`](Tensor::permute) does. The shapes may differ, but not in rank.
    ///
    /// It is a view that strides cannot express. A slice that is one whole block is read where it
    /// lies; for any other reader the compiler makes a copy.
    ///
    /// ```
    /// use cranegrad::Tensor;
    ///
    /// let transposed = Tensor::arange(10)?.permute_blocks([[2, 2], [2, 3]], &[1, 0])?;
    /// assert_eq!(transposed.to_vec::<i64>()?, [0, 2, 1, 3, 4, 7, 5, 8, 6, 9]);
    /// # Ok::<(), cranegrad::Error>(())
    /// ```
    #[track_caller]
    pub fn permute_blocks(
        &self,
        shapes: impl IntoIterator<Item = impl IntoIterator<Item = impl Into<Size>>>,
        dims: &[i64],
    ) -> Result<Tensor> {
        let shapes: Result<_> = shapes.into_iter().map(shape_of).collect();
        named("permute_blocks", [self], || {
            let order = dims.iter().map(|&dim| axis(dim, dims.len())).collect::<Result<_>>()?;
            apply(Blocks { shapes: shapes?, order }.into_op(), &[self])
        })
    }
}
