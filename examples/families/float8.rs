//! A network of two float8 layers learns a curve. One scales dynamically, and the other with a delay.

use cranegrad::float8::{self, Histories};
use cranegrad::{DType, Generator, Result, Tensor, jit, value_and_grad};

pub fn train() -> Result<Vec<f32>> {
    let random = Generator::new(0)?;
    let weights =
        [random.normal([32, 4], DType::F32)?, random.normal([1, 32], DType::F32)?.mul(0.1)?];
    let step = jit(|(weights, histories): (&[Tensor; 2], &Histories)| {
        let x = random.normal([256, 4], DType::F32)?;
        let target = x.sin()?.sum(&[1], true)?;
        let (loss, grads) = value_and_grad(weights, |[first, second]| {
            let hidden = float8::linear(&x, first, None)?.tanh()?;
            float8::linear_delayed(&hidden, second, None, histories)?.mse_loss(&target)
        })?;
        for (weight, grad) in weights.iter().zip(grads) {
            weight.sub_(grad.mul(0.05)?)?;
        }
        Ok(loss)
    });
    let histories = Histories::new(16)?;
    (0..200).map(|_| step.call((&weights, &histories))?.item()).collect()
}
