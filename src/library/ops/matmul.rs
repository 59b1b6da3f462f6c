//! Matrix multiplication.

use cranegrad_ir::{Composite, DType, Op, Shape, Size as Extent};

use super::autocast::layer_op;
use super::broadcast::{agree, common_shape};
use super::dims::as_dims;
use super::promote::same_dtype;
use crate::error::{Result, ensure, error};
use crate::tensor::Tensor;
use crate::tensor::trace::{apply, op};

impl Tensor {
    /// The matrix product over the last two dims. The leading dims broadcast, and the dtypes must
    /// be the same. A vector counts as a row on the left and as a column on the right.
    #[track_caller]
    pub fn matmul(&self, other: &Tensor) -> Result<Tensor> {
        layer_op("matmul", (self, other, None), |x, other, _| {
            same_dtype(x, other)?;
            match (x.rank(), other.rank()) {
                (0, _) | (_, 0) => Err(error!(Shape, "an operand has rank 0")),
                (rank, 1) => x.matmul(&other.with_new_axis(1)?)?.without_axis(rank - 1),
                (_, 2) => x.rows_times(other),
                (1, rank) => x.with_new_axis(0)?.matmul(other)?.without_axis(rank - 2),
                _ => x.batched_matmul(other),
            }
        })
    }

    /// `self · weightᵀ + bias`, where `weight` is `[out, in]` and the last dim of `self` is `in`.
    #[track_caller]
    pub fn linear(&self, weight: &Tensor, bias: Option<&Tensor>) -> Result<Tensor> {
        layer_op("linear", (self, weight, bias), |x, weight, bias| {
            ensure!(weight.rank() <= 2, Shape, "the weight must be a matrix or a vector");
            let transposed = weight.transpose(0, -1)?;
            let Some(bias) = bias else { return x.matmul(&transposed) };
            same_dtype(x, weight).and(same_dtype(x, bias))?;
            let product = x.widened()?.matmul(&transposed.widened()?)?;
            product.add(bias.widened()?.broadcast_to(product.extents())?)?.to(x.dtype())
        })
    }

    /// [`linear`](Tensor::linear) with a weight that is `levels` times `scales`, and is never stored as floats
    /// on the CPU. [`quantized::Linear`](crate::quantized::Linear) makes and holds such a weight.
    ///
    /// The levels are `i8[out, in]`. Or they are `u8[out, in / 2]`, where each byte is two levels from -8 to 7
    /// in two's complement, the first in its low half. The scales are `[out, groups]` of any float dtype,
    /// and each is the factor of `in / groups` consecutive levels.
    #[track_caller]
    pub fn quantized_linear(
        &self,
        levels: &Tensor,
        scales: &Tensor,
        bias: Option<&Tensor>,
    ) -> Result<Tensor> {
        op("quantized_linear", [self, levels, scales].into_iter().chain(bias), || {
            ensure!(self.rank() > 0, Shape, "the input has rank 0");
            ensure!(
                levels.rank() == 2 && scales.rank() == 2,
                Shape,
                "the levels and the scales must be matrices"
            );
            ensure!(
                matches!(levels.dtype(), DType::I8 | DType::U8),
                DType,
                "the levels must be i8 or u8"
            );
            ensure!(scales.dtype().is_float(), DType, "the scales must be floats");
            bias.map(|bias| same_dtype(self, bias)).transpose()?;
            let (leading, inner) = self.extents().split_at(self.rank() - 1);
            let per_element = if levels.dtype() == DType::U8 { 2 } else { 1 };
            let width = |levels: &Tensor| &levels.extents()[1] * per_element;
            let inputs = width(levels);
            ensure!(
                agree(&inner[0], &inputs)?,
                Shape,
                "the weight is for {inputs} inputs, not {}",
                inner[0]
            );
            // Dynamic sizes seldom show that they make equal groups, and are then fixed.
            let has_groups = inputs.exact_div(&scales.extents()[1]).is_some();
            let with_known_width = |x: &Tensor| match has_groups {
                true => Ok(x.clone()),
                false => x.reshape_to(&[x.extents()[0].clone(), x.size(1)?.get().into()]),
            };
            let (levels, mut scales) = (&with_known_width(levels)?, with_known_width(scales)?);
            if agree(&levels.extents()[0], &scales.extents()[0])? {
                scales = scales
                    .reshape_to(&[levels.extents()[0].clone(), scales.extents()[1].clone()])?;
            }
            let inputs = width(levels);
            self.in_wide_float(|x| {
                let rows = x.reshape_to(&[leading.iter().product(), inputs.clone()])?;
                let linear = Composite::QuantizedLinear { is_gradient: false };
                let product = apply(linear.into_op(), &[&rows, levels, &scales.to(x.dtype())?])?;
                let product = product.reshape_to(&[leading, &levels.extents()[..1]].concat())?;
                let Some(bias) = bias else { return Ok(product) };
                product.add(bias.widened()?.broadcast_to(product.extents())?)
            })
        })
    }

