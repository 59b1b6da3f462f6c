//! Fine-tunes the codebooks, scales and bias of a quantised layer to imitate another.

use cranegrad::aqlm::Linear;
use cranegrad::{DType, Generator, Result, jit, tree, value_and_grad};

pub fn train() -> Result<Vec<f32>> {
    let random = Generator::new(0)?;
    // The scheme 2x8, for a weight of 32 by 64.
    let codes = random.uniform([32, 8, 2], DType::F32)?.mul(256)?.to(DType::I8)?;
    let layer = || {
        let codebooks = random.normal([2, 256, 1, 8], DType::F32)?.mul(0.1)?;
        let scales = random.uniform([32, 1, 1, 1], DType::F32)?.add(0.5)?;
        Linear::new(&codes, &codebooks, &scales, Some(&random.normal([32], DType::F32)?))
    };
    let (teacher, student) = (layer()?, layer()?);
    let step = jit(|student: &Linear| {
        let input = random.normal([64, 64], DType::F32)?;
        let target = teacher.forward(&input)?;
        let (loss, grads) = value_and_grad(student, |s| s.forward(&input)?.mse_loss(&target))?;
        for (param, grad) in tree::leaves(student).iter().zip(tree::leaves(&grads)) {
            if param.dtype().is_float() {
                param.sub_(grad)?;
            }
        }
        Ok(loss)
    });
    (0..100).map(|_| step.call(&student)?.item()).collect()
}
