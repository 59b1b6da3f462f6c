//! The exact sums of an 8-bit matmul, by either of two routes.
//!
//! Neither route has a broadcasting rule of its own. The traceable one leaves it to `matmul`, and
//! the kernel is handed a table of which matrices to multiply, which an `add` has broadcast.

use cranegrad::custom::{Context, CustomOp, Opaque, is_opaque_welcome};
use cranegrad::{DType, Result, Size, Tensor};

use super::kernel;
use super::tile::I32_DEPTH;

/// `(left - zero) · (right - zero) + bias`, computed exactly and then rounded to `f32`. The operands
/// are `[.., M, K]` and `[.., K, N]` of one 8-bit dtype; the zero points and the bias are `i32`.
pub fn sums(
    [left, right]: [&Tensor; 2],
    zero_points: [&Tensor; 2],
    bias: Option<&Tensor>,
) -> Result<Tensor> {
    let zeros = Tensor::zeros([right.size(-1)?], DType::I32)?;
    let bias = bias.unwrap_or(&zeros);
    if is_opaque_welcome([left, right, bias]) {
        let pairing = pairing(left, right)?;
        let inputs = [left, right, zero_points[0], zero_points[1], bias, &pairing];
        return Ok(Int8Matmul.call(inputs)?.remove(0));
    }
    let dtype = if left.size(-1)? <= I32_DEPTH { DType::I32 } else { DType::I64 };
    let centred = |x: &Tensor, zero_point| x.to(dtype)?.sub(zero_point);
    let product = centred(left, zero_points[0])?.matmul(&centred(right, zero_points[1])?)?;
    product.to(DType::I64)?.add(bias)?.to(DType::F32)
}

/// For each matrix of the result, `l * (the number of right matrices) + r`, if it is the matmul of
/// the left matrix `l` and the right matrix `r`.
fn pairing(left: &Tensor, right: &Tensor) -> Result<Tensor> {
    let numbered = |x: &Tensor| {
        let batch = &x.sizes()[..x.rank() - 2];
        Tensor::arange(batch.iter().product::<Size>())?.reshape(batch)
    };
    let (left, right) = (numbered(left)?, numbered(right)?);
    left.mul(right.numel().to_tensor()?)?.add(right)
}

/// Takes the two operands, their zero points, the bias and the [`pairing`].
struct Int8Matmul;

impl CustomOp for Int8Matmul {
    fn opaque(&self, inputs: &[Tensor]) -> Result<Option<Opaque>> {
        let shape = [inputs[5].sizes(), vec![inputs[0].size(-2)?, inputs[1].size(-1)?]].concat();
        // SAFETY: the kernel only reads its inputs.
        let declared = unsafe { Opaque::default().borrowing(self) }.output(DType::F32, shape);
        Ok(Some(declared.strided_input(0).strided_input(1).pure()))
    }

    fn forward(&self, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        let run =
            if inputs[0].dtype() == DType::U8 { kernel::run::<u8> } else { kernel::run::<i8> };
        let zero_points = [inputs[2].item::<i32>()? as i16, inputs[3].item::<i32>()? as i16];
        Ok(vec![run([&inputs[0], &inputs[1]], zero_points, &inputs[4].as_slice()?, &inputs[5])?])
    }

    fn backward(&self, context: &Context, _: &[Tensor]) -> Result<Vec<Option<Tensor>>> {
        // Integers have no gradient.
        Ok(vec![None; context.saved().len()])
    }
}