    /// The matrix of `self[i] * other[j]`, of two vectors.
    #[track_caller]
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
        ensure!(agree(k, right_k)?, Shape, "the inner sizes {k} and {right_k} differ");
        let batch = common_shape(left_batch, right_batch)?;
        let batch_of =
            |matrix: [&Extent; 2]| batch.iter().chain(matrix).cloned().collect::<Shape>();
        // A static inner size is the better name for both.
        let k = if k.as_const().is_some() { k } else { right_k };
        // The gradient of an operand that a batch shares would be computed for each member, and then summed.
        let is_short = |len: &Extent| matches!((len.as_const(), k.as_const()), (Some(len), Some(k)) if len < k);
        let shared_by = |own: &[Extent]| -> Vec<usize> {
            let size = |dim: usize| (dim + own.len()).checked_sub(batch.len()).map(|dim| &own[dim]);
            (0..batch.len())
                .filter(|&dim| batch[dim] != 1 && size(dim).is_none_or(|size| *size == 1))
                .collect()
        };
        let (left_shared, right_shared) = (shared_by(left_batch), shared_by(right_batch));
        if is_short(m) && !right_shared.is_empty() {
            return self.broadcast_to(&batch_of([m, k]))?.joined_rows_times(other, &right_shared);
        }
        if is_short(n) && !left_shared.is_empty() {
            let columns = other.broadcast_to(&batch_of([k, n]))?.transpose(-2, -1)?;
            return columns
                .joined_rows_times(&self.transpose(-2, -1)?, &left_shared)?
                .transpose(-2, -1);
        }
        let left = self.broadcast_to(&batch_of([m, k]))?;
        apply(Op::Matmul, &[&left, &other.broadcast_to(&batch_of([k, n]))?])
    }

    /// The product with `other`, which is the same along these batch `dims`. They join the rows.
    fn joined_rows_times(&self, other: &Tensor, dims: &[usize]) -> Result<Tensor> {
        let (rank, extents) = (self.rank(), self.extents());
        let kept: Vec<_> = (0..rank - 2).filter(|dim| !dims.contains(dim)).collect();
        let order = [&kept, dims, &[rank - 2, rank - 1]].concat();
        let mut shape: Shape = order.iter().map(|&dim| extents[dim].clone()).collect();
        let (batch, rest) = shape.split_at(kept.len());
        let matrix = [rest[..rest.len() - 1].iter().product(), extents[rank - 1].clone()];
        let rows = self.permute(&as_dims(&order))?.reshape_to(&[batch, &matrix].concat())?;

        let lined_up = [&vec![1.into(); rank - other.rank()], other.extents()].concat();
        let without_dims: Shape =
            kept.iter().chain(&[rank - 2, rank - 1]).map(|&dim| lined_up[dim].clone()).collect();
        let product = rows.batched_matmul(&other.reshape_to(&without_dims)?)?;
        shape[rank - 1] = lined_up[rank - 1].clone();
        product.reshape_to(&shape)?.unpermuted(&order)
    }
}
