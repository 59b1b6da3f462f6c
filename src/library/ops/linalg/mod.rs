//! Dense linear algebra on square matrices, with any batch dims. This needs the feature `linalg`.
//!
//! The factoring is done by opaque ops, on the CPU. Tensors on a GPU are copied there and back.

mod derivatives;
mod kernels;

use cranegrad_ir::Size as Extent;
use derivatives::{Cholesky, LogDeterminant, Solve, transposed};
use kernels::Kernel;

use super::broadcast::{agree, common_shape, equal};
use super::promote::same_dtype;
use crate::error::{Result, ensure};
use crate::tensor::Tensor;
use crate::tensor::trace::op;
use crate::transforms::custom::CustomOp;

impl Tensor {
    /// The lower triangular `L` for which `self = L Lᵀ`, or with `upper`, its transpose. It reads only that
    /// triangle, and its gradient is symmetric. A matrix that is not positive definite is an error.
    #[track_caller]
    pub fn cholesky(&self, upper: bool) -> Result<Tensor> {
        op("cholesky", [self], || {
            let turned = |x: &Tensor| if upper { transposed(x) } else { Ok(x.clone()) };
            self.as_square()?.in_wide_float(|a| turned(&Cholesky.call([turned(a)?])?[0]))
        })
    }

    /// The `x` for which `self · x = other`. Batch dims broadcast. `other` is a vector for each matrix if it
    /// has rank 1, or this tensor's shape without the last dim. A singular matrix is an error.
    ///
    /// ```
    /// use cranegrad::Tensor;
    ///
    /// let a = Tensor::from_slice(&[0.0, 2.0, 4.0, 0.0], [2, 2])?;
    /// assert_eq!(a.solve(&Tensor::from_slice(&[6.0, 8.0], [2])?)?.to_vec::<f64>()?, [2.0, 3.0]);
    /// # Ok::<(), cranegrad::Error>(())
    /// ```
    #[track_caller]
    pub fn solve(&self, other: &Tensor) -> Result<Tensor> {
        op("solve", [self, other], || {
            let a = self.as_square()?;
            let is_like_rows = other.rank() + 1 == a.rank()
                && other.extents().iter().zip(a.extents()).all(|(a, b)| equal(a, b));
            if other.rank() == 1 || is_like_rows {
                return a.general_solution(&other.unsqueeze(-1)?)?.select(-1, 0);
            }
            a.general_solution(other)
        })
    }

    /// The `x` for which `self · x = other`, or unless `left`, `x · self = other`. It reads only the `upper`
    /// triangle or the lower, and with `unitriangular` takes the diagonal to be ones. Batch dims broadcast.
    #[track_caller]
    pub fn solve_triangular(
        &self,
        other: &Tensor,
        upper: bool,
        left: bool,
        unitriangular: bool,
    ) -> Result<Tensor> {
        op("solve_triangular", [self, other], || {
            let (a, method) = (
                self.as_square()?,
                Solve::Triangular { is_upper: upper == left, is_unit: unitriangular },
            );
            ensure!(other.rank() >= 2, Shape, "the right-hand side must have rank 2 or more");
            let turned = |x: &Tensor| if left { Ok(x.clone()) } else { transposed(x) };
            same_dtype(&a, other)?;
            turned(&a)?
                .in_wide_float(|a| turned(&a.solution(&turned(other)?.widened()?, method, &[])?))
        })
    }

    /// The inverse of each matrix. A singular one is an error.
    #[track_caller]
    pub fn inv(&self) -> Result<Tensor> {
        op("inv", [self], || self.as_square().and_then(|a| a.general_solution(&a.identities()?)))
    }

    /// The sign of each matrix's determinant, and the logarithm of its magnitude: 0 and `-inf` if it is singular.
    #[track_caller]
    pub fn slogdet(&self) -> Result<(Tensor, Tensor)> {
        op("slogdet", [self], || {
            ensure!(
                self.dtype().is_float(),
                DType,
                "the dtype must be a float, not {}",
                self.dtype()
            );
            let a = self.as_square()?.widened()?;
            let factors = Kernel::Factor.call([a.detach()?])?;
            let log = LogDeterminant.call([&a, &factors[0], &factors[1]])?.remove(0);
            let swaps =
                factors[0].diagonal(0, -2, -1)?.lt(0)?.sum(&[-1], false)?.add(&factors[2])?;
            let sign = swaps.bitwise_and(1)?.mul(-2)?.add(1)?.to(self.dtype())?;
            let sign =
                log.isnan()?.choose(f64::NAN, sign.masked_fill(&log.eq(f64::NEG_INFINITY)?, 0)?)?;
            Ok((sign, log.to(self.dtype())?))
        })
    }

    /// This tensor, with one name for the sizes of its last two dims.
    fn as_square(&self) -> Result<Tensor> {
        let is_square = matches!(self.extents(), [.., rows, columns] if agree(rows, columns)?);
        ensure!(is_square, Shape, "the last two dims must be those of a square matrix");
        self.reshape_to(
            &self.ty().with_size(self.rank() - 1, &self.extents()[self.rank() - 2]).shape,
        )
    }

    /// Identity matrices in the place of these.
    fn identities(&self) -> Result<Tensor> {
        Tensor::eye(self.size(-1)?, self.dtype())?.broadcast_to(self.extents())
    }

    fn general_solution(&self, b: &Tensor) -> Result<Tensor> {
        same_dtype(self, b)?;
        self.in_wide_float(|a| {
            let factors = Kernel::Factor.call([a.detach()?])?;
            let order = factors[1]
                .ensure(&factors[0].diagonal(0, -2, -1)?.ne(0)?, "a matrix is singular")?;
            a.solution(
                &b.widened()?,
                Solve::Factored { is_transposed: false },
                &[factors[0].clone(), order],
            )
        })
    }

    /// Applies `method` to these matrices, `b`, and the matrices' `factors`, with their batch dims broadcast.
    fn solution(&self, b: &Tensor, method: Solve, factors: &[Tensor]) -> Result<Tensor> {
        ensure!(b.rank() >= 2, Shape, "the right-hand side has rank 0");
        let ((own, square), (theirs, sides)) =
            (self.extents().split_at(self.rank() - 2), b.extents().split_at(b.rank() - 2));
        let (rows, columns) = (&square[0], &sides[1]);
        ensure!(
            agree(rows, &sides[0])?,
            Shape,
            "there are {rows} equations, but {} right-hand sides",
            sides[0]
        );
        let batch = common_shape(own, theirs)?;
        let b = b.broadcast_to(&[&batch[..], &[rows.clone(), columns.clone()]].concat())?;
        if own.is_empty() && !batch.is_empty() {
            // One matrix serves them all, so they become columns.
            let count: Extent = batch.iter().product();
            let wide =
                b.reshape_to(&[count.clone(), rows.clone(), columns.clone()])?.transpose(0, 1)?;
            let solved = method.of(self, &wide.flatten(1, 2)?, factors)?;
            return solved.reshape_to(wide.extents())?.transpose(0, 1)?.reshape_to(b.extents());
        }
        let batched =
            |x: &Tensor| x.broadcast_to(&[&batch[..], &x.extents()[own.len()..]].concat());
        method.of(&batched(self)?, &b, &factors.iter().map(batched).collect::<Result<Vec<_>>>()?)
    }
}
