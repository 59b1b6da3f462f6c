//! Factoring and substitution over a batch, as opaque ops. Those that use them state the derivatives.

use cranegrad_kernels::linalg::{Real, Triangle};

use crate::error::{Result, error};
use crate::runtime::workers::in_parallel;
use crate::transforms::custom::{Context, CustomOp, Opaque};
use crate::{DType, Element, Tensor};

/// About how many multiply-adds are worth a thread.
const TASK_WORK: usize = 1 << 17;

/// How many columns of a wide right-hand side one task solves for.
const STRIP: usize = 256;

/// Each takes matrices of `f32` or `f64`, with equal batch dims.
#[derive(Clone, Copy)]
pub(super) enum Kernel {
    /// From `a`, what [`Real::factor`] gives: the triangles, the order, and whether that is odd.
    Factor,
    /// From `a`, a matrix whose lower triangle is its Cholesky factor.
    Cholesky,
    /// From `a` and `b`, the solution.
    Substitute(Triangle),
}

impl CustomOp for Kernel {
    fn name(&self) -> &str {
        match self {
            Kernel::Factor => "lu_factor",
            Kernel::Cholesky => "cholesky",
            Kernel::Substitute(_) => "solve_triangular",
        }
    }

    fn opaque(&self, inputs: &[Tensor]) -> Result<Option<Opaque>> {
        // Data on a GPU is copied to the CPU as it is read.
        let declared =
            Opaque::default().output_like(&inputs[inputs.len() - 1]).pure().accepts_cuda();
        let sizes = inputs[0].sizes();
        Ok(Some(match self {
            Kernel::Factor => declared
                .output(DType::I64, &sizes[..sizes.len() - 1])
                .output(DType::I64, &sizes[..sizes.len() - 2]),
            _ => declared,
        }))
    }

    fn forward(&self, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        if inputs[0].dtype() == DType::F32 {
            self.run::<f32>(inputs)
        } else {
            self.run::<f64>(inputs)
        }
    }

    fn save(&self, _: &mut Context, _: &[Tensor], _: &[Tensor]) -> Result<()> {
        Ok(())
    }

    fn backward(&self, _: &Context, _: &[Tensor]) -> Result<Vec<Option<Tensor>>> {
        Err(error!(Gradient, "it has no derivative of its own"))
    }

    fn vmap(&self, inputs: &[Tensor]) -> Result<Option<Vec<Tensor>>> {
        self.call(inputs).map(Some)
    }
}

impl Kernel {
    fn run<T: Real + Element>(self, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        let (start, shape) =
            (inputs[inputs.len() - 1].as_slice::<T>()?, inputs[inputs.len() - 1].shape());
        let (batch, n) = (&shape[..shape.len() - 2], shape[shape.len() - 2]);
        let count = batch.iter().product();
        let is_factored = matches!(self, Kernel::Factor);
        let (mut orders, mut odd) = (
            vec![0; if is_factored { count * n } else { 0 }],
            vec![0_i64; if is_factored { count } else { 0 }],
        );
        let result = Tensor::build::<T>(&shape, |all| {
            all.copy_from_slice(&start);
            if all.is_empty() {
                return Ok(());
            }
            let matrices = all.chunks_mut(all.len() / count);
            match self {
                Kernel::Factor => {
                    let parts = matrices.zip(orders.chunks_mut(n)).zip(&mut odd);
                    in_tasks(parts, n * n * n / 3, |((a, order), odd)| {
                        *odd = T::factor(a, order).into()
                    });
                }
                Kernel::Cholesky => {
                    let outcomes = in_tasks(matrices, n * n * n / 6, |a| T::cholesky(a, n));
                    if let Some((number, Err(minor))) =
                        outcomes.into_iter().enumerate().find(|own| own.1.is_err())
                    {
                        return Err(error!(
                            Argument,
                            "matrix {number} is not positive definite in its first {minor} rows"
                        ));
                    }
                }
                Kernel::Substitute(triangle) => {
                    let (a, width) = (inputs[0].as_slice::<T>()?, shape[shape.len() - 1]);
                    let systems = a.chunks(n * n).zip(matrices);
                    if count == 1 && width > STRIP {
                        systems.for_each(|(a, b)| by_strips(a, triangle, b, n));
                    } else {
                        in_tasks(systems, n * n * width / 2, |(a, b)| {
                            T::substitute(a, triangle, b, n)
                        });
                    }
                }
            }
            Ok(())
        })?;
        Ok(match is_factored {
            true => vec![
                result,
                Tensor::from_vec(orders, &shape[..shape.len() - 1])?,
                Tensor::from_vec(odd, batch)?,
            ],
            false => vec![result],
        })
    }
}

/// `work` of each of `parts`, each of which takes about `cost` multiply-adds.
fn in_tasks<P: Send, R: Send>(
    mut parts: impl Iterator<Item = P>,
    cost: usize,
    work: impl Fn(P) -> R + Sync,
) -> Vec<R> {
    let each = TASK_WORK / (cost + 1024) + 1;
    let tasks = std::iter::from_fn(|| {
        Some(Vec::from_iter(parts.by_ref().take(each))).filter(|task| !task.is_empty())
    });
    in_parallel(tasks, |task| task.into_iter().map(&work).collect::<Vec<_>>())
        .into_iter()
        .flatten()
        .collect()
}

/// Solves for strips of the columns of `b` side by side.
fn by_strips<T: Real>(a: &[T], triangle: Triangle, b: &mut [T], n: usize) {
    let width = b.len() / n;
    let mut strips: Vec<Vec<&mut [T]>> = (0..width.div_ceil(STRIP)).map(|_| Vec::new()).collect();
    for row in b.chunks_mut(width) {
        strips.iter_mut().zip(row.chunks_mut(STRIP)).for_each(|(strip, part)| strip.push(part));
    }
    in_parallel(strips, |rows| {
        let mut packed: Vec<T> = rows.iter().flat_map(|row| row.iter().copied()).collect();
        T::substitute(a, triangle, &mut packed, n);
        let solved = packed.chunks(packed.len() / n);
        rows.into_iter().zip(solved).for_each(|(row, solved)| row.copy_from_slice(solved));
    });
}
