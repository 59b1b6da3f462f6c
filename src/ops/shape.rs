//! Views: the same elements under other positions.

use cranegrad_ir::{Condition, Size as Extent};

use super::create::shape_of;
use crate::error::{Result, ensure};
use crate::tensor::Tensor;
use crate::trace::{Size, holds, op};

impl Tensor {
    /// The same elements, in row-major order, in another shape. One size may be -1, to be inferred.
    pub fn reshape(&self, shape: impl IntoIterator<Item = impl Into<Size>>) -> Result<Tensor> {
        let shape = shape_of(shape);
        op("reshape", [self], || {
            let (mut shape, count) = (shape?, self.ty().numel());
            let open: Vec<_> = (0..shape.len()).filter(|&dim| shape[dim] == -1).collect();
            ensure!(open.len() <= 1, Shape, "only one size of {shape:?} can be inferred");
            if let [dim] = open[..] {
                let known: Extent = shape.iter().filter(|size| **size != -1).product();
                let is_determined = holds(Condition::AtMost(1.into(), known.clone()));
                ensure!(is_determined, Shape, "the -1 of {shape:?} cannot be inferred");
                shape[dim] = count.exact_div(&known).unwrap_or_else(|| count.floor_div(known));
            }
            self.reshape_to(&shape)
        })
    }
}
