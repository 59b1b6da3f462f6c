//! The matmul by the CPU's kernels, for `f32` and blocks of one row.

use cranegrad::custom::{Attributes, Context, CustomOp, Opaque};
use cranegrad::{DType, Result, Tensor};

use super::fetched::{self, GROUP};
use super::look_up::ENTRIES;
use super::matmul::AqlmMatmul;
use super::packing::{Codes, Packing};
use super::tabulated::Tabulated;

/// The forward of an [`AqlmMatmul`].
pub(super) struct GemvKernel(pub AqlmMatmul);

impl GemvKernel {
    pub fn takes(codebooks: &Tensor) -> Result<bool> {
        Ok(codebooks.dtype() == DType::F32
            && codebooks.size(2)? == 1
            && (codebooks.size(1)? == ENTRIES || codebooks.size(3)? == GROUP))
    }
}

impl CustomOp for GemvKernel {
    fn opaque(&self, inputs: &[Tensor]) -> Result<Option<Opaque>> {
        let outputs = match self.0.packing {
            Some(Packing([outputs, ..])) => outputs.into(),
            None => inputs[1].size(0)?,
        };
        // SAFETY: the kernel only reads its inputs.
        let declared = unsafe { Opaque::default().borrowing(self) };
        Ok(Some(declared.output(DType::F32, [inputs[0].size(0)?, outputs]).pure()))
    }

    fn forward(&self, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        let (input, codebooks) = (inputs[0].as_slice::<f32>()?, inputs[2].as_slice::<f32>()?);
        let rows = inputs[0].shape()[0];
        let (entries, group) = (inputs[2].shape()[1], inputs[2].shape()[3]);
        let (codes, packing) = (&inputs[1], self.0.packing);
        let outputs = packing.unwrap_or_else(|| Packing::of(codes)).0[0];
        let by_rows = |multiply: &dyn Fn(&[f32], &mut [f32])| {
            Tensor::build([rows, outputs], |sums: &mut [f32]| {
                if !(sums.is_empty() || input.is_empty()) {
                    let rows = input.chunks(input.len() / rows).zip(sums.chunks_mut(outputs));
                    rows.for_each(|(row, sums)| multiply(row, sums));
                }
                Ok(())
            })
        };
        Ok(vec![if entries == ENTRIES {
            let kernel = Tabulated::new(Codes::new(codes, packing)?, &codebooks, group);
            by_rows(&|row, sums| kernel.multiply(row, sums))?
        } else if entries < ENTRIES {
            let codes = Codes::<i8>::new(codes, packing)?;
            by_rows(&|row, sums| fetched::multiply(&codes, &codebooks, entries, row, sums))?
        } else {
            let codes = Codes::<i16>::new(codes, packing)?;
            by_rows(&|row, sums| fetched::multiply(&codes, &codebooks, entries, row, sums))?
        }])
    }

    fn backward(&self, context: &Context, grads: &[Tensor]) -> Result<Vec<Option<Tensor>>> {
        self.0.backward(context, grads)
    }

    fn name(&self) -> &str {
        "aqlm_kernel"
    }

    fn attributes(&self) -> Attributes {
        self.0.attributes()
    }
}
