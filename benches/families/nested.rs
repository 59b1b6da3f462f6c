//! A linear layer on sequences of many lengths, beside the same on padded ones.

use cranegrad::nested::Nested;
use cranegrad::{DType, Generator, Result, Tensor, jit, vjp};

use crate::race::{Outcome, Row, race, timed};

const COUNT: usize = 64;
const LONGEST: usize = 512;
const WIDTH: usize = 512;

pub fn linear() -> Outcome {
    let random = Generator::new(0)?;
    let lengths = random
        .uniform([COUNT], DType::F64)?
        .mul(LONGEST as f64)?
        .to(DType::I64)?
        .add(1)?
        .to_vec::<i64>()?;
    let sequences = || {
        let sequence = |&length: &i64| random.normal([length as usize, WIDTH], DType::F32);
        Nested::new(lengths.iter().map(sequence).collect::<Result<Vec<_>>>()?)
    };
    let (weight, bias) =
        (random.normal([WIDTH, WIDTH], DType::F32)?, random.normal([WIDTH], DType::F32)?);
    let (x, grad) = (sequences()?, sequences()?);
    let padded = ((x.to_padded(0)?, weight.clone(), bias.clone()), grad.to_padded(0)?);
    let packed = ((x, weight, bias), grad);

    let ours = jit(|(operands, grad): &((Nested, Tensor, Tensor), Nested)| {
        let (output, pullback) = vjp(operands, |(x, weight, bias)| x.linear(weight, Some(bias)))?;
        Ok((output, pullback.call(grad)?))
    });
    let dense = jit(|(operands, grad): &((Tensor, Tensor, Tensor), Tensor)| {
        let (output, pullback) = vjp(operands, |(x, weight, bias)| x.linear(weight, Some(bias)))?;
        Ok((output, pullback.call(grad)?))
    });
    let rows: i64 = lengths.iter().sum();
    Ok(Row {
        case: format!(
            "`Nested::linear`, {COUNT} lengths up to {LONGEST} ({rows} rows), width {WIDTH}, forward and backward"
        ),
        baseline: "our linear on padded rows",
        times: race(timed(|| ours.call(&packed)), timed(|| dense.call(&padded)))?,
    })
}
