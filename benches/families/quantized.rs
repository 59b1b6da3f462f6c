//! The 8-bit product, beside the `f32` one.

use cranegrad::quantized::{self, Requantization};
use cranegrad::{DType, Generator, Result, Tensor, eval, jit};

use crate::race::{Outcome, Row, race, timed};

const SIZE: usize = 1024;
const SHIFT: i32 = -11;

pub fn matmul() -> Outcome {
    let random = Generator::new(0)?;
    let bytes = || -> Result<_> {
        random.uniform([SIZE, SIZE], DType::F32)?.mul(256)?.floor()?.sub(128)?.to(DType::I8)
    };
    let (a, b) = (bytes()?, bytes()?);
    let floats = (a.to(DType::F32)?, b.to(DType::F32)?);
    eval(&floats)?;
    let ours = jit(|(a, b): (&Tensor, &Tensor)| {
        quantized::matmul(a, 3, b, -5, None, &Requantization::new(1 << 30, SHIFT, 1), false)
    });
    let dense = jit(|(a, b): &(Tensor, Tensor)| a.matmul(b));

    // No sum is near 2^53, so a product in `f64` is exact.
    let sums = a.to(DType::F64)?.sub(3)?.matmul(&b.to(DType::F64)?.add(5)?)?.to(DType::F32)?;
    let want = sums.mul(2_f64.powi(SHIFT - 1))?.round()?.add(1)?.clamp(-128, 127)?.to(DType::I8)?;
    let is_exact = ours.call((&a, &b))?.to_vec::<i8>()? == want.to_vec::<i8>()?;
    is_exact.then_some(()).ok_or("the product is not exact")?;
    Ok(Row {
        case: format!("`quantized::matmul` of `i8`, {SIZE} cubed, checked to be exact"),
        baseline: "our f32 product",
        times: race(timed(|| ours.call((&a, &b))), timed(|| dense.call(&floats)))?,
    })
}
