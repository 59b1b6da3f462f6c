//! Factoring and substitution, by `faer`. Each call takes one row-major square matrix, and one thread.

use faer::dyn_stack::{MemBuffer, MemStack};
use faer::linalg::cholesky::llt::factor::{self as llt, LltError};
use faer::linalg::lu::partial_pivoting::factor as lu;
use faer::linalg::triangular_solve as solve;
use faer::{MatMut, MatRef, Par};

/// The part of a matrix that a substitution reads.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Triangle {
    /// Whether it is the part above the diagonal, after any transposing.
    pub is_upper: bool,
    /// Whether the diagonal is taken to be ones.
    pub is_unit: bool,
    /// Whether the matrix is taken as its transpose.
    pub is_transposed: bool,
}

/// A float whose matrices can be factored. The methods are not generic, so they are compiled here, optimised.
pub trait Real: Copy + Send + Sync {
    /// Factors `a` as `L U P`, with ones on the diagonal of `U`, and leaves both triangles in it. Row `i` of
    /// `P x` is row `order[i]` of `x`. Gives whether `P` is odd. After a pivot of 0, the rest is not finite.
    fn factor(a: &mut [Self], order: &mut [i64]) -> bool;

    /// Replaces the lower triangle of `a`, which has `n` rows, with its Cholesky factor. The error is the
    /// order of the first leading minor that is not positive.
    fn cholesky(a: &mut [Self], n: usize) -> Result<(), usize>;

    /// Replaces `b`, which has `n` rows, with the solution of `a x = b`.
    fn substitute(a: &[Self], triangle: Triangle, b: &mut [Self], n: usize);
}

macro_rules! real {
    ($($float:ty),*) => {$(
        impl Real for $float {
            fn factor(a: &mut [Self], order: &mut [i64]) -> bool {
                let n = order.len();
                let (mut rows, mut inverse) = (vec![0_usize; n], vec![0_usize; n]);
                let scratch = lu::lu_in_place_scratch::<usize, Self>(n, n, Par::Seq, Default::default());
                // `faer` is fastest by columns, so it factors the transpose.
                let transposed = MatMut::from_column_major_slice_mut(a, n, n);
                let mut scratch = MemBuffer::new(scratch);
                let (info, _) = lu::lu_in_place(transposed, &mut rows, &mut inverse, Par::Seq, MemStack::new(&mut scratch), Default::default());
                order.iter_mut().zip(rows).for_each(|(entry, row)| *entry = row as i64);
                info.transposition_count % 2 == 1
            }

            fn cholesky(a: &mut [Self], n: usize) -> Result<(), usize> {
                let mut scratch = MemBuffer::new(llt::cholesky_in_place_scratch::<Self>(n, Par::Seq, Default::default()));
                let a = MatMut::from_row_major_slice_mut(a, n, n);
                match llt::cholesky_in_place(a, Default::default(), Par::Seq, MemStack::new(&mut scratch), Default::default()) {
                    Ok(_) => Ok(()),
                    Err(LltError::NonPositivePivot { index }) => Err(index + 1),
                }
            }

            fn substitute(a: &[Self], triangle: Triangle, b: &mut [Self], n: usize) {
                let a = MatRef::from_row_major_slice(a, n, n);
                let a = if triangle.is_transposed { a.transpose() } else { a };
                let columns = b.len() / n.max(1);
                let b = MatMut::from_row_major_slice_mut(b, n, columns);
                match (triangle.is_upper, triangle.is_unit) {
                    (false, false) => solve::solve_lower_triangular_in_place(a, b, Par::Seq),
                    (false, true) => solve::solve_unit_lower_triangular_in_place(a, b, Par::Seq),
                    (true, false) => solve::solve_upper_triangular_in_place(a, b, Par::Seq),
                    (true, true) => solve::solve_unit_upper_triangular_in_place(a, b, Par::Seq),
                }
            }
        }
    )*};
}

real!(f32, f64);
