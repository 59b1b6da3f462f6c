//! One row times an AQLM weight, beside the dense product.

use cranegrad::aqlm::{self, Linear, Route};
use cranegrad::{DType, Generator, Result, Tensor, eval, jit};

use crate::race::{Outcome, Row, race, timed};

const SIZE: usize = 4096;
const GROUP: usize = 8;

/// The input, the codes, the codebooks and the scales.
fn operands(books: usize, bits: u32) -> Result<[Tensor; 4]> {
    let (random, entries) = (Generator::new(0)?, 1_usize << bits);
    let codes = random.uniform([SIZE, SIZE / GROUP, books], DType::F32)?.mul(entries as f64)?;
    let operands = [
        random.normal([1, SIZE], DType::F32)?,
        codes.to(if bits <= 8 { DType::I8 } else { DType::I16 })?,
        random.normal([books, entries, 1, GROUP], DType::F32)?,
        random.normal([SIZE, 1, 1, 1], DType::F32)?,
    ];
    eval(&operands).map(|()| operands)
}

fn beside_dense(name: &str, operands: &[Tensor; 4], ours: impl Fn() -> Result<Tensor>) -> Outcome {
    let [input, codes, codebooks, scales] = operands;
    let weight = aqlm::dequantize(codes, codebooks, scales)?;
    let dense = jit(|(input, weight): (&Tensor, &Tensor)| input.linear(weight, None));
    let want = dense.call((input, &weight))?;
    let largest = |x: &Tensor| x.abs()?.amax(&[0, 1], false)?.item::<f32>();
    let agrees = largest(&ours()?.sub(&want)?)? < 1e-5 * largest(&want)?;
    agrees.then_some(()).ok_or("the products differ")?;
    Ok(Row {
        case: format!("{name}, {SIZE} by {SIZE}, one row"),
        baseline: "our dense f32 product",
        times: race(timed(ours), timed(|| dense.call((input, &weight))))?,
    })
}

fn layer(books: usize, bits: u32) -> Outcome {
    let operands @ [input, codes, codebooks, scales] = &operands(books, bits)?;
    let (layer, forward) = (
        Linear::new(codes, codebooks, scales, None)?,
        jit(|(layer, input): (&Linear, &Tensor)| layer.forward(input)),
    );
    let name = format!("`aqlm::Linear`, {books}x{bits}");
    beside_dense(&name, operands, || forward.call((&layer, input)))
}

pub fn two_books() -> Outcome {
    layer(2, 8)
}

pub fn one_large_book() -> Outcome {
    layer(1, 16)
}

pub fn unpacked() -> Outcome {
    let linear = jit(|[input, codes, codebooks, scales]: &[Tensor; 4]| {
        aqlm::linear(input, codes, codebooks, scales, None, Route::Auto)
    });
    let operands = operands(2, 8)?;
    beside_dense("`aqlm::linear`, 2x8", &operands, || linear.call(&operands))
}
