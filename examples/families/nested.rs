//! One attention layer learns to imitate another, on sequences whose lengths change at every step.

use cranegrad::nested::Nested;
use cranegrad::{DType, Generator, Result, Tensor, jit, value_and_grad};

const WIDTH: usize = 8;

fn attend([key, value]: &[Tensor; 2], x: &Nested) -> Result<Tensor> {
    let scores = x.matmul(&x.linear(key, None)?.transpose(1, 2)?)?;
    scores.softmax(-1)?.matmul(&x.linear(value, None)?)?.values()
}

pub fn train() -> Result<Vec<f32>> {
    let random = Generator::new(0)?;
    let matrix = || random.normal([WIDTH, WIDTH], DType::F32)?.mul(0.2);
    let (teacher, student) = ([matrix()?, matrix()?], [matrix()?, matrix()?]);
    let step = jit(|(student, x): (&[Tensor; 2], &Nested)| {
        let target = attend(&teacher, x)?;
        let (loss, grads) =
            value_and_grad(student, |student| attend(student, x)?.mse_loss(&target))?;
        for (weight, grad) in student.iter().zip(grads) {
            weight.sub_(grad)?;
        }
        Ok(loss)
    });
    let batch = |number: usize| {
        let sequence =
            |n: usize| random.normal([2 + (number + 3) * (2 * n + 1) % 11, WIDTH], DType::F32);
        Nested::new((0..4).map(sequence).collect::<Result<Vec<_>>>()?)
    };
    (0..200).map(|number| step.call((&student, &batch(number)?))?.item()).collect()
}
