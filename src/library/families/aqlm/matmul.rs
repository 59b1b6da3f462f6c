//! The matmul of a matrix and the unscaled weight, by the traceable routes.

use cranegrad::custom::{Attributes, Context, CustomOp, Direction, is_opaque_welcome};
use cranegrad::{Result, Tensor};

use super::blocks;
use super::kernel::GemvKernel;
use super::packing::Packing;

pub(super) const NAME: &str = "aqlm_linear";

/// From the input `[rows, in]`, the codes and the codebooks, to `[rows, out]`. It saves only its inputs,
/// so backward decodes the weight again.
#[derive(Clone, Copy)]
pub(super) struct AqlmMatmul {
    pub is_gemv: bool,
    pub packing: Option<Packing>,
}

impl CustomOp for AqlmMatmul {
    fn route(&self, direction: Direction, inputs: &[Tensor]) -> Result<Option<Box<dyn CustomOp>>> {
        let may_switch =
            direction == Direction::Forward && self.is_gemv && is_opaque_welcome(inputs);
        Ok((may_switch && GemvKernel::takes(&inputs[2])?).then(|| Box::new(GemvKernel(*self)) as _))
    }

    fn forward(&self, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        let (input, codes) = (&inputs[0], Packing::undo(self.packing, &inputs[1])?);
        Ok(vec![match self.is_gemv {
            true => blocks::multiply(input, &codes, &inputs[2])?,
            false => input.linear(&blocks::joined(&blocks::decode(&codes, &inputs[2])?)?, None)?,
        }])
    }

    fn backward(&self, context: &Context, grads: &[Tensor]) -> Result<Vec<Option<Tensor>>> {
        let (saved, grad) = (context.saved(), &grads[0]);
        let (input, codebooks) = (&saved[0], &saved[2]);
        let codes = Packing::undo(self.packing, &saved[1])?;
        let blocks = blocks::decode(&codes, codebooks)?;
        let by_input = || grad.matmul(&blocks::joined(&blocks)?);
        let by_codebooks = || {
            let by_weight = grad.transpose(0, 1)?.matmul(input)?;
            blocks::collect(&blocks::cut(&by_weight, &blocks.sizes())?, &codes, codebooks)
        };
        Ok(vec![
            context.needs_grad(0).then(by_input).transpose()?,
            None,
            context.needs_grad(2).then(by_codebooks).transpose()?,
        ])
    }

    fn name(&self) -> &str {
        NAME
    }

    fn attributes(&self) -> Attributes {
        let route = Attributes::default().with("route", if self.is_gemv { "gemv" } else { "gemm" });
        match self.packing {
            Some(Packing(shape)) => route.with("packed", shape.map(|size| size as i64).to_vec()),
            None => route,
        }
    }
}
