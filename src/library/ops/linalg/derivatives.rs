//! Solutions, factors and determinants, with derivatives that are made of solutions, and so have any order.

use cranegrad_kernels::linalg::Triangle;

use super::kernels::Kernel;
use crate::Tensor;
use crate::error::Result;
use crate::transforms::custom::{Context, CustomOp};

/// From `a` and `b`, the `x` for which `a x = b`.
#[derive(Clone, Copy)]
pub(super) enum Solve {
    Triangular {
        is_upper: bool,
        is_unit: bool,
    },
    /// Two more inputs are the triangles and the order that [`Kernel::Factor`] gives for `a`, or for its transpose.
    Factored {
        is_transposed: bool,
    },
}

impl Solve {
    pub fn of(self, a: &Tensor, b: &Tensor, factors: &[Tensor]) -> Result<Tensor> {
        Ok(self.call([a, b].into_iter().chain(factors))?.remove(0))
    }

    fn transposed(self) -> Solve {
        match self {
            Solve::Triangular { is_upper, is_unit } => {
                Solve::Triangular { is_upper: !is_upper, is_unit }
            }
            Solve::Factored { is_transposed } => Solve::Factored { is_transposed: !is_transposed },
        }
    }
}

impl CustomOp for Solve {
    fn name(&self) -> &str {
        "solve"
    }

    fn forward(&self, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        let substituted = |a: &Tensor,
                           b: &Tensor,
                           [is_upper, is_unit, is_transposed]: [bool; 3]|
         -> Result<Tensor> {
            Ok(Kernel::Substitute(Triangle { is_upper, is_unit, is_transposed })
                .call([a, b])?
                .remove(0))
        };
        let b = &inputs[1];
        Ok(vec![match *self {
            Solve::Triangular { is_upper, is_unit } => {
                substituted(&inputs[0], b, [is_upper, is_unit, false])?
            }
            Solve::Factored { is_transposed } => {
                let (triangles, order) =
                    (&inputs[2], inputs[3].unsqueeze(-1)?.broadcast_to(b.extents())?);
                let b = if is_transposed { b.gather(-2, &order)? } else { b.clone() };
                let halfway = substituted(triangles, &b, [false, is_transposed, is_transposed])?;
                let x = substituted(triangles, &halfway, [true, !is_transposed, is_transposed])?;
                if is_transposed {
                    x
                } else {
                    x.gather(
                        -2,
                        &inputs[3].argsort(-1, false)?.unsqueeze(-1)?.broadcast_to(x.extents())?,
                    )?
                }
            }
        }])
    }

    fn save(&self, context: &mut Context, inputs: &[Tensor], outputs: &[Tensor]) -> Result<()> {
        [&inputs[0], &outputs[0]]
            .into_iter()
            .chain(&inputs[2..])
            .for_each(|tensor| context.save(tensor));
        Ok(())
    }

    fn backward(&self, context: &Context, grads: &[Tensor]) -> Result<Vec<Option<Tensor>>> {
        let (a, x, factors) = (&context.saved()[0], &context.saved()[1], &context.saved()[2..]);
        let of_b = self.transposed().of(&transposed(a)?, &grads[0], factors)?;
        let of_a = || {
            let whole = of_b.neg()?.matmul(&transposed(x)?)?;
            match *self {
                Solve::Triangular { is_upper: true, is_unit } => whole.triu(is_unit.into()),
                Solve::Triangular { is_unit, .. } => whole.tril(-i64::from(is_unit)),
                Solve::Factored { .. } => Ok(whole),
            }
        };
        let mut gradients = vec![context.needs_grad(0).then(of_a).transpose()?, Some(of_b)];
        gradients.resize(2 + factors.len(), None);
        Ok(gradients)
    }
}

/// The lower factor. Its gradient is for changes that keep the matrix symmetric.
pub(super) struct Cholesky;

impl CustomOp for Cholesky {
    fn name(&self) -> &str {
        "cholesky"
    }

    fn forward(&self, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        Ok(vec![Kernel::Cholesky.call(inputs)?[0].tril(0)?])
    }

    fn save(&self, context: &mut Context, _: &[Tensor], outputs: &[Tensor]) -> Result<()> {
        context.save(&outputs[0]);
        Ok(())
    }

    fn backward(&self, context: &Context, grads: &[Tensor]) -> Result<Vec<Option<Tensor>>> {
        let upper = transposed(&context.saved()[0])?;
        let product = upper.matmul(&grads[0])?;
        let symmetric = product.tril(0)?.add(transposed(&product.tril(-1)?)?)?.mul(0.5)?;
        let solved =
            |b: &Tensor| Solve::Triangular { is_upper: true, is_unit: false }.of(&upper, b, &[]);
        Ok(vec![Some(solved(&transposed(&solved(&symmetric)?)?)?)])
    }
}

/// From `a` and its factors, the logarithm of the magnitude of its determinant.
pub(super) struct LogDeterminant;

impl CustomOp for LogDeterminant {
    fn name(&self) -> &str {
        "slogdet"
    }

    fn forward(&self, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        let pivots = inputs[1].diagonal(0, -2, -1)?;
        let log = pivots.abs()?.log()?.sum(&[-1], false)?;
        Ok(vec![log.masked_fill(&pivots.eq(0)?.any(&[-1], false)?, f64::NEG_INFINITY)?])
    }

    fn backward(&self, context: &Context, grads: &[Tensor]) -> Result<Vec<Option<Tensor>>> {
        let (a, factors) = (&context.saved()[0], &context.saved()[1..]);
        let inverse = Solve::Factored { is_transposed: true }.of(
            &transposed(a)?,
            &a.identities()?,
            factors,
        )?;
        Ok(vec![Some(inverse.mul(grads[0].unsqueeze(-1)?.unsqueeze(-1)?)?), None, None])
    }
}

pub(super) fn transposed(x: &Tensor) -> Result<Tensor> {
    x.transpose(-2, -1)
}
