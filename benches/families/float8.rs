//! A float8 linear layer, forward and backward, beside the `f32` one.

use cranegrad::{DType, Generator, Result, Tensor, float8, jit, vjp};

use crate::race::{Outcome, Row, race, timed};

const SIZE: usize = 1024;

type Layer = fn(&Tensor, &Tensor, Option<&Tensor>) -> Result<Tensor>;

pub fn linear() -> Outcome {
    let random = Generator::new(0)?;
    let matrix = || random.normal([SIZE, SIZE], DType::F32);
    let (operands, grad) = ([matrix()?, matrix()?, random.normal([SIZE], DType::F32)?], matrix()?);
    let step = |layer: Layer| {
        jit(move |(operands, grad): (&[Tensor; 3], &Tensor)| {
            let (output, pullback) =
                vjp(operands, |[x, weight, bias]| layer(x, weight, Some(bias)))?;
            Ok((output, pullback.call(grad)?))
        })
    };
    let (ours, dense) = (step(float8::linear), step(Tensor::linear));
    Ok(Row {
        case: format!("`float8::linear`, {SIZE} cubed, forward and backward"),
        baseline: "our f32 linear",
        times: race(
            timed(|| ours.call((&operands, &grad))),
            timed(|| dense.call((&operands, &grad))),
        )?,
    })
}
