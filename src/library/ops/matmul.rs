//! Matrix multiplication.

use cranegrad_ir::{Op, Shape, Size as Extent};

use super::broadcast::{common_shape, equal};
use super::promote::same_dtype;
use crate::error::{Result, ensure, error};
use crate::tensor::Tensor;
use crate::tensor::trace::{apply, op};

impl Tensor {
    /// The matrix product over the last two dims. The leading dims broadcast, and the dtypes must
    /// be the same. A vector counts as a row on the left and as a column on the right.
    pub fn matmul(&self, other: &Tensor) -> Result<Tensor> {
        op("matmul", [self, other], || {
            same_dtype(self, other)?;
            match (self.rank(), other.rank()) {
                (0, _) | (_, 0) => Err(error!(Shape, "an operand has rank 0")),
                (rank, 1) => self.matmul(&other.with_new_axis(1)?)?.without_axis(rank - 1),
                (_, 2) => self.rows_times(other),
                (1, rank) => self.with_new_axis(0)?.matmul(other)?.without_axis(rank - 2),
                _ => self.batched_matmul(other),
            }
        })
    }

    /// `self · weightᵀ + bias`, where `weight` is `[out, in]` and the last dim of `self` is `in`.
    pub fn linear(&self, weight: &Tensor, bias: Option<&Tensor>) -> Result<Tensor> {
        op("linear", [self, weight].into_iter().chain(bias), || {
            ensure!(weight.rank() <= 2, Shape, "the weight must be a matrix or a vector");
            let transposed = weight.transpose(0, -1)?;
            let Some(bias) = bias else { return self.matmul(&transposed) };
            same_dtype(self, weight).and(same_dtype(self, bias))?;
            let product = self.widened()?.matmul(&transposed.widened()?)?;
            product.add(bias.widened()?.broadcast_to(product.extents())?)?.to(self.dtype())
        })
    }

    /// The matrix of `self[i] * other[j]`, of two vectors.
    pub fn outer(&self, other: &Tensor) -> Result<Tensor> {
        op("outer", [self, other], || {
            ensure!(self.rank() == 1 && other.rank() == 1, Shape, "both must be vectors");
            self.with_new_axis(1)?.mul(other)
        })
    }

    /// One large matmul in place of a batch, which also sums the gradient of `matrix` for free.
    fn rows_times(&self, matrix: &Tensor) -> Result<Tensor> {
        let (leading, inner) = self.extents().split_at(self.rank() - 1);
        let rows = self.reshape_to(&[leading.iter().product(), inner[0].clone()])?;
        rows.batched_matmul(matrix)?.reshape_to(&[leading, &matrix.extents()[1..]].concat())
    }

    fn batched_matmul(&self, other: &Tensor) -> Result<Tensor> {
        let (left_batch, left) = self.extents().split_at(self.rank() - 2);
        let (right_batch, right) = other.extents().split_at(other.rank() - 2);
        let ([m, k], [right_k, n]) = ([&left[0], &left[1]], [&right[0], &right[1]]);
        ensure!(equal(k, right_k), Shape, "the inner sizes {k} and {right_k} differ");
        let batch = common_shape(left_batch, right_batch)?;
        let batch_of =
            |matrix: [&Extent; 2]| batch.iter().chain(matrix).cloned().collect::<Shape>();
        // A static inner size is the better name for both.
        let k = if k.as_const().is_some() { k } else { right_k };
        let left = self.broadcast_to(&batch_of([m, k]))?;
        apply(Op::Matmul, &[&left, &other.broadcast_to(&batch_of([k, n]))?])
    }
}
