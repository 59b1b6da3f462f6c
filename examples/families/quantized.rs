//! Trains a linear map through fake quantisation. The last loss is that of the real 8-bit product.

use cranegrad::quantized::{self, Grid, Requantization};
use cranegrad::{DType, Generator, Result, Tensor, jit, value_and_grad};

pub fn train() -> Result<Vec<f32>> {
    let random = Generator::new(0)?;
    let matrix = || random.normal([16, 4], DType::F32)?.mul(0.25);
    let (truth, weight) = (matrix()?, matrix()?);
    let [x_grid, weight_grid, out_grid] =
        [32.0, 128.0, 32.0].map(|steps| Grid::new(1.0 / steps, 0));
    let step = jit(|weight: &Tensor| {
        let x = random.normal([128, 16], DType::F32)?;
        let (loss, grad) = value_and_grad(weight, |weight| {
            let y = quantized::fake_matmul(
                &x,
                &x_grid,
                weight,
                &weight_grid,
                &out_grid,
                false,
                DType::I8,
            )?;
            y.mse_loss(&x.matmul(&truth)?)
        })?;
        weight.sub_(grad.mul(0.2)?).map(|_| loss)
    });
    let mut losses: Vec<_> = (0..100).map(|_| step.call(&weight)?.item()).collect::<Result<_>>()?;

    let x = random.normal([128, 16], DType::F32)?;
    let a = quantized::quantize(&x, &x_grid, DType::I8)?;
    let b = quantized::quantize(&weight, &weight_grid, DType::I8)?;
    // The three scales make the factor 1/128, which is 2^30 * 2^(-6 - 31).
    let y = quantized::matmul(&a, 0, &b, 0, None, &Requantization::new(1 << 30, -6, 0), false)?;
    losses.push(quantized::dequantize(&y, &out_grid)?.mse_loss(&x.matmul(&truth)?)?.item()?);
    Ok(losses)
}
